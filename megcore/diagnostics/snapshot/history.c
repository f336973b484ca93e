#include "megcore/diagnostics/snapshot/history.h"

#include <string.h>

#include "megcore/api/call.h"
#include "megcore/diagnostics/records/state.h"
#include "megcore/memory/pool/pool.h"
#include "megcore/memory/pool/slab.h"

typedef struct mc_history {
  size_t capacity;
  size_t count;
  size_t next; /* the oldest, once it is full */
  mc_history_entry entries[];
} mc_history;

/* Guards every device's history. Nothing is taken under it. */
static mc_mutex lock;
static size_t recording_devices;

/* Frees the one that it replaces. */
static void install(mc_device* device, mc_history* history) {
  mc_lock(&lock);
  mc_history* replaced = atomic_exchange(&device->history, history);
  recording_devices += (size_t)(history != NULL) - (replaced != NULL);
  /* Not mc_diagnostic_switch, since copies may keep their short cut. */
  if (recording_devices > 0) {
    mc_diagnostics |= MC_MEMORY_HISTORY;
  } else {
    mc_diagnostics &= ~(unsigned)MC_MEMORY_HISTORY;
  }
  mc_unlock(&lock);
  mc_free(replaced);
}

void mc_history_stop(mc_device* device) {
  if (device->history != NULL) install(device, NULL);
}

static megcoreStatus_t start(mc_device* device, size_t capacity) {
  if (capacity > MEGCORE_MAX_HISTORY_ENTRIES) {
    return mc_invalid("`maxEntries` is %zu; the most is %d", capacity, MEGCORE_MAX_HISTORY_ENTRIES);
  }
  mc_history* history =
      mc_alloc_aligned(alignof(max_align_t), sizeof *history + capacity * sizeof *history->entries);
  if (history == NULL) return mc_fail_host_memory();
  *history = (mc_history){.capacity = capacity};
  install(device, history);
  return megcoreSuccess;
}

megcoreStatus_t megcoreRecordMemoryHistory(megcoreDeviceHandle_t device, size_t maxEntries) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    if (maxEntries == 0) {
      mc_history_stop(call.device);
    } else {
      call.status = start(call.device, maxEntries);
    }
  }
  return mc_end(&call);
}

void mc_history_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&lock, phase);
  if (phase != MC_FORK_CHILD) return;
  for (mc_device* device = mc_devices(); device != NULL; device = device->next) {
    if (!device->survives_fork) mc_history_stop(device);
  }
}

static bool unroll(const mc_history* history, mc_history_copy* copy) {
  const size_t size = sizeof *history->entries;
  copy->entries = mc_alloc_aligned(alignof(max_align_t), mc_max(history->count, 1) * size);
  if (copy->entries == NULL) return false;
  copy->count = history->count;
  const size_t older = history->count - history->next;
  memcpy(copy->entries, history->entries + history->next, older * size);
  memcpy(copy->entries + older, history->entries, history->next * size);
  return true;
}

bool mc_history_read(mc_device* device, mc_history_copy* copy) {
  *copy = (mc_history_copy){0};
  mc_lock(&lock);
  const bool is_read = device->history == NULL || unroll(device->history, copy);
  mc_unlock(&lock);
  return is_read;
}

static void append(mc_device* device, mc_history_entry entry) {
  mc_lock(&lock);
  mc_history* history = device->history;
  if (history != NULL) {
    entry.time = mc_now();
    history->entries[history->next] = entry;
    history->next = history->next + 1 < history->capacity ? history->next + 1 : 0;
    history->count += history->count < history->capacity;
  }
  mc_unlock(&lock);
}

static mc_history_entry entry_for(mc_history_action action, const void* address, size_t size) {
  return (mc_history_entry){.address = (uintptr_t)address, .size = size, .action = action};
}

static bool is_recorded(const mc_range* range) {
  const mc_pool* pool = range->pool;
  return pool != NULL && pool->kind == MC_REGION_DEVICE && pool->device->history != NULL;
}

void mc_history_note_block(mc_device* device, mc_history_action action, const mc_timeline* timeline,
                           const void* address, size_t size) {
  const mc_region* region = device->history != NULL ? mc_regions_find(address) : NULL;
  if (region == NULL || region->range == NULL || !is_recorded(region->range)) return;
  /* A block that sleeps has left the layout already. */
  if (!mc_range_is_backed(region->range, (mc_span){(char*)address, (char*)address + 1})) return;
  mc_history_entry entry = entry_for(action, address, size);
  entry.stream = timeline != NULL ? timeline->observed->number : 0;
  append(device, entry);
}

void mc_history_note_region(const mc_region* region, bool is_listed) {
  mc_device* device = region->device;
  if (device->history == NULL || !mc_region_is_direct(region)) return;
  append(device,
         entry_for(is_listed ? MC_HISTORY_GROW : MC_HISTORY_FREE, region->base, region->size));
  append(device, entry_for(is_listed ? MC_HISTORY_ALLOCATE : MC_HISTORY_SHRINK, region->base,
                           region->size));
}

static void note_slots(mc_device* device, const mc_slab* slab, mc_history_action action) {
  for (size_t index = 0; index < slab->count; ++index) {
    const size_t size = mc_slab_requested(slab, index);
    if (size > 0) append(device, entry_for(action, mc_slab_slot(slab, index), size));
  }
}

/* The viewer fails on a block that is in no segment, so those of a pool that sleeps leave with the
 * pages in which they start, and return with them. */
static void note_sleepers(mc_range* range, mc_span pages, mc_history_action action) {
  /* A range has no blocks until its pool has it, and until then the pool is not locked. */
  if (range->first == NULL || range->pool->state == MC_POOL_AWAKE) return;
  mc_device* device = range->pool->device;
  const mc_block* block = mc_range_block_before(range, pages.begin);
  if (block == NULL) block = range->first;
  for (; block != NULL && block->address < pages.end; block = block->after) {
    if (block->address < pages.begin) continue;
    if (block->state == MC_BLOCK_LIVE) {
      append(device, entry_for(action, block->address, block->requested));
    } else if (block->state == MC_BLOCK_SLAB) {
      note_slots(device, range->cells[mc_range_cell_at(range, block->address)].slab, action);
    }
  }
}

static void note_run(const mc_range* range, mc_span run, mc_history_action action) {
  append(range->pool->device, entry_for(action, run.begin, mc_span_size(run)));
}

void mc_history_note_pages(mc_range* range, char* begin, char* end, bool backed) {
  if (!is_recorded(range)) return;
  const mc_span pages = {begin, end};
  MC_FOR_EACH_RUN(run, range, pages, !backed) {
    if (backed) {
      note_run(range, run, MC_HISTORY_GROW);
      note_sleepers(range, run, MC_HISTORY_ALLOCATE);
    } else {
      note_sleepers(range, run, MC_HISTORY_FREE);
      note_run(range, run, MC_HISTORY_SHRINK);
    }
  }
}

void mc_history_note_range_end(const mc_range* range) {
  if (!is_recorded(range)) return;
  const mc_span all = {range->base, range->end};
  MC_FOR_EACH_RUN(run, range, all, true) note_run(range, run, MC_HISTORY_SHRINK);
}

void mc_history_note_out_of_memory(mc_device* device, size_t size, size_t device_free) {
  append(device, (mc_history_entry){
                     .device_free = device_free, .size = size, .action = MC_HISTORY_OUT_OF_MEMORY});
}
