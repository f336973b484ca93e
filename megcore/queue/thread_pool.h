/* The threads that all handles share for parallel jobs. They start on demand. */
#pragma once

#include <megcore_backend.h>

#include "megcore/base/process.h"

/* Runs `count` items on at most `threads` threads, the caller's being thread 0. The caller never
 * waits for a helper to come, only for items that one has begun. */
void mc_thread_pool_run(size_t threads, int64_t spin_ns, megcoreParallelFunction_t function,
                        void* user, size_t count);

extern const megcoreParallel_t mc_one_thread;

void mc_thread_pool_at_fork(mc_fork_phase phase);
