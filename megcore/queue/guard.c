#include "megcore/queue/guard.h"

#include <string.h>

#include "hal/host/alloc.h"
#include "megcore/base/error.h"
#include "megcore/diagnostics/fault/fault.h"
#include "megcore/queue/backend_queue.h"
#include "megcore/queue/operations/operations.h"
#include "megcore/timeline/marks.h"

enum {
  /* Only a failure waits for the thread, so it looks seldom, and most waits are over by then. */
  ROUND_NS = 50000000,
  /* For a released wait to pass, so that the next of its queue is seen to in the same round. */
  PATIENCE_NS = 10000000,
};

/* Holds a reference to its queue. */
typedef struct guarded_wait {
  struct guarded_wait* next;
  mc_stamp before; /* pinned, so that a failure before the wait shows while the wait holds */
  mc_stamp after;
  megcoreBackendValue_t value;
  void* address;
} guarded_wait;

static _Atomic(guarded_wait*) arrivals; /* newest first */
static guarded_wait* waits;             /* the thread's own, oldest first */
static _Atomic uint32_t has_arrivals;
static mc_light_lock start_lock;
static _Atomic bool started;

static void take_arrivals(void) {
  guarded_wait** end = &waits;
  while (*end != NULL) end = &(*end)->next;
  has_arrivals = 0;
  for (guarded_wait *wait = atomic_exchange(&arrivals, NULL), *next; wait != NULL; wait = next) {
    next = wait->next;
    wait->next = *end;
    *end = wait;
  }
}

/* They would take the value for the writer's, and go on with data that is not there. */
static void fail_other_waiters(const guarded_wait* released, megcoreStatus_t status) {
  take_arrivals();
  for (const guarded_wait* wait = waits; wait != NULL; wait = wait->next) {
    if (wait->address != released->address || mc_failure_any(&wait->after.queue->failure) ||
        mc_stamp_wait(wait->after, 0)) {
      continue;
    }
    mc_failure_set(wait->after.queue, wait->after.sequence,
                   mc_fail(status,
                           "it waited for the word at %p, which was overwritten to release a "
                           "failed handle's wait",
                           wait->address));
  }
}

/* Under the marks' lock the queue cannot be found to have moved on, which keeps the word's memory
 * allocated and its device open. */
static void overwrite(const guarded_wait* wait) {
  mc_queue* queue = wait->after.queue;
  mc_marks* marks = queue->state;
  megcoreBackendValue_t passing = wait->value;
  if (passing.condition == megcoreWaitAnyBitClear) passing.value = 0;
  mc_lock(&marks->lock);
  if (!mc_stamp_reached(wait->after) && mc_queue_barred(queue) == megcoreSuccess) {
    if (passing.onHost) {
      mc_stream_store(wait->address, passing.value);
    } else if (queue->device->slots.writeValue(queue->device->native, NULL, &passing) != 0) {
      mc_log(megcoreLogDebug, "cannot release a value wait yet: %s", mc_message());
    }
  }
  mc_unlock(&marks->lock);
}

/* Whether the wait is over. */
static bool attend(const guarded_wait* wait) {
  mc_queue* queue = wait->after.queue;
  if (mc_queue_barred(queue) != megcoreSuccess || mc_stamp_wait(wait->after, 0)) return true;
  if (mc_stamp_outcome(wait->before, 0) == megcoreNotReady) return false;
  megcoreStatus_t status = mc_failure_report(queue, MC_LATEST);
  if (status == megcoreSuccess && queue->device->is_lost) status = mc_fail_lost();
  if (status == megcoreSuccess) return false;
  /* A failure that came later now covers all that follows the wait. */
  mc_failure_set(queue, wait->after.sequence, status);
  /* The backend may drop the waits of a queue whose failure it knows of. */
  if (mc_stamp_wait(wait->after, mc_now() + PATIENCE_NS)) return true;
  fail_other_waiters(wait, status);
  overwrite(wait);
  return mc_stamp_wait(wait->after, mc_now() + PATIENCE_NS);
}

static void do_round(void) {
  for (guarded_wait** link = &waits; *link != NULL;) {
    guarded_wait* wait = *link;
    if (attend(wait)) {
      *link = wait->next;
      mc_queue_release(wait->after.queue);
      mc_free(wait);
    } else {
      link = &wait->next;
    }
  }
}

static void* guard_for_ever(void* unused) {
  for (;;) {
    take_arrivals();
    if (waits == NULL) {
      mc_futex_wait(&has_arrivals, 0, MC_FOREVER);
      continue;
    }
    nanosleep(&(struct timespec){.tv_nsec = ROUND_NS}, NULL);
    do_round();
  }
  return unused;
}

static megcoreStatus_t start_thread(void) {
  if (started) return megcoreSuccess;
  mc_light_lock_take(&start_lock);
  int error = 0;
  if (!started) {
    pthread_t thread;
    error = mc_thread_start(&thread, "megcore-guard", guard_for_ever, NULL);
    if (error == 0) pthread_detach(thread);
    started = error == 0;
  }
  mc_light_lock_drop(&start_lock);
  if (error == 0) return megcoreSuccess;
  return mc_fail(megcoreErrorResourceLimit, "cannot start the thread for value waits: %s",
                 strerror(error));
}

static void hand_over(guarded_wait* wait) {
  mc_queue_retain(wait->after.queue);
  wait->next = arrivals;
  while (!atomic_compare_exchange_weak(&arrivals, &wait->next, wait)) {
  }
  if (atomic_exchange(&has_arrivals, 1) == 0) mc_futex_wake(&has_arrivals, 1);
}

/* With order_lock held. Takes `wait` if it succeeds. */
static megcoreStatus_t enqueue(mc_queue* queue, guarded_wait* wait) {
  const mc_device* device = queue->device;
  wait->before = mc_queue_stamp(queue);
  const uint32_t failures = mc_thread.failures;
  if (!mc_marks_cover(queue, wait->before.sequence)) {
    return mc_fail(megcoreErrorResourceLimit,
                   "a value wait needs an event, and none can be recorded: %s",
                   mc_thread.failures != failures ? mc_message() : "synchronize, and try again");
  }
  const megcoreStatus_t status = mc_backend_queue_count(
      queue, device->slots.enqueueValueWait(device->native, queue->backend_queue, &wait->value));
  if (status != megcoreSuccess) return status;
  wait->after = (mc_stamp){queue, queue->submitted};
  mc_marks_cover(queue, wait->after.sequence);
  hand_over(wait);
  return megcoreSuccess;
}

megcoreStatus_t mc_guard_enqueue_wait(mc_queue* queue, const megcoreBackendValue_t* value,
                                      void* address) {
  megcoreStatus_t status = start_thread();
  if (status != megcoreSuccess) return status;
  guarded_wait* wait = mc_alloc(sizeof *wait);
  if (wait == NULL) return mc_fail_host_memory();
  *wait = (guarded_wait){.value = *value, .address = address};
  mc_light_lock_take(&queue->order_lock);
  status = enqueue(queue, wait);
  mc_light_lock_drop(&queue->order_lock);
  if (status != megcoreSuccess) mc_free(wait);
  return status;
}

/* The queues stayed behind with the thread, so the child has nothing to guard. */
void mc_guard_at_fork(mc_fork_phase phase) {
  if (phase != MC_FORK_CHILD) return;
  arrivals = NULL;
  waits = NULL;
  started = false;
  start_lock = false;
}
