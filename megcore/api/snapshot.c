/* A device's memory in the form of PyTorch's memory snapshots: a pickle of segments and blocks. */
#include <stdio.h>
#include <string.h>

#include "hal/host/save.h"
#include "megcore/api/call.h"

/* The few opcodes used here, all of which the viewer's own reader knows. */
enum {
  PROTO = 0x80,
  LONG1 = 0x8a,
  SHORT_BINUNICODE = 0x8c,
  TUPLE2 = 0x86,
  EMPTY_DICT = '}',
  EMPTY_LIST = ']',
  MARK = '(',
  SETITEMS = 'u',
  APPEND = 'a',
  STOP = '.',
};

/* Built in memory, so that no lock is held while a disk is slow. */
typedef struct {
  unsigned char* bytes;
  size_t size;
  size_t capacity;
  bool is_incomplete;
  const mc_device* device;
  size_t allocated; /* in the present segment, as are the next two */
  size_t active;
  size_t requested;
} pickle;

static void put(pickle* out, const void* bytes, size_t size) {
  if (out->is_incomplete) return;
  if (out->size + size > out->capacity) {
    const size_t capacity = 2 * out->capacity + 4096;
    unsigned char* larger = mc_grow(out->bytes, out->size, capacity);
    out->is_incomplete = larger == NULL;
    if (larger == NULL) return;
    out->bytes = larger;
    out->capacity = capacity;
  }
  memcpy(out->bytes + out->size, bytes, size);
  out->size += size;
}

static void put_byte(pickle* out, size_t value) {
  put(out, &(unsigned char){(unsigned char)value}, 1);
}

static void put_text(pickle* out, const char* text) {
  put_byte(out, SHORT_BINUNICODE);
  put_byte(out, strlen(text));
  put(out, text, strlen(text));
}

static void put_number(pickle* out, uint64_t value) {
  /* One bit more than it has, for the sign. */
  const size_t size = (mc_top_bit(value | 1) + 1) / 8 + 1;
  put_byte(out, LONG1);
  put_byte(out, size);
  for (size_t i = 0; i < size; ++i, value >>= 8) put_byte(out, value & 0xff);
}

static void put_field(pickle* out, const char* key, uint64_t value) {
  put_text(out, key);
  put_number(out, value);
}

static void begin_list(pickle* out, const char* key) {
  put_text(out, key);
  put_byte(out, EMPTY_LIST);
}

static void begin_item(pickle* out) {
  put_byte(out, EMPTY_DICT);
  put_byte(out, MARK);
}

/* Appends it to the list. No stacks are recorded. */
static void end_item(pickle* out) {
  begin_list(out, "frames");
  put_byte(out, SETITEMS);
  put_byte(out, APPEND);
}

/* `requested` is 0 unless it is live. */
static void put_block(pickle* out, const char* address, size_t size, size_t requested,
                      bool is_pending) {
  begin_item(out);
  put_field(out, "address", (uintptr_t)address);
  put_field(out, "size", size);
  put_field(out, "requested_size", requested);
  put_text(out, "state");
  put_text(out, requested > 0 ? "active_allocated"
                : is_pending  ? "active_pending_free"
                              : "inactive");
  end_item(out);
  out->allocated += requested > 0 ? size : 0;
  out->active += requested > 0 || is_pending ? size : 0;
  out->requested += requested;
}

static void begin_segment(pickle* out, mc_span span, size_t pool_number) {
  begin_item(out);
  put_field(out, "device", (uint64_t)out->device->ordinal);
  put_field(out, "address", (uintptr_t)span.begin);
  put_field(out, "total_size", mc_span_size(span));
  put_field(out, "stream", 0);
  put_text(out, "segment_type");
  put_text(out, "large");
  put_field(out, "segment_pool_id", 0);
  put_number(out, pool_number);
  put_byte(out, TUPLE2);
  begin_list(out, "blocks");
  out->allocated = out->active = out->requested = 0;
}

static void end_segment(pickle* out) {
  put_field(out, "allocated_size", out->allocated);
  put_field(out, "active_size", out->active);
  put_field(out, "requested_size", out->requested);
  end_item(out);
}

static void put_slab(pickle* out, const mc_slab* slab) {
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

static void put_part_in(pickle* out, const mc_block* block, mc_span run) {
  const mc_span all = mc_block_span(block);
  const mc_span part = {all.begin > run.begin ? all.begin : run.begin,
                        all.end < run.end ? all.end : run.end};
  if (block->state == MC_BLOCK_SLAB) {
    put_slab(out, block->range->cells[mc_range_cell_at(block->range, block->address)].slab);
  } else {
    put_block(out, part.begin, mc_span_size(part),
              block->state == MC_BLOCK_LIVE ? block->requested : 0,
              block->state == MC_BLOCK_CLAIMED);
  }
}

/* Each run of backed pages is a segment. */
static void put_range(pickle* out, const mc_range* range, size_t pool_number) {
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
  pickle* out = context;
  if (region->device != out->device || region->kind != MC_REGION_DEVICE || region->range) return;
  if (region->is_reservation) return;
  begin_segment(out, (mc_span){region->base, region->base + region->size}, 0);
  put_block(out, region->base, region->size, region->size, false);
  end_segment(out);
}

static void put_device(pickle* out, mc_device* device) {
  put_byte(out, PROTO);
  put_byte(out, 4);
  begin_item(out);
  begin_list(out, "segments");
  size_t others = 0;
  for (mc_pool* pool = device->account->pools; pool != NULL; pool = pool->next) {
    if (pool->kind != MC_REGION_DEVICE) continue;
    const size_t number = pool == device->account->default_pools[MC_REGION_DEVICE] ? 0 : ++others;
    mc_lock(&pool->lock);
    for (const mc_range* range = pool->heap.ranges; range != NULL; range = range->next) {
      put_range(out, range, number);
    }
    mc_unlock(&pool->lock);
  }
  mc_regions_visit(put_direct_allocation, out);
  /* The viewer lists as many devices as there are histories, though these may be empty. */
  begin_list(out, "device_traces");
  for (int ordinal = 0; ordinal <= device->ordinal; ++ordinal) {
    put_byte(out, EMPTY_LIST);
    put_byte(out, APPEND);
  }
  put_byte(out, SETITEMS);
  put_byte(out, STOP);
}

static megcoreStatus_t save(const pickle* out, const char* path) {
  const int error = mc_save_file(path, out->bytes, out->size);
  if (error == 0) return megcoreSuccess;
  return mc_invalid("cannot write \"%.512s\": %s", path, strerror(error));
}

megcoreStatus_t megcoreWriteMemorySnapshot(megcoreDeviceHandle_t device, const char* path) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) && mc_require(&call, path, "path")) {
    mc_releases_collect(call.device);
    pickle out = {.device = call.device};
    put_device(&out, call.device);
    call.status = out.is_incomplete ? mc_fail_host_memory() : save(&out, path);
    mc_free(out.bytes);
  }
  return mc_end(&call);
}
