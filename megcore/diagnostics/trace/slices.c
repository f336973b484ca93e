#include "megcore/diagnostics/trace/slices.h"

#include <stdio.h>

#include "hal/host/alloc.h"
#include "megcore/api/event.h"
#include "megcore/diagnostics/trace/trace.h"
#include "megcore/queue/queue.h"

enum {
  SHORTEST_NS = 2, /* so that an arrow can end inside */
  SLICES_PER_COLLECTION = 256,
  QUEUES_PER_COLLECTION = 1024,
};

struct mc_slice {
  mc_slice* next;
  size_t references;
  uint64_t trace; /* its number */
  mc_trace_row row;
  mc_event* events[2]; /* at its start and end; without one, the host's time stands */
  int64_t from;
  int64_t to;
  bool is_written;
  mc_slice* source; /* a reference to what it waits for, until then */
  mc_trace_details details;
};

/* The tracks that have slices to write. */
static mc_track* busy;

mc_slice* mc_slice_retain(mc_slice* slice) {
  if (slice != NULL) ++slice->references;
  return slice;
}

static void drop_events(mc_slice* slice) {
  for (size_t i = 0; i < 2; ++i) {
    if (slice->events[i] != NULL) mc_table_release(slice->events[i]);
    slice->events[i] = NULL;
  }
}

void mc_slice_release(mc_slice* slice) {
  if (slice != NULL && --slice->references == 0) mc_free(slice);
}

static void retire_first(mc_track* track) {
  mc_slice* slice = track->first;
  track->first = slice->next;
  --track->pending;
  drop_events(slice);
  mc_slice_release(slice->source);
  slice->source = NULL;
  mc_slice_release(slice);
}

void mc_timeline_reset(mc_track* track) {
  mc_slice_release(track->latest);
  track->latest = NULL;
  track->end = track->skew = 0;
  track->named = 0;
}

void mc_timeline_drop(void) {
  for (; busy != NULL; busy = busy->next_busy) {
    while (busy->first != NULL) retire_first(busy);
  }
}

static bool has_finished(const mc_slice* slice) {
  for (size_t i = 0; i < 2; ++i) {
    if (slice->events[i] != NULL && !mc_stamp_reached(slice->events[i]->stamp)) return false;
  }
  return true;
}

static int64_t later(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static void write_slice(mc_track* track, mc_slice* slice) {
  const mc_slice* source = slice->source;
  if (slice->events[1] != NULL) {
    /* Each queue's clock is tied to the host's with an error of its own. A wait that seems to end
     * before its source shows how much too early this one is. */
    const int64_t ended = slice->events[1]->time;
    if (source != NULL) track->skew = later(track->skew, source->to - ended);
    slice->to = ended + track->skew;
  }
  if (slice->events[0] != NULL) slice->from = slice->events[0]->time + track->skew;
  slice->from = later(slice->from, track->end);
  slice->to = later(slice->to, later(slice->from, source != NULL ? source->to : 0) + SHORTEST_NS);
  slice->is_written = true;
  track->end = slice->to;
  mc_trace_slice(slice->row, &slice->details, slice->from, slice->to);
  if (source != NULL) mc_trace_arrow(source->row, source->to, slice->row, slice->to);
}

/* Returns whether a finished slice is left, whose source is not yet known to have finished. */
static bool write_finished(void) {
  bool is_held_up = false;
  for (bool again = true; again;) {
    bool has_written = false;
    is_held_up = false;
    for (mc_track** link = &busy; *link != NULL;) {
      mc_track* track = *link;
      while (track->first != NULL && has_finished(track->first)) {
        if (track->first->source != NULL && !track->first->source->is_written) {
          is_held_up = true;
          break;
        }
        write_slice(track, track->first);
        retire_first(track);
        has_written = true;
      }
      if (track->first == NULL) {
        *link = track->next_busy;
      } else {
        link = &track->next_busy;
      }
    }
    again = has_written && is_held_up;
  }
  return is_held_up;
}

void mc_timeline_collect(void) {
  mc_stamp stamps[QUEUES_PER_COLLECTION];
  size_t count = 0;
  mc_observers_lock();
  for (const mc_track* track = busy; track != NULL && count < QUEUES_PER_COLLECTION;
       track = track->next_busy) {
    if (track->last->events[1] != NULL) stamps[count++] = track->last->events[1]->stamp;
  }
  mc_observers_unlock();
  for (size_t i = 0; i < count && mc_thread.in_host_function == 0; ++i) mc_stamp_wait(stamps[i], 0);
  mc_observers_lock();
  write_finished();
  mc_observers_unlock();
}

static mc_slice* make_slice(void) {
  mc_slice* slice = mc_alloc(sizeof *slice);
  if (slice == NULL) return NULL;
  slice->references = 1;
  slice->details.call = mc_site_call(mc_call_frame.site);
  slice->details.caller = mc_name_caller(mc_call_frame.site);
  return slice;
}

/* With the lock held. */
static megcoreStatus_t note_range(void* context, const megcoreRange_t* range, mc_side side) {
  (void)side;
  mc_trace_details* details = context;
  const bool writes = range->access & megcoreAccessWrite;
  if (writes) details->bytes += range->sizeInBytes;
  const mc_ledger_block* block = mc_ledger_find((uintptr_t)range->address);
  if (block != NULL && block->state == MC_LEDGER_LIVE && block->label != NULL &&
      details->labels[writes][0] == '\0') {
    snprintf(details->labels[writes], MC_LABEL_SIZE, "%s", block->label);
  }
  return megcoreSuccess;
}

static const void* function_of(const mc_command* command) {
  if (command->op == MC_OP_KERNEL) return (const void*)(uintptr_t)command->kernel.function;
  if (command->op == MC_OP_PARALLEL) return (const void*)(uintptr_t)command->parallel.function;
  return command->op == MC_OP_CALL ? (const void*)(uintptr_t)command->call.function : NULL;
}

static mc_event* mark(mc_queue* queue) {
  return mc_queue_is_inline(queue) ? NULL : mc_event_record_timed(queue);
}

mc_slice* mc_timeline_begin(mc_queue* queue, const mc_command* command) {
  mc_slice* slice = make_slice();
  if (slice == NULL) return NULL;
  const void* function = function_of(command);
  if (function != NULL) slice->details.function = mc_name_code(function);
  mc_observers_lock();
  mc_command_visit_memory(command, note_range, &slice->details);
  mc_observers_unlock();
  if (mc_command_is_copy(command)) slice->details.bytes = command->copy.size;
  slice->events[0] = mark(queue);
  slice->from = mc_now();
  return slice;
}

/* With the lock held. An arrow cannot start in an earlier trace. */
static mc_slice* source_of(const mc_queue* source, const mc_observed_event* event) {
  mc_slice* slice = event != NULL ? event->slice : source->observed.track.latest;
  return slice != NULL && slice->trace == mc_trace_number() ? slice : NULL;
}

static void append(mc_queue* queue, mc_slice* slice) {
  mc_track* track = &queue->observed.track;
  slice->trace = mc_trace_number();
  slice->row = mc_trace_queue_row(queue);
  if (track->first == NULL) {
    track->next_busy = busy;
    busy = track;
  }
  *(track->first != NULL ? &track->last->next : &track->first) = slice;
  track->last = slice;
  ++track->pending;
  mc_slice_release(track->latest);
  track->latest = mc_slice_retain(slice);
}

static void finish(mc_queue* queue, mc_slice* slice, const mc_queue* source,
                   const mc_observed_event* event) {
  slice->to = mc_now();
  slice->events[1] = mark(queue);
  bool is_behind = false;
  mc_observers_lock();
  if (mc_observer_is_on(MC_TIMELINE)) {
    if (source != NULL) slice->source = mc_slice_retain(source_of(source, event));
    append(queue, slice);
    is_behind = queue->observed.track.pending % SLICES_PER_COLLECTION == 0;
    write_finished();
  } else {
    drop_events(slice);
    mc_slice_release(slice);
  }
  mc_observers_unlock();
  if (is_behind) mc_timeline_collect();
}

void mc_timeline_end(mc_queue* queue, mc_slice* slice, bool was_submitted) {
  if (was_submitted) {
    finish(queue, slice, NULL, NULL);
  } else {
    drop_events(slice);
    mc_free(slice);
  }
}

static void write_host_wait(const mc_queue* source, const mc_observed_event* event) {
  const int64_t now = mc_now();
  const mc_trace_details details = {.call = mc_site_call(mc_call_frame.site),
                                    .caller = mc_name_caller(mc_call_frame.site)};
  mc_observers_lock();
  if (write_finished()) {
    mc_observers_unlock();
    mc_timeline_collect();
    mc_observers_lock();
  }
  if (mc_call_frame.began != 0) {
    const mc_trace_row row = mc_trace_host_row();
    const mc_slice* awaited = source_of(source, event);
    mc_trace_slice(row, &details, mc_call_frame.began, now);
    /* The device's clock may run late by the time that a callback takes to start. */
    if (awaited != NULL && awaited->is_written && awaited->from + SHORTEST_NS < now) {
      mc_trace_arrow(awaited->row, awaited->to < now ? awaited->to : now - 1, row, now);
    }
    mc_call_frame.began = 0;
  }
  mc_observers_unlock();
}

void mc_timeline_wait(mc_queue* waiter, mc_queue* source, const mc_observed_event* event) {
  if (waiter == NULL) {
    write_host_wait(source, event);
    return;
  }
  mc_slice* slice = make_slice();
  if (slice == NULL) return;
  slice->from = mc_call_frame.began;
  finish(waiter, slice, source, event);
}
