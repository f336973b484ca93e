/* Host functions: a marker, then a barrier on a user event that is set once the function returns.
 *
 * They run on a thread of the queue's own. clSetEventCallback would not do: its callbacks come in
 * any order, may run on the submitting thread, must not block, and on PoCL never follow a failure.
 */
#include <stdlib.h>

#include "devices/opencl/queue.h"

typedef struct {
  mc_worker_job base;
  megcoreBackendCallback_t callback;
  void* user;
  mc_cl_history* history;
  uint64_t after; /* the marker's number */
  cl_event gate;
} job;

static void free_job(job* done) {
  if (done->gate != NULL) clReleaseEvent(done->gate);
  free(done);
}

static void run_job(mc_worker_job* base) {
  job* self = (job*)base;
  const cl_int failure = mc_cl_history_wait(self->history, self->after);
  self->callback(self->user, mc_cl_history_check(failure));
  clSetUserEventStatus(self->gate, CL_COMPLETE);
  free_job(self);
}

/* Puts the marker and the barrier on the queue. The history gets the gate too, because a failure
 * may end the barrier before the function has run. */
static megcoreStatus_t hold_queue(const mc_cl_device* device, mc_cl_queue* queue, job* added) {
  cl_event marker = NULL;
  cl_int code = clEnqueueMarkerWithWaitList(queue->native, 0, NULL, &marker);
  if (code != CL_SUCCESS) return mc_cl_check(code, "clEnqueueMarkerWithWaitList");
  added->after = mc_cl_history_add(queue->history, marker);

  added->gate = clCreateUserEvent(device->context, &code);
  if (code != CL_SUCCESS) return mc_cl_check(code, "clCreateUserEvent");
  cl_event barrier = NULL;
  code = clEnqueueBarrierWithWaitList(queue->native, 1, &added->gate, &barrier);
  if (code != CL_SUCCESS) return mc_cl_check(code, "clEnqueueBarrierWithWaitList");
  clRetainEvent(added->gate);
  mc_cl_history_add(queue->history, added->gate);
  mc_cl_history_add(queue->history, barrier);
  return megcoreSuccess;
}

megcoreStatus_t mc_cl_enqueue_callback(void* device, void* wrapped,
                                       megcoreBackendCallback_t callback, void* user) {
  if (!((const mc_cl_device*)device)->can_hold_queues) {
    return mc_cl_services->fail(megcoreErrorUnsupported, "this runtime's queues cannot be held");
  }
  mc_cl_queue* queue = wrapped;
  megcoreStatus_t status = mc_cl_history_begin(queue->history);
  if (status != megcoreSuccess) return status;
  job* added = malloc(sizeof *added);
  if (added == NULL) return mc_cl_queue_end(queue, mc_cl_no_host_memory());
  *added = (job){{.run = run_job}, callback, user, .history = queue->history};

  status = mc_worker_start(&queue->worker, mc_cl_services, "megcore-opencl");
  if (status == megcoreSuccess) status = hold_queue(device, queue, added);
  const bool is_held = status == megcoreSuccess;
  /* Before any flush, which may wait until the gate is set. */
  if (is_held) mc_worker_give(queue->worker, &added->base);
  mc_cl_queue_end(queue, status);
  if (!is_held) free_job(added);
  return status;
}

void mc_cl_add_callback_slots(megcoreBackend_t* table) {
  table->enqueueCallback = mc_cl_enqueue_callback;
}
