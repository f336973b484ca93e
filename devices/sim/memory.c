/* Allocations, pages, blocking copies and fills, and the rules for every range. */
#include "devices/sim/device.h"
#include "hal/host/text.h"

enum { PINNED_ALIGNMENT = 64 };

/* An opaque allocation is its address inverted, which is unaligned and in no mapping. A device
 * block's tag is its device, which tells it from pinned memory under host_memory. */
static char* translate(const sim_device* device, void* allocation) {
  if (!sim_has_limit(device, megcoreLimitOpaque)) return allocation;
  return (char*)~(uintptr_t)allocation; /* NOLINT(performance-no-int-to-ptr) */
}

static bool multiple_of(uintptr_t value, size_t unit) {
  return unit == 0 || value % unit == 0;
}

/* Bytes that the engine holds behind an allocation, for kernels alone. */
static size_t padding_of(mc_engine_block block) {
  const sim_device* owner = block.tag;
  return block.kind == MC_ENGINE_RESERVED ? 0 : owner->settings.limits.tailPadding;
}

megcoreStatus_t mc_sim_out_of_memory(sim_device* device, size_t size) {
  const mc_engine_usage usage = mc_engine_get_usage(device->engine, device->ordinal);
  if (size <= usage.capacity - usage.used) return mc_sim_no_host_memory();
  return mc_sim_services->fail(
      megcoreErrorMemoryAllocation, "%s of %s is free; the option memory= sets the capacity",
      mc_format_size(usage.capacity - usage.used).text, mc_format_size(usage.capacity).text);
}

static int allocate_block(sim_device* device, size_t size, bool managed, void** address) {
  mc_engine* engine = device->engine;
  const size_t alignment = device->settings.limits.alignment;
  if (!sim_has_limit(device, megcoreLimitHostMemory)) {
    return mc_engine_allocate(engine, device->ordinal,
                              managed ? MC_ENGINE_MANAGED : MC_ENGINE_DEVICE, size, alignment,
                              device, address);
  }
  if (mc_engine_charge(engine, device->ordinal, (int64_t)size) != MC_ENGINE_OK) {
    return MC_ENGINE_NO_MEMORY;
  }
  const int result = mc_engine_allocate(engine, device->ordinal, MC_ENGINE_PINNED, size, alignment,
                                        device, address);
  if (result != MC_ENGINE_OK) mc_engine_charge(engine, device->ordinal, -(int64_t)size);
  return result;
}

megcoreStatus_t mc_sim_allocate(sim_device* device, size_t size, bool managed, void** allocation) {
  const megcoreBackendLimits_t* limits = &device->settings.limits;
  device->counters[megcoreSimAllocations] += 1;
  if (size == 0 || (limits->maxAllocation != 0 && size > limits->maxAllocation)) {
    return mc_sim_violation(device, "allocate of %zu bytes: empty, or past maxAllocation", size);
  }
  if (size > SIZE_MAX / 4) return mc_sim_out_of_memory(device, size);
  void* address = NULL;
  if (allocate_block(device, size + limits->tailPadding, managed, &address) != MC_ENGINE_OK) {
    return mc_sim_out_of_memory(device, size + limits->tailPadding);
  }
  device->counters[megcoreSimDeviceBytes] += size;
  *allocation = translate(device, address);
  return megcoreSuccess;
}

static megcoreStatus_t allocate(void* device, size_t size, void** allocation) {
  const megcoreStatus_t status = mc_sim_admit(device, "allocate", 0);
  return status == megcoreSuccess ? mc_sim_allocate(device, size, false, allocation) : status;
}

void mc_sim_check_unused(sim_device* device, const char* slot, const void* address, size_t size) {
  if (mc_engine_pending_use(device->engine, address, size) != 0) {
    mc_sim_violation(device, "%s of %zu bytes at %p, which pending work uses", slot, size, address);
  }
}

/* Frees the block if it is exactly the one described. */
static bool release(sim_device* device, const char* slot, mc_engine_block expected) {
  const mc_engine_block block = mc_engine_lookup(device->engine, expected.base, 0);
  if (block.kind != expected.kind || block.freed || block.base != expected.base ||
      block.size != expected.size || block.tag != expected.tag || block.device != device->ordinal) {
    mc_sim_violation(device, "%s of %zu bytes at %p, which is not a live block of that size", slot,
                     expected.size, expected.base);
    return false;
  }
  if (block.committed != 0) mc_sim_violation(device, "%s with pages still committed", slot);
  mc_sim_check_unused(device, slot, block.base, block.size);
  if (block.kind != MC_ENGINE_RESERVED && sim_has_limit(device, megcoreLimitBlockingFree)) {
    mc_engine_device_wait(device->engine, device->ordinal);
  }
  return mc_engine_free(device->engine, block.base) == MC_ENGINE_OK;
}

static void free_allocation(void* opened, void* allocation, size_t size) {
  sim_device* device = opened;
  mc_sim_admit(device, "free", 0);
  device->counters[megcoreSimFrees] += 1;
  const bool on_host = sim_has_limit(device, megcoreLimitHostMemory);
  const mc_engine_block block = {.kind = on_host ? MC_ENGINE_PINNED : MC_ENGINE_DEVICE,
                                 .base = translate(device, allocation),
                                 .size = size + device->settings.limits.tailPadding,
                                 .tag = device};
  if (!release(device, "free", block)) return;
  if (on_host) mc_engine_charge(device->engine, device->ordinal, -(int64_t)block.size);
  device->counters[megcoreSimDeviceBytes] -= size;
}

static megcoreStatus_t allocate_host(void* opened, size_t size, void** address, void** token) {
  sim_device* device = opened;
  const megcoreStatus_t status = mc_sim_admit(device, "allocateHost", megcoreGroupPinned);
  if (status != megcoreSuccess) return status;
  device->counters[megcoreSimPinnedAllocations] += 1;
  if (size == 0) return mc_sim_violation(device, "allocateHost of 0 bytes");
  const size_t queued = device->settings.limits.queuedAlignment;
  if (mc_engine_allocate(device->engine, device->ordinal, MC_ENGINE_PINNED, size,
                         queued > PINNED_ALIGNMENT ? queued : PINNED_ALIGNMENT, NULL,
                         address) != MC_ENGINE_OK) {
    return mc_sim_no_host_memory();
  }
  device->counters[megcoreSimPinnedBytes] += size;
  *token = (char*)*address + size;
  return megcoreSuccess;
}

static void free_host(void* opened, void* address, size_t size, void* token) {
  sim_device* device = opened;
  mc_sim_admit(device, "freeHost", megcoreGroupPinned);
  if (token != (char*)address + size) mc_sim_violation(device, "freeHost with the wrong token");
  const mc_engine_block block = {.kind = MC_ENGINE_PINNED, .base = address, .size = size};
  if (release(device, "freeHost", block)) device->counters[megcoreSimPinnedBytes] -= size;
}

/* One side of a copy or fill. `broken` completes the sentence "the destination ...". */
typedef struct {
  char* address;
  uintptr_t position; /* what alignments apply to */
  bool on_peer;
  const char* broken;
} side;

static side device_side(sim_device* device, megcoreNativeMemory_t memory, size_t size) {
  char* base = translate(device, memory.allocation);
  side result = {.address = base + memory.offset};
  const bool opaque = sim_has_limit(device, megcoreLimitOpaque);
  result.position = opaque ? memory.offset : (uintptr_t)result.address;
  if (sim_has_limit(device, megcoreLimitHostMemory)) return result;

  const mc_engine_block block = mc_engine_lookup(device->engine, result.address, size);
  result.on_peer = block.device != device->ordinal;
  if (block.tag == NULL || block.freed || block.base != base) {
    result.broken = "is not in a live device allocation";
  } else if (!block.usable || memory.offset + size > block.size - padding_of(block)) {
    result.broken = "is out of bounds or not committed";
  } else if (result.on_peer && (device->peers & 1U << block.device) == 0) {
    result.broken = "is on a device that enablePeer has not linked";
  }
  return result;
}

static side host_side(sim_device* device, megcoreNativeMemory_t memory, size_t size, bool queued) {
  side result = {.address = (char*)memory.allocation + memory.offset};
  result.position = (uintptr_t)result.address;
  if (sim_has_limit(device, megcoreLimitHostMemory)) return result;

  const mc_engine_block block = mc_engine_lookup(device->engine, result.address, size);
  const bool pinned = (block.kind == MC_ENGINE_PINNED && block.device == device->ordinal) ||
                      mc_sim_is_registered(device, result.address, size);
  if (block.kind == MC_ENGINE_DEVICE || block.kind == MC_ENGINE_RESERVED) {
    result.broken = "is device memory, against the copy's kind";
  } else if (!pinned && (queued || sim_has_limit(device, megcoreLimitPinnedOnly))) {
    result.broken = "is not pinned for this device";
  }
  return result;
}

static side check_side(sim_device* device, megcoreNativeMemory_t memory, size_t size, bool on_host,
                       bool queued) {
  if (memory.allocation == NULL) return (side){.broken = "is null"};
  const megcoreBackendLimits_t* limits = &device->settings.limits;
  side result =
      on_host ? host_side(device, memory, size, queued) : device_side(device, memory, size);
  if (result.broken != NULL) return result;
  if (!on_host && !multiple_of(memory.offset | size, limits->copyGranularity)) {
    result.broken = "breaks copyGranularity";
  } else if (queued && !multiple_of(result.position, limits->queuedAlignment)) {
    result.broken = "breaks queuedAlignment";
  }
  return result;
}

static bool size_allowed(const sim_device* device, size_t size) {
  const size_t most = device->settings.limits.maxCopy;
  return size != 0 && (most == 0 || size <= most);
}

static const char* check_direction(const sim_device* device, megcoreMemcpyKind_t kind,
                                   bool queued) {
  uint32_t blocking = megcoreLimitBlockingDeviceCopy;
  if (kind == megcoreMemcpyHostToDevice) {
    blocking = megcoreLimitBlockingUpload;
  } else if (kind == megcoreMemcpyDeviceToHost) {
    blocking = megcoreLimitBlockingDownload;
  } else if (kind != megcoreMemcpyDeviceToDevice) {
    return "the kind is not a true direction";
  } else if (sim_has_limit(device, megcoreLimitNoDeviceCopy)) {
    return "the device has no copies within itself";
  }
  return queued && sim_has_limit(device, blocking) ? "this direction cannot be queued" : NULL;
}

const char* mc_sim_check_request(const sim_device* device, size_t size, megcoreMemcpyKind_t kind,
                                 bool queued) {
  return size_allowed(device, size) ? check_direction(device, kind, queued)
                                    : "empty, or past maxCopy";
}

const char* mc_sim_check_extent(sim_device* device, sim_extent extent, bool queued, char** address,
                                bool* on_peer) {
  const megcoreBackendLimits_t* limits = &device->settings.limits;
  const side checked = check_side(device, extent.memory, extent.extent, extent.on_host, queued);
  *address = checked.address;
  *on_peer |= checked.on_peer;
  if (checked.broken != NULL) return checked.broken;
  if (!extent.on_host && !multiple_of(extent.bits, limits->copyGranularity)) {
    return "has pieces that break copyGranularity";
  }
  if (queued && !multiple_of(extent.stride_bits, limits->queuedAlignment)) {
    return "has pieces that break queuedAlignment";
  }
  return NULL;
}

megcoreStatus_t mc_sim_check_copy(sim_device* device, const megcoreBackendCopy_t* copy, bool queued,
                                  char** dst, char** src) {
  const char* slot = queued ? "enqueueCopy" : "copy";
  const size_t size = copy->size;
  const megcoreStatus_t status = mc_sim_admit(device, slot, queued ? megcoreGroupQueues : 0);
  if (status != megcoreSuccess) return status;
  const char* broken = mc_sim_check_request(device, size, copy->kind, queued);
  if (broken != NULL) return mc_sim_violation(device, "%s of %zu bytes: %s", slot, size, broken);
  const side to =
      check_side(device, copy->dst, size, copy->kind == megcoreMemcpyDeviceToHost, queued);
  const side from =
      check_side(device, copy->src, size, copy->kind == megcoreMemcpyHostToDevice, queued);
  if (to.broken != NULL || from.broken != NULL) {
    return mc_sim_violation(device, "%s of %zu bytes: the %s %s", slot, size,
                            to.broken != NULL ? "destination" : "source",
                            to.broken != NULL ? to.broken : from.broken);
  }
  const uintptr_t distance = (uintptr_t)to.address - (uintptr_t)from.address;
  if (distance < size || -distance < size) {
    return mc_sim_violation(device, "%s of %zu bytes: the ranges overlap", slot, size);
  }
  device->counters[queued ? megcoreSimQueuedCopies : megcoreSimBlockingCopies] += 1;
  device->counters[megcoreSimPeerCopies] += to.on_peer || from.on_peer;
  device->counters[megcoreSimCopiedBytes] += size;
  *dst = to.address;
  *src = from.address;
  return megcoreSuccess;
}

megcoreStatus_t mc_sim_check_fill(sim_device* device, const megcoreBackendFill_t* fill, bool queued,
                                  char** dst) {
  const char* slot = queued ? "enqueueFill" : "fill";
  const size_t size = fill->size;
  const size_t unit = fill->patternSize;
  const megcoreStatus_t status =
      mc_sim_admit(device, slot, queued ? megcoreGroupQueuedFill : megcoreGroupFill);
  if (status != megcoreSuccess) return status;
  if (!size_allowed(device, size)) {
    return mc_sim_violation(device, "%s of %zu bytes: empty, or past maxCopy", slot, size);
  }
  if ((unit & (unit - 1)) != 0 || (unit & device->settings.limits.fillPatterns) == 0) {
    return mc_sim_violation(device, "%s with a %zu-byte pattern, against fillPatterns", slot, unit);
  }
  side to = check_side(device, fill->dst, size, false, queued);
  const uintptr_t position = sim_has_limit(device, megcoreLimitHostMemory) ? 0 : to.position;
  if (to.broken == NULL && to.on_peer) to.broken = "is on another device";
  if (to.broken == NULL && !multiple_of(position | size, unit)) to.broken = "cuts the pattern";
  if (to.broken != NULL) {
    return mc_sim_violation(device, "%s of %zu bytes: the destination %s", slot, size, to.broken);
  }
  device->counters[queued ? megcoreSimQueuedFills : megcoreSimBlockingFills] += 1;
  *dst = to.address;
  return megcoreSuccess;
}

megcoreStatus_t mc_sim_check_range(sim_device* device, const char* slot,
                                   megcoreNativeMemory_t memory, size_t size, size_t unit,
                                   bool on_host, char** address) {
  side range = on_host ? host_side(device, memory, size, true) : device_side(device, memory, size);
  if (range.broken == NULL && range.on_peer) range.broken = "is on another device";
  if (range.broken == NULL && (size == 0 || !multiple_of((uintptr_t)range.address | size, unit))) {
    range.broken = "is empty or misaligned";
  }
  *address = range.address;
  if (range.broken == NULL) return megcoreSuccess;
  return mc_sim_violation(device, "%s of %zu bytes: the range %s", slot, size, range.broken);
}

void mc_sim_begin_blocking(sim_device* device) {
  if (device->blocking_calls++ != 0 && !sim_has_limit(device, megcoreLimitConcurrent)) {
    mc_sim_violation(device, "blocking calls overlap, and the device is not concurrent");
  }
}

megcoreStatus_t mc_sim_end_blocking(sim_device* device, megcoreStatus_t status, int result) {
  device->blocking_calls -= 1;
  if (result == MC_ENGINE_OK) return status;
  return mc_sim_services->fail(megcoreErrorBackend, "memory fault; the log has the address");
}

static megcoreStatus_t copy_now(void* opened, const megcoreBackendCopy_t* copy,
                                const megcoreParallel_t* parallel) {
  (void)parallel;
  sim_device* device = opened;
  char* dst = NULL;
  char* src = NULL;
  int result = MC_ENGINE_OK;
  mc_sim_begin_blocking(device);
  const megcoreStatus_t status = mc_sim_check_copy(device, copy, false, &dst, &src);
  if (status == megcoreSuccess) result = mc_engine_copy(device->engine, dst, src, copy->size);
  return mc_sim_end_blocking(device, status, result);
}

static megcoreStatus_t fill_now(void* opened, const megcoreBackendFill_t* fill,
                                const megcoreParallel_t* parallel) {
  (void)parallel;
  sim_device* device = opened;
  char* dst = NULL;
  int result = MC_ENGINE_OK;
  mc_sim_begin_blocking(device);
  const megcoreStatus_t status = mc_sim_check_fill(device, fill, false, &dst);
  if (status == megcoreSuccess) {
    result = mc_engine_fill(device->engine, dst, fill->pattern, fill->patternSize, fill->size);
  }
  return mc_sim_end_blocking(device, status, result);
}

/* The one slot that a callback may call, since kernels run in callbacks. */
static void* resolve(void* opened, megcoreNativeMemory_t memory, size_t size) {
  sim_device* device = opened;
  device->counters[megcoreSimCalls] += 1;
  const size_t padding =
      sim_has_limit(device, megcoreLimitHostMemory) ? 0 : device->settings.limits.tailPadding;
  return mc_engine_resolve(device->engine, translate(device, memory.allocation) + memory.offset,
                           size + padding);
}

static megcoreStatus_t reserve(void* opened, size_t size, void** reservation) {
  sim_device* device = opened;
  const megcoreStatus_t status = mc_sim_admit(device, "reserve", megcoreGroupPages);
  if (status != megcoreSuccess) return status;
  const int result = mc_engine_allocate(device->engine, device->ordinal, MC_ENGINE_RESERVED, size,
                                        device->settings.limits.pageSize, device, reservation);
  if (result == MC_ENGINE_OK) return megcoreSuccess;
  if (result == MC_ENGINE_INVALID) {
    return mc_sim_violation(device, "reserve of %zu bytes, which is not whole pages", size);
  }
  return mc_sim_services->fail(megcoreErrorMemoryAllocation, "the host has no %s of addresses left",
                               mc_format_size(size).text);
}

static void unreserve(void* opened, void* reservation, size_t size) {
  mc_sim_admit(opened, "unreserve", megcoreGroupPages);
  release(opened, "unreserve",
          (mc_engine_block){
              .kind = MC_ENGINE_RESERVED, .base = reservation, .size = size, .tag = opened});
}

char* mc_sim_address_of_pages(sim_device* device, megcoreNativeMemory_t pages) {
  const mc_engine_block block = mc_engine_lookup(device->engine, pages.allocation, 0);
  if (block.tag != device || block.base != pages.allocation || pages.offset >= block.size) {
    return NULL;
  }
  return (char*)pages.allocation + pages.offset;
}

static megcoreStatus_t commit(void* opened, megcoreNativeMemory_t pages, size_t size) {
  sim_device* device = opened;
  const megcoreStatus_t status = mc_sim_admit(device, "commit", megcoreGroupPages);
  if (status != megcoreSuccess) return status;
  device->counters[megcoreSimCommits] += 1;
  const int result = mc_engine_commit(device->engine, mc_sim_address_of_pages(device, pages), size);
  if (result == MC_ENGINE_NO_MEMORY) return mc_sim_out_of_memory(device, size);
  if (result != MC_ENGINE_OK) {
    return mc_sim_violation(device,
                            "commit of %zu bytes at offset %zu: not whole uncommitted pages", size,
                            pages.offset);
  }
  device->counters[megcoreSimDeviceBytes] += size;
  return megcoreSuccess;
}

static void decommit(void* opened, megcoreNativeMemory_t pages, size_t size) {
  sim_device* device = opened;
  mc_sim_admit(device, "decommit", megcoreGroupPages);
  device->counters[megcoreSimDecommits] += 1;
  char* address = mc_sim_address_of_pages(device, pages);
  mc_sim_check_unused(device, "decommit", address, size);
  if (sim_has_limit(device, megcoreLimitBlockingFree)) {
    mc_engine_device_wait(device->engine, device->ordinal);
  }
  if (mc_engine_decommit(device->engine, address, size) == MC_ENGINE_OK) {
    device->counters[megcoreSimDeviceBytes] -= size;
  } else {
    mc_sim_violation(device, "decommit of %zu bytes at offset %zu: not whole committed pages", size,
                     pages.offset);
  }
}

void mc_sim_add_memory_slots(megcoreBackend_t* table) {
  table->allocate = allocate;
  table->free = free_allocation;
  table->copy = copy_now;
  table->resolve = resolve;
  table->allocateHost = allocate_host;
  table->freeHost = free_host;
  table->fill = fill_now;
  table->reserve = reserve;
  table->unreserve = unreserve;
  table->commit = commit;
  table->decommit = decommit;
}
