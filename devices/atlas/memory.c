/* Device and pinned allocations, and telling whose an address is. */

#include "devices/atlas/slots.h"

#include "hal/host/protection.h"

/* No machine has this much, and ACL calls a size that overflows when padded a bad argument. */
#define HOPELESS_SIZE (SIZE_MAX / 2)

static megcoreStatus_t refuse_size(size_t size) {
  return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "%zu bytes cannot exist", size);
}

/* aclrtMalloc adds the tail that kernels may touch; aclrtMallocAlign32 would not. */
static megcoreStatus_t allocate(void* opened, size_t size, void** allocation) {
  const mc_atlas_device* device = opened;
  if (size > HOPELESS_SIZE) return refuse_size(size);
  const int policy =
      device->peer_memory ? ACL_MEM_MALLOC_HUGE_FIRST_P2P : ACL_MEM_MALLOC_HUGE_FIRST;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = MC_ACL(aclrtMalloc, allocation, size, policy);
  return mc_atlas_unbind(&scope);
}

static void free_device(void* device, void* allocation, size_t size) {
  (void)size;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclrtFree, allocation);
  mc_atlas_unbind(&scope);
}

/* The token is the address that ACL gave. */
static megcoreStatus_t allocate_host(void* opened, size_t size, void** address, void** token) {
  const mc_atlas_device* device = opened;
  if (size > HOPELESS_SIZE) return refuse_size(size);
  const size_t slack = device->shares_host_chip ? MC_ATLAS_ALIGNMENT - 1 : 0;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = MC_ACL(aclrtMallocHost, token, size + slack);
  if (scope.status == megcoreSuccess) *address = (char*)*token + (-(uintptr_t)*token & slack);
  return mc_atlas_unbind(&scope);
}

static void free_host(void* device, void* address, size_t size, void* token) {
  (void)address;
  (void)size;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclrtFreeHost, token);
  mc_atlas_unbind(&scope);
}

/* Where ACL cannot tell, memory that the CPU can read is the host's. */
static megcoreStatus_t identify_by_reading(const void* address, int* on_device) {
  const mc_protection found = mc_probe_byte(address);
  if (found == MC_PROTECTION_UNKNOWN) {
    return mc_atlas_services->fail(megcoreErrorResourceLimit,
                                   "out of file descriptors while inferring the direction of a "
                                   "copy; give its kind");
  }
  *on_device = found == MC_PROTECTION_NONE;
  return megcoreSuccess;
}

static megcoreStatus_t identify(void* device, const void* address, int* on_device) {
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status != megcoreSuccess) return scope.status;
  aclrtPtrAttributes found = {0};
  if (MC_ACL_TRY(aclrtPointerGetAttributes, address, &found)) {
    *on_device = found.location.type == ACL_MEM_LOCATION_TYPE_DEVICE ||
                 found.location.type == ACL_MEM_LOCATION_TYPE_MANAGED;
  } else {
    scope.status = identify_by_reading(address, on_device);
  }
  return mc_atlas_unbind(&scope);
}

void* mc_atlas_alias_of(const void* address) {
  void* alias = NULL;
  return MC_ACL_TRY(aclrtHostGetDevicePointer, (void*)address, &alias, 0) ? alias : NULL;
}

bool mc_atlas_locate(const mc_atlas_device* device, const void* address,
                     megcoreBackendPointer_t* found) {
  aclrtPtrAttributes attributes = {0};
  if (!MC_ACL_TRY(aclrtPointerGetAttributes, address, &attributes)) return false;
  const int type = attributes.location.type;
  if (type == ACL_MEM_LOCATION_TYPE_UNREGISTERED) return true;
  void* base = NULL;
  size_t size = 0;
  const bool has_range = MC_ACL_TRY(aclrtMemGetAddressRange, (void*)address, &base, &size);
  found->base = has_range ? base : NULL;
  found->size = has_range ? size : 0;
  if (type == ACL_MEM_LOCATION_TYPE_DEVICE) {
    found->kind = megcorePointerDevice;
    found->ordinal = (int)attributes.location.id;
  } else if (type == ACL_MEM_LOCATION_TYPE_MANAGED) {
    found->kind = megcorePointerManaged;
  } else if (has_range || device->tells_pageable) {
    found->kind = megcorePointerPinned;
  } else {
    return true;
  }
  found->deviceAddress =
      found->kind == megcorePointerPinned ? mc_atlas_alias_of(address) : (void*)address;
  return true;
}

static megcoreStatus_t locate(void* device, const void* address, megcoreBackendPointer_t* found) {
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess && !mc_atlas_locate(device, address, found)) {
    int on_device = 0;
    scope.status = identify_by_reading(address, &on_device);
    if (on_device) found->kind = megcorePointerDevice;
  }
  return mc_atlas_unbind(&scope);
}

/* Older drivers call every address of the host's pinned. */
void mc_atlas_probe_memory(mc_atlas_device* device) {
  static const char pageable = 0;
  aclrtPtrAttributes found = {0};
  device->tells_pageable = !MC_ACL_TRY(aclrtPointerGetAttributes, &pageable, &found) ||
                           found.location.type == ACL_MEM_LOCATION_TYPE_UNREGISTERED;
}

void mc_atlas_add_memory_slots(megcoreBackend_t* table) {
  table->allocate = allocate;
  table->free = free_device;
  table->allocateHost = allocate_host;
  table->freeHost = free_host;
  table->identify = identify;
  table->locate = locate;
}
