#include "megcore/api/event.h"

#include <megcore_event.h>

#include "hal/host/alloc.h"
#include "megcore/api/call.h"

static void finalize(void* object) {
  mc_observed_event_drop(&((mc_event*)object)->observed);
  mc_queue_release(((mc_event*)object)->stamp.queue);
}

static mc_table_storage storage;
static mc_table events = {.noun = "event",
                          .invalid = megcoreErrorInvalidEvent,
                          .tag = 0xe1,
                          .capacity = MC_TABLE_CHUNK * MC_TABLE_CHUNKS,
                          .object_size = sizeof(mc_event),
                          .finalize = finalize,
                          .storage = &storage};

MC_BEGINS bool begin_event(mc_call* call, const char* name, megcoreEvent_t event,
                           mc_call_mode mode) {
  if (!mc_begin(call, name, &events, event)) return false;
  call->queue = ((mc_event*)call->object)->stamp.queue;
  call->device = call->queue->device;
  return mc_permit(call, mode);
}

mc_event* mc_event_acquire(megcoreEvent_t handle) {
  return mc_table_acquire(&events, handle);
}

static megcoreStatus_t create(mc_queue* queue, bool timed, mc_event** created) {
  void* object = NULL;
  megcoreStatus_t status = mc_table_create(&events, &object);
  if (status != megcoreSuccess) return status;
  mc_event* event = object;
  event->timed = timed;
  status = queue->ops->record(queue, event);
  if (status != megcoreSuccess) {
    mc_table_discard(event);
    return status;
  }
  mc_queue_retain(queue);
  *created = event;
  return megcoreSuccess;
}

mc_event* mc_event_record_timed(mc_queue* queue) {
  mc_event* event = NULL;
  return create(queue, true, &event) == megcoreSuccess ? event : NULL;
}

static megcoreStatus_t record(mc_queue* queue, unsigned flags, megcoreEvent_t* recorded) {
  if (recorded == NULL) return mc_fail_null("event");
  if (flags & ~(unsigned)megcoreEventTiming) {
    return mc_fail(megcoreErrorInvalidArgument, "`flags` is %#x; use 0 or megcoreEventTiming",
                   flags);
  }
  mc_event* event = NULL;
  const megcoreStatus_t status = create(queue, flags & megcoreEventTiming, &event);
  if (status != megcoreSuccess) return status;
  MC_OBSERVE(record(queue, &event->observed));
  *recorded = mc_table_publish(event);
  return megcoreSuccess;
}

megcoreStatus_t megcoreRecordEvent(megcoreComputingHandle_t computing, megcoreEvent_t* event,
                                   unsigned flags) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = record(call.queue, flags, event);
  }
  return mc_end(&call);
}

static megcoreStatus_t wait_event(mc_queue* queue, megcoreEvent_t handle) {
  if (handle == NULL) return megcoreSuccess;
  mc_event* event = mc_table_acquire(&events, handle);
  if (event == NULL) return events.invalid;
  const megcoreStatus_t status = mc_queue_wait_for(queue, event->stamp);
  if (status == megcoreSuccess) MC_OBSERVE(wait(queue, event->stamp.queue, &event->observed));
  mc_table_release(event);
  return status;
}

megcoreStatus_t megcoreWaitEvent(megcoreComputingHandle_t computing, megcoreEvent_t event) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = wait_event(call.queue, event);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreSynchronizeEvent(megcoreEvent_t event, int64_t timeoutNs) {
  int64_t deadline = 0;
  mc_call call = {.name = __func__, .status = mc_deadline_after(timeoutNs, &deadline)};
  if (call.status == megcoreSuccess && event != NULL &&
      begin_event(&call, __func__, event, MC_ACTS)) {
    const mc_stamp stamp = ((mc_event*)call.object)->stamp;
    if (mc_stamp_wait(stamp, deadline)) {
      MC_OBSERVE(host_wait(stamp.queue, &((mc_event*)call.object)->observed));
      mc_releases_collect(call.device);
      call.status = mc_stamp_outcome(stamp, 0);
    } else {
      call.status = megcoreNotReady;
    }
  }
  return mc_end(&call);
}

typedef struct {
  mc_watch watch;
  mc_stamp stamp; /* with a reference to the queue, unless the event was null */
  mc_observed_event observed;
  megcoreEventCallback_t callback;
  void* user;
} notice;

static void deliver(void* object) {
  notice due = *(notice*)object;
  mc_free(object);
  megcoreStatus_t status = megcoreSuccess;
  if (due.stamp.queue != NULL) {
    MC_OBSERVE(seen(due.stamp.queue, &due.observed));
    mc_observed_event_drop(&due.observed);
    mc_releases_collect(due.stamp.queue->device);
    status = mc_stamp_outcome(due.stamp, 0);
    mc_queue_release(due.stamp.queue);
  }
  due.callback(due.user, status);
}

static megcoreStatus_t add_callback(const mc_event* event, megcoreEventCallback_t callback,
                                    void* user) {
  if (callback == NULL) return mc_fail_null("callback");
  const megcoreStatus_t status = mc_watch_start();
  if (status != megcoreSuccess) return status;
  notice* added = mc_alloc(sizeof *added);
  if (added == NULL) return mc_fail_host_memory();
  *added = (notice){.callback = callback, .user = user};
  if (event != NULL) {
    added->stamp = event->stamp;
    mc_queue_retain(event->stamp.queue);
    mc_observed_event_share(&added->observed, &event->observed);
  }
  mc_watch_add(&added->watch, added->stamp, deliver, added);
  return megcoreSuccess;
}

megcoreStatus_t megcoreAddEventCallback(megcoreEvent_t event, megcoreEventCallback_t callback,
                                        void* user) {
  mc_call call = {.name = __func__};
  if (event == NULL) {
    call.status = mc_thread.in_host_function != 0 ? mc_fail_in_host_function()
                                                  : add_callback(NULL, callback, user);
  } else if (begin_event(&call, __func__, event, MC_ACTS)) {
    call.status = add_callback(call.object, callback, user);
  }
  return mc_end(&call);
}

static megcoreStatus_t time_of(megcoreEvent_t handle, const char* argument, int64_t* time) {
  mc_event* event = mc_table_acquire(&events, handle);
  if (event == NULL) return mc_fail(events.invalid, "`%s`: %s", argument, mc_message());
  const megcoreStatus_t status =
      event->timed ? mc_stamp_outcome(event->stamp, 0)
                   : mc_fail(megcoreErrorInvalidArgument,
                             "`%s` was recorded without megcoreEventTiming", argument);
  if (status == megcoreSuccess) {
    *time = event->time;
    MC_OBSERVE(seen(event->stamp.queue, &event->observed));
  }
  mc_table_release(event);
  return status;
}

static megcoreStatus_t elapsed(megcoreEvent_t start, megcoreEvent_t end, int64_t* nanoseconds) {
  int64_t from = 0;
  int64_t to = 0;
  const megcoreStatus_t first = time_of(start, "start", &from);
  if (first != megcoreSuccess && first != megcoreNotReady) return first;
  const megcoreStatus_t second = time_of(end, "end", &to);
  if (second != megcoreSuccess) return second;
  if (first == megcoreSuccess) *nanoseconds = to - from;
  return first;
}

megcoreStatus_t megcoreGetElapsedTime(megcoreEvent_t start, megcoreEvent_t end,
                                      int64_t* nanoseconds) {
  mc_call call;
  if (begin_event(&call, __func__, end, MC_ACTS) && mc_require(&call, nanoseconds, "nanoseconds")) {
    call.status = elapsed(start, end, nanoseconds);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreDestroyEvent(megcoreEvent_t event) {
  mc_call call = {.name = __func__};
  if (event != NULL && begin_event(&call, __func__, event, MC_READS)) {
    call.status = mc_table_close(call.object);
  }
  return mc_end(&call);
}
