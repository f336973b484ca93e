/* OpenMP's binding of the main thread to one place. GNU's runtime does that as it is loaded, maybe
 * before we are, so only the runtime still knows what the process had.
 *
 * This knows GNU's, LLVM's and Intel's runtime as shared libraries, and never starts one. If both
 * the places and taskset leave out CPUs, only those of the places are used. */
#ifndef MEGCORE_HAL_HOST_OPENMP_H_
#define MEGCORE_HAL_HOST_OPENMP_H_

#include "hal/host/cpus.h"

/* Whether the environment has a setting that may bind threads. */
bool mc_openmp_binds(void);

/* If these CPUs are the first place of a loaded runtime, replaces them by those that it found. */
void mc_openmp_unbind(mc_cpus* cpus);

#endif
