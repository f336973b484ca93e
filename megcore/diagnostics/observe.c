#include "megcore/diagnostics/observe.h"

#include "megcore/base/shortcut.h"
#include "megcore/diagnostics/check/check.h"
#include "megcore/diagnostics/records/ledger.h"
#include "megcore/diagnostics/records/order.h"
#include "megcore/diagnostics/trace/slices.h"
#include "megcore/diagnostics/trace/trace.h"
#include "megcore/queue/queue.h"

_Atomic unsigned mc_observers;

static mc_mutex lock;

void mc_observers_lock(void) {
  mc_lock(&lock);
}

void mc_observers_unlock(void) {
  mc_unlock(&lock);
}

void mc_observers_switch(unsigned observer, bool on) {
  const unsigned before = mc_observers;
  const unsigned after = on ? before | observer : before & ~observer;
  mc_observers = after;
  if (before == 0 && after != 0) mc_shortcut_suspend();
  if (before != 0 && after == 0) {
    mc_shortcut_resume();
    mc_ledger_clear();
  }
}

void mc_observers_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD) mc_trace_abandon();
  mc_fork_lock(&lock, phase);
}

void mc_observe_call(const char* name, const void* caller) {
  mc_call_frame = (mc_frame){{name, caller}, mc_observer_is_on(MC_TIMELINE) ? mc_now() : 0};
}

void mc_observe_new_queue(mc_observed_queue* queue, mc_device* device) {
  static uint64_t queues;
  mc_observers_lock();
  queue->number = ++queues;
  queue->device = device;
  queue->label[0] = '\0';
  mc_clock_release(queue->strand.clock);
  queue->strand.clock = NULL;
  mc_timeline_reset(&queue->track);
  mc_observers_unlock();
}

megcoreStatus_t mc_observe_submit(mc_queue* queue, const mc_command* command,
                                  megcoreStatus_t (*submit)(mc_queue*, const mc_command*)) {
  /* Waits have their own hook, and a list's commands are seen when it runs. */
  if (command->op == MC_OP_WAIT || queue->kind == megcoreComputingRecorder) {
    return submit(queue, command);
  }
  const bool checked = mc_observer_is_on(MC_CHECKER);
  megcoreStatus_t status = checked ? mc_check_command(queue, command) : megcoreSuccess;
  if (status != megcoreSuccess) return status;
  /* The command may run here, and make calls of its own. */
  const mc_frame frame = mc_call_frame;
  struct mc_slice* slice =
      mc_observer_is_on(MC_TIMELINE) ? mc_timeline_begin(queue, command) : NULL;
  status = submit(queue, command);
  mc_call_frame = frame;
  if (slice != NULL) mc_timeline_end(queue, slice, status == megcoreSuccess);
  /* After an error nobody knows how much of the command will run, so it must not be a witness. */
  if (checked && (status != megcoreSuccess || mc_queue_completes(queue, command))) {
    mc_observe_seen(queue, NULL);
  }
  return status;
}

void mc_observe_record(mc_queue* queue, mc_observed_event* event) {
  mc_observers_lock();
  if (mc_observer_is_on(MC_CHECKER)) event->point = mc_order_point(&queue->observed.strand);
  event->slice = mc_slice_retain(queue->observed.track.latest);
  mc_observers_unlock();
}

static bool is_empty(const mc_observed_event* event) {
  return event->point.strand == NULL && event->slice == NULL;
}

void mc_observed_event_share(mc_observed_event* copy, const mc_observed_event* event) {
  *copy = *event;
  if (is_empty(copy)) return;
  mc_observers_lock();
  mc_clock_retain(copy->point.clock);
  mc_slice_retain(copy->slice);
  mc_observers_unlock();
}

void mc_observed_event_drop(mc_observed_event* event) {
  if (is_empty(event)) return;
  mc_observers_lock();
  mc_clock_release(event->point.clock);
  mc_slice_release(event->slice);
  mc_observers_unlock();
}

static void order_after(mc_queue* waiter, mc_queue* source, const mc_observed_event* event) {
  if (mc_observer_is_on(MC_CHECKER)) {
    mc_strand* strand =
        waiter == NULL || mc_queue_is_inline(waiter) ? NULL : &waiter->observed.strand;
    mc_observers_lock();
    if (event != NULL) {
      mc_order_wait(strand, &event->point);
    } else {
      mc_order_wait_for_strand(strand, &source->observed.strand);
    }
    mc_observers_unlock();
  }
}

void mc_observe_wait(mc_queue* waiter, mc_queue* source, const mc_observed_event* event) {
  if (waiter == source) return;
  order_after(waiter, source, event);
  if (mc_observer_is_on(MC_TIMELINE)) mc_timeline_wait(waiter, source, event);
}

void mc_observe_seen(mc_queue* source, const mc_observed_event* event) {
  order_after(NULL, source, event);
}

void mc_observe_host_wait(mc_queue* source, const mc_observed_event* event) {
  mc_observe_wait(NULL, source, event);
}

void mc_observe_device_wait(void) {
  mc_observers_lock();
  mc_order_barrier();
  mc_observers_unlock();
}

void mc_observe_allocation(mc_device* device, mc_queue* queue, mc_region_kind kind,
                           const void* address, size_t size) {
  mc_observers_lock();
  mc_ledger_block* block = mc_observed() ? mc_ledger_add(device, kind, address, size) : NULL;
  if (block != NULL) {
    block->made = mc_origin_here(queue);
    if (mc_observer_is_on(MC_CHECKER)) mc_check_allocation(block, queue);
  }
  mc_trace_memory(device, kind, block);
  mc_observers_unlock();
}

void mc_observe_free(mc_device* device, mc_queue* queue, mc_region_kind kind, const void* address) {
  mc_observers_lock();
  mc_ledger_block* block = mc_ledger_retire(address);
  if (block != NULL) {
    block->freed = mc_origin_here(queue);
  } else {
    mc_check_forget_foreign();
  }
  mc_trace_memory(device, kind, block);
  mc_observers_unlock();
}

void mc_observe_reserved_bytes(mc_device* device, mc_region_kind kind) {
  mc_observers_lock();
  mc_trace_memory(device, kind, NULL);
  mc_observers_unlock();
}

void mc_observe_release(const void* address, size_t size) {
  mc_observers_lock();
  mc_ledger_release(address, size);
  mc_observers_unlock();
}

void mc_observe_last_handle(mc_device* device) {
  if (mc_observer_is_on(MC_CHECKER)) mc_check_leaks(device);
  if (mc_observer_is_on(MC_TIMELINE)) mc_timeline_collect();
}
