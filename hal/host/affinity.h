/* The CPUs that the process was given, which a pinned thread's own mask does not tell. */
#ifndef MEGCORE_HAL_HOST_AFFINITY_H_
#define MEGCORE_HAL_HOST_AFFINITY_H_

#include "hal/host/cpus.h"

/* Those of this thread and of the main one, before OpenMP bound it; 0 if the kernel does not tell.
 * May take the dynamic loader's lock. */
size_t mc_count_given_cpus(void);

/* Where OpenMP is set to bind threads, a new one must not inherit its starter's place. True then,
 * with the CPUs that were last counted. Takes no lock. */
bool mc_cpus_for_new_thread(mc_cpus* cpus);

/* Adds the main thread's CPUs to this thread's. */
void mc_share_main_threads_cpus(void);

/* Moves this thread off `cpu` once, without pinning it. */
void mc_leave_cpu(int cpu);

#endif
