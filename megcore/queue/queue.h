/* The timeline behind a computing handle. Each piece of work raises `submitted`, and `completed`
 * follows it. Inline, host and backend queues differ only in their mc_queue_ops. */
#ifndef MEGCORE_QUEUE_QUEUE_H_
#define MEGCORE_QUEUE_QUEUE_H_

#include <stdalign.h>

#include <megcore_computing.h>

#include "hal/host/thread.h"
#include "megcore/base/numbers.h"
#include "megcore/base/threads.h"
#include "megcore/device/device.h"
#include "megcore/queue/command.h"
#include "megcore/queue/thread_pool.h"
#include "megcore/timeline/failure.h"
#include "megcore/timeline/ordering.h"
#include "megcore/timeline/watch.h"

typedef struct mc_queue mc_queue;

typedef struct {
  megcoreComputingKind_t kind;
  size_t threads; /* 0 for all */
  const megcoreDispatcher_t* dispatcher;
  const megcoreNativeQueue_t* borrowed;
} mc_queue_request;

typedef struct {
  /* Sets `state`, which is later freed with mc_free. */
  megcoreStatus_t (*start)(mc_queue* queue, const mc_queue_request* request);
  /* Finishes all work, and releases whatever needs the device. */
  void (*stop)(mc_queue* queue);
  megcoreStatus_t (*submit)(mc_queue* queue, const mc_command* command);
  /* Sets the event's sequence number, and sees to its time if it is timed. */
  megcoreStatus_t (*record)(mc_queue* queue, struct mc_event* event);
  /* Waits for all work so far. Only a client's dispatcher has an error to return. */
  megcoreStatus_t (*drain)(mc_queue* queue);
  /* The next three may be called by anyone who holds a reference, during and after `stop` too. */
  bool (*wait)(mc_queue* queue, uint64_t sequence, int64_t deadline);
  /* See mc_stamp_pin. May be null. */
  void (*pin)(mc_queue* queue, uint64_t sequence);
  /* Has mc_watch_ring called when `sequence` is reached, or sooner. If null, the queue is polled.
   */
  void (*alarm)(mc_queue* queue, uint64_t sequence);
} mc_queue_ops;

extern const mc_queue_ops mc_inline_queue_ops;
extern const mc_queue_ops mc_host_queue_ops;
extern const mc_queue_ops mc_backend_queue_ops;
extern const mc_queue_ops mc_recorder_queue_ops;

struct mc_queue { /* NOLINT(clang-analyzer-optin.performance.Padding) */
  const mc_queue_ops* ops;
  void* state;
  mc_device* device;
  megcoreComputingKind_t kind;
  size_t threads; /* of a parallel job, as users are told */
  mc_lent_threads lent;
  void* backend_queue;
  megcoreNativeQueue_t native;
  _Atomic uint64_t* shortcut;
  _Atomic bool exposed; /* the user can submit to the native stream, so it is never assumed idle */
  bool inherited;       /* its thread stayed behind in the parent of a fork */
  mc_failure failure;

  MC_APART mc_light_lock order_lock; /* held while submitting; never needed by another queue */
  MC_APART _Atomic uint64_t submitted;
  MC_APART _Atomic uint64_t completed;

  MC_APART _Atomic size_t references; /* to this struct: events, waits, and one for all handles */
  _Atomic size_t handles;             /* changed under the list's lock */
  mc_queue* next;
  mc_queue* previous;
  mc_ordering ordering;
  mc_watch_list watches;
  mc_observed_queue observed;
};

/* Makes a queue for one handle, or joins the one that already wraps the borrowed stream. */
megcoreStatus_t mc_queue_open(mc_device* device, const mc_queue_request* request,
                              mc_queue** opened);
void mc_queue_close(mc_queue* queue);

/* Safe anywhere. */
void mc_queue_retain(mc_queue* queue);
void mc_queue_release(mc_queue* queue);

/* Calls `visit` on each open queue of the process, under a lock: no waiting, no backend calls. */
void mc_queues_visit(void (*visit)(mc_queue* queue, void* context), void* context);

static inline megcoreStatus_t mc_queue_barred(const mc_queue* queue) {
  if (queue->inherited) return megcoreErrorForked;
  return atomic_load_explicit(&queue->device->barred, memory_order_relaxed);
}

/* Whether its last handle has been destroyed, which finishes its work unless it is barred. */
static inline bool mc_queue_is_closed(const mc_queue* queue) {
  return queue->handles == 0;
}

/* Refuses `what`, such as "an event", on a queue that records a command list. */
megcoreStatus_t mc_queue_require_live(const mc_queue* queue, const char* what);

/* Whether it completes each command before returning. */
static inline bool mc_queue_is_inline(const mc_queue* queue) {
  return queue->ops == &mc_inline_queue_ops;
}

/* Whether users are promised that the command is complete on return. */
static inline bool mc_queue_completes(const mc_queue* queue, const mc_command* command) {
  return mc_queue_is_inline(queue) || mc_command_has_pageable_side(command);
}

/* Every command enters here. A failed queue refuses it, and pageable memory makes it block. One
 * that is refused keeps its references. */
megcoreStatus_t mc_queue_submit(mc_queue* queue, const mc_command* command);
/* The same, past fault injection. */
megcoreStatus_t mc_queue_accept(mc_queue* queue, const mc_command* command);

/* Orders the queue's later work after `stamp`, and passes its failure on. The caller holds a
 * reference to the stamp's queue. */
megcoreStatus_t mc_queue_wait_for(mc_queue* queue, mc_stamp stamp);

/* The same, but a failure stays where it is, as far as the backend allows. */
megcoreStatus_t mc_queue_follow(mc_queue* queue, mc_stamp stamp);

/* Does the command on this thread, after the queue's earlier work and before its later work. */
megcoreStatus_t mc_queue_run_blocking(mc_queue* queue, const mc_command* command);

static inline megcoreStatus_t mc_queue_drain(mc_queue* queue) {
  return queue->ops->drain(queue);
}

/* Drains, releases the memory that was waiting for that, and returns any failure. */
megcoreStatus_t mc_queue_synchronize(mc_queue* queue);

/* A stamp after all work so far, including any that went directly to the native stream. */
static inline mc_stamp mc_queue_stamp(mc_queue* queue) {
  return (mc_stamp){queue, queue->exposed ? ++queue->submitted : queue->submitted};
}

/* The same for a caller who holds a reference but no handle, so that the queue may be closed. */
mc_stamp mc_queue_last_stamp(mc_queue* queue);

/* From what is known already: no lock, no backend call. */
static inline bool mc_stamp_reached(mc_stamp stamp) {
  return atomic_load_explicit(&stamp.queue->completed, memory_order_acquire) >= stamp.sequence;
}

/* The next three may call the backend, so not from a host function. */

/* Whether the stamp is reached by the deadline (0 polls). Knows nothing of failures. */
bool mc_stamp_wait(mc_stamp stamp, int64_t deadline);

/* Ties a fresh stamp to this very point of a backend's queue, if that can be done without waiting.
 * A stamp that is not pinned is reached together with the work queued when it is first asked about.
 */
void mc_stamp_pin(mc_stamp stamp);

/* As a user sees it: success, megcoreNotReady, or the failure that came before the stamp. The
 * caller holds a reference to the queue. */
megcoreStatus_t mc_stamp_outcome(mc_stamp stamp, int64_t deadline);

#endif
