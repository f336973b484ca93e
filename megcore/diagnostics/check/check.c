#include "megcore/diagnostics/check/check.h"

#include "megcore/diagnostics/check/contents.h"
#include "megcore/diagnostics/check/freed_addresses.h"
#include "megcore/diagnostics/check/producers.h"
#include "megcore/diagnostics/check/refusals.h"
#include "megcore/diagnostics/check/report.h"
#include "megcore/diagnostics/check/values.h"
#include "megcore/diagnostics/check/wording.h"
#include "megcore/diagnostics/records/order.h"
#include "megcore/memory/allocation.h"
#include "megcore/queue/graph/graph.h"
#include "megcore/queue/kernels/arguments.h"
#include "megcore/queue/operations/operations.h"

enum { REMEMBERED_BLOCKS = 8 };

/* For all memory that is not in the ledger. */
static mc_shadow foreign;
/* The same for graphs' temporaries, until another graph may come to have their addresses. */
static mc_shadow temporaries;

typedef struct trial {
  mc_timeline* timeline;
  mc_shadow* of_graph; /* null unless the timeline is a branch; then it stands for all others */
  bool cannot_race;
  bool is_ordered; /* false for that, and behind an open wait, where the order is not yet known */
  mc_witness by;
  mc_finding* finding;
  size_t index;                               /* of the access */
  mc_ledger_block* blocks[REMEMBERED_BLOCKS]; /* of the first accesses, to look each up once */
  bool has_blocks;                            /* and the lock has been held since */
  const mc_command* command;
  bool (*visit)(struct trial* self, mc_access* access, const mc_touch* touch); /* false to stop */
  mc_access source; /* the latest that only reads, which in a copy goes with the next write */
  /* These two are for a list's earlier commands. */
  mc_intervals written; /* their extents; one over everything if there were too many */
  bool forgets_foreign; /* one of them is a host function; see `accept` */
} trial;

megcoreCheckMode_t mc_check_set_mode(megcoreCheckMode_t mode) {
  mc_lock(&mc_observers_lock);
  const megcoreCheckMode_t replaced = atomic_exchange(&mc_check_mode, mode);
  if ((replaced == megcoreCheckOff) != (mode == megcoreCheckOff)) {
    mc_order_restart();
    mc_check_forget_foreign();
    mc_shadow_clear(&temporaries);
    mc_warnings_forget();
    mc_contents_forget();
  }
  mc_observers_switch(MC_CHECKER, mode != megcoreCheckOff);
  mc_unlock(&mc_observers_lock);
  return replaced;
}

void mc_check_forget_foreign(void) {
  mc_assert_held(&mc_observers_lock);
  mc_shadow_clear(&foreign);
}

uint64_t mc_graph_number(const mc_timeline* timeline) {
  const mc_branch* branch = timeline != NULL ? mc_timeline_branch(timeline) : NULL;
  return branch != NULL ? branch->first->timeline.observed->number : 0;
}

/* Null unless the timeline is a branch, or without memory. */
static mc_shadow* shadow_of_graph(const mc_timeline* timeline) {
  mc_assert_held(&mc_observers_lock);
  const mc_branch* branch = mc_timeline_branch(timeline);
  if (branch == NULL) return NULL;
  mc_shadow** shadow = &branch->first->timeline.observed->of_graph;
  if (*shadow == NULL) *shadow = mc_alloc(sizeof **shadow);
  return *shadow;
}

static mc_shadow* shadow_for(const trial* self, mc_ledger_block* block, const mc_shape* shape) {
  if (self->of_graph != NULL) return self->of_graph;
  if (block != NULL) return &block->shadow;
  return mc_is_held_for_graph((const void*)shape->from) ? &temporaries : &foreign;
}

void mc_check_allocation(mc_ledger_block* block, mc_timeline* timeline) {
  mc_shape whole;
  mc_shape_set_flat(&whole, block->from, block->to);
  mc_values_overwrite(&whole);
  mc_contents_start(block);
  if (block->graph != 0) mc_shadow_clear(&temporaries);
  if (timeline != NULL && !mc_timeline_is_inline(timeline) &&
      timeline->kind != megcoreComputingRecorder) {
    block->born = mc_order_tick(&timeline->observed->strand);
  }
}

static bool note_finding(trial* self, mc_hazard hazard, const mc_ledger_block* block,
                         uintptr_t from, uintptr_t to) {
  mc_finding_start(self->finding, hazard, self->timeline, block);
  self->finding->from = from;
  self->finding->to = to;
  return false;
}

static bool judge_order(trial* self, mc_ledger_block* block, const mc_shape* shape,
                        megcoreAccess_t access) {
  mc_conflict conflict;
  if (mc_shadow_find_race(shadow_for(self, block, shape), self->timeline, shape, access,
                          &conflict)) {
    note_finding(self, MC_HAZARD_RACE, block, conflict.from, conflict.to);
    self->finding->other = mc_party_now(conflict.timeline, conflict.site);
    self->finding->other_writes = conflict.writes;
    self->finding->has_gaps = conflict.has_gaps;
    return false;
  }
  if (block == NULL || block->born == 0 || self->of_graph != NULL ||
      block->born <= mc_order_known(&self->timeline->observed->strand,
                                    &block->made.timeline->observed->strand)) {
    return true;
  }
  note_finding(self, MC_HAZARD_EARLY, block, shape->from, shape->to);
  self->finding->other = self->finding->made;
  return false;
}

static bool judge_block(trial* self, const mc_access* each) {
  mc_ledger_block* block = each->block;
  const mc_shape* shape = &each->shape;
  if (block != NULL && block->state != MC_LEDGER_LIVE) {
    return note_finding(self, MC_HAZARD_FREED, block, shape->from, shape->to);
  }
  if (block != NULL && (shape->from < block->from || shape->to > block->to)) {
    return note_finding(self, MC_HAZARD_BOUNDS, block, shape->from, shape->to);
  }
  return !self->is_ordered || judge_order(self, block, shape, each->access);
}

/* An upload's bytes come from no memory that the checker follows. */
static bool is_copy(const trial* self) {
  const mc_operation* operation = self->command->operation;
  return operation->traits.kind == MC_COPIES && operation != &mc_upload_operation;
}

/* What must have been written for the command to make this access, or null. A copy uses its source
 * only by showing it to the host. */
static const mc_access* used_by(const trial* self, const mc_access* each, mc_side side) {
  if (!is_copy(self)) return each;
  const bool is_to_host = side == MC_SIDE_PAGEABLE ||
                          (side != MC_SIDE_REMOTE && mc_host_reaches(self->timeline->device, side));
  const bool is_download = each->access == megcoreAccessWrite && is_to_host;
  return is_download && !self->command->variant ? &self->source : NULL;
}

static bool judge_contents(trial* self, const mc_access* used) {
  uintptr_t from = 0;
  uintptr_t to = 0;
  if (used == NULL || used->block == NULL || !self->is_ordered) return true;
  const bool was_judged_when_stored = self->of_graph == NULL && used->block->graph != 0;
  if (was_judged_when_stored || !mc_contents_lack(used, &from, &to)) return true;
  note_finding(self, MC_HAZARD_UNWRITTEN, used->block, from, to);
  self->finding->action = "reads";
  self->finding->has_gaps = used->access & MC_ACCESS_SOME;
  self->finding->is_download = is_copy(self);
  return false;
}

/* The block that the shape starts in, or a live one that it runs into. */
static mc_ledger_block* block_of(const mc_shape* shape) {
  mc_ledger_block* block = mc_ledger_next(shape->from);
  if (block == NULL || block->from <= shape->from) return block;
  const bool runs_in = block->state == MC_LEDGER_LIVE && block->from < shape->to;
  return runs_in && mc_shape_meets(shape, block->from, block->to) ? block : NULL;
}

/* Null for a block that says nothing about this access: the memory of a graph as it lies at another
 * time, and for a branch all but its own graph's. */
static mc_ledger_block* block_for(const trial* self, const mc_shape* shape) {
  mc_ledger_block* block = block_of(shape);
  if (block == NULL) return NULL;
  if (self->of_graph != NULL && block->graph != mc_graph_number(self->timeline)) return NULL;
  const bool holds_it =
      block->state == MC_LEDGER_LIVE && block->from <= shape->from && shape->to <= block->to;
  const bool may_be_outdated = block->graph != 0 && mc_is_held_for_graph((const void*)shape->from);
  return holds_it || !may_be_outdated ? block : NULL;
}

static bool judge(trial* self, mc_access* each, const mc_touch* touch) {
  each->block = block_for(self, &each->shape);
  if (self->index < REMEMBERED_BLOCKS) self->blocks[self->index++] = each->block;
  if (judge_block(self, each)) return judge_contents(self, used_by(self, each, touch->side));
  self->finding->action = each->access & megcoreAccessWrite ? "writes" : "reads";
  return false;
}

static mc_ledger_block* block_again(trial* self, const mc_shape* shape) {
  return self->index < REMEMBERED_BLOCKS && self->has_blocks ? self->blocks[self->index++]
                                                             : block_for(self, shape);
}

static void write_contents(const trial* self, const mc_access* each, const mc_touch* touch) {
  mc_contents_write(each, self->is_ordered);
  /* Out of order, work that is submitted later may write the source first. */
  if (is_copy(self) && self->is_ordered) mc_contents_carry(each, &self->source, touch->layout);
}

static bool enter(trial* self, mc_access* each, const mc_touch* touch) {
  mc_ledger_block* block = each->block = block_again(self, &each->shape);
  if (block != NULL && block->state != MC_LEDGER_LIVE) return true;
  mc_shadow* shadow = shadow_for(self, block, &each->shape);
  if (self->is_ordered) mc_shadow_add(shadow, self->timeline, &each->shape, each->access, self->by);
  if (!(each->access & megcoreAccessWrite)) return true;
  if (!self->cannot_race && self->of_graph == NULL) mc_values_overwrite(&each->shape);
  write_contents(self, each, touch);
  return true;
}

static megcoreStatus_t visit_touch(void* context, const mc_touch* touch) {
  trial* self = context;
  mc_access other;
  mc_access* each = touch->access == megcoreAccessRead ? &self->source : &other;
  mc_shape_set(&each->shape, touch);
  each->access = touch->access;
  return self->visit(self, each, touch) ? megcoreSuccess : megcoreErrorHazard;
}

static bool visit_accesses(trial* self, const mc_command* command,
                           bool (*visit)(trial*, mc_access*, const mc_touch*)) {
  self->index = 0;
  self->command = command;
  self->visit = visit;
  return mc_command_visit_memory(command, visit_touch, self) == megcoreSuccess;
}

/* A kernel that declares ranges is taken at its word. */
static bool may_write_device_unseen(const mc_timeline* timeline, const mc_command* command) {
  return command->operation->traits.is_kernel && !timeline->device->is_host &&
         !mc_declares_ranges(command);
}

static void accept(trial* self, const mc_command* command) {
  mc_timeline* timeline = self->timeline;
  self->by = (mc_witness){mc_order_tick(&timeline->observed->strand), mc_call_frame.site};
  visit_accesses(self, command, enter);
  if (may_write_device_unseen(timeline, command)) mc_contents_forget();
  if (self->of_graph != NULL) return;
  if (command->operation == &mc_write_value_operation) mc_values_write(timeline, command);
  if (command->operation == &mc_wait_value_operation)
    mc_values_wait(&timeline->observed->strand, command);
  /* A host function may free the program's own memory, whose addresses then come round again. */
  if (command->operation == &mc_host_function_operation) mc_shadow_forget(&foreign, timeline);
}

static megcoreStatus_t check(mc_timeline* timeline, mc_shadow* of_graph,
                             const mc_command* command) {
  mc_finding finding;
  trial self;
  self.timeline = timeline;
  self.of_graph = of_graph;
  self.has_blocks = false;
  self.cannot_race = command->operation->traits.never_races;
  for (;;) {
    mc_lock(&mc_observers_lock);
    mc_site_name_kernel(mc_kernel_name(command));
    self.is_ordered = mc_order_settle(&timeline->observed->strand) && !self.cannot_race;
    self.finding = &finding;
    if (visit_accesses(&self, command, judge)) break;
    mc_unlock(&mc_observers_lock);
    if (mc_finding_is_outdated(&finding, timeline->device, (const void*)finding.from)) continue;
    const megcoreStatus_t status = mc_report_hazard(&finding);
    if (status != megcoreSuccess) return status;
    mc_lock(&mc_observers_lock);
    accept(&self, command);
    mc_unlock(&mc_observers_lock);
    return megcoreSuccess;
  }
  self.has_blocks = true;
  accept(&self, command);
  mc_unlock(&mc_observers_lock);
  return megcoreSuccess;
}

megcoreStatus_t mc_check_command(mc_timeline* timeline, const mc_command* command) {
  return check(timeline, NULL, command);
}

megcoreStatus_t mc_check_stored(mc_timeline* branch, const mc_command* command) {
  if (command->operation == &mc_wait_operation) {
    mc_check_wait(branch, command->stamp.timeline, command->event);
    return megcoreSuccess;
  }
  mc_lock(&mc_observers_lock);
  mc_shadow* shadow = shadow_of_graph(branch);
  /* Value operations order branches in a way that is known only in a run. */
  if (command->operation == &mc_wait_value_operation && shadow != NULL) mc_shadow_clear(shadow);
  mc_unlock(&mc_observers_lock);
  return shadow != NULL ? check(branch, shadow, command) : megcoreSuccess;
}

static bool judge_ahead(trial* self, mc_access* each, const mc_touch* touch) {
  return judge(self, each, touch) || !mc_finding_refuses(self->finding) ||
         (!self->finding->has_block && self->forgets_foreign);
}

static bool enter_ahead(trial* self, mc_access* each, const mc_touch* touch) {
  each->block = block_again(self, &each->shape);
  if (!(each->access & megcoreAccessWrite)) return true;
  write_contents(self, each, touch);
  const mc_interval extent = {.from = each->shape.from, .to = each->shape.to};
  if (!mc_intervals_put(&self->written, extent))
    mc_intervals_put(&self->written, (mc_interval){.from = 1, .to = UINTPTR_MAX});
  return true;
}

/* False if the wait would be open, or the list itself has written the word. */
static bool rehearse_wait(mc_strand* strand, const mc_intervals* written,
                          const mc_command* command) {
  const uintptr_t word = (uintptr_t)command->dst.address;
  const size_t at = mc_intervals_search(written, word);
  const mc_point* source = mc_values_source(command);
  if (source == NULL || (at < written->count && written->items[at].from <= word)) return false;
  mc_order_wait(strand, source);
  return mc_order_settle(strand);
}

/* Returns the index of the first command that would be refused, or `count`. */
static size_t rehearse(trial* self, const mc_command* commands, size_t count) {
  mc_strand* strand = &self->timeline->observed->strand;
  bool is_ordered = mc_order_settle(strand);
  for (size_t i = 0; i < count; ++i) {
    const mc_operation* operation = commands[i].operation;
    mc_site_name_kernel(mc_kernel_name(&commands[i]));
    self->is_ordered = is_ordered && !operation->traits.never_races;
    if (!visit_accesses(self, &commands[i], judge_ahead)) return i;
    visit_accesses(self, &commands[i], enter_ahead);
    if (operation == &mc_wait_value_operation)
      is_ordered &= rehearse_wait(strand, &self->written, &commands[i]);
    if (operation == &mc_host_function_operation) self->forgets_foreign = true;
    if (may_write_device_unseen(self->timeline, &commands[i])) mc_contents_forget();
  }
  return count;
}

megcoreStatus_t mc_check_commands(mc_timeline* timeline, const mc_command* commands, size_t count,
                                  mc_timeline* const* awaited) {
  if (mc_check_mode != megcoreCheckRefuse) return megcoreSuccess;
  mc_finding finding;
  trial self = {.timeline = timeline, .finding = &finding, .has_blocks = true};
  mc_lock(&mc_observers_lock);
  mc_strand* strand = &timeline->observed->strand;
  mc_clock* clock = mc_clock_retain(strand->clock);
  while (awaited != NULL && *awaited != NULL)
    mc_order_wait_for_strand(strand, &(*awaited++)->observed->strand);
  mc_contents_begin_rehearsal();
  const size_t i = rehearse(&self, commands, count);
  mc_contents_end_rehearsal();
  mc_clock_release(strand->clock);
  strand->clock = clock;
  mc_intervals_clear(&self.written);
  mc_unlock(&mc_observers_lock);
  if (i == count || mc_finding_is_outdated(&finding, timeline->device, (const void*)finding.from))
    return megcoreSuccess;
  const megcoreStatus_t status = mc_report_hazard(&finding);
  return status == megcoreSuccess
             ? status
             : mc_fail(status, "command %zu of %zu: %s", i, count, mc_message());
}

void mc_check_wait(mc_timeline* waiter, mc_timeline* source, const mc_event* event) {
  if (!mc_is_on(MC_CHECKER)) return;
  mc_strand* strand =
      waiter == NULL || mc_timeline_is_inline(waiter) ? NULL : &waiter->observed->strand;
  mc_lock(&mc_observers_lock);
  if (event == NULL) mc_order_wait_for_strand(strand, &source->observed->strand);
  if (event != NULL && event->observed != NULL) mc_order_wait(strand, &event->observed->point);
  mc_unlock(&mc_observers_lock);
}

static megcoreStatus_t judge_free(mc_timeline* timeline, const void* address) {
  mc_finding finding;
  trial self = {.timeline = timeline, .finding = &finding};
  bool is_safe = true;
  mc_lock(&mc_observers_lock);
  mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  self.of_graph = shadow_of_graph(timeline);
  if (block != NULL && block->state == MC_LEDGER_LIVE && block->from == (uintptr_t)address &&
      block->device == timeline->device && mc_order_settle(&timeline->observed->strand)) {
    mc_shape whole;
    mc_shape_set_flat(&whole, block->from, block->to);
    is_safe = judge_order(&self, block, &whole, megcoreAccessWrite);
  }
  mc_unlock(&mc_observers_lock);
  if (is_safe) return megcoreSuccess;
  if (finding.hazard == MC_HAZARD_RACE) finding.hazard = MC_HAZARD_FREE_IN_USE;
  finding.action = "frees";
  return mc_report_hazard(&finding);
}

megcoreStatus_t mc_check_free(mc_device* device, mc_timeline* timeline, void* address) {
  /* A host function runs at no known point of the queue, so its frees cannot be judged. */
  const bool is_queued = timeline != NULL && mc_thread.in_host_function == 0;
  megcoreStatus_t status = is_queued ? judge_free(timeline, address) : megcoreSuccess;
  if (status == megcoreSuccess) status = mc_memory_free(device, timeline, address, NULL);
  return status == megcoreErrorInvalidArgument ? mc_check_explain_free(device, timeline, address)
                                               : status;
}
