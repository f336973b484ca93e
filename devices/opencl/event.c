/* Events. A cl_event cannot be recorded again, so each record is a new marker. */
#include <stdlib.h>
#include <time.h>

#include "devices/opencl/queue.h"

typedef struct {
  cl_event marker; /* null until recorded */
  mc_cl_history* history;
  uint64_t number;
  bool timed;
  cl_ulong host_time; /* set instead of the marker's, on a queue without profiling */
} event_record;

static megcoreStatus_t create_event(void* device, int timed, void** created) {
  (void)device;
  event_record* event = calloc(1, sizeof *event);
  if (event == NULL) return mc_cl_no_host_memory();
  event->timed = timed != 0;
  *created = event;
  return megcoreSuccess;
}

static void forget(const event_record* event) {
  if (event->marker == NULL) return;
  clReleaseEvent(event->marker);
  mc_cl_history_release(event->history);
}

static void destroy_event(void* device, void* event) {
  (void)device;
  forget(event);
  free(event);
}

static void note_time(void* time, megcoreStatus_t status) {
  (void)status;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *(cl_ulong*)time = (cl_ulong)now.tv_sec * 1000000000 + (cl_ulong)now.tv_nsec;
}

static megcoreStatus_t mark(mc_cl_queue* queue, event_record* event) {
  const megcoreStatus_t status = mc_cl_history_begin(queue->history);
  if (status != megcoreSuccess) return status;
  cl_event marker = NULL;
  const cl_int code = clEnqueueMarkerWithWaitList(queue->native, 0, NULL, &marker);
  if (code != CL_SUCCESS) {
    return mc_cl_queue_end(queue, mc_cl_check(code, "clEnqueueMarkerWithWaitList"));
  }
  clRetainEvent(marker);
  const uint64_t number = mc_cl_history_add(queue->history, marker);
  mc_cl_queue_end(queue, megcoreSuccess);

  mc_cl_history_retain(queue->history);
  forget(event);
  event->marker = marker;
  event->history = queue->history;
  event->number = number;
  return megcoreSuccess;
}

static megcoreStatus_t record_event(void* device, void* wrapped, void* recorded) {
  mc_cl_queue* queue = wrapped;
  event_record* event = recorded;
  event->host_time = 0;
  if (!event->timed || queue->profiling) return mark(queue, event);

  megcoreStatus_t status = mc_cl_enqueue_callback(device, queue, note_time, &event->host_time);
  if (status != megcoreSuccess) return status;
  status = mark(queue, event);
  /* The core may destroy an event that it could not record. */
  if (status != megcoreSuccess) {
    mc_cl_history_wait(queue->history, mc_cl_history_last(queue->history));
  }
  return status;
}

/* Reading an event's state is not a synchronization point, so seeing it complete does not make the
 * work's results visible. A wait does, and returns at once. */
static megcoreStatus_t conclude(const event_record* event, cl_int failure) {
  if (failure != CL_SUCCESS) return mc_cl_history_check(failure);
  return mc_cl_check(clWaitForEvents(1, &event->marker), "clWaitForEvents");
}

static megcoreStatus_t enqueue_wait(void* device, void* wrapped, void* awaited) {
  (void)device;
  mc_cl_queue* queue = wrapped;
  const event_record* event = awaited;
  if (event->marker == NULL) return megcoreSuccess;
  /* An event that has ended needs no barrier. That spares a flush, which may wait while the core
   * has the event's queue locked. And what a command does with a failed event in its wait list is
   * left to the driver: PoCL never runs it. */
  cl_int failure = CL_SUCCESS;
  if (mc_cl_history_poll(event->history, event->number, &failure)) {
    return failure == CL_SUCCESS ? conclude(event, failure) : megcoreSuccess;
  }
  const megcoreStatus_t status = mc_cl_history_begin(queue->history);
  if (status != megcoreSuccess) return status;
  cl_event barrier = NULL;
  const cl_int code = clEnqueueBarrierWithWaitList(queue->native, 1, &event->marker, &barrier);
  if (code == CL_SUCCESS) mc_cl_history_add(queue->history, barrier);
  return mc_cl_queue_end(queue, mc_cl_check(code, "clEnqueueBarrierWithWaitList"));
}

static megcoreStatus_t query_event(void* device, void* queried) {
  (void)device;
  const event_record* event = queried;
  if (event->marker == NULL) return megcoreSuccess;
  cl_int failure = CL_SUCCESS;
  if (!mc_cl_history_poll(event->history, event->number, &failure)) return megcoreNotReady;
  return conclude(event, failure);
}

static megcoreStatus_t synchronize_event(void* device, void* awaited) {
  (void)device;
  const event_record* event = awaited;
  if (event->marker == NULL) return megcoreSuccess;
  return conclude(event, mc_cl_history_wait(event->history, event->number));
}

static cl_int end_time(const event_record* event, cl_ulong* time) {
  *time = event->host_time;
  if (*time != 0) return CL_SUCCESS;
  return clGetEventProfilingInfo(event->marker, CL_PROFILING_COMMAND_END, sizeof *time, time, NULL);
}

static megcoreStatus_t elapsed(void* device, void* start, void* end, int64_t* nanoseconds) {
  (void)device;
  cl_ulong from = 0;
  cl_ulong to = 0;
  cl_int code = end_time(start, &from);
  if (code == CL_SUCCESS) code = end_time(end, &to);
  if (code == CL_SUCCESS) *nanoseconds = (int64_t)(to - from);
  return mc_cl_check(code, "clGetEventProfilingInfo");
}

void mc_cl_add_event_slots(megcoreBackend_t* table) {
  table->createEvent = create_event;
  table->destroyEvent = destroy_event;
  table->recordEvent = record_event;
  table->enqueueWait = enqueue_wait;
  table->queryEvent = query_event;
  table->synchronizeEvent = synchronize_event;
  table->elapsed = elapsed;
}
