/* Blocking copies and fills, and the rules for their ranges, which queued work shares. */
#include "devices/sim/device.h"

static bool multiple_of(uintptr_t value, size_t unit) {
  return unit == 0 || value % unit == 0;
}

/* Bytes that the engine holds behind an allocation, for kernels alone. */
static size_t padding_of(mc_engine_block block) {
  const sim_device* owner = block.tag;
  return block.kind == MC_ENGINE_RESERVED ? 0 : owner->settings.limits.tailPadding;
}

/* One side of a copy or fill. `broken` completes the sentence "the destination ...". */
typedef struct {
  char* address;
  uintptr_t position; /* what alignments apply to */
  bool on_peer;
  const char* broken;
} side;

static side device_side(sim_device* device, megcoreNativeMemory_t memory, size_t size) {
  char* base = sim_translate(device, memory.allocation);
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

void mc_sim_add_copy_slots(megcoreBackend_t* table) {
  table->copy = copy_now;
  table->fill = fill_now;
}
