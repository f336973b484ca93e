#include "megcore/queue/queue.h"

#include <string.h>

#include "hal/host/alloc.h"
#include "hal/host/thread.h"
#include "hal/host/topology.h"
#include "megcore/base/error.h"
#include "megcore/diagnostics/fault/fault.h"

/* About the cost of sleeping and being woken, so spinning at most doubles a wait's price. */
enum { DEFAULT_SPIN_NS = 50000 };

static mc_mutex list_lock;
static mc_queue* open_queues;
/* Has its own lock, which no other is taken under, since references are released anywhere. */
static mc_mutex spare_lock;
static mc_queue* spare_queues;

static mc_queue* take_spare(void) {
  mc_lock(&spare_lock);
  mc_queue* queue = spare_queues;
  if (queue != NULL) spare_queues = queue->next;
  mc_unlock(&spare_lock);
  if (queue != NULL) return queue;
  queue = mc_alloc_aligned(alignof(mc_queue), sizeof *queue);
  if (queue == NULL) return NULL;
  memset(queue, 0, sizeof *queue);
  return queue;
}

void mc_queue_retain(mc_queue* queue) {
  ++queue->references;
}

static bool try_retain(mc_queue* queue) {
  size_t seen = queue->references;
  while (seen > 0) {
    if (atomic_compare_exchange_weak(&queue->references, &seen, seen + 1)) return true;
  }
  return false;
}

void mc_queue_release(mc_queue* queue) {
  if (--queue->references > 0) return;
  mc_free(queue->state);
  mc_lock(&spare_lock);
  queue->next = spare_queues;
  spare_queues = queue;
  mc_unlock(&spare_lock);
}

/* Everything but the sequence numbers starts afresh. */
static void reset(mc_queue* queue, mc_device* device, const mc_queue_request* request) {
  static const mc_queue_ops* const ops[] = {[megcoreComputingInline] = &mc_inline_queue_ops,
                                            [megcoreComputingDispatcher] = &mc_inline_queue_ops,
                                            [megcoreComputingHostQueue] = &mc_host_queue_ops,
                                            [megcoreComputingBackendQueue] = &mc_backend_queue_ops,
                                            [megcoreComputingRecorder] = &mc_recorder_queue_ops};
  const size_t usable = mc_usable_cpus();
  queue->ops = ops[request->kind];
  queue->state = NULL;
  queue->device = device;
  queue->kind = request->kind;
  queue->threads = request->threads != 0 ? request->threads : usable;
  mc_lent_threads_init(&queue->lent, mc_min(queue->threads, usable), DEFAULT_SPIN_NS);
  queue->backend_queue = NULL;
  queue->native = (megcoreNativeQueue_t){0};
  queue->shortcut = NULL;
  queue->exposed = request->borrowed != NULL;
  queue->inherited = false;
  queue->failure.at = MC_NEVER;
  queue->failure.reported = false;
  queue->handles = 1;
  mc_ordering_clear(&queue->ordering);
  mc_observe_new_queue(&queue->observed, device);
  if (queue->exposed) mc_observed_device_expose(&device->observed);
  queue->references = 1;
}

static mc_queue* find_twin(const mc_queue* queue) {
  for (mc_queue* other = open_queues; other != NULL; other = other->next) {
    if (other->device == queue->device && other->handles > 0 &&
        other->native.context == queue->native.context &&
        other->native.stream == queue->native.stream) {
      return other;
    }
  }
  return NULL;
}

/* Returns the queue that the new handle is to use. */
static mc_queue* enlist(mc_queue* queue) {
  mc_lock(&list_lock);
  mc_queue* twin = queue->exposed ? find_twin(queue) : NULL;
  if (twin != NULL) {
    ++twin->handles;
    twin->exposed = true;
  } else {
    queue->previous = NULL;
    queue->next = open_queues;
    if (open_queues != NULL) open_queues->previous = queue;
    open_queues = queue;
  }
  mc_unlock(&list_lock);
  return twin != NULL ? twin : queue;
}

static void delist(mc_queue* queue) {
  mc_lock(&list_lock);
  *(queue->previous != NULL ? &queue->previous->next : &open_queues) = queue->next;
  if (queue->next != NULL) queue->next->previous = queue->previous;
  mc_unlock(&list_lock);
}

megcoreStatus_t mc_queue_open(mc_device* device, const mc_queue_request* request,
                              mc_queue** opened) {
  mc_queue* queue = take_spare();
  if (queue == NULL) return mc_fail_host_memory();
  reset(queue, device, request);
  const megcoreStatus_t status = queue->ops->start(queue, request);
  if (status != megcoreSuccess) {
    mc_queue_release(queue);
    return status;
  }
  *opened = enlist(queue);
  if (*opened == queue) {
    mc_device_add_handle(device);
  } else {
    queue->ops->stop(queue);
    mc_queue_release(queue);
  }
  return megcoreSuccess;
}

void mc_queue_close(mc_queue* queue) {
  mc_lock(&list_lock);
  const bool last = --queue->handles == 0;
  mc_unlock(&list_lock);
  if (!last) return;
  /* Each handle has drained the queue, so frees have nothing here to wait for. */
  delist(queue);
  mc_device* device = queue->device;
  if (mc_queue_barred(queue) == megcoreSuccess) {
    queue->ops->stop(queue);
    mc_failure_forget_waits(queue);
    mc_failure_log_unreported(queue);
    mc_atomic_raise(&queue->completed, queue->submitted);
    mc_queue_release(queue);
  }
  mc_releases_collect(device);
  mc_releases_collect_orphans();
  mc_device_drop_handle(device);
}

void mc_queues_visit(void (*visit)(mc_queue* queue, void* context), void* context) {
  mc_lock(&list_lock);
  for (mc_queue* queue = open_queues; queue != NULL; queue = queue->next) visit(queue, context);
  mc_unlock(&list_lock);
}

megcoreStatus_t mc_queue_require_live(const mc_queue* queue, const char* what) {
  if (queue->kind != megcoreComputingRecorder) return megcoreSuccess;
  return mc_fail(megcoreErrorUnsupported,
                 "a command list cannot record %s; use the handle that runs the list", what);
}

static megcoreStatus_t submit(mc_queue* queue, const mc_command* command) {
  if (mc_command_has_pageable_side(command) && !mc_queue_is_inline(queue) &&
      queue->ops != &mc_recorder_queue_ops) {
    return mc_queue_run_blocking(queue, command);
  }
  return queue->ops->submit(queue, command);
}

megcoreStatus_t mc_queue_accept(mc_queue* queue, const mc_command* command) {
  if (mc_failure_any(&queue->failure) && !mc_command_always_runs(command)) {
    return mc_failure_report(queue, MC_LATEST);
  }
  return mc_observed() ? mc_observe_submit(queue, command, submit) : submit(queue, command);
}

megcoreStatus_t mc_queue_submit(mc_queue* queue, const mc_command* command) {
  return mc_faults_armed() ? mc_fault_submit(queue, command) : mc_queue_accept(queue, command);
}

static megcoreStatus_t submit_wait(mc_queue* queue, mc_stamp stamp, bool order_only) {
  if (stamp.queue == queue) return megcoreSuccess;
  const megcoreStatus_t barred = mc_queue_barred(stamp.queue);
  if (barred != megcoreSuccess) return mc_fail_barred(barred);
  mc_queue_retain(stamp.queue);
  const megcoreStatus_t status = mc_queue_submit(
      queue, &(mc_command){.op = MC_OP_WAIT, .wait = stamp, .order_only = order_only});
  if (status == megcoreSuccess) {
    mc_ordering_note_wait(queue, stamp);
  } else {
    mc_queue_release(stamp.queue);
  }
  return status;
}

megcoreStatus_t mc_queue_wait_for(mc_queue* queue, mc_stamp stamp) {
  return submit_wait(queue, stamp, false);
}

megcoreStatus_t mc_queue_follow(mc_queue* queue, mc_stamp stamp) {
  return submit_wait(queue, stamp, true);
}

static void drain_unless_idle(mc_queue* queue) {
  if (queue->exposed || queue->completed != queue->submitted) mc_queue_drain(queue);
}

megcoreStatus_t mc_queue_run_blocking(mc_queue* queue, const mc_command* command) {
  /* The long wait comes before the lock: what it waits for may need another thread to submit. */
  drain_unless_idle(queue);
  mc_light_lock_take(&queue->order_lock);
  if (queue->completed != queue->submitted) mc_queue_drain(queue);
  mc_failure_settle(queue->device);
  megcoreStatus_t status = megcoreSuccess;
  if (mc_command_is_users(command)) {
    const uint64_t sequence = ++queue->submitted;
    mc_command_run(queue, command, sequence);
    mc_atomic_raise(&queue->completed, sequence);
  } else {
    status = mc_failure_report(queue, MC_LATEST);
    if (status == megcoreSuccess) status = mc_command_execute(queue, command, megcoreSuccess);
  }
  mc_light_lock_drop(&queue->order_lock);
  return status;
}

megcoreStatus_t mc_queue_synchronize(mc_queue* queue) {
  megcoreStatus_t status = mc_queue_require_live(queue, "a wait on the host");
  if (status == megcoreSuccess) status = mc_queue_drain(queue);
  if (status != megcoreSuccess) return status;
  MC_OBSERVE(host_wait(queue, NULL));
  mc_failure_settle(queue->device);
  mc_releases_collect(queue->device);
  return mc_failure_report(queue, MC_LATEST);
}

mc_stamp mc_queue_last_stamp(mc_queue* queue) {
  if (!queue->exposed || queue->inherited) return (mc_stamp){queue, queue->submitted};
  /* A number that is taken after the queue has closed would never be reached. */
  mc_lock(&list_lock);
  const mc_stamp stamp = {queue, mc_queue_is_closed(queue) ? queue->submitted : ++queue->submitted};
  mc_unlock(&list_lock);
  return stamp;
}

bool mc_stamp_wait(mc_stamp stamp, int64_t deadline) {
  mc_queue* queue = stamp.queue;
  if (mc_stamp_reached(stamp) || !try_retain(queue)) return true;
  /* Asked again, since the reference may be to the struct's next life. */
  const bool reached =
      mc_stamp_reached(stamp) || (mc_queue_barred(queue) == megcoreSuccess &&
                                  queue->ops->wait(queue, stamp.sequence, deadline));
  mc_queue_release(queue);
  return reached;
}

void mc_stamp_pin(mc_stamp stamp) {
  mc_queue* queue = stamp.queue;
  if (mc_stamp_reached(stamp) || !try_retain(queue)) return;
  if (!mc_stamp_reached(stamp) && mc_queue_barred(queue) == megcoreSuccess && queue->ops->pin) {
    queue->ops->pin(queue, stamp.sequence);
  }
  mc_queue_release(queue);
}

megcoreStatus_t mc_stamp_outcome(mc_stamp stamp, int64_t deadline) {
  mc_queue* queue = stamp.queue;
  if (!mc_stamp_wait(stamp, deadline)) {
    const megcoreStatus_t barred = mc_queue_barred(queue);
    return barred != megcoreSuccess ? mc_fail_barred(barred) : megcoreNotReady;
  }
  if (mc_queue_barred(queue) == megcoreSuccess) mc_failure_settle(queue->device);
  return mc_failure_report(queue, stamp.sequence);
}

/* Nothing will finish its work in the child, so the work counts as failed, and over. */
static void abandon(mc_queue* queue) {
  if (queue->inherited) return;
  queue->inherited = true;
  if (queue->completed < queue->submitted) {
    mc_failure_set(queue, queue->completed + 1, mc_fail_barred(megcoreErrorForked));
  }
  queue->completed = queue->submitted;
}

void mc_queues_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&list_lock, phase);
  if (phase != MC_FORK_CHILD) return;
  for (mc_queue* queue = open_queues; queue != NULL; queue = queue->next) {
    queue->ordering.lock = (mc_mutex){0};
    if (queue->ops != &mc_inline_queue_ops) abandon(queue);
  }
}

void mc_spare_queues_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&spare_lock, phase);
}
