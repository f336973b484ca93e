#include "megcore/memory/allocation.h"

#include "megcore/base/error.h"
#include "megcore/memory/pool/find.h"
#include "megcore/memory/pool/reclaim.h"
#include "megcore/memory/region/backing.h"

typedef struct {
  mc_demand demand;
  mc_region* region;
} direct_request;

static megcoreStatus_t attempt_directly(mc_demand* demand) {
  mc_region** region = &MC_CONTAINER(demand, direct_request, demand)->region;
  megcoreStatus_t status = mc_demand_fit_limit(demand, demand->size);
  if (status != megcoreSuccess) return status;
  ++demand->device->account.backend_calls;
  status = mc_backing_create(demand->device, MC_REGION_DEVICE, demand->size, region);
  if (status == megcoreSuccess) mc_backing_charge(*region, demand->size);
  return status;
}

void mc_memory_publish(mc_region* region) {
  mc_device* device = region->device;
  mc_device_retain(device);
  if (region->is_managed) device->observed.has_native_writers = true;
  ++device->account.other_allocations;
  mc_note_allocation(&device->account,
                     (mc_allocation){.address = region->base, .size = region->size});
  mc_regions_insert(region);
}

static megcoreStatus_t allocate_directly(mc_device* device, size_t size, void** address) {
  direct_request wanted = {.demand = {.device = device,
                                      .size = size,
                                      .is_too_large = size > device->limits.maxAllocation,
                                      .attempt = attempt_directly}};
  const megcoreStatus_t status = mc_demand_meet(&wanted.demand);
  if (status != megcoreSuccess) return status;
  *address = wanted.region->base;
  mc_memory_publish(wanted.region);
  return megcoreSuccess;
}

static megcoreStatus_t allocate_nothing(void** address) {
  if (address == NULL) return mc_fail_null("address");
  *address = NULL;
  return megcoreSuccess;
}

megcoreStatus_t mc_memory_allocate(mc_device* device, mc_region_kind kind, size_t size,
                                   void** address) {
  if (address == NULL || size == 0) return allocate_nothing(address);
  mc_releases_collect(device);
  if (kind == MC_REGION_DEVICE) return allocate_directly(device, size, address);
  return mc_pool_allocate(device->account.default_pools[kind], NULL, size, address);
}

megcoreStatus_t mc_memory_allocate_from(mc_pool* pool, mc_queue* queue, size_t size,
                                        void** address) {
  if (address == NULL || size == 0) return allocate_nothing(address);
  if (mc_failure_any(&queue->failure)) return mc_failure_report(queue, MC_LATEST);
  return mc_pool_allocate(pool, queue, size, address);
}

megcoreStatus_t mc_memory_allocate_on(mc_queue* queue, size_t size, void** address) {
  return mc_memory_allocate_from(queue->device->account.default_pools[MC_REGION_DEVICE], queue,
                                 size, address);
}

static megcoreStatus_t free_directly(mc_device* device, mc_queue* queue, void* address) {
  mc_region* region = NULL;
  const megcoreStatus_t status = mc_regions_take(device, address, &region);
  if (status != megcoreSuccess) return status;
  if (region->ops != NULL && region->ops->forget != NULL) {
    region->ops->forget(region);
  } else {
    ++device->account.other_frees;
    ++device->account.backend_calls;
    mc_note_free(&device->account,
                 (mc_allocation){.address = address, .size = region->size, .queue = queue});
  }
  mc_release(region);
  return megcoreSuccess;
}

megcoreStatus_t mc_memory_free_owned(mc_device* device, mc_queue* queue, void* address,
                                     const void* owner) {
  if (address == NULL) return megcoreSuccess;
  /* A host function's own use of the memory is not yet part of any stamp. */
  if (mc_thread.in_host_function != 0) queue = NULL;
  if (queue != NULL && queue->kind == megcoreComputingDispatcher &&
      mc_queue_barred(queue) == megcoreSuccess) {
    const megcoreStatus_t status = mc_queue_drain(queue);
    if (status != megcoreSuccess) return status;
  }
  mc_range* range = mc_regions_find_range(device, address);
  if (range == NULL) return free_directly(device, queue, address);
  return mc_device_is_barred(device) ? megcoreSuccess : mc_pool_free(range, queue, address, owner);
}

megcoreStatus_t mc_memory_free(mc_device* device, mc_queue* queue, void* address) {
  return mc_memory_free_owned(device, queue, address, NULL);
}

uint64_t mc_memory_identity(const void* address) {
  static _Atomic uint64_t issued;
  mc_region* region = mc_regions_find(address);
  if (region == NULL || mc_device_is_barred(region->device)) return 0;
  if (region->range != NULL) return mc_pool_identity(region->range, address, &issued);
  uint64_t none = 0;
  if (region->identity == 0) atomic_compare_exchange_strong(&region->identity, &none, ++issued);
  return region->identity;
}
