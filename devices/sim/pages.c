/* Reservations, and committing their pages. */
#include "devices/sim/device.h"
#include "hal/host/text.h"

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
  mc_sim_release_block(
      opened, "unreserve",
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

void mc_sim_add_page_slots(megcoreBackend_t* table) {
  table->reserve = reserve;
  table->unreserve = unreserve;
  table->commit = commit;
  table->decommit = decommit;
}
