#include "megcore/timeline/failure.h"

#include <stdio.h>

#include "hal/host/alloc.h"
#include "megcore/base/error.h"
#include "megcore/queue/queue.h"

enum { WAITS_BEFORE_SETTLING = 256 };

/* Holds a reference to both queues. */
typedef struct mc_wait {
  struct mc_wait* next;
  mc_stamp waiter;
  mc_stamp source;
  uint64_t over_since; /* the pass that first found the source reached, or 0 */
} mc_wait;

/* Guards all failures and wait lists. Never held over a backend call: host functions take it. */
static mc_mutex lock;
static uint64_t passes;

static void set_locked(mc_queue* queue, uint64_t sequence, megcoreStatus_t status,
                       const char* prefix, const char* message) {
  mc_failure* failure = &queue->failure;
  if (failure->at <= sequence) return;
  /* The same failure, found to begin earlier, keeps its first text: that has the vendor's code. */
  if (failure->at == MC_NEVER || failure->status != status) {
    snprintf(failure->message, sizeof failure->message, "%s%.700s", prefix, message);
  }
  failure->status = status;
  failure->at = sequence;
  if (queue->shortcut != NULL) *queue->shortcut = 0;
}

static void follow(const mc_wait* wait) {
  const mc_failure* source = &wait->source.queue->failure;
  if (source->at > wait->source.sequence) return;
  set_locked(wait->waiter.queue, wait->waiter.sequence, source->status,
             "it waited for an event of a failed handle: ", source->message);
}

void mc_failure_set(mc_queue* queue, uint64_t sequence, megcoreStatus_t status) {
  if (queue->failure.at <= sequence) return;
  mc_lock(&lock);
  set_locked(queue, sequence, status, "", mc_message());
  for (const mc_wait* wait = queue->device->waits.first; wait != NULL; wait = wait->next) {
    follow(wait);
  }
  mc_unlock(&lock);
}

megcoreStatus_t mc_failure_peek(mc_queue* queue, uint64_t sequence) {
  if (atomic_load_explicit(&queue->failure.at, memory_order_acquire) > sequence) {
    return megcoreSuccess;
  }
  mc_lock(&lock);
  const megcoreStatus_t status = queue->failure.status;
  mc_unlock(&lock);
  return status;
}

megcoreStatus_t mc_failure_report(mc_queue* queue, uint64_t sequence) {
  if (atomic_load_explicit(&queue->failure.at, memory_order_acquire) > sequence) {
    return megcoreSuccess;
  }
  mc_lock(&lock);
  const megcoreStatus_t status =
      mc_fail(queue->failure.status, "the computing handle has failed, and must be replaced: %s",
              queue->failure.message);
  queue->failure.reported = true;
  mc_unlock(&lock);
  return status;
}

void mc_failure_log_unreported(mc_queue* queue) {
  if (!mc_failure_any(&queue->failure)) return;
  mc_lock(&lock);
  const bool reported = queue->failure.reported;
  char message[sizeof queue->failure.message];
  snprintf(message, sizeof message, "%s", queue->failure.message);
  mc_unlock(&lock);
  if (reported) return;
  mc_log(megcoreLogWarning,
         "a computing handle of %s is destroyed with a failure that no call has returned: %s",
         queue->device->name, message);
}

bool mc_failure_add_wait(mc_stamp waiter, mc_stamp source) {
  mc_wait_list* list = &waiter.queue->device->waits;
  if (list->count >= 2 * list->kept + WAITS_BEFORE_SETTLING)
    mc_failure_settle(waiter.queue->device);
  mc_wait* wait = mc_alloc(sizeof *wait);
  if (wait == NULL) return false;
  *wait = (mc_wait){.waiter = waiter, .source = source};
  mc_queue_retain(waiter.queue);
  mc_queue_retain(source.queue);
  mc_lock(&lock);
  *(list->last != NULL ? &list->last->next : &list->first) = wait;
  list->last = wait;
  ++list->count;
  follow(wait);
  mc_unlock(&lock);
  return true;
}

/* Removes the waits of `waiter` (may be null), and those that were over by pass `pass`. */
static void remove_waits(mc_wait_list* list, const mc_queue* waiter, uint64_t pass) {
  mc_lock(&lock);
  list->last = NULL;
  for (mc_wait** link = &list->first; *link != NULL;) {
    mc_wait* wait = *link;
    if (wait->waiter.queue == waiter || (wait->over_since != 0 && wait->over_since <= pass)) {
      *link = wait->next;
      --list->count;
      mc_queue_release(wait->waiter.queue);
      mc_queue_release(wait->source.queue);
      mc_free(wait);
    } else {
      list->last = wait;
      link = &wait->next;
    }
  }
  list->kept = list->count;
  mc_unlock(&lock);
}

/* Goes through the unreached sources by their queues' addresses, which needs no place in a list
 * that changes meanwhile. Gives the latest stamp of the first queue past `after`, or a null one. */
static mc_stamp next_source(const mc_wait_list* list, const mc_queue* after) {
  mc_stamp next = {0};
  mc_lock(&lock);
  for (const mc_wait* wait = list->first; wait != NULL; wait = wait->next) {
    const mc_stamp source = wait->source;
    if ((uintptr_t)source.queue <= (uintptr_t)after || mc_stamp_reached(source)) continue;
    if (next.queue == NULL || (uintptr_t)source.queue < (uintptr_t)next.queue ||
        (source.queue == next.queue && source.sequence > next.sequence)) {
      next = source;
    }
  }
  mc_unlock(&lock);
  return next;
}

/* A wait is dropped only if its source was reached before the polling began. All that the source
 * waited for had then finished, so this polling has seen any failure that must pass through it. */
void mc_failure_settle(mc_device* device) {
  mc_wait_list* list = &device->waits;
  if (atomic_load_explicit(&list->count, memory_order_relaxed) == 0) return;
  mc_lock(&lock);
  const uint64_t pass = ++passes;
  for (mc_wait* wait = list->first; wait != NULL; wait = wait->next) {
    if (wait->over_since == 0 && mc_stamp_reached(wait->source)) wait->over_since = pass;
  }
  mc_unlock(&lock);
  for (mc_stamp source = next_source(list, NULL); source.queue != NULL;
       source = next_source(list, source.queue)) {
    mc_stamp_wait(source, 0);
  }
  remove_waits(list, NULL, pass);
}

void mc_failure_forget_waits(mc_queue* waiter) {
  mc_failure_settle(waiter->device);
  remove_waits(&waiter->device->waits, waiter, 0);
}

void mc_failures_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&lock, phase);
}
