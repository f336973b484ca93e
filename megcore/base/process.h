/* Process-wide duties: surviving fork, and work that a host function had to put off. */
#ifndef MEGCORE_BASE_PROCESS_H_
#define MEGCORE_BASE_PROCESS_H_

#include <stdatomic.h>
#include <stdint.h>

#include "megcore/base/lock.h"

typedef enum { MC_FORK_BEFORE, MC_FORK_PARENT, MC_FORK_CHILD } mc_fork_phase;

/* Installs the fork handlers, once. Called before anything that they protect is first used. */
void mc_process_start(void);

/* How many forks lie between the process that loaded megcore and this one. */
uint32_t mc_process_forks(void);

/* Holds `lock` across a fork. Only for locks that are never held while waiting for queued work. */
static inline void mc_fork_lock(mc_mutex* lock, mc_fork_phase phase) {
  if (phase == MC_FORK_BEFORE) {
    mc_lock(lock);
  } else {
    mc_unlock(lock);
  }
}

/* Each module's part in a fork. process.c lists them in the order in which their locks nest. */
void mc_backends_at_fork(mc_fork_phase phase);
void mc_arenas_at_fork(mc_fork_phase phase);
void mc_recent_handle_at_fork(mc_fork_phase phase);
void mc_devices_at_fork(mc_fork_phase phase);
void mc_computing_handles_at_fork(mc_fork_phase phase);
void mc_uses_at_fork(mc_fork_phase phase);
void mc_computing_pools_at_fork(mc_fork_phase phase);
void mc_guard_at_fork(mc_fork_phase phase);
void mc_watch_at_fork(mc_fork_phase phase);
void mc_queues_at_fork(mc_fork_phase phase);
void mc_failures_at_fork(mc_fork_phase phase);
void mc_observers_at_fork(mc_fork_phase phase);
void mc_spare_queues_at_fork(mc_fork_phase phase);
void mc_regions_at_fork(mc_fork_phase phase);
void mc_special_at_fork(mc_fork_phase phase);
void mc_thread_pool_at_fork(mc_fork_phase phase);
void mc_faults_at_fork(mc_fork_phase phase);
void mc_shortcut_at_fork(mc_fork_phase phase);
void mc_tables_at_fork(mc_fork_phase phase);
void mc_error_at_fork(mc_fork_phase phase);
void mc_log_at_fork(mc_fork_phase phase);

/* Lives inside the object that it is for, so putting work off cannot fail. */
typedef struct mc_deferred {
  struct mc_deferred* next;
  void (*run)(void* object);
  void* object;
} mc_deferred;

/* Has run(object) called at the end of a later public call, on any thread, outside host functions.
 */
void mc_defer(mc_deferred* node, void (*run)(void* object), void* object);

extern _Atomic(mc_deferred*) mc_deferred_list;
void mc_run_deferred_list(void);

/* Call with no lock held, and not from a host function. */
static inline void mc_run_deferred(void) {
  if (atomic_load_explicit(&mc_deferred_list, memory_order_relaxed) != NULL) mc_run_deferred_list();
}

#endif
