/* A device's memory in the form of PyTorch's memory snapshots: a pickle of segments and blocks, and
 * of the history that led to them. */
#include <time.h>

#include "megcore/api/call.h"
#include "megcore/diagnostics/snapshot/pickle.h"
#include "megcore/diagnostics/snapshot/take.h"
#include "megcore/memory/pool/pool.h"

typedef struct {
  mc_pickle pickle;
  mc_device* device;
  mc_snapshot snapshot;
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

static void put_block(writer* out, const megcoreSnapshotItem_t* block) {
  const bool is_live = block->kind == megcoreSnapshotLiveBlock;
  const bool is_active = block->kind != megcoreSnapshotUnusedBlock;
  mc_pickle_begin_dictionary(&out->pickle);
  put_field(out, "address", (uintptr_t)block->address);
  put_field(out, "size", block->sizeInBytes);
  put_field(out, "requested_size", block->requestedBytes);
  mc_pickle_text(&out->pickle, "state",
                 is_live     ? "active_allocated"
                 : is_active ? "active_pending_free"
                             : "inactive");
  end_item(out);
  out->allocated += is_live ? block->sizeInBytes : 0;
  out->active += is_active ? block->sizeInBytes : 0;
  out->requested += block->requestedBytes;
}

static void begin_segment(writer* out, const mc_snapshot_item* segment) {
  mc_pickle_begin_dictionary(&out->pickle);
  put_field(out, "device", (uint64_t)out->device->ordinal);
  put_field(out, "address", (uintptr_t)segment->item.address);
  put_field(out, "total_size", segment->item.sizeInBytes);
  put_field(out, "stream", 0);
  mc_pickle_text(&out->pickle, "segment_type", "large");
  mc_pickle_pair(&out->pickle, "segment_pool_id", 0, segment->pool_number);
  mc_pickle_list(&out->pickle, "blocks");
  out->allocated = out->active = out->requested = 0;
}

static void end_segment(writer* out) {
  put_field(out, "allocated_size", out->allocated);
  put_field(out, "active_size", out->active);
  put_field(out, "requested_size", out->requested);
  end_item(out);
}

static void put_segments(writer* out) {
  const mc_snapshot_item* items = out->snapshot.items.items;
  const size_t count = out->snapshot.items.count;
  mc_pickle_list(&out->pickle, "segments");
  for (size_t i = 0; i < count;) {
    begin_segment(out, &items[i]);
    while (++i < count && items[i].item.kind != megcoreSnapshotSegment)
      put_block(out, &items[i].item);
    end_segment(out);
  }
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
  const mc_history_copy* history = &out->snapshot.history;
  for (size_t i = 0; i < history->count; ++i) put_entry(out, &history->entries[i]);
  mc_pickle_end_list(&out->pickle);
}

static int64_t read_epoch(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec - mc_now();
}

static megcoreStatus_t write_snapshot(mc_device* device, const char* path) {
  writer out = {.device = device, .epoch = read_epoch()};
  megcoreStatus_t status = mc_snapshot_take(device, &out.snapshot);
  if (status != megcoreSuccess) return status;
  status = mc_pickle_open(&out.pickle, path);
  if (status == megcoreSuccess) {
    put_segments(&out);
    put_histories(&out);
    status = mc_pickle_close(&out.pickle);
  }
  mc_snapshot_free(&out.snapshot);
  return status;
}

megcoreStatus_t megcoreWriteMemorySnapshot(megcoreDeviceHandle_t device, const char* path) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) && mc_require(&call, path, "path")) {
    call.status = write_snapshot(call.device, path);
  }
  return mc_end(&call);
}
