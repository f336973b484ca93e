#include "megcore/diagnostics/hooks.h"

#include "megcore/diagnostics/bounds/bounds.h"
#include "megcore/diagnostics/check/check.h"
#include "megcore/diagnostics/check/exit.h"
#include "megcore/diagnostics/check/freed_addresses.h"
#include "megcore/diagnostics/check/producers.h"
#include "megcore/diagnostics/check/refill.h"
#include "megcore/diagnostics/check/refusals.h"
#include "megcore/diagnostics/fault/fault.h"
#include "megcore/diagnostics/records/order.h"
#include "megcore/diagnostics/snapshot/history.h"
#include "megcore/diagnostics/trace/trace.h"
#include "megcore/queue/graph/store.h"

void mc_observers_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD) mc_trace_abandon();
  if (phase == MC_FORK_CHILD) mc_exit_note_fork();
  if (phase == MC_FORK_CHILD) mc_bounds_after_fork();
  mc_fork_lock(&mc_observers_lock, phase);
}

static void on_call(const char* name, const void* caller) {
  mc_call_frame = (mc_frame){{name, caller, NULL}, mc_is_on(MC_TIMELINE_TRACE) ? mc_now() : 0};
}

static megcoreStatus_t on_new_timeline(mc_timeline* timeline) {
  static uint64_t count;
  if (timeline->observed == NULL) timeline->observed = mc_alloc(sizeof *timeline->observed);
  mc_observed_timeline* observed = timeline->observed;
  if (observed == NULL) return mc_fail_host_memory();
  mc_lock(&mc_observers_lock);
  observed->number = ++count;
  observed->device = timeline->device;
  observed->label[0] = '\0';
  mc_clock_release(observed->strand.clock);
  observed->strand.clock = NULL;
  mc_track_reset(&observed->track);
  if (observed->of_graph != NULL) mc_shadow_clear(observed->of_graph);
  mc_unlock(&mc_observers_lock);
  return megcoreSuccess;
}

static void on_record(mc_event* event) {
  mc_observed_timeline* source = event->stamp.timeline->observed;
  event->observed = mc_alloc(sizeof *event->observed);
  mc_lock(&mc_observers_lock);
  if (event->observed == NULL) {
    mc_order_wait_for_strand(NULL, &source->strand);
  } else {
    if (mc_is_on(MC_CHECKER)) event->observed->point = mc_order_point(&source->strand);
    event->observed->slice = mc_slice_retain(source->track.latest);
  }
  mc_unlock(&mc_observers_lock);
}

static void on_drop_event(mc_event* event) {
  mc_lock(&mc_observers_lock);
  mc_clock_release(event->observed->point.clock);
  mc_slice_release(event->observed->slice);
  mc_unlock(&mc_observers_lock);
  mc_free(event->observed);
}

static void on_seen(mc_timeline* source, const mc_event* event) {
  mc_check_wait(NULL, source, event);
}

static void on_host_wait(mc_timeline* source, const mc_event* event) {
  on_seen(source, event);
  if (mc_is_on(MC_TIMELINE_TRACE)) mc_slice_host_wait(source, event);
}

static megcoreStatus_t observe(mc_queue* queue, const mc_command* command) {
  mc_timeline* timeline = &queue->timeline;
  const mc_call_kind kind = command->operation->traits.kind;
  if (!mc_is_on(MC_OBSERVERS) || kind == MC_RECORDS || mc_queue_refuses(queue, command)) {
    return mc_queue_accept(queue, command, NULL);
  }
  const bool is_checked = mc_is_on(MC_CHECKER) && kind != MC_WAITS;
  megcoreStatus_t status = is_checked ? mc_check_command(timeline, command) : megcoreSuccess;
  if (status != megcoreSuccess) return status;
  if (is_checked) mc_bounds_note_command(command);
  /* The command may run here, and make calls of its own. */
  const mc_frame frame = mc_call_frame;
  mc_refill_watch* watch = is_checked ? mc_refill_begin(queue, command) : NULL;
  mc_event* timer = NULL;
  mc_slice* slice = mc_is_on(MC_TIMELINE_TRACE) ? mc_slice_begin(timeline, command, &timer) : NULL;
  status = mc_queue_accept(queue, command, timer);
  mc_call_frame = frame;
  if (slice != NULL) mc_slice_end(timeline, slice, status == megcoreSuccess ? command : NULL);
  if (watch != NULL) mc_refill_end(watch, status);
  if (mc_is_on(MC_CHECKER)) mc_producers_note(timeline, command);
  if (is_checked) mc_exit_note_command(timeline, command);
  if (kind == MC_WAITS && status == megcoreSuccess)
    mc_check_wait(timeline, command->stamp.timeline, command->event);
  /* After an error nobody knows how much of the command will run, so it must not be a witness. */
  if (is_checked && (status != megcoreSuccess || mc_timeline_is_inline(timeline) ||
                     mc_command_has_pageable_side(command))) {
    on_seen(timeline, NULL);
  }
  return status;
}

/* Sources can be compared only after the whole graph, so not if any of it may change them. */
static void watch_refills(mc_queue* queue, const mc_command* graph, mc_array* watches) {
  for (size_t i = 0; i < graph->count; ++i) {
    if (mc_is_producer(&queue->timeline, &graph->stored[i])) return;
  }
  for (size_t i = 0; i < graph->count; ++i) {
    mc_refill_watch* watch = mc_refill_begin(queue, &graph->stored[i]);
    if (watch != NULL && !mc_array_include(watches, watch))
      mc_refill_end(watch, megcoreErrorMemoryAllocation);
  }
}

/* The checker and the tracer see each command of a graph, and the backend still gets one launch. */
static megcoreStatus_t observe_graph(mc_queue* queue, const mc_command* graph) {
  mc_timeline* timeline = &queue->timeline;
  const bool is_checked = mc_is_on(MC_CHECKER) && !mc_queue_refuses(queue, graph);
  megcoreStatus_t status = megcoreSuccess;
  for (size_t i = 0; is_checked && i < graph->count && status == megcoreSuccess; ++i)
    status = mc_check_command(timeline, &graph->stored[i]);
  mc_array watches = {0};
  if (is_checked && status == megcoreSuccess) watch_refills(queue, graph, &watches);
  if (status == megcoreSuccess) status = observe(queue, graph);
  for (size_t i = 0; i < watches.count; ++i)
    mc_refill_end(((mc_refill_watch**)watches.items)[i], status);
  mc_free(watches.items);
  if (is_checked && status != megcoreSuccess) on_seen(timeline, NULL);
  for (size_t i = 0; i < graph->count && status == megcoreSuccess; ++i) {
    if (is_checked) mc_producers_note(timeline, &graph->stored[i]);
    if (mc_is_on(MC_TIMELINE_TRACE)) mc_slice_add_stored(timeline, &graph->stored[i]);
  }
  return status;
}

static megcoreStatus_t accept(mc_queue* queue, const mc_command* command) {
  return mc_queue_accept(queue, command, NULL);
}

/* A list's commands are seen when it runs. The program's own launches of a graph are not seen, so
 * fault rules count a command as it is captured. */
static megcoreStatus_t submit(mc_queue* queue, const mc_command* command) {
  if (mc_queue_is_recorder(queue)) return accept(queue, command);
  megcoreStatus_t (*pass_on)(mc_queue*, const mc_command*) =
      command->operation == &mc_graph_operation ? observe_graph : observe;
  if (mc_queue_stores(queue)) pass_on = accept;
  return mc_is_on(MC_FAULTS) ? mc_fault_submit(queue, command, pass_on) : pass_on(queue, command);
}

static megcoreStatus_t admit_commands(mc_queue* queue, const mc_command* commands, size_t count,
                                      mc_timeline* const* awaited) {
  if (mc_queue_is_recorder(queue)) return megcoreSuccess;
  const megcoreStatus_t status = mc_fault_admit_commands(queue, commands, count);
  return status == megcoreSuccess && !mc_queue_stores(queue)
             ? mc_check_commands(&queue->timeline, commands, count, awaited)
             : status;
}

static void on_device_wait(void) {
  mc_lock(&mc_observers_lock);
  mc_order_barrier();
  mc_unlock(&mc_observers_lock);
}

static void on_allocation(mc_device* device, mc_timeline* timeline, mc_region_kind kind,
                          const void* address, size_t size) {
  mc_history_note_block(device, MC_HISTORY_ALLOCATE, timeline, address, size);
  if (!mc_is_on(MC_OBSERVERS)) return;
  mc_lock(&mc_observers_lock);
  mc_ledger_block* block =
      mc_is_on(MC_OBSERVERS) ? mc_ledger_add(device, kind, address, size) : NULL;
  if (block != NULL) {
    block->made = mc_origin_here(timeline);
    block->graph = mc_graph_number(timeline);
    if (mc_is_on(MC_CHECKER)) mc_check_allocation(block, timeline);
  }
  mc_trace_memory(device, kind, block);
  mc_unlock(&mc_observers_lock);
}

static void on_free(mc_device* device, mc_timeline* timeline, mc_region_kind kind,
                    const void* address, size_t size) {
  if (!mc_device_is_unusable(device))
    mc_history_note_block(device, MC_HISTORY_FREE, timeline, address, size);
  if (!mc_is_on(MC_OBSERVERS)) return;
  mc_lock(&mc_observers_lock);
  mc_ledger_block* block = mc_ledger_retire(address);
  if (block != NULL) {
    block->freed = mc_origin_here(timeline);
    if (block->graph == 0) block->graph = mc_graph_number(timeline);
  } else {
    mc_check_forget_foreign();
  }
  mc_trace_memory(device, kind, block);
  mc_unlock(&mc_observers_lock);
}

static void on_reserved_bytes(mc_device* device, mc_region_kind kind) {
  mc_lock(&mc_observers_lock);
  mc_trace_memory(device, kind, NULL);
  mc_unlock(&mc_observers_lock);
}

static void on_release(const void* address, size_t size) {
  mc_lock(&mc_observers_lock);
  mc_ledger_release(address, size);
  mc_unlock(&mc_observers_lock);
}

void mc_diagnose_last_handle(mc_device* device) {
  if (mc_is_on(MC_CHECKER)) mc_check_leaks(device, "outlives the device's last handle");
  if (mc_is_on(MC_TIMELINE_TRACE)) mc_slices_collect();
}

static megcoreStatus_t read_all_settings(void) {
  const megcoreStatus_t status = mc_read_settings();
  return status == megcoreSuccess ? mc_fault_read_setting() : status;
}

/* Without designators, so that a hook that is left out fails the build. */
const mc_hooks mc_diagnostics_hooks = {read_all_settings,
                                       on_new_timeline,
                                       on_drop_event,
                                       mc_fault_admit_call,
                                       admit_commands,
                                       submit,
                                       mc_check_stored,
                                       mc_check_free,
                                       mc_check_explain_place,
                                       mc_check_hold_back,
                                       mc_check_hold_addresses,
                                       mc_bounds_run,
                                       on_call,
                                       mc_exit_note_handle,
                                       on_record,
                                       on_host_wait,
                                       on_seen,
                                       on_device_wait,
                                       on_reserved_bytes,
                                       on_release,
                                       on_allocation,
                                       on_free,
                                       mc_history_note_region,
                                       mc_history_note_pages,
                                       mc_history_note_range_end,
                                       mc_history_note_out_of_memory};
