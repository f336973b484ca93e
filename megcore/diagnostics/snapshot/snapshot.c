/* A device's memory in the form of PyTorch's memory snapshots: a pickle of segments and blocks, and
 * of the history that led to them. */
#include <errno.h>
#include <time.h>

#include "megcore/api/call.h"
#include "megcore/diagnostics/snapshot/history.h"
#include "megcore/diagnostics/snapshot/pickle.h"
#include "megcore/memory/pool/pool.h"
#include "megcore/memory/pool/slab.h"

typedef struct {
  mc_pickle pickle;
  mc_device* device;
  mc_history_copy history;
  int64_t epoch;    /* added to mc_now(), gives nanoseconds since 1970 */
  size_t allocated; /* in the present segment, as are the next two */
  size_t active;
  size_t requested;
} writer;

static void put_field(writer* out, const char* key, uint64_t value) {
  mc_pickle_number(&out->pickle, key, value);
}

/* No stacks are recorded. */
static void end_item(writer* out) {
  mc_pickle_list(&out->pickle, "frames");
  mc_pickle_end_dictionary(&out->pickle);
}

/* `requested` is 0 unless it is live. */
static void put_block(writer* out, const char* address, size_t size, size_t requested,
                      bool is_pending) {
  mc_pickle_begin_dictionary(&out->pickle);
  put_field(out, "address", (uintptr_t)address);
  put_field(out, "size", size);
  put_field(out, "requested_size", requested);
  mc_pickle_text(&out->pickle, "state",
                 requested > 0 ? "active_allocated"
                 : is_pending  ? "active_pending_free"
                               : "inactive");
  end_item(out);
  out->allocated += requested > 0 ? size : 0;
  out->active += requested > 0 || is_pending ? size : 0;
  out->requested += requested;
}

static void begin_segment(writer* out, mc_span span, size_t pool_number) {
  mc_pickle_begin_dictionary(&out->pickle);
  put_field(out, "device", (uint64_t)out->device->ordinal);
  put_field(out, "address", (uintptr_t)span.begin);
  put_field(out, "total_size", mc_span_size(span));
  put_field(out, "stream", 0);
  mc_pickle_text(&out->pickle, "segment_type", "large");
  mc_pickle_pair(&out->pickle, "segment_pool_id", 0, pool_number);
  mc_pickle_list(&out->pickle, "blocks");
  out->allocated = out->active = out->requested = 0;
}

static void end_segment(writer* out) {
  put_field(out, "allocated_size", out->allocated);
  put_field(out, "active_size", out->active);
  put_field(out, "requested_size", out->requested);
  end_item(out);
}

static void put_slab(writer* out, const mc_slab* slab) {
  const char* shown = slab->address;
  for (size_t index = 0; index < slab->count; ++index) {
    const char* slot = mc_slab_slot(slab, index);
    if (mc_slab_requested(slab, index) == 0) continue;
    if (slot > shown) put_block(out, shown, (size_t)(slot - shown), 0, false);
    put_block(out, slot, slab->slot_size, mc_slab_requested(slab, index), false);
    shown = slot + slab->slot_size;
  }
  const char* end = slab->address + MC_SLAB_BYTES;
  if (end > shown) put_block(out, shown, (size_t)(end - shown), 0, false);
}

static void put_part_in(writer* out, const mc_block* block, mc_span run) {
  const mc_span all = mc_block_span(block);
  const mc_span part = {all.begin > run.begin ? all.begin : run.begin,
                        all.end < run.end ? all.end : run.end};
  if (block->state == MC_BLOCK_SLAB) {
    put_slab(out, block->range->cells[mc_range_cell_at(block->range, block->address)].slab);
  } else {
    /* A history has a block's life end with the call that frees it, and the layout must agree. */
    put_block(out, part.begin, mc_span_size(part),
              block->state == MC_BLOCK_LIVE ? block->requested : 0,
              block->state == MC_BLOCK_CLAIMED && out->history.entries == NULL);
  }
}

/* Each run of backed pages is a segment. */
static void put_range(writer* out, const mc_range* range, size_t pool_number) {
  const mc_block* block = range->first;
  const mc_span all = {range->base, range->end};
  MC_FOR_EACH_RUN(run, range, all, true) {
    begin_segment(out, run, pool_number);
    while (mc_block_span(block).end <= run.begin) block = block->after;
    for (; mc_block_span(block).end < run.end; block = block->after) put_part_in(out, block, run);
    put_part_in(out, block, run);
    end_segment(out);
  }
}

static void put_direct_allocation(const mc_region* region, void* context) {
  writer* out = context;
  if (region->device != out->device || !mc_region_is_direct(region)) return;
  begin_segment(out, (mc_span){region->base, region->base + region->size}, 0);
  put_block(out, region->base, region->size, region->size, false);
  end_segment(out);
}

static void put_pools(writer* out) {
  const mc_account* account = out->device->account;
  size_t others = 0;
  for (const mc_pool* pool = account->pools; pool != NULL; pool = pool->next) {
    if (pool->kind != MC_REGION_DEVICE) continue;
    const size_t number = pool == account->default_pools[MC_REGION_DEVICE] ? 0 : ++others;
    for (const mc_range* range = pool->heap.ranges; range != NULL; range = range->next) {
      put_range(out, range, number);
    }
  }
}

/* Takes the layout and the history at one moment. False without host memory for the history. */
static bool capture(writer* out) {
  mc_account* account = out->device->account;
  mc_pickle_list(&out->pickle, "segments");
  mc_lock(&account->growth_lock);
  for (mc_pool* pool = account->pools; pool != NULL; pool = pool->next) mc_lock(&pool->lock);
  mc_lock(&mc_regions_lock);
  const bool is_read = mc_history_read(out->device, &out->history);
  mc_regions_visit(put_direct_allocation, out);
  mc_unlock(&mc_regions_lock);
  put_pools(out);
  for (mc_pool* pool = account->pools; pool != NULL; pool = pool->next) mc_unlock(&pool->lock);
  mc_unlock(&account->growth_lock);
  return is_read;
}

static void put_action(writer* out, const char* action, const mc_history_entry* entry) {
  mc_pickle_begin_dictionary(&out->pickle);
  mc_pickle_text(&out->pickle, "action", action);
  put_field(out, entry->action == MC_HISTORY_OUT_OF_MEMORY ? "device_free" : "addr",
            entry->address);
  put_field(out, "size", entry->size);
  put_field(out, "stream", entry->stream);
  put_field(out, "time_us", (uint64_t)(entry->time + out->epoch) / 1000);
  end_item(out);
}

static void put_entry(writer* out, const mc_history_entry* entry) {
  /* The viewer joins and splits segments only for the actions that map, and loses track of them if
   * the two kinds are mixed. So where pools have pages, megcoreMalloc maps too. */
  const bool maps = mc_device_has_pages(out->device);
  switch ((mc_history_action)entry->action) {
    case MC_HISTORY_ALLOCATE:
      put_action(out, "alloc", entry);
      break;
    case MC_HISTORY_FREE:
      put_action(out, "free_requested", entry);
      put_action(out, "free_completed", entry);
      break;
    case MC_HISTORY_GROW:
      put_action(out, maps ? "segment_map" : "segment_alloc", entry);
      break;
    case MC_HISTORY_SHRINK:
      put_action(out, maps ? "segment_unmap" : "segment_free", entry);
      break;
    case MC_HISTORY_OUT_OF_MEMORY:
      put_action(out, "oom", entry);
      break;
  }
}

/* The viewer finds a device's history by its ordinal, so those before it have empty ones. */
static void put_histories(writer* out) {
  mc_pickle_list(&out->pickle, "device_traces");
  for (int ordinal = 0; ordinal < out->device->ordinal; ++ordinal) {
    mc_pickle_begin_list(&out->pickle);
    mc_pickle_end_list(&out->pickle);
  }
  mc_pickle_begin_list(&out->pickle);
  for (size_t i = 0; i < out->history.count; ++i) put_entry(out, &out->history.entries[i]);
  mc_pickle_end_list(&out->pickle);
}

static int64_t read_epoch(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec - mc_now();
}

static megcoreStatus_t write_snapshot(mc_device* device, const char* path) {
  writer out = {.device = device, .epoch = read_epoch()};
  mc_pickle_begin(&out.pickle);
  if (!capture(&out)) out.pickle.error = ENOMEM;
  megcoreStatus_t status = mc_pickle_open(&out.pickle, path);
  if (status == megcoreSuccess) {
    put_histories(&out);
    status = mc_pickle_close(&out.pickle);
  }
  mc_free(out.history.entries);
  return status;
}

megcoreStatus_t megcoreWriteMemorySnapshot(megcoreDeviceHandle_t device, const char* path) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) && mc_require(&call, path, "path")) {
    mc_releases_collect(call.device);
    call.status = write_snapshot(call.device, path);
  }
  return mc_end(&call);
}
