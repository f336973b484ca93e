/* The probe flushes a queue that waits for a user event. A helper thread sets the event once the
 * flush has returned, or when its patience is over, and which came first is the answer. */
#include "devices/opencl/flush_probe.h"

#include <errno.h>
#include <pthread.h>
#include <time.h>

/* A busy machine, or a driver's first flush, may outlast one trial. So one flush that returns
 * settles it, but only several that do not. */
enum { TRIALS = 4, PATIENCE_NS = 50000000, SECOND_NS = 1000000000 };

typedef enum { UNKNOWN, RETURNS, WAITS } verdict;

typedef struct {
  cl_event gate;
  pthread_mutex_t lock;
  pthread_cond_t changed; /* on CLOCK_MONOTONIC */
  bool returned;
  bool gave_up;
} trial;

static struct timespec end_of_patience(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  time.tv_sec += (time.tv_nsec + PATIENCE_NS) / SECOND_NS;
  time.tv_nsec = (time.tv_nsec + PATIENCE_NS) % SECOND_NS;
  return time;
}

static void* open_gate(void* argument) {
  trial* attempt = argument;
  const struct timespec deadline = end_of_patience();
  pthread_mutex_lock(&attempt->lock);
  for (int error = 0; !attempt->returned && error != ETIMEDOUT;) {
    error = pthread_cond_timedwait(&attempt->changed, &attempt->lock, &deadline);
  }
  attempt->gave_up = !attempt->returned;
  pthread_mutex_unlock(&attempt->lock);
  clSetUserEventStatus(attempt->gate, CL_COMPLETE);
  return NULL;
}

/* Sets the gate, whatever happens. */
static verdict flush_held(cl_command_queue queue, trial* attempt) {
  pthread_t helper;
  if (mc_cl_services->startThread(&helper, "megcore-opencl", open_gate, attempt) != 0) {
    clSetUserEventStatus(attempt->gate, CL_COMPLETE);
    return UNKNOWN;
  }
  const cl_int code = clFlush(queue);
  pthread_mutex_lock(&attempt->lock);
  attempt->returned = true;
  pthread_cond_signal(&attempt->changed);
  pthread_mutex_unlock(&attempt->lock);
  pthread_join(helper, NULL);
  if (code != CL_SUCCESS) return UNKNOWN;
  return attempt->gave_up ? WAITS : RETURNS;
}

static verdict judge_flush(cl_command_queue queue, cl_event gate) {
  trial attempt = {.gate = gate, .lock = PTHREAD_MUTEX_INITIALIZER};
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&attempt.changed, &attributes);
  pthread_condattr_destroy(&attributes);
  const verdict found = flush_held(queue, &attempt);
  pthread_cond_destroy(&attempt.changed);
  pthread_mutex_destroy(&attempt.lock);
  return found;
}

static verdict try_once(const mc_cl_device* device) {
  cl_event gate = clCreateUserEvent(device->context, NULL);
  if (gate == NULL) return UNKNOWN;
  verdict found = UNKNOWN;
  cl_event barrier = NULL;
  if (clEnqueueBarrierWithWaitList(device->service, 1, &gate, &barrier) == CL_SUCCESS) {
    found = judge_flush(device->service, gate);
    mc_cl_finish(barrier);
  }
  clReleaseEvent(gate);
  return found;
}

static verdict probe(const mc_cl_device* device) {
  verdict found = mc_cl_can_start_threads() ? WAITS : UNKNOWN;
  for (int i = 0; i < TRIALS && found == WAITS; ++i) found = try_once(device);
  return found;
}

bool mc_cl_flush_waits(const mc_cl_device* device) {
  /* Kept for the process, so that a device has the same features each time that it is opened. */
  static struct {
    cl_device_id id;
    bool waits;
  } known[MC_CL_MAX_DEVICES];
  static size_t count;
  for (size_t i = 0; i < count; ++i) {
    if (known[i].id == device->id) return known[i].waits;
  }
  const verdict found = probe(device);
  if (found != UNKNOWN && count < MC_CL_MAX_DEVICES) {
    known[count].id = device->id;
    known[count++].waits = found == WAITS;
  }
  return found != RETURNS;
}
