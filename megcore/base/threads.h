/* Starting the core's threads, and the times at which they and their callers wake. */
#ifndef MEGCORE_BASE_THREADS_H_
#define MEGCORE_BASE_THREADS_H_

#include "hal/host/thread.h"
#include "megcore/base/error.h"

/* Detached, unless `joinable` is given. `name` has at most 15 characters. */
megcoreStatus_t mc_spawn(const char* name, void* (*body)(void*), void* argument,
                         pthread_t* joinable);

/* When to look again at something that cannot wake us, and has been awaited since `since`. */
int64_t mc_next_poll(int64_t since);

/* For a public call's timeoutNs, which it checks. */
megcoreStatus_t mc_deadline_after(int64_t timeout, int64_t* deadline);

#endif
