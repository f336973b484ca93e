/* Value waits on a backend's queue, and the thread that frees them when their queue fails.
 *
 * No runtime can withdraw a wait, so the thread gives the word a value that lets it pass. It is not
 * the thread of completion callbacks, one of which may well be waiting for the failed queue. */
#pragma once

#include <megcore_stream_types.h>

#include "megcore/timeline/timeline.h"

/* A row's `enqueue`, which takes its own number. `address` is the word as users see it. */
megcoreStatus_t mc_guard_enqueue_wait(mc_timeline* timeline, const megcoreBackendValue_t* value,
                                      void* address);

void mc_guard_at_fork(mc_fork_phase phase);

static inline bool mc_condition_holds(megcoreWaitCondition_t condition, uint64_t word,
                                      uint64_t value) {
  if (condition == megcoreWaitAtLeast) return (int64_t)(word - value) >= 0;
  if (condition == megcoreWaitEqual) return word == value;
  return ((condition == megcoreWaitAnyBitSet ? word : ~word) & value) != 0;
}

/* Words share these by address, so that a store wakes few waits but its own. */
typedef struct {
  _Atomic uint32_t stores;
  _Atomic uint32_t sleepers;
  _Atomic uint32_t overwrites; /* by the guard */
  _Atomic(const void*) overwritten;
  _Atomic(mc_timeline*) released; /* by the latest */
} mc_word_watch;

mc_word_watch* mc_word_watch_of(const void* word);
void mc_word_wake(const void* word);

static inline megcoreStatus_t mc_fail_overwritten(mc_timeline* released, const void* word) {
  const megcoreStatus_t status = mc_failure_pass_on(released);
  return mc_fail(status, "%s (the word at %p was overwritten to release it)", mc_message(), word);
}
