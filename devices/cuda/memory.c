/* Device and pinned memory, and blocking copies and fills. */
#include <string.h>

#include "devices/cuda/queue.h"

static megcoreStatus_t allocate(void* device, size_t size, void** allocation) {
  CUdeviceptr address = 0;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemAlloc_v2(&address, size));
  *allocation = mc_cuda_pointer(address);
  return mc_cuda_check(code, "cuMemAlloc");
}

static void release(void* device, void* allocation, size_t size) {
  (void)size;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemFree_v2((uintptr_t)allocation));
  mc_cuda_check_release(code, "cuMemFree");
}

static megcoreStatus_t allocate_host(void* device, size_t size, void** address, void** token) {
  *token = NULL;
  CUresult code;
  /* Portable, for a borrowed stream of another context. */
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             mc_cu.cuMemHostAlloc(address, size, MC_CU_MEMHOSTALLOC_PORTABLE));
  return mc_cuda_check(code, "cuMemHostAlloc");
}

static void release_host(void* device, void* address, size_t size, void* token) {
  (void)size;
  (void)token;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemFreeHost(address));
  mc_cuda_check_release(code, "cuMemFreeHost");
}

/* Managed memory and that of other GPUs count as the device's: the driver copies them all. */
static megcoreStatus_t identify(void* opened, const void* address, int* on_device) {
  const mc_cuda_device* device = opened;
  CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* result = &type;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_to_submit(device->context, true),
             mc_cu.cuPointerGetAttributes(1, &which, &result, (uintptr_t)address));
  *on_device = type == CU_MEMORYTYPE_DEVICE;
  return mc_cuda_check(code, "cuPointerGetAttributes");
}

CUresult mc_cuda_start_fill(const megcoreBackendFill_t* fill, CUstream stream) {
  const CUdeviceptr dst = mc_cuda_address(fill->dst);
  uint16_t half;
  uint32_t word;
  switch (fill->patternSize) {
    case 1:
      return mc_cu.cuMemsetD8Async(dst, fill->pattern[0], fill->size, stream);
    case sizeof half:
      memcpy(&half, fill->pattern, sizeof half);
      return mc_cu.cuMemsetD16Async(dst, half, fill->size / sizeof half, stream);
    default:
      memcpy(&word, fill->pattern, sizeof word);
      return mc_cu.cuMemsetD32Async(dst, word, fill->size / sizeof word, stream);
  }
}

static megcoreStatus_t copy_now(void* device, const megcoreBackendCopy_t* copy,
                                const megcoreParallel_t* parallel) {
  (void)parallel;
  const mc_cuda_submission call = mc_cuda_begin(device, NULL);
  CUresult code = call.binding.code;
  if (code == CUDA_SUCCESS) code = mc_cuda_start_copy(copy, call.stream);
  return mc_cuda_check(mc_cuda_end(&call, code), "cuMemcpyAsync");
}

static megcoreStatus_t fill_now(void* device, const megcoreBackendFill_t* fill,
                                const megcoreParallel_t* parallel) {
  (void)parallel;
  const mc_cuda_submission call = mc_cuda_begin(device, NULL);
  CUresult code = call.binding.code;
  if (code == CUDA_SUCCESS) code = mc_cuda_start_fill(fill, call.stream);
  return mc_cuda_check(mc_cuda_end(&call, code), "cuMemsetAsync");
}

void mc_cuda_add_memory_slots(megcoreBackend_t* table) {
  table->allocate = allocate;
  table->free = release;
  table->allocateHost = allocate_host;
  table->freeHost = release_host;
  table->identify = identify;
  table->copy = copy_now;
  table->fill = fill_now;
}
