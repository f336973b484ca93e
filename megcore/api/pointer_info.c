/* What an address is: from our own records, or else from the runtime. */
#include <stdio.h>

#include <megcore_special_memory.h>

#include "megcore/api/call.h"
#include "megcore/memory/mapping.h"
#include "megcore/memory/options.h"
#include "megcore/memory/registration.h"

static void set_owner(megcorePointerInfo_t* info, const mc_device* device, int ordinal) {
  snprintf(info->backend, sizeof info->backend, "%s", device->slots.name);
  info->ordinal = ordinal;
}

static void describe_whole(const mc_region* region, megcorePointerInfo_t* info) {
  set_owner(info, region->device, region->device->ordinal);
  info->kind = region->kind == MC_REGION_PINNED ? megcorePointerPinned : megcorePointerDevice;
  if (region->is_managed) info->kind = megcorePointerManaged;
  info->base = region->base;
  info->sizeInBytes = region->size;
  info->access = megcoreAccessReadWrite;
}

static void describe_region(mc_region* region, const void* address, megcorePointerInfo_t* info) {
  describe_whole(region, info);
  info->flags = region->options.flags;
  info->pageSize = region->options.pageSize;
  mc_mapping_describe(region, address, info);
  if (region->range != NULL) {
    mc_pool_entry entry = {0};
    mc_pool_finding finding = MC_FOUND_NOTHING;
    if (!mc_device_is_unusable(region->device))
      finding = mc_pool_find(region->range, address, &entry);
    if (finding != MC_FOUND_LIVE) info->kind = megcorePointerUnmapped;
    info->base = finding != MC_FOUND_NOTHING ? entry.address : NULL;
    info->sizeInBytes = finding != MC_FOUND_NOTHING ? entry.size : 0;
  }
  if (info->kind == megcorePointerUnmapped) info->access = 0;
}

static void describe_registration(const mc_region* region, megcorePointerInfo_t* info) {
  describe_whole(region, info);
  if (mc_registration_is_read_only(region)) info->access = megcoreAccessRead;
}

static bool ask_runtime(mc_call* call, const void* address, megcoreBackendPointer_t* found) {
  const mc_device* device = call->device;
  *found = (megcoreBackendPointer_t){.structSize = sizeof *found, .ordinal = -1};
  if (address == NULL || (device->slots.locate == NULL && device->slots.identify == NULL)) {
    return true;
  }
  if (!mc_permit(call, MC_ACTS)) return false;
  if (device->slots.locate != NULL) {
    call->status = device->slots.locate(device->native, address, found);
  } else {
    int on_device = 0;
    call->status = device->slots.identify(device->native, address, &on_device);
    if (on_device) found->kind = megcorePointerDevice;
  }
  return call->status == megcoreSuccess;
}

static void describe_foreign(mc_call* call, const void* address, megcorePointerInfo_t* info) {
  megcoreBackendPointer_t found;
  if (!ask_runtime(call, address, &found) || found.kind == megcorePointerPageable) return;
  set_owner(info, call->device, found.ordinal);
  info->kind = found.kind;
  info->base = found.base;
  info->sizeInBytes = found.size;
  info->deviceAddress = found.deviceAddress;
  info->isForeign = 1;
}

/* For memory that megcore allocated on the call's own device. */
static void* device_address_of(mc_call* call, const void* address, megcorePointerKind_t kind) {
  const mc_device* device = call->device;
  if (kind == megcorePointerUnmapped) return NULL;
  if (kind != megcorePointerPinned) {
    return mc_device_has(device, megcoreLimitOpaque) ? NULL : (void*)address;
  }
  if (device->slots.enter == NULL) return (void*)address;
  megcoreBackendPointer_t found;
  return ask_runtime(call, address, &found) ? found.deviceAddress : NULL;
}

static void describe(mc_call* call, const void* address, megcorePointerInfo_t* info) {
  const mc_device* device = call->device;
  const mc_region* registered = mc_registration_find(device, address);
  if (registered != NULL) {
    describe_registration(registered, info);
    info->deviceAddress = mc_registration_device_address(registered, address);
    return;
  }
  mc_region* region = mc_regions_find(address);
  if (region == NULL) registered = mc_registration_find(NULL, address);
  if (region != NULL) {
    describe_region(region, address, info);
    if (region->device == device)
      info->deviceAddress = device_address_of(call, address, info->kind);
  } else if (registered != NULL) {
    describe_registration(registered, info);
  } else {
    describe_foreign(call, address, info);
  }
  const bool on_host = info->kind == megcorePointerPageable || info->kind == megcorePointerPinned;
  if (on_host && device->is_host) info->deviceAddress = (void*)address;
}

megcoreStatus_t megcoreGetPointerInfo(megcoreDeviceHandle_t device, const void* address,
                                      megcorePointerInfo_t* info) {
  mc_call call;
  if (!mc_begin_device(&call, __func__, device, MC_READS)) return mc_end(&call);
  megcorePointerInfo_t ours = {.ordinal = -1};
  describe(&call, address, &ours);
  if (call.status == megcoreSuccess) {
    call.status = mc_struct_write(&ours, sizeof ours,
                                  MC_SIZE_THROUGH(megcorePointerInfo_t, isForeign), info, "info");
  }
  return mc_end(&call);
}
