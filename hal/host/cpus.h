/* A set of CPUs, and a thread's affinity as one. */
#ifndef MEGCORE_HAL_HOST_CPUS_H_
#define MEGCORE_HAL_HOST_CPUS_H_

#include <sched.h>
#include <stdbool.h>

typedef struct {
  cpu_set_t sets[8]; /* 8192 CPUs, the most that Linux supports */
} mc_cpus;

/* Thread 0 is the calling one. */
static inline bool mc_cpus_read(pid_t thread, mc_cpus* cpus) {
  return sched_getaffinity(thread, sizeof *cpus, cpus->sets) == 0;
}

/* Binds the calling thread to as many of them as its cpuset allows. */
static inline bool mc_cpus_take(const mc_cpus* cpus) {
  return sched_setaffinity(0, sizeof *cpus, cpus->sets) == 0;
}

static inline size_t mc_cpus_count(const mc_cpus* cpus) {
  return (size_t)CPU_COUNT_S(sizeof *cpus, cpus->sets);
}

static inline bool mc_cpus_equal(const mc_cpus* a, const mc_cpus* b) {
  return CPU_EQUAL_S(sizeof *a, a->sets, b->sets);
}

static inline void mc_cpus_add(mc_cpus* cpus, const mc_cpus* more) {
  CPU_OR_S(sizeof *cpus, cpus->sets, cpus->sets, more->sets);
}

#endif
