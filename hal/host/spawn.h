/* Starting a thread that takes over little from the one that happens to start it. */
#ifndef MEGCORE_HAL_HOST_SPAWN_H_
#define MEGCORE_HAL_HOST_SPAWN_H_

#include <pthread.h>

/* The thread blocks signals, so that the program's handlers never run on it. It has the plain
 * floating-point mode, is not bound to an OpenMP place, and gets a stack that suits the process's
 * limits. `name` has at most 15 characters. Returns 0 or an errno value. */
int mc_thread_start(pthread_t* thread, const char* name, void* (*body)(void*), void* argument);

#endif
