/* Process-wide duties: threads, surviving fork, and work that a host function had to put off. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "hal/host/numbers.h"
#include "megcore/base/lock.h"

typedef enum { MC_FORK_BEFORE, MC_FORK_PARENT, MC_FORK_CHILD } mc_fork_phase;

/* Installs the fork handlers, once. Called before anything that they protect is first used. */
void mc_process_start(void);

/* How many forks lie between the process that loaded megcore and this one. */
extern uint32_t mc_forks;

/* Whether a destructor or a release callback of the program's will never run, because its device is
 * out of reach. */
extern _Atomic bool mc_has_skipped_cleanup;

/* Holds `lock` across a fork. Only for locks that are never held while waiting for queued work. */
static inline void mc_fork_lock(mc_mutex* lock, mc_fork_phase phase) {
  if (phase == MC_FORK_BEFORE) {
    mc_lock(lock);
  } else {
    mc_unlock(lock);
  }
}

/* A module's part in a fork is a lock to hold, or mc_*_at_fork. assembly.c has the order. */
extern mc_mutex mc_tables_lock, mc_handlers_lock;

/* Lives inside the object that it is for, so putting work off cannot fail. */
typedef struct mc_deferred {
  struct mc_deferred* next;
  void (*run)(void* object);
  void* object;
} mc_deferred;

/* Has run(object) called after a later public call, on any thread, outside host functions. */
void mc_defer(mc_deferred* node, void (*run)(void* object), void* object);

extern _Atomic(mc_deferred*) mc_deferred_list;
void mc_run_deferred_list(void);

/* Call with no lock held, and not from a host function. */
static inline void mc_run_deferred(void) {
  if (atomic_load_explicit(&mc_deferred_list, memory_order_relaxed) != NULL) mc_run_deferred_list();
}

/* The same, unless in a callback. It keeps the thread's error text. */
void mc_run_deferred_after_error(void);

/* Detached, unless `joinable` is given. `name` has at most 15 characters. */
megcoreStatus_t mc_spawn(const char* name, void* (*body)(void*), void* argument,
                         pthread_t* joinable);

/* When to look again at something that cannot wake us, and has been awaited since `since`. */
int64_t mc_next_poll(int64_t since);

/* For a public call's timeoutNs, which it checks. */
megcoreStatus_t mc_deadline_after(int64_t timeout, int64_t* deadline);
