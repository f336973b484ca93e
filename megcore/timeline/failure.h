/* How a queue's failure sticks, and spreads to the queues that wait for it.
 *
 * A wait that runs on the host sees the failure by itself. One that a backend runs does not, so
 * each device lists those, and a failure follows the list. */
#ifndef MEGCORE_TIMELINE_FAILURE_H_
#define MEGCORE_TIMELINE_FAILURE_H_

#include <stdatomic.h>

#include "megcore/queue/command.h"

struct mc_device;

#define MC_NEVER UINT64_MAX
/* Past every real sequence number. */
#define MC_LATEST (UINT64_MAX - 1)

typedef struct {
  _Atomic uint64_t at; /* the first sequence number that is affected, or MC_NEVER */
  megcoreStatus_t status;
  bool reported;
  char message[768];
} mc_failure;

typedef struct {
  struct mc_wait* first; /* oldest first, so that one pass carries a failure down any chain */
  struct mc_wait* last;
  _Atomic size_t count;
  _Atomic size_t kept; /* how many the last pass left */
} mc_wait_list;

static inline bool mc_failure_any(const mc_failure* failure) {
  return atomic_load_explicit(&failure->at, memory_order_acquire) != MC_NEVER;
}

/* Fails the queue from `sequence` on, with the thread's error text. The earliest failure stays.
 * Safe in host functions. */
void mc_failure_set(struct mc_queue* queue, uint64_t sequence, megcoreStatus_t status);

/* The failure at or before `sequence`. `report` also sets the thread's error text. */
megcoreStatus_t mc_failure_peek(struct mc_queue* queue, uint64_t sequence);
megcoreStatus_t mc_failure_report(struct mc_queue* queue, uint64_t sequence);

/* For a queue that is closing: logs a failure that no call has returned. */
void mc_failure_log_unreported(struct mc_queue* queue);

/* Lists a backend's wait, made by `waiter` for `source`. False without memory. */
bool mc_failure_add_wait(mc_stamp waiter, mc_stamp source);

/* Asks the backend about the sources of the device's waits, since it tells of a failure only when
 * asked, and forgets the waits that are over. */
void mc_failure_settle(struct mc_device* device);

/* For a queue that has stopped. */
void mc_failure_forget_waits(struct mc_queue* waiter);

#endif
