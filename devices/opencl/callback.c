/* Host functions: a marker, then a barrier on a user event that is set once the function returns.
 *
 * They run on a thread of the queue's own. clSetEventCallback would not do: its callbacks come in
 * any order, may run on the submitting thread, must not block, and on PoCL never follow a failure.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "devices/opencl/queue.h"

typedef struct job {
  struct job* next;
  megcoreBackendCallback_t callback;
  void* user;
  uint64_t after; /* the marker's number */
  cl_event gate;
} job;

struct mc_cl_runner {
  pthread_t thread;
  mc_cl_history* history;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  job* first;
  job** end;
  bool stopping;
};

/* Null once the runner is stopping and has nothing left. */
static job* take(mc_cl_runner* runner) {
  pthread_mutex_lock(&runner->lock);
  while (runner->first == NULL && !runner->stopping) {
    pthread_cond_wait(&runner->changed, &runner->lock);
  }
  job* next = runner->first;
  if (next != NULL) runner->first = next->next;
  if (runner->first == NULL) runner->end = &runner->first;
  pthread_mutex_unlock(&runner->lock);
  return next;
}

static void give(mc_cl_runner* runner, job* added) {
  pthread_mutex_lock(&runner->lock);
  *runner->end = added;
  runner->end = &added->next;
  pthread_cond_signal(&runner->changed);
  pthread_mutex_unlock(&runner->lock);
}

static void free_job(job* done) {
  if (done->gate != NULL) clReleaseEvent(done->gate);
  free(done);
}

static void* run_jobs(void* argument) {
  mc_cl_runner* runner = argument;
  for (job* next = take(runner); next != NULL; next = take(runner)) {
    const cl_int failure = mc_cl_history_wait(runner->history, next->after);
    next->callback(next->user, mc_cl_history_check(failure));
    clSetUserEventStatus(next->gate, CL_COMPLETE);
    free_job(next);
  }
  return NULL;
}

static void free_runner(mc_cl_runner* runner) {
  pthread_cond_destroy(&runner->changed);
  pthread_mutex_destroy(&runner->lock);
  free(runner);
}

static megcoreStatus_t start_runner(mc_cl_queue* queue) {
  mc_cl_runner* runner = calloc(1, sizeof *runner);
  if (runner == NULL) return mc_cl_no_host_memory();
  runner->history = queue->history;
  runner->end = &runner->first;
  pthread_mutex_init(&runner->lock, NULL);
  pthread_cond_init(&runner->changed, NULL);

  const int error =
      mc_cl_services->startThread(&runner->thread, "megcore-opencl", run_jobs, runner);
  if (error != 0) {
    free_runner(runner);
    return mc_cl_services->fail(megcoreErrorResourceLimit,
                                "cannot start a thread for host functions: %s", strerror(error));
  }
  queue->runner = runner;
  return megcoreSuccess;
}

void mc_cl_runner_stop(mc_cl_runner* runner) {
  if (runner == NULL) return;
  pthread_mutex_lock(&runner->lock);
  runner->stopping = true;
  pthread_cond_signal(&runner->changed);
  pthread_mutex_unlock(&runner->lock);
  pthread_join(runner->thread, NULL);
  free_runner(runner);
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
  *added = (job){.callback = callback, .user = user};

  if (queue->runner == NULL) status = start_runner(queue);
  if (queue->runner != NULL) status = hold_queue(device, queue, added);
  const bool is_held = queue->runner != NULL && status == megcoreSuccess;
  /* Before any flush, which may wait until the gate is set. */
  if (is_held) give(queue->runner, added);
  mc_cl_queue_end(queue, status);
  if (!is_held) free_job(added);
  return status;
}

void mc_cl_callback_slots(megcoreBackend_t* table) {
  table->enqueueCallback = mc_cl_enqueue_callback;
}
