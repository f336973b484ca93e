/* Managed memory, registered host memory, and describing addresses. */
#include "devices/cuda/addresses.h"
#include "devices/cuda/capture.h"
#include "devices/cuda/device.h"

/* All device memory can be opened to peers later, and lies in pages of the one size. */
static megcoreStatus_t allocate_with(void* device, size_t size,
                                     const megcoreMemoryOptions_t* options, void** allocation) {
  const bool managed = (options->flags & megcoreMemoryManaged) != 0;
  CUdeviceptr address = 0;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             managed ? mc_cu.cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL)
                     : mc_cu.cuMemAlloc_v2(&address, size));
  *allocation = mc_cuda_pointer(address);
  return mc_cuda_check_feature(code, managed ? "cuMemAllocManaged" : "cuMemAlloc");
}

static CUresult advise_bound(CUdeviceptr address, size_t size, megcoreAdvice_t advice,
                             CUmemLocation where) {
  static const CUmem_advise settings[] = {
      [megcoreAdviceReadMostly] = CU_MEM_ADVISE_SET_READ_MOSTLY,
      [megcoreAdvicePreferDevice] = CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
      [megcoreAdvicePreferHost] = CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
      [megcoreAdviceKeepMapped] = CU_MEM_ADVISE_SET_ACCESSED_BY};
  if (advice != megcoreAdviceNone) {
    return mc_cu.cuMemAdvise_v2(address, size, settings[advice], where);
  }
  mc_cu.cuMemAdvise_v2(address, size, CU_MEM_ADVISE_UNSET_READ_MOSTLY, where);
  mc_cu.cuMemAdvise_v2(address, size, CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, where);
  return mc_cu.cuMemAdvise_v2(address, size, CU_MEM_ADVISE_UNSET_ACCESSED_BY, where);
}

/* A graph has no node for it. Needs the stream's context. */
static CUresult prefetch(CUdeviceptr address, size_t size, CUmemLocation where, CUstream stream) {
  if (mc_cuda_stream_is_capturing(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const CUstreamCaptureMode mode = mc_cuda_relax();
  const CUresult code = mc_cu.cuMemPrefetchAsync_v2(address, size, where, 0, stream);
  mc_cuda_restore_mode(mode);
  return code;
}

/* Drivers before 12.2 lack both functions, and devices that cannot fault pages in refuse them. */
static void advise(void* opened, const megcoreNativeQueue_t* native, megcoreNativeMemory_t memory,
                   size_t size, megcoreAdvice_t advice) {
  const mc_cuda_device* device = opened;
  if (mc_cu.cuMemAdvise_v2 == NULL || mc_cu.cuMemPrefetchAsync_v2 == NULL) return;
  CUmemLocation where = {CU_MEM_LOCATION_TYPE_DEVICE, device->id};
  if (advice == megcoreAdvicePreferHost || advice == megcoreAdvicePrefetchToHost) {
    where = (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST, 0};
  }
  CUresult code = CUDA_SUCCESS;
  if (advice < megcoreAdvicePrefetchToDevice) {
    MC_CUDA_IN(code, mc_cuda_bind_device(device),
               advise_bound(mc_cuda_address(memory), size, advice, where));
  } else if (native != NULL) {
    code = prefetch(mc_cuda_address(memory), size, where, native->stream);
  }
  if (code != CUDA_SUCCESS) {
    mc_cuda_services->log(megcoreLogDebug, "cuda: the driver ignored a hint (%u)", code);
  }
}

/* The driver answers with zeroes for an address that it does not know. */
static megcoreStatus_t locate(void* device, const void* address, megcoreBackendPointer_t* found) {
  CUpointer_attribute which[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
      CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
  unsigned type = 0;
  unsigned managed = 0;
  int ordinal = -1;
  CUdeviceptr base = 0;
  size_t size = 0;
  CUdeviceptr alias = 0;
  void* results[] = {&type, &managed, &ordinal, &base, &size, &alias};
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             mc_cu.cuPointerGetAttributes(sizeof which / sizeof *which, which, results,
                                          (uintptr_t)address));
  if (code != CUDA_SUCCESS || type == 0) return mc_cuda_check(code, "cuPointerGetAttributes");
  found->kind = type == CU_MEMORYTYPE_HOST ? megcorePointerPinned : megcorePointerDevice;
  if (managed != 0) found->kind = megcorePointerManaged;
  found->ordinal = ordinal;
  found->base = mc_cuda_pointer(base);
  found->size = size;
  found->deviceAddress = mc_cuda_pointer(alias);
  return megcoreSuccess;
}

static megcoreStatus_t refuse_mixed_range(void) {
  return mc_cuda_services->fail(
      megcoreErrorInvalidArgument,
      "the range must be pageable throughout, or lie in one piece that someone else has pinned");
}

/* Succeeds, with *pinned set, unless the range is pinned only in part, or is a device's. */
static megcoreStatus_t ask_if_pinned(void* device, const char* address, size_t size, bool* pinned) {
  megcoreBackendPointer_t first = {0};
  megcoreBackendPointer_t last = {0};
  megcoreStatus_t status = locate(device, address, &first);
  if (status == megcoreSuccess) status = locate(device, address + size - 1, &last);
  *pinned = first.kind == megcorePointerPinned;
  if (status != megcoreSuccess) return status;
  if (first.kind == last.kind && first.base == last.base &&
      (*pinned || first.kind == megcorePointerPageable)) {
    return megcoreSuccess;
  }
  return refuse_mixed_range();
}

static void unregister_host(void* device, void* address, size_t size, void* token) {
  (void)size;
  if (token == NULL) return;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemHostUnregister(address));
  mc_cuda_check_release(code, "cuMemHostUnregister");
}

/* A device that lacks the read-only flag refuses it. Without the flag it still takes writable
 * pages, and any if it uses the host's page tables. */
static megcoreStatus_t pin(const mc_cuda_device* device, void* address, size_t size,
                           unsigned flags) {
  const bool read_only = (flags & megcoreRegisterReadOnly) != 0;
  unsigned wanted = MC_CU_MEMHOSTREGISTER_PORTABLE | MC_CU_MEMHOSTREGISTER_DEVICEMAP;
  if (read_only && device->registers_read_only) wanted |= MC_CU_MEMHOSTREGISTER_READ_ONLY;
  if (flags & megcoreRegisterIoMemory) wanted |= MC_CU_MEMHOSTREGISTER_IOMEMORY;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemHostRegister_v2(address, size, wanted));
  if (code == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) return refuse_mixed_range();
  if (code == CUDA_ERROR_INVALID_VALUE && read_only && !device->registers_read_only) {
    return mc_cuda_services->fail(megcoreErrorUnsupported,
                                  "this GPU cannot register read-only pages; map them writable");
  }
  return mc_cuda_check_feature(code, "cuMemHostRegister");
}

/* The token is null unless the pin is ours. */
static megcoreStatus_t register_host(void* device, void* address, size_t size, unsigned flags,
                                     void** device_address, void** token) {
  bool pinned = false;
  megcoreStatus_t status = ask_if_pinned(device, address, size, &pinned);
  if (status == megcoreSuccess && !pinned) status = pin(device, address, size, flags);
  if (status != megcoreSuccess) return status;
  *token = pinned ? NULL : address;
  megcoreBackendPointer_t found = {0};
  if (locate(device, address, &found) == megcoreSuccess) *device_address = found.deviceAddress;
  /* Write-combined memory has an alias on any device. */
  if (found.deviceAddress != address) mc_cuda_expect_aliases();
  return megcoreSuccess;
}

void mc_cuda_add_special_memory_slots(megcoreBackend_t* table) {
  table->locate = locate;
  table->advise = advise;
  table->allocateWith = allocate_with;
  table->registerHost = register_host;
  table->unregisterHost = unregister_host;
}
