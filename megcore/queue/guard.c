#include "megcore/queue/guard.h"

#include <limits.h>

#include "megcore/timeline/marks.h"

enum {
  /* Only a failure waits for the thread, so it looks seldom, and most waits are over by then. */
  ROUND_NS = 50000000,
  /* For a released wait to pass, so that the next of its queue is seen to in the same round. */
  PATIENCE_NS = 10000000,
};

/* Holds a reference to its timeline. */
typedef struct {
  mc_link link;
  mc_stamp before; /* pinned, so that a failure before the wait shows while the wait holds */
  mc_stamp after;
  megcoreBackendValue_t value;
  void* address;
} guarded_wait;

static mc_mutex lock;
static mc_list waits; /* oldest first; only the thread removes any */
static _Atomic uint32_t has_waits;
static bool started;

/* The first, if `wait` is null. */
static guarded_wait* wait_after(const guarded_wait* wait) {
  mc_lock(&lock);
  guarded_wait* next =
      MC_CONTAINER(wait != NULL ? wait->link.next : waits.first, guarded_wait, link);
  has_waits = waits.first != NULL;
  mc_unlock(&lock);
  return next;
}

/* They would take the value for the writer's, and go on with data that is not there. */
static void fail_other_waiters(void* word, mc_timeline* released) {
  for (const guarded_wait* wait = wait_after(NULL); wait != NULL; wait = wait_after(wait)) {
    if (wait->address == word && !mc_failure_any(&wait->after.timeline->failure) &&
        !mc_stamp_wait(wait->after, 0)) {
      mc_failure_set(wait->after.timeline, wait->after.sequence,
                     mc_fail_overwritten(released, word));
    }
  }
  mc_word_watch_of(word)->released = released;
  mc_word_watch_of(word)->overwritten = word;
  ++mc_word_watch_of(word)->overwrites;
}

/* Under the marks' lock the queue cannot be found to have moved on, which keeps the word's memory
 * allocated and its device open. */
static void overwrite(const guarded_wait* wait) {
  mc_timeline* timeline = wait->after.timeline;
  mc_marks* marks = timeline->state;
  megcoreBackendValue_t passing = wait->value;
  if (passing.condition == megcoreWaitAnyBitClear) passing.value = 0;
  mc_lock(&marks->lock);
  if (!mc_stamp_reached(wait->after) && mc_timeline_unusable(timeline) == megcoreSuccess) {
    if (passing.onHost) {
      atomic_store((_Atomic uint64_t*)wait->address, passing.value);
    } else if (timeline->device->slots.writeValue(timeline->device->native, NULL, &passing) != 0) {
      mc_log(megcoreLogDebug, "cannot release a value wait yet: %s", mc_message());
    }
  }
  mc_unlock(&marks->lock);
  mc_word_wake(wait->address);
}

/* Whether the wait is over. */
static bool attend(const guarded_wait* wait) {
  mc_timeline* timeline = wait->after.timeline;
  if (mc_timeline_unusable(timeline) != megcoreSuccess || mc_stamp_wait(wait->after, 0))
    return true;
  if (mc_stamp_outcome(wait->before, 0) == megcoreNotReady) return false;
  megcoreStatus_t status = mc_failure_report(timeline, MC_LATEST);
  if (status == megcoreSuccess && timeline->device->is_lost) status = mc_fail_lost();
  if (status == megcoreSuccess) return false;
  /* A failure that came later now covers all that follows the wait. */
  mc_failure_set(timeline, wait->after.sequence, status);
  /* The backend may drop the waits of a queue whose failure it knows of. */
  if (mc_stamp_wait(wait->after, mc_now() + PATIENCE_NS)) return true;
  fail_other_waiters(wait->address, timeline);
  overwrite(wait);
  return mc_stamp_wait(wait->after, mc_now() + PATIENCE_NS);
}

static void* guard_for_ever(void* unused) {
  for (;;) {
    mc_futex_wait(&has_waits, 0, MC_FOREVER);
    nanosleep(&(struct timespec){.tv_nsec = ROUND_NS}, NULL);
    for (guarded_wait *wait = wait_after(NULL), *next; wait != NULL; wait = next) {
      const bool is_over = attend(wait);
      next = wait_after(wait);
      if (!is_over) continue;
      mc_lock(&lock);
      mc_list_remove(&waits, &wait->link);
      mc_unlock(&lock);
      mc_timeline_release(wait->after.timeline);
      mc_free(wait);
    }
  }
  return unused;
}

static megcoreStatus_t start_thread(void) {
  mc_lock(&lock);
  const megcoreStatus_t status =
      started ? megcoreSuccess : mc_spawn("megcore-guard", guard_for_ever, NULL, NULL);
  started = status == megcoreSuccess;
  mc_unlock(&lock);
  return status;
}

static megcoreStatus_t enqueue(mc_timeline* timeline, const guarded_wait* wait) {
  const uint32_t failures = mc_thread.failures;
  if (mc_marks_pin(timeline, wait->before.sequence)) {
    return timeline->device->slots.enqueueValueWait(timeline->device->native, timeline->stream,
                                                    &wait->value);
  }
  return mc_fail(megcoreErrorResourceLimit,
                 "a value wait needs an event, and none can be recorded: %s",
                 mc_thread.failures != failures ? mc_message() : "synchronize, and try again");
}

megcoreStatus_t mc_guard_enqueue_wait(mc_timeline* timeline, const megcoreBackendValue_t* value,
                                      void* address) {
  megcoreStatus_t status = start_thread();
  if (status != megcoreSuccess) return status;
  guarded_wait* wait = mc_alloc(sizeof *wait);
  if (wait == NULL) return mc_fail_host_memory();
  *wait =
      (guarded_wait){.before = mc_timeline_stamp(timeline), .value = *value, .address = address};
  status = enqueue(timeline, wait);
  if (status != megcoreSuccess) {
    mc_free(wait);
    return status;
  }
  wait->after = (mc_stamp){timeline, ++timeline->submitted};
  mc_marks_pin(timeline, wait->after.sequence);
  mc_timeline_retain(timeline);
  mc_lock(&lock);
  mc_list_append(&waits, &wait->link);
  if (atomic_exchange(&has_waits, 1) == 0) mc_futex_wake(&has_waits, 1);
  mc_unlock(&lock);
  return megcoreSuccess;
}

/* The queues stayed behind with the thread, so the child has nothing to guard. */
void mc_guard_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD) waits.first = NULL, started = false;
  mc_fork_lock(&lock, phase);
}

mc_word_watch* mc_word_watch_of(const void* word) {
  static mc_word_watch watches[251];
  return &watches[(uintptr_t)word / sizeof(uint64_t) % (sizeof watches / sizeof *watches)];
}

void mc_word_wake(const void* word) {
  mc_word_watch* watch = mc_word_watch_of(word);
  ++watch->stores;
  if (watch->sleepers != 0) mc_futex_wake(&watch->stores, INT_MAX);
}
