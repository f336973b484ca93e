#include "megcore/timeline/marks.h"

#include <stdio.h>

#include "hal/host/alloc.h"
#include "hal/host/thread.h"
#include "megcore/base/error.h"

/* Marks that may gather before a record looks for finished ones to recycle. */
enum { MARKS_BEFORE_HARVEST = 64, QUEUES_PER_SWEEP = 64 };
enum { UNMARKED_PATIENCE_NS = 20000000 };

typedef struct mc_mark {
  struct mc_mark* next;
  struct mc_mark* previous;
  mc_queue* queue;
  uint64_t id;
  uint64_t sequence;
  mc_native_event* native;        /* null for a callback */
  _Atomic megcoreStatus_t result; /* of a callback: megcoreNotReady until it has run */
  int64_t time;                   /* likewise */
  mc_event* timed;                /* gets this mark's time */
  bool is_origin;
  size_t holders; /* the list, the anchor, and threads that wait on `native` */
} mc_mark;

static void let_go(mc_device* device, mc_mark* mark) {
  if (--mark->holders > 0) return;
  if (mark->native != NULL) mc_event_cache_give(device, mark->native);
  mc_free(mark);
}

/* Backends only tell the time between two events, in a float that loses precision over long spans.
 * So each timed event is measured from the one before, back to an origin on the host's clock. */
static int64_t advance_anchor(mc_device* device, mc_marks* marks, mc_mark* mark) {
  int64_t elapsed = 0;
  if (marks->anchor != NULL) {
    const megcoreStatus_t status = device->slots.elapsed(
        device->native, marks->anchor->native->native, mark->native->native, &elapsed);
    if (status != megcoreSuccess) mc_failure_set(mark->queue, mark->sequence, status);
    let_go(device, marks->anchor);
  }
  ++mark->holders;
  marks->anchor = mark;
  marks->anchor_time += elapsed;
  return marks->anchor_time;
}

/* The chain may drift from the host's clock, and a queue's times must never go back. */
static void give_time(mc_marks* marks, mc_event* event, int64_t time) {
  if (time > marks->latest_time) marks->latest_time = time;
  mc_event_set_time(event, marks->latest_time);
}

static void retire_first(mc_queue* queue, mc_marks* marks) {
  mc_mark* mark = marks->first;
  marks->first = mark->next;
  *(mark->next != NULL ? &mark->next->previous : &marks->last) = NULL;
  --marks->pending;
  if (mark->is_origin) marks->anchor_time = mark->time;
  if (mark->timed != NULL) {
    give_time(marks, mark->timed,
              mark->native != NULL ? advance_anchor(queue->device, marks, mark) : mark->time);
  }
  mc_atomic_raise(&queue->completed, mark->sequence);
  let_go(queue->device, mark);
}

/* Backends do not say which command failed, so all that is not known to have succeeded has. */
static void fail_unfinished(mc_queue* queue, megcoreStatus_t status) {
  mc_failure_set(queue, queue->completed + 1, status);
}

static megcoreStatus_t query(mc_device* device, const mc_mark* mark) {
  if (mark->native != NULL) return device->slots.queryEvent(device->native, mark->native->native);
  const megcoreStatus_t result = mark->result;
  if (result == megcoreSuccess || result == megcoreNotReady) return result;
  return mc_fail(result, "the backend reports that queued work has failed");
}

/* With the lock held: retires the marks that have completed, up to the one with id `last_id`. */
static void harvest(mc_queue* queue, mc_marks* marks, uint64_t last_id) {
  while (marks->first != NULL && marks->first->id <= last_id) {
    const megcoreStatus_t status = query(queue->device, marks->first);
    if (status == megcoreNotReady) break;
    if (status != megcoreSuccess) fail_unfinished(queue, status);
    retire_first(queue, marks);
  }
  marks->kept = marks->pending;
}

/* With the lock held, after a backend's wait that covered the marks up to `last_id` has returned.
 */
static void finish(mc_queue* queue, mc_marks* marks, uint64_t last_id, uint64_t sequence,
                   megcoreStatus_t status) {
  if (status != megcoreSuccess) {
    /* Events from before the fault are still good, if the backend says so. */
    char text[MC_MESSAGE_SIZE];
    snprintf(text, sizeof text, "%s", mc_message());
    while (marks->first != NULL && marks->first->id <= last_id &&
           marks->first->sequence < sequence &&
           query(queue->device, marks->first) == megcoreSuccess) {
      retire_first(queue, marks);
    }
    fail_unfinished(queue, mc_fail(status, "%s", text));
  }
  while (marks->first != NULL && marks->first->id <= last_id) retire_first(queue, marks);
  marks->kept = marks->pending;
  mc_atomic_raise(&queue->completed, sequence);
}

megcoreStatus_t mc_marks_drain(mc_queue* queue) {
  mc_marks* marks = queue->state;
  mc_device* device = queue->device;
  mc_lock(&marks->lock);
  const uint64_t last_id = marks->made;
  const uint64_t sequence = ++queue->submitted;
  mc_unlock(&marks->lock);
  const megcoreStatus_t status =
      device->slots.synchronizeQueue(device->native, queue->backend_queue);
  mc_lock(&marks->lock);
  finish(queue, marks, last_id, sequence, status);
  mc_unlock(&marks->lock);
  return megcoreSuccess;
}

/* With the lock held: the first mark that covers `sequence`, if any. */
static mc_mark* find(const mc_marks* marks, uint64_t sequence) {
  if (marks->last == NULL || marks->last->sequence < sequence) return NULL;
  if (marks->first->sequence >= sequence) return marks->first;
  mc_mark* mark = marks->last;
  while (mark->previous->sequence >= sequence) mark = mark->previous;
  return mark;
}

static void on_callback(void* user, megcoreStatus_t status) {
  mc_mark* mark = user;
  mark->time = mc_now();
  if (status != megcoreSuccess) mc_failure_set(mark->queue, mark->sequence + 1, status);
  mark->result = status == megcoreNotReady ? megcoreErrorInternalError : status;
}

/* With the lock held: marks the end of the queue with `native`, which it takes, or else a callback.
 */
static mc_mark* append(mc_queue* queue, mc_marks* marks, mc_native_event* native) {
  mc_device* device = queue->device;
  const megcoreBackend_t* slots = &device->slots;
  /* Read first: the mark covers only work that is already on the backend's queue. */
  const uint64_t sequence = queue->submitted;
  mc_mark* mark = mc_alloc(sizeof *mark);
  if (native != NULL && (mark == NULL || slots->recordEvent(device->native, queue->backend_queue,
                                                            native->native) != megcoreSuccess)) {
    mc_event_cache_give(device, native);
    native = NULL;
  }
  if (mark == NULL) {
    mc_fail_host_memory();
    return NULL;
  }
  *mark = (mc_mark){.queue = queue,
                    .sequence = sequence,
                    .native = native,
                    .result = megcoreNotReady,
                    .holders = 1};
  if (native == NULL &&
      (slots->enqueueCallback == NULL ||
       slots->enqueueCallback(device->native, queue->backend_queue, on_callback, mark) != 0)) {
    mc_free(mark);
    return NULL;
  }
  mark->id = ++marks->made;
  mark->previous = marks->last;
  *(marks->last != NULL ? &marks->last->next : &marks->first) = mark;
  marks->last = mark;
  ++marks->pending;
  return mark;
}

typedef struct {
  const mc_device* device;
  mc_queue* busy[QUEUES_PER_SWEEP];
  size_t count;
} sweep;

static void note_marked_queue(mc_queue* queue, void* context) {
  sweep* found = context;
  if (queue->device == found->device && queue->ops == &mc_backend_queue_ops &&
      ((mc_marks*)queue->state)->pending > 0 && found->count < QUEUES_PER_SWEEP) {
    mc_queue_retain(queue);
    found->busy[found->count++] = queue;
  }
}

static bool visit(mc_marks* marks) {
  ++marks->visitors;
  if (!marks->stopped) return true;
  --marks->visitors;
  return false;
}

static void harvest_now(mc_queue* queue) {
  mc_marks* marks = queue->state;
  if (!visit(marks)) return;
  mc_lock(&marks->lock);
  harvest(queue, marks, MC_NEVER);
  mc_unlock(&marks->lock);
  --marks->visitors;
}

/* Without the lock. Null if the device's events are all in use. */
static mc_native_event* take_event(mc_queue* queue, bool timed) {
  const mc_marks* marks = queue->state;
  if (marks->pending >= 2 * marks->kept + MARKS_BEFORE_HARVEST) harvest_now(queue);
  mc_native_event* native = mc_event_cache_take(queue->device, timed);
  if (native != NULL) return native;
  sweep found = {.device = queue->device};
  mc_queues_visit(note_marked_queue, &found);
  for (size_t i = 0; i < found.count; ++i) {
    harvest_now(found.busy[i]);
    mc_queue_release(found.busy[i]);
  }
  return mc_event_cache_take(queue->device, timed);
}

bool mc_marks_cover(mc_queue* queue, uint64_t sequence) {
  mc_marks* marks = queue->state;
  mc_lock(&marks->lock);
  bool covered = queue->completed >= sequence || (marks->last && marks->last->sequence >= sequence);
  mc_unlock(&marks->lock);
  if (covered) return true;
  mc_native_event* native = take_event(queue, false);
  mc_lock(&marks->lock);
  covered = append(queue, marks, native) != NULL;
  mc_unlock(&marks->lock);
  return covered;
}

/* Ties the start of the queue's chain of timed events to the host's clock. */
static void set_origin(mc_queue* queue, mc_marks* marks) {
  mc_lock(&marks->lock);
  /* A callback could stall behind another queue's host function, and an idle queue needs none. */
  const bool idle = mc_stamp_reached(mc_queue_stamp(queue));
  mc_mark* origin = idle ? NULL : append(queue, marks, NULL);
  if (origin != NULL) origin->is_origin = true;
  mc_unlock(&marks->lock);
  if (origin == NULL) {
    if (!idle) mc_marks_drain(queue);
    mc_lock(&marks->lock);
    marks->anchor_time = mc_now();
    mc_unlock(&marks->lock);
  }
  marks->has_origin = true;
}

static void record_timed(mc_queue* queue, mc_event* event) {
  mc_marks* marks = queue->state;
  mc_native_event* native = queue->device->slots.elapsed ? take_event(queue, true) : NULL;
  if (native != NULL && !marks->has_origin) set_origin(queue, marks);
  mc_table_retain(event);
  mc_lock(&marks->lock);
  /* Its own number, so that no earlier mark can complete the event before it has a time. */
  event->stamp = (mc_stamp){queue, ++queue->submitted};
  mc_mark* mark = append(queue, marks, native);
  if (mark != NULL) mark->timed = event;
  mc_unlock(&marks->lock);
  if (mark != NULL) return;
  mc_marks_drain(queue);
  mc_lock(&marks->lock);
  give_time(marks, event, mc_now());
  mc_unlock(&marks->lock);
}

megcoreStatus_t mc_marks_record(mc_queue* queue, mc_event* event) {
  mc_light_lock_take(&queue->order_lock);
  if (event->timed) {
    record_timed(queue, event);
  } else {
    event->stamp = mc_queue_stamp(queue);
    if (!mc_marks_cover(queue, event->stamp.sequence)) mc_marks_drain(queue);
  }
  mc_light_lock_drop(&queue->order_lock);
  return megcoreSuccess;
}

void mc_marks_pin(mc_queue* queue, uint64_t sequence) {
  mc_marks* marks = queue->state;
  if (!visit(marks)) return;
  mc_marks_cover(queue, sequence);
  --marks->visitors;
}

/* Waits in the backend, if a native event covers `sequence`. */
static void wait_natively(mc_queue* queue, mc_marks* marks, uint64_t sequence) {
  mc_device* device = queue->device;
  mc_lock(&marks->lock);
  mc_mark* mark = queue->completed < sequence ? find(marks, sequence) : NULL;
  if (mark != NULL && mark->native != NULL) {
    ++mark->holders;
    mc_unlock(&marks->lock);
    const megcoreStatus_t status =
        device->slots.synchronizeEvent(device->native, mark->native->native);
    mc_lock(&marks->lock);
    finish(queue, marks, mark->id, mark->sequence, status);
    let_go(device, mark);
  }
  mc_unlock(&marks->lock);
}

static bool poll_once(mc_queue* queue, mc_marks* marks, uint64_t sequence) {
  mc_lock(&marks->lock);
  const mc_mark* mark = queue->completed < sequence ? find(marks, sequence) : NULL;
  if (mark != NULL) harvest(queue, marks, mark->id);
  mc_unlock(&marks->lock);
  return queue->completed >= sequence;
}

/* For a queue that cannot be marked. A runtime that has failed takes no more events or callbacks,
 * so polling would never see the work end, and what the watcher holds for it would never run. A
 * spent budget is different: other marks give their events back. */
static bool watcher_must_drain(mc_queue* queue, mc_marks* marks) {
  if (!mc_watch_is_this_thread() || mc_event_cache_is_spent(queue->device)) return false;
  const int64_t now = mc_now();
  if (marks->unmarked_since == 0) marks->unmarked_since = now;
  return now - marks->unmarked_since >= UNMARKED_PATIENCE_NS;
}

static bool wait_as_visitor(mc_queue* queue, uint64_t sequence, int64_t deadline) {
  mc_marks* marks = queue->state;
  mc_spin spin = {.limit = queue->lent.spin_ns};
  const bool may_block_in_backend = deadline == MC_FOREVER && spin.limit != 0;
  for (int64_t nap = 0; !mc_device_is_barred(queue->device);) {
    if (mc_marks_cover(queue, sequence)) {
      marks->unmarked_since = 0;
    } else if (deadline == MC_FOREVER || watcher_must_drain(queue, marks)) {
      mc_marks_drain(queue);
    }
    if (may_block_in_backend) wait_natively(queue, marks, sequence);
    if (poll_once(queue, marks, sequence)) return true;
    if (deadline == 0 || mc_now() >= deadline) break;
    if (mc_spin_again(&spin)) continue;
    spin.limit = 0;
    mc_nap(&nap, deadline);
  }
  return false;
}

bool mc_marks_wait(mc_queue* queue, uint64_t sequence, int64_t deadline) {
  mc_marks* marks = queue->state;
  if (!visit(marks)) return true;
  const bool reached = wait_as_visitor(queue, sequence, deadline);
  --marks->visitors;
  return reached;
}

bool mc_marks_enqueue_wait(mc_queue* waiter, mc_stamp stamp) {
  mc_marks* marks = stamp.queue->state;
  mc_device* device = waiter->device;
  mc_lock(&marks->lock);
  bool done = mc_stamp_reached(stamp);
  const mc_mark* mark = done ? NULL : find(marks, stamp.sequence);
  if (mark != NULL && mark->native != NULL) {
    done = device->slots.enqueueWait(device->native, waiter->backend_queue, mark->native->native) ==
           megcoreSuccess;
  }
  mc_unlock(&marks->lock);
  return done;
}

void mc_marks_stop(mc_queue* queue) {
  mc_marks* marks = queue->state;
  marks->stopped = true;
  for (int64_t nap = 0; marks->visitors > 0;) mc_nap(&nap, MC_FOREVER);
  if (marks->pending > 0) mc_marks_drain(queue);
  if (marks->anchor != NULL) let_go(queue->device, marks->anchor);
}
