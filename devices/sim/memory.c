/* Device and pinned allocations. */
#include "devices/sim/device.h"
#include "hal/host/text.h"

enum { PINNED_ALIGNMENT = 64 };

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
  *allocation = sim_translate(device, address);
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

bool mc_sim_release_block(sim_device* device, const char* slot, mc_engine_block expected) {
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
                                 .base = sim_translate(device, allocation),
                                 .size = size + device->settings.limits.tailPadding,
                                 .tag = device};
  if (!mc_sim_release_block(device, "free", block)) return;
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
  if (mc_sim_release_block(device, "freeHost", block))
    device->counters[megcoreSimPinnedBytes] -= size;
}

/* The one slot that a callback may call, since kernels run in callbacks. */
static void* resolve(void* opened, megcoreNativeMemory_t memory, size_t size) {
  sim_device* device = opened;
  device->counters[megcoreSimCalls] += 1;
  const size_t padding =
      sim_has_limit(device, megcoreLimitHostMemory) ? 0 : device->settings.limits.tailPadding;
  return mc_engine_resolve(device->engine, sim_translate(device, memory.allocation) + memory.offset,
                           size + padding);
}

void mc_sim_add_memory_slots(megcoreBackend_t* table) {
  table->allocate = allocate;
  table->free = free_allocation;
  table->resolve = resolve;
  table->allocateHost = allocate_host;
  table->freeHost = free_host;
}
