#include "megcore/diagnostics/snapshot/take.h"

#include "megcore/api/call.h"
#include "megcore/memory/pool/pool.h"
#include "megcore/memory/pool/slab.h"

static void add(mc_snapshot* snapshot, megcoreSnapshotItem_t item, size_t pool_number) {
  mc_snapshot_item* added = mc_array_append(&snapshot->items, sizeof *added);
  if (added != NULL) *added = (mc_snapshot_item){item, pool_number};
  snapshot->is_incomplete |= added == NULL;
}

static void add_segment(mc_snapshot* snapshot, mc_span span, megcorePool_t pool,
                        size_t pool_number) {
  const megcoreSnapshotItem_t segment = {.kind = megcoreSnapshotSegment,
                                         .address = span.begin,
                                         .sizeInBytes = mc_span_size(span),
                                         .pool = pool};
  add(snapshot, segment, pool_number);
}

/* `requested` is 0 unless it is live. */
static void add_block(mc_snapshot* snapshot, char* address, size_t size, size_t requested,
                      bool is_pending) {
  const megcoreSnapshotItem_t block = {.kind = requested > 0 ? megcoreSnapshotLiveBlock
                                               : is_pending  ? megcoreSnapshotPendingBlock
                                                             : megcoreSnapshotUnusedBlock,
                                       .address = address,
                                       .sizeInBytes = size,
                                       .requestedBytes = requested};
  add(snapshot, block, 0);
}

static void add_slab(mc_snapshot* snapshot, const mc_slab* slab) {
  char* shown = slab->address;
  for (size_t index = 0; index < slab->count; ++index) {
    char* slot = mc_slab_slot(slab, index);
    if (mc_slab_requested(slab, index) == 0) continue;
    if (slot > shown) add_block(snapshot, shown, (size_t)(slot - shown), 0, false);
    add_block(snapshot, slot, slab->slot_size, mc_slab_requested(slab, index), false);
    shown = slot + slab->slot_size;
  }
  const char* end = slab->address + MC_SLAB_BYTES;
  if (end > shown) add_block(snapshot, shown, (size_t)(end - shown), 0, false);
}

static void add_part_in(mc_snapshot* snapshot, const mc_block* block, mc_span run) {
  const mc_span all = mc_block_span(block);
  const mc_span part = {all.begin > run.begin ? all.begin : run.begin,
                        all.end < run.end ? all.end : run.end};
  if (block->state == MC_BLOCK_SLAB) {
    add_slab(snapshot, block->range->cells[mc_range_cell_at(block->range, block->address)].slab);
  } else {
    /* A history has a block's life end with the call that frees it, and the layout must agree. */
    add_block(snapshot, part.begin, mc_span_size(part),
              block->state == MC_BLOCK_LIVE ? block->requested : 0,
              block->state == MC_BLOCK_CLAIMED && snapshot->history.entries == NULL);
  }
}

/* Each run of backed pages is a segment. */
static void add_range(mc_snapshot* snapshot, const mc_range* range, size_t pool_number) {
  const mc_block* block = range->first;
  const mc_span all = {range->base, range->end};
  MC_FOR_EACH_RUN(run, range, all, true) {
    add_segment(snapshot, run, range->pool->handle, pool_number);
    while (mc_block_span(block).end <= run.begin) block = block->after;
    for (; mc_block_span(block).end < run.end; block = block->after)
      add_part_in(snapshot, block, run);
    add_part_in(snapshot, block, run);
  }
}

typedef struct {
  const mc_device* device;
  mc_snapshot* snapshot;
} survey;

static void add_direct_allocation(const mc_region* region, void* context) {
  const survey* asked = context;
  if (region->device != asked->device || !mc_region_is_direct(region)) return;
  add_segment(asked->snapshot, (mc_span){region->base, region->base + region->size}, NULL, 0);
  add_block(asked->snapshot, region->base, region->size, region->size, false);
}

static void add_pools(mc_snapshot* snapshot, const mc_account* account) {
  size_t others = 0;
  for (const mc_pool* pool = account->pools; pool != NULL; pool = pool->next) {
    if (pool->kind != MC_REGION_DEVICE) continue;
    const size_t number = pool == account->default_pools[MC_REGION_DEVICE] ? 0 : ++others;
    for (const mc_range* range = pool->heap.ranges; range != NULL; range = range->next) {
      add_range(snapshot, range, number);
    }
  }
}

megcoreStatus_t mc_snapshot_take(mc_device* device, mc_snapshot* snapshot) {
  *snapshot = (mc_snapshot){0};
  mc_releases_collect(device);
  mc_account* account = device->account;
  mc_lock(&account->growth_lock);
  for (mc_pool* pool = account->pools; pool != NULL; pool = pool->next) mc_lock(&pool->lock);
  mc_lock(&mc_regions_lock);
  snapshot->is_incomplete = !mc_history_read(device, &snapshot->history);
  mc_regions_visit(add_direct_allocation, &(survey){device, snapshot});
  mc_unlock(&mc_regions_lock);
  add_pools(snapshot, account);
  for (mc_pool* pool = account->pools; pool != NULL; pool = pool->next) mc_unlock(&pool->lock);
  mc_unlock(&account->growth_lock);
  if (!snapshot->is_incomplete) return megcoreSuccess;
  mc_snapshot_free(snapshot);
  return mc_fail_host_memory();
}

void mc_snapshot_free(mc_snapshot* snapshot) {
  mc_free(snapshot->items.items);
  mc_free(snapshot->history.entries);
}

static megcoreSnapshotItem_t item_of(const mc_history_entry* entry) {
  static const megcoreSnapshotKind_t kinds[] = {
      [MC_HISTORY_ALLOCATE] = megcoreSnapshotAllocation,
      [MC_HISTORY_FREE] = megcoreSnapshotFree,
      [MC_HISTORY_GROW] = megcoreSnapshotGrowth,
      [MC_HISTORY_SHRINK] = megcoreSnapshotShrinkage,
      [MC_HISTORY_OUT_OF_MEMORY] = megcoreSnapshotOutOfMemory};
  megcoreSnapshotItem_t item = {
      .kind = kinds[entry->action], .sizeInBytes = entry->size, .timeNs = entry->time};
  if (entry->action == MC_HISTORY_OUT_OF_MEMORY) {
    item.freeBytes = entry->device_free;
  } else {
    item.address = (void*)(uintptr_t)entry->address;
  }
  return item;
}

static megcoreStatus_t visit_all(mc_device* device, megcoreSnapshotVisitor_t visit, void* user) {
  if (visit == NULL) return mc_fail_null("visit");
  mc_snapshot snapshot;
  const megcoreStatus_t status = mc_snapshot_take(device, &snapshot);
  if (status != megcoreSuccess) return status;
  const mc_snapshot_item* items = snapshot.items.items;
  ++mc_thread.in_callback;
  for (size_t i = 0; i < snapshot.items.count; ++i) visit(user, &items[i].item);
  for (size_t i = 0; i < snapshot.history.count; ++i) {
    const megcoreSnapshotItem_t item = item_of(&snapshot.history.entries[i]);
    visit(user, &item);
  }
  --mc_thread.in_callback;
  mc_snapshot_free(&snapshot);
  return megcoreSuccess;
}

megcoreStatus_t megcoreVisitMemorySnapshot(megcoreDeviceHandle_t device,
                                           megcoreSnapshotVisitor_t visit, void* user) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS))
    call.status = visit_all(call.device, visit, user);
  return mc_end(&call);
}
