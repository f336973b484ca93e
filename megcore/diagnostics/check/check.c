#include "megcore/diagnostics/check/check.h"

#include "megcore/diagnostics/check/quarantine.h"
#include "megcore/diagnostics/check/report.h"
#include "megcore/diagnostics/check/values.h"
#include "megcore/diagnostics/records/order.h"
#include "megcore/memory/allocation.h"
#include "megcore/memory/mapping.h"
#include "megcore/memory/pool/find.h"
#include "megcore/queue/queue.h"

enum { REMEMBERED_BLOCKS = 8 };

/* For all memory that is not in the ledger. */
static mc_shadow foreign;

/* Ends whenever device memory may have been written unseen. Only allocations from the present era
 * are known to hold bytes that were never written. */
static uint64_t era = 1;

typedef struct {
  mc_queue* queue;
  bool cannot_race;
  bool is_ordered; /* false for that, and behind an open wait, where the order is not yet known */
  mc_witness by;
  mc_finding* finding;
  size_t index;                               /* of the access */
  mc_ledger_block* blocks[REMEMBERED_BLOCKS]; /* of the first accesses, to look each up once */
  bool has_blocks;                            /* and the lock has been held since */
} trial;

/* Returns false to stop. */
typedef bool (*access_visitor)(trial* self, const mc_shape* shape, megcoreAccess_t access);

typedef struct {
  trial* self;
  access_visitor visit;
} range_relay;

megcoreCheckMode_t mc_check_set_mode(megcoreCheckMode_t mode) {
  mc_observers_lock();
  const megcoreCheckMode_t replaced = atomic_exchange(&mc_check_mode, mode);
  if ((replaced == megcoreCheckOff) != (mode == megcoreCheckOff)) {
    mc_order_restart();
    mc_check_forget_foreign();
    mc_report_forget_repeats();
    ++era;
  }
  mc_observers_switch(MC_CHECKER, mode != megcoreCheckOff);
  mc_observers_unlock();
  return replaced;
}

void mc_check_forget_foreign(void) {
  mc_shadow_clear(&foreign);
}

void mc_check_allocation(mc_ledger_block* block, mc_queue* queue) {
  mc_shape whole;
  mc_shape_set_flat(&whole, block->from, block->to);
  mc_values_overwrite(&whole);
  if (block->kind == MC_REGION_DEVICE && !mc_device_is_host(block->device)) block->shadow.era = era;
  if (queue != NULL && !mc_queue_is_inline(queue) && queue->kind != megcoreComputingRecorder) {
    block->born = mc_order_tick(&queue->observed.strand);
  }
}

static bool knows_what_is_written(const mc_ledger_block* block) {
  return block->shadow.era == era && !block->device->observed.has_native_writers;
}

static bool convict(trial* self, mc_offence hazard, const mc_ledger_block* block, uintptr_t from,
                    uintptr_t to) {
  mc_finding_start(self->finding, hazard, self->queue, block);
  self->finding->from = from;
  self->finding->to = to;
  return false;
}

static bool judge_order(trial* self, mc_ledger_block* block, const mc_shape* shape, bool writes) {
  mc_conflict conflict;
  if (mc_shadow_find_race(block != NULL ? &block->shadow : &foreign, self->queue, shape, writes,
                          &conflict)) {
    convict(self, MC_HAZARD_RACE, block, conflict.from, conflict.to);
    self->finding->other = mc_party_now(conflict.queue, conflict.site);
    self->finding->other_writes = conflict.writes;
    self->finding->has_gaps = conflict.has_gaps;
    return false;
  }
  if (block == NULL || block->born == 0 ||
      block->born <=
          mc_order_known(&self->queue->observed.strand, &block->made.queue->observed.strand)) {
    return true;
  }
  convict(self, MC_HAZARD_EARLY, block, shape->from, shape->to);
  self->finding->other = self->finding->made;
  return false;
}

static bool judge_block(trial* self, mc_ledger_block* block, const mc_shape* shape,
                        megcoreAccess_t access) {
  if (block != NULL && block->state != MC_LEDGER_LIVE) {
    return convict(self, MC_HAZARD_FREED, block, shape->from, shape->to);
  }
  if (block != NULL && (shape->from < block->from || shape->to > block->to)) {
    return convict(self, MC_HAZARD_BOUNDS, block, shape->from, shape->to);
  }
  if (!self->is_ordered) return true;
  if (!judge_order(self, block, shape, access & megcoreAccessWrite)) return false;
  uintptr_t from = 0;
  uintptr_t to = 0;
  if (block == NULL || !(access & megcoreAccessRead) || !knows_what_is_written(block) ||
      !mc_shadow_find_unwritten(&block->shadow, shape, &from, &to)) {
    return true;
  }
  convict(self, MC_HAZARD_UNWRITTEN, block, from, to);
  self->finding->has_gaps = !mc_shape_is_flat(shape);
  return false;
}

/* The block that the shape starts in, or a live one that it runs into. */
static mc_ledger_block* block_of(const mc_shape* shape) {
  mc_ledger_block* block = mc_ledger_next(shape->from);
  if (block == NULL || block->from <= shape->from) return block;
  const bool runs_in = block->state == MC_LEDGER_LIVE && block->from < shape->to;
  return runs_in && mc_shape_meets(shape, block->from, block->to) ? block : NULL;
}

static bool judge(trial* self, const mc_shape* shape, megcoreAccess_t access) {
  mc_ledger_block* block = block_of(shape);
  if (self->index < REMEMBERED_BLOCKS) self->blocks[self->index++] = block;
  if (judge_block(self, block, shape, access)) return true;
  const bool is_read = self->finding->hazard == MC_HAZARD_UNWRITTEN || access == megcoreAccessRead;
  self->finding->action = is_read ? "reads" : "writes";
  return false;
}

static bool enter(trial* self, const mc_shape* shape, megcoreAccess_t access) {
  const bool writes = access & megcoreAccessWrite;
  mc_ledger_block* block = self->index < REMEMBERED_BLOCKS && self->has_blocks
                               ? self->blocks[self->index++]
                               : block_of(shape);
  if (block != NULL && block->state != MC_LEDGER_LIVE) return true;
  mc_shadow* shadow = block != NULL ? &block->shadow : &foreign;
  if (writes && !self->cannot_race) mc_values_overwrite(shape);
  if (self->is_ordered) mc_shadow_add(shadow, self->queue, shape, writes, self->by);
  if (writes && block != NULL && knows_what_is_written(block)) {
    mc_shadow_mark_written(shadow, shape);
  }
  return true;
}

static megcoreStatus_t relay_range(void* context, const megcoreRange_t* range, mc_side side) {
  (void)side;
  const range_relay* relay = context;
  mc_shape shape;
  mc_shape_set_flat(&shape, (uintptr_t)range->address,
                    (uintptr_t)range->address + range->sizeInBytes);
  return relay->visit(relay->self, &shape, range->access) ? megcoreSuccess : megcoreErrorHazard;
}

static bool visit_accesses(trial* self, const mc_command* command, access_visitor visit) {
  self->index = 0;
  if (command->op != MC_OP_COPY_STRIDED) {
    range_relay relay = {self, visit};
    return mc_command_visit_memory(command, relay_range, &relay) == megcoreSuccess;
  }
  mc_shape shape;
  mc_shape_set_strided(&shape, command->copy.src.address, command->payload, false);
  if (!visit(self, &shape, megcoreAccessRead)) return false;
  mc_shape_set_strided(&shape, command->copy.dst.address, command->payload, true);
  return visit(self, &shape, megcoreAccessWrite);
}

static void accept(trial* self, const mc_command* command) {
  mc_queue* queue = self->queue;
  self->by = (mc_witness){mc_order_tick(&queue->observed.strand), mc_call_frame.site};
  if (command->op != MC_OP_CONTROL_CACHE) visit_accesses(self, command, enter);
  if (command->op == MC_OP_WRITE_VALUE) mc_values_write(queue, command);
  if (command->op == MC_OP_WAIT_VALUE) mc_values_wait(queue, command);
  /* A kernel that declares ranges is taken at its word. One with none may write anywhere. */
  if (command->op == MC_OP_KERNEL && command->kernel.range_count == 0 &&
      !mc_device_is_host(queue->device))
    ++era;
  /* A host function may free the program's own memory, whose addresses then come round again. */
  if (command->op == MC_OP_CALL) mc_shadow_forget(&foreign, queue);
}

/* Without the lock. True, and the block is forgotten, if its addresses now belong to another. */
static bool is_outdated(const mc_finding* finding, mc_device* device, const void* address) {
  if (finding->hazard != MC_HAZARD_FREED || finding->block.state != MC_LEDGER_RELEASED ||
      !mc_address_is_in_use(device, address)) {
    return false;
  }
  mc_observers_lock();
  mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  if (block != NULL && block->state == MC_LEDGER_RELEASED) mc_ledger_remove(block);
  mc_observers_unlock();
  return true;
}

megcoreStatus_t mc_check_command(mc_queue* queue, const mc_command* command) {
  mc_finding finding;
  trial self;
  self.queue = queue;
  self.has_blocks = false;
  self.cannot_race = command->op == MC_OP_WRITE_VALUE || command->op == MC_OP_WAIT_VALUE ||
                     command->op == MC_OP_CONTROL_CACHE;
  for (;;) {
    mc_observers_lock();
    self.is_ordered = mc_order_settle(&queue->observed.strand) && !self.cannot_race;
    self.finding = &finding;
    if (visit_accesses(&self, command, judge)) break;
    mc_observers_unlock();
    if (is_outdated(&finding, queue->device, (const void*)finding.from)) continue;
    const megcoreStatus_t status = mc_report_hazard(&finding);
    if (status != megcoreSuccess) return status;
    mc_observers_lock();
    accept(&self, command);
    mc_observers_unlock();
    return megcoreSuccess;
  }
  self.has_blocks = true;
  accept(&self, command);
  mc_observers_unlock();
  return megcoreSuccess;
}

/* The CPU takes any address, so the core has not asked its pools. */
static bool is_between_pooled_blocks(const mc_device* device, const void* address) {
  if (!mc_device_is_host(device)) return false;
  const mc_region* region = mc_regions_find(address);
  mc_pool_entry entry;
  return region != NULL && region->range != NULL && !mc_device_is_barred(region->device) &&
         mc_pool_find(region->range, address, &entry) == MC_FOUND_NOTHING;
}

/* Nor its mappings, which are not in the ledger. The thread's text has the reason. */
static megcoreStatus_t report_unmapped(const void* address, size_t size, const char* argument) {
  mc_finding finding;
  mc_observers_lock();
  mc_finding_start(&finding, MC_HAZARD_MISPLACED, NULL, NULL);
  mc_observers_unlock();
  finding.argument = argument;
  finding.from = (uintptr_t)address;
  finding.to = finding.from + size;
  return mc_report_hazard(&finding);
}

/* An address that the core refuses stays refused, with a better report. */
static megcoreStatus_t explain_refusal(mc_finding* finding, mc_device* device,
                                       const void* address) {
  if (is_outdated(finding, device, address)) return megcoreErrorInvalidArgument;
  finding->is_refused = true;
  return mc_report_hazard(finding);
}

megcoreStatus_t mc_check_place(mc_device* device, const void* address, size_t size,
                               const char* argument, megcoreStatus_t status) {
  if (status == megcoreSuccess && mc_device_is_host(device) &&
      mc_mapping_check(address, size, false, argument) != megcoreSuccess) {
    return report_unmapped(address, size, argument);
  }
  if (status == megcoreSuccess ? !is_between_pooled_blocks(device, address)
                               : status != megcoreErrorInvalidArgument) {
    return status;
  }
  const uintptr_t from = (uintptr_t)address;
  mc_finding finding;
  mc_observers_lock();
  const mc_ledger_block* block = mc_ledger_find(from);
  mc_offence hazard = status == megcoreSuccess ? MC_HAZARD_STRAY : MC_HAZARD_MISPLACED;
  if (block != NULL && from + size > block->to) hazard = MC_HAZARD_BOUNDS;
  if (block != NULL && block->state != MC_LEDGER_LIVE) hazard = MC_HAZARD_FREED;
  mc_finding_start(&finding, hazard, NULL, block);
  mc_observers_unlock();
  finding.action = "is given";
  finding.argument = argument;
  finding.from = from;
  finding.to = from + size;
  if (status != megcoreSuccess) return explain_refusal(&finding, device, address);
  /* What the ledger knows is judged with the command. */
  return hazard == MC_HAZARD_STRAY ? mc_report_hazard(&finding) : megcoreSuccess;
}

static megcoreStatus_t judge_free(mc_queue* queue, const void* address) {
  mc_finding finding;
  trial self = {.queue = queue, .finding = &finding};
  bool is_safe = true;
  mc_observers_lock();
  mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  if (block != NULL && block->state == MC_LEDGER_LIVE && block->from == (uintptr_t)address &&
      block->device == queue->device && mc_order_settle(&queue->observed.strand)) {
    mc_shape whole;
    mc_shape_set_flat(&whole, block->from, block->to);
    is_safe = judge_order(&self, block, &whole, true);
  }
  mc_observers_unlock();
  if (is_safe) return megcoreSuccess;
  if (finding.hazard == MC_HAZARD_RACE) finding.hazard = MC_HAZARD_FREE_IN_USE;
  finding.action = "frees";
  return mc_report_hazard(&finding);
}

megcoreStatus_t mc_check_free(mc_device* device, mc_queue* queue, void* address) {
  /* From a host function, a free waits for all queues. */
  const bool is_queued = queue != NULL && mc_thread.in_host_function == 0;
  megcoreStatus_t status = is_queued ? judge_free(queue, address) : megcoreSuccess;
  if (status == megcoreSuccess) status = mc_memory_free(device, queue, address);
  if (status != megcoreErrorInvalidArgument) return status;
  mc_finding finding;
  mc_observers_lock();
  const mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  const bool is_double =
      block != NULL && block->state != MC_LEDGER_LIVE && block->from == (uintptr_t)address;
  mc_finding_start(&finding, is_double ? MC_HAZARD_DOUBLE_FREE : MC_HAZARD_BAD_FREE, queue, block);
  mc_observers_unlock();
  return explain_refusal(&finding, device, address);
}
