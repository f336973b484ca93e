#include "devices/opencl/history.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 64, RELEASED_AT_ONCE = 32 };

struct mc_cl_history {
  atomic_size_t references;
  pthread_mutex_t turn; /* held for a submission, and needed by nobody who only waits or asks */
  pthread_mutex_t lock; /* for the rest; inside `turn` */
  cl_event* ring;       /* command n is at n % capacity, for released < n <= last */
  size_t capacity;      /* a power of two */
  uint64_t released;
  uint64_t ended;
  uint64_t last;
  cl_int failure;
  uint64_t failed_from;
};

static cl_event* slot(const mc_cl_history* history, uint64_t number) {
  return &history->ring[number & (history->capacity - 1)];
}

mc_cl_history* mc_cl_history_create(void) {
  mc_cl_history* history = calloc(1, sizeof *history);
  cl_event* ring = calloc(FIRST_CAPACITY, sizeof(cl_event));
  if (history == NULL || ring == NULL) {
    free(history);
    free(ring);
    return NULL;
  }
  atomic_init(&history->references, 1);
  pthread_mutex_init(&history->turn, NULL);
  pthread_mutex_init(&history->lock, NULL);
  history->ring = ring;
  history->capacity = FIRST_CAPACITY;
  history->failed_from = UINT64_MAX;
  return history;
}

void mc_cl_history_retain(mc_cl_history* history) {
  atomic_fetch_add(&history->references, 1);
}

void mc_cl_history_release(mc_cl_history* history) {
  if (atomic_fetch_sub(&history->references, 1) != 1) return;
  while (history->released < history->last) clReleaseEvent(*slot(history, ++history->released));
  pthread_mutex_destroy(&history->turn);
  pthread_mutex_destroy(&history->lock);
  free(history->ring);
  free(history);
}

static void note_failure(mc_cl_history* history, uint64_t from, cl_int code) {
  if (from >= history->failed_from) return;
  history->failure = code;
  history->failed_from = from;
}

/* Negative for a failure, CL_COMPLETE, or positive while the command is pending. */
static cl_int state_of(cl_event event) {
  cl_int state = CL_COMPLETE;
  const cl_int code =
      clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
  return code == CL_SUCCESS ? state : code;
}

static void end_oldest(mc_cl_history* history, cl_int state) {
  const uint64_t number = ++history->ended;
  if (state < 0) note_failure(history, number, state);
}

/* Unlocks, and releases the events of the commands that have ended: a release may wait. */
static void unlock_and_tidy(mc_cl_history* history) {
  for (;;) {
    cl_event events[RELEASED_AT_ONCE];
    size_t count = 0;
    while (count < RELEASED_AT_ONCE && history->released < history->ended) {
      events[count++] = *slot(history, ++history->released);
    }
    pthread_mutex_unlock(&history->lock);
    for (size_t i = 0; i < count; ++i) clReleaseEvent(events[i]);
    if (count < RELEASED_AT_ONCE) return;
    pthread_mutex_lock(&history->lock);
  }
}

static bool advance(mc_cl_history* history, uint64_t number) {
  while (history->ended < number) {
    const cl_int state = state_of(*slot(history, history->ended + 1));
    if (state > CL_COMPLETE) return false;
    end_oldest(history, state);
  }
  return true;
}

static bool has_room(const mc_cl_history* history) {
  return history->last - history->released + MC_CL_SUBMISSION_EVENTS <= history->capacity;
}

static bool grow(mc_cl_history* history) {
  const size_t capacity = history->capacity * 2;
  cl_event* ring = calloc(capacity, sizeof(cl_event));
  if (ring == NULL) return false;
  for (uint64_t n = history->released + 1; n <= history->last; ++n) {
    ring[n & (capacity - 1)] = *slot(history, n);
  }
  free(history->ring);
  history->ring = ring;
  history->capacity = capacity;
  return true;
}

/* False, and without the turn, if there is no room for a submission. */
static bool take_turn(mc_cl_history* history, bool may_grow) {
  pthread_mutex_lock(&history->turn);
  pthread_mutex_lock(&history->lock);
  const bool fits = has_room(history) || (may_grow && grow(history));
  pthread_mutex_unlock(&history->lock);
  if (!fits) pthread_mutex_unlock(&history->turn);
  return fits;
}

megcoreStatus_t mc_cl_history_begin(mc_cl_history* history) {
  if (take_turn(history, false)) return megcoreSuccess;
  pthread_mutex_lock(&history->lock);
  advance(history, history->last);
  unlock_and_tidy(history);
  return take_turn(history, true) ? megcoreSuccess : mc_cl_no_host_memory();
}

uint64_t mc_cl_history_add(mc_cl_history* history, cl_event event) {
  pthread_mutex_lock(&history->lock);
  const uint64_t number = ++history->last;
  *slot(history, number) = event;
  pthread_mutex_unlock(&history->lock);
  return number;
}

void mc_cl_history_end(mc_cl_history* history) {
  pthread_mutex_unlock(&history->turn);
}

void mc_cl_history_fail(mc_cl_history* history, cl_int code) {
  pthread_mutex_lock(&history->lock);
  note_failure(history, history->last + 1, code);
  pthread_mutex_unlock(&history->lock);
}

uint64_t mc_cl_history_last(mc_cl_history* history) {
  pthread_mutex_lock(&history->lock);
  const uint64_t last = history->last;
  pthread_mutex_unlock(&history->lock);
  return last;
}

static cl_int failure_by(const mc_cl_history* history, uint64_t number) {
  return number >= history->failed_from ? history->failure : CL_SUCCESS;
}

bool mc_cl_history_poll(mc_cl_history* history, uint64_t number, cl_int* failure) {
  pthread_mutex_lock(&history->lock);
  const bool ended = advance(history, number);
  *failure = failure_by(history, number);
  unlock_and_tidy(history);
  return ended;
}

cl_int mc_cl_history_wait(mc_cl_history* history, uint64_t number) {
  pthread_mutex_lock(&history->lock);
  while (!advance(history, number)) {
    /* One sleep on the newest command usually covers them all. */
    const uint64_t target =
        state_of(*slot(history, number)) > CL_COMPLETE ? number : history->ended + 1;
    cl_event event = *slot(history, target);
    clRetainEvent(event);
    pthread_mutex_unlock(&history->lock);
    const cl_int code = clWaitForEvents(1, &event);
    const bool abandoned = code != CL_SUCCESS && state_of(event) > CL_COMPLETE;
    clReleaseEvent(event);
    pthread_mutex_lock(&history->lock);
    /* A driver that has lost its device may refuse the wait, and never end the commands. */
    while (abandoned && history->ended < target) end_oldest(history, code);
  }
  const cl_int failure = failure_by(history, number);
  unlock_and_tidy(history);
  return failure;
}

megcoreStatus_t mc_cl_history_check(cl_int failure) {
  return mc_cl_check(failure, "a queued command failed");
}
