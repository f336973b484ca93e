#include "megcore/diagnostics/check/refill.h"

#include <string.h>

#include "hal/host/follow.h"
#include "megcore/diagnostics/check/producers.h"
#include "megcore/diagnostics/check/report.h"
#include "megcore/memory/mapping.h"
#include "megcore/queue/operations/operations.h"

/* Of the bytes that are kept for one command, and for all that are queued. */
enum { MAX_KEPT = 16 << 20, MAX_KEPT_IN_ALL = 256 << 20 };

/* The first `size` bytes of a source, run after run. */
typedef struct sample {
  struct sample* next;
  size_t size;
  char* bytes;    /* follow the part of the shape that is in use */
  mc_shape shape; /* a batch has thousands */
} sample;

struct mc_refill_watch {
  mc_queue* queue;
  const mc_follow_table* follower; /* null on a host queue */
  mc_call_site site;
  uint64_t sequence; /* the latest before the reader, and then that of the comparison */
  size_t kept;
  sample* samples;
};

static _Atomic size_t kept_in_all;

static void destroy(mc_refill_watch* watch) {
  while (watch->samples != NULL) {
    sample* first = watch->samples;
    watch->samples = first->next;
    mc_free(first);
  }
  kept_in_all -= watch->kept;
  mc_free(watch);
}

static sample* take_sample(const mc_shape* shape, size_t room) {
  const size_t size = mc_min(mc_shape_runs(shape), MC_MAX_RUNS) * mc_min(shape->lattice.run, room);
  const size_t header = offsetof(sample, shape) + mc_shape_size(shape);
  sample* taken = mc_alloc_aligned(alignof(sample), header + mc_min(size, room));
  if (taken == NULL) return NULL;
  mc_shape_copy(&taken->shape, shape);
  taken->bytes = (char*)taken + header;
  taken->size = 0;
  mc_runs run;
  for (mc_runs_start(&run, shape); taken->size < room && mc_runs_next(&run);) {
    const size_t part = mc_min(run.to - run.from, room - taken->size);
    memcpy(taken->bytes + taken->size, (const char*)run.from, part);
    taken->size += part;
  }
  return taken;
}

static bool is_pinned_source(const mc_touch* touch) {
  return touch->side == MC_SIDE_PINNED && touch->access == megcoreAccessRead;
}

static megcoreStatus_t keep_source(void* context, const mc_touch* touch) {
  mc_refill_watch* watch = context;
  if (!is_pinned_source(touch) || watch->kept >= MAX_KEPT || kept_in_all >= MAX_KEPT_IN_ALL)
    return megcoreSuccess;
  mc_shape shape;
  mc_shape_set(&shape, touch);
  mc_lock(&mc_observers_lock);
  const bool is_final = !mc_producers_may_write(&watch->queue->timeline, &shape);
  mc_unlock(&mc_observers_lock);
  sample* taken = is_final ? take_sample(&shape, MAX_KEPT - watch->kept) : NULL;
  if (taken == NULL) return megcoreSuccess;
  taken->next = watch->samples;
  watch->samples = taken;
  const size_t kept = (size_t)(taken->bytes - (char*)taken) + taken->size;
  watch->kept += kept;
  kept_in_all += kept;
  return megcoreSuccess;
}

/* The address of the first byte that differs, or 0. */
static uintptr_t find_change(const sample* taken) {
  mc_runs run;
  size_t done = 0;
  for (mc_runs_start(&run, &taken->shape); done < taken->size && mc_runs_next(&run);) {
    const char* now = (const char*)run.from;
    const size_t part = mc_min(run.to - run.from, taken->size - done);
    const bool differs = memcmp(now, taken->bytes + done, part) != 0;
    for (size_t i = 0; differs && i < part; ++i) {
      if (now[i] != taken->bytes[done + i]) return run.from + i;
    }
    done += part;
  }
  return 0;
}

static megcoreStatus_t report(const mc_refill_watch* watch, const mc_shape* shape,
                              uintptr_t changed) {
  mc_finding finding;
  mc_lock(&mc_observers_lock);
  const mc_ledger_block* block = mc_ledger_find(changed);
  if (block != NULL && block->state == MC_LEDGER_RELEASED) block = NULL;
  mc_finding_start(&finding, MC_HAZARD_REFILLED, NULL, block);
  finding.self = mc_party_now(&watch->queue->timeline, watch->site);
  mc_unlock(&mc_observers_lock);
  finding.action = "reads";
  finding.from = shape->from;
  finding.to = shape->to;
  finding.has_gaps = !mc_shape_is_flat(shape);
  finding.changed = changed;
  /* The program's log handler may be running on a queue's thread. */
  mc_enter_host_function();
  const megcoreStatus_t status = mc_report_hazard(&finding);
  mc_leave_host_function();
  return status;
}

/* Ends the watch. After a failure the reader may not have run, and its memory may be gone. */
static megcoreStatus_t compare(mc_refill_watch* watch, megcoreStatus_t so_far) {
  const bool matters = so_far == megcoreSuccess && mc_is_on(MC_CHECKER);
  const sample* each = matters ? watch->samples : NULL;
  uintptr_t changed = 0;
  while (each != NULL && (changed = find_change(each)) == 0) each = each->next;
  const megcoreStatus_t status = each ? report(watch, &each->shape, changed) : megcoreSuccess;
  destroy(watch);
  return status;
}

static void compare_on_stream(void* user, megcoreStatus_t so_far) {
  mc_refill_watch* watch = user;
  mc_timeline* timeline = &watch->queue->timeline;
  const uint64_t sequence = watch->sequence;
  if (so_far == megcoreSuccess) so_far = mc_failure_peek(timeline, sequence);
  const megcoreStatus_t status = compare(watch, so_far);
  if (status != megcoreSuccess) mc_failure_set(timeline, sequence, status);
}

static megcoreStatus_t enqueue(mc_queue* queue, const mc_command* command) {
  mc_refill_watch* watch = command->user;
  watch->sequence = queue->timeline.submitted + 1;
  return watch->follower->follow(queue->timeline.stream, compare_on_stream, watch);
}

static megcoreStatus_t execute(mc_queue* queue, const mc_command* command, megcoreStatus_t so_far) {
  (void)queue;
  return compare(command->user, so_far);
}

static const mc_operation compare_operation = {{.kind = MC_DISPATCHES, .always_runs = true},
                                               mc_visit_sides,
                                               NULL,
                                               mc_plan_stream,
                                               enqueue,
                                               execute};

static megcoreStatus_t stop_at_pinned_source(void* context, const mc_touch* touch) {
  (void)context;
  return is_pinned_source(touch) ? megcoreNotReady : megcoreSuccess;
}

/* A kernel is left out: it may be polling the memory, or may announce its own end there. */
static bool reads_pinned_memory_later(const mc_command* command) {
  if (command->operation->traits.kind != MC_COPIES && command->operation != &mc_reduce_operation)
    return false;
  return !mc_command_has_pageable_side(command) &&
         mc_command_visit_memory(command, stop_at_pinned_source, NULL) != megcoreSuccess;
}

/* A vendor's callback will not do: it can wait behind another stream's, and so hang the program. */
static const mc_follow_table* find_follower(mc_queue* queue, const mc_command* command) {
  const megcoreBackend_t* slots = &queue->device->slots;
  if (queue->timeline.kind != megcoreComputingBackendQueue || slots->extension == NULL) return NULL;
  const mc_follow_table* follower = slots->extension(MC_FOLLOW_EXTENSION);
  return follower != NULL && command->operation->plan(queue, command).on_stream ? follower : NULL;
}

static void submit_comparison(mc_refill_watch* watch) {
  const mc_command command = {&compare_operation, .user = watch};
  if (watch->samples == NULL || mc_queue_accept(watch->queue, &command, NULL) != megcoreSuccess)
    destroy(watch);
}

mc_refill_watch* mc_refill_begin(mc_queue* queue, const mc_command* command) {
  /* With two mappings of one page, work that produces the bytes could go unnoticed. */
  if (!reads_pinned_memory_later(command) || mc_alias_count > 0) return NULL;
  const mc_follow_table* follower = find_follower(queue, command);
  if (follower == NULL && queue->ops != &mc_host_queue_ops) return NULL;
  mc_refill_watch* watch = mc_alloc(sizeof *watch);
  if (watch == NULL) return NULL;
  *watch =
      (mc_refill_watch){queue, follower, mc_call_frame.site, .sequence = queue->timeline.submitted};
  mc_command_visit_memory(command, keep_source, watch);
  if (follower != NULL) return watch;
  /* The host may be polling the destination, so here the comparison comes just before the reader.
   */
  submit_comparison(watch);
  return NULL;
}

void mc_refill_end(mc_refill_watch* watch, megcoreStatus_t submitted) {
  /* The program may rely on a copy that the stream did not take to be complete on return. */
  if (submitted == megcoreSuccess && watch->queue->timeline.completed <= watch->sequence) {
    submit_comparison(watch);
  } else {
    destroy(watch);
  }
}
