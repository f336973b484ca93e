/* What has to happen before ACL's own exit handlers. Up to CANN 9.1 they wait for every stream, and
 * nobody is left to write a value that one waits for. Writing it here would let the work behind the
 * wait run without its data, so the stream is aborted.
 * ACL refuses that where the firmware cannot abort a stream. */
#include <stdlib.h>
#include <unistd.h>

#include "devices/atlas/slots.h"
#include "hal/host/thread.h"

/* For reporters to leave ACL. One that takes longer is in a host function. */
#define PATIENCE_NS 1000000000

static pthread_mutex_t queues_lock = PTHREAD_MUTEX_INITIALIZER;
static mc_atlas_queue* queues;
static bool is_exiting; /* the list no longer changes */
static pid_t owner;

void mc_atlas_track_queue(mc_atlas_queue* queue) {
  pthread_mutex_lock(&queues_lock);
  if (!is_exiting) {
    queue->next = queues;
    queue->link = &queues;
    if (queues != NULL) queues->link = &queue->next;
    queues = queue;
  }
  pthread_mutex_unlock(&queues_lock);
}

bool mc_atlas_untrack_queue(mc_atlas_queue* queue) {
  pthread_mutex_lock(&queues_lock);
  const bool may_go = !is_exiting;
  if (may_go) {
    *queue->link = queue->next;
    if (queue->next != NULL) queue->next->link = queue->link;
  }
  pthread_mutex_unlock(&queues_lock);
  return may_go;
}

/* Through an event, any stream of the device may be behind another's value wait. A borrowed one has
 * the program's work on it too, and goes only for a wait of its own. */
static bool may_be_held(const mc_atlas_queue* queue) {
  return queue->borrowed ? queue->has_value_waits : queue->device->has_value_waits;
}

/* One that sleeps outside ACL may stay, and fetch what is still due. */
static mc_atlas_reporter* restless_reporter(const mc_atlas_queue* queue) {
  return mc_atlas_reports_come_unannounced() ? queue->reporter : NULL;
}

static bool has_left(const mc_atlas_queue* queue) {
  return !mc_atlas_reporter_is_returning(queue->reporter) &&
         mc_atlas_stop_reporter(restless_reporter(queue));
}

static void abort_if_busy(const mc_atlas_queue* queue) {
  const mc_atlas_scope scope = mc_atlas_bind(queue->device, queue);
  if (scope.status == megcoreSuccess && !mc_atlas_is_idle(queue->stream)) {
    (void)MC_ACL_TRY(aclrtStreamAbort, queue->stream);
  }
  mc_atlas_unbind(&scope);
}

static void leave_runtime(void) {
  if (getpid() != owner) return; /* a forked child */
  pthread_mutex_lock(&queues_lock);
  is_exiting = true;
  pthread_mutex_unlock(&queues_lock);
  for (const mc_atlas_queue* queue = queues; queue != NULL; queue = queue->next) {
    /* With no thread to fetch its reports, a stream would never finish either. */
    if (may_be_held(queue) || restless_reporter(queue) != NULL) abort_if_busy(queue);
  }
  const int64_t deadline = mc_now() + PATIENCE_NS;
  for (const mc_atlas_queue* queue = queues; queue != NULL; queue = queue->next) {
    for (int64_t nap = 0; !has_left(queue) && mc_now() < deadline;) mc_nap(&nap, deadline);
  }
}

void mc_atlas_prepare_exit(void) {
  if (owner == 0 && atexit(leave_runtime) == 0) owner = getpid();
}
