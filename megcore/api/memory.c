/* The calls that allocate and free. */
#include <megcore_memory.h>
#include <megcore_native.h>

#include "megcore/api/call.h"
#include "megcore/diagnostics/check/check.h"
#include "megcore/memory/allocation.h"

megcoreStatus_t megcoreMalloc(megcoreDeviceHandle_t device, void** address, size_t sizeInBytes) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    call.status = mc_memory_allocate(call.device, MC_REGION_DEVICE, sizeInBytes, address);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreMallocHost(megcoreDeviceHandle_t device, void** address,
                                  size_t sizeInBytes) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    call.status = mc_memory_allocate(call.device, MC_REGION_PINNED, sizeInBytes, address);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreFree(megcoreDeviceHandle_t device, void* address) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS)) {
    call.status = mc_free_for_user(call.device, NULL, address);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetNativeMemory(megcoreDeviceHandle_t device, const void* address,
                                       megcoreNativeMemory_t* native) {
  mc_call call;
  if (!mc_begin_device(&call, __func__, device, MC_READS) || !mc_require(&call, native, "native")) {
    return mc_end(&call);
  }
  const mc_place place = {(char*)address, mc_regions_find(address)};
  if (place.region == NULL || place.region->device != call.device) {
    call.status =
        mc_fail(megcoreErrorInvalidArgument, "%p is in no allocation of this device", address);
  } else {
    call.status = mc_place_check(place, 1, "address");
  }
  if (call.status != megcoreSuccess) return mc_end(&call);
  *native = mc_place_memory(place);
  call.device->observed.has_native_writers = true;
  return mc_end(&call);
}
