/* Reserved addresses, and memory mapped into them. Each commit is one mapping, which the driver
 * unmaps only whole. */
#include "devices/cuda/access.h"

/* Unlike memory from cuMemAlloc, pages can be registered with a network card only if they ask. */
static CUmemAllocationProp memory_of(const mc_cuda_device* device) {
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, device->id},
                               .allocFlags.gpuDirectRDMACapable = device->has_rdma_pages};
}

CUresult mc_cuda_create_memory(const mc_cuda_device* device, size_t size, unsigned handle_types,
                               CUmemGenericAllocationHandle* handle) {
  CUmemAllocationProp memory = memory_of(device);
  memory.requestedHandleTypes = handle_types;
  const CUresult code = mc_cu.cuMemCreate(handle, size, &memory, 0);
  if (code == CUDA_SUCCESS || code == CUDA_ERROR_OUT_OF_MEMORY || !device->has_rdma_pages) {
    return code;
  }
  /* The flag alone may be what was refused, and most programs have no need of it. */
  memory.allocFlags.gpuDirectRDMACapable = 0;
  return mc_cu.cuMemCreate(handle, size, &memory, 0);
}

size_t mc_cuda_page_size(const mc_cuda_device* device) {
  const CUmemAllocationProp memory = memory_of(device);
  size_t size = 0;
  const CUresult code =
      mc_cu.cuMemGetAllocationGranularity(&size, &memory, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return code == CUDA_SUCCESS ? size : 0;
}

static megcoreStatus_t reserve(void* opened, size_t size, void** base) {
  mc_cuda_device* device = opened;
  CUdeviceptr address = 0;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             mc_cu.cuMemAddressReserve(&address, size, device->page_size, 0, 0));
  if (code != CUDA_SUCCESS) return mc_cuda_fail(code, "cuMemAddressReserve");
  if (!mc_cuda_track_reservation(device, address, size)) {
    MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemAddressFree(address, size));
    mc_cuda_check_release(code, "cuMemAddressFree");
    return mc_cuda_no_host_memory();
  }
  *base = mc_cuda_pointer(address);
  return megcoreSuccess;
}

static void unreserve(void* device, void* base, size_t size) {
  mc_cuda_forget_reservation(device, (uintptr_t)base);
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemAddressFree((uintptr_t)base, size));
  mc_cuda_check_release(code, "cuMemAddressFree");
}

static CUresult map_pages(mc_cuda_device* device, megcoreNativeMemory_t pages, size_t size) {
  const CUdeviceptr address = mc_cuda_address(pages);
  CUmemGenericAllocationHandle handle = 0;
  CUresult code = mc_cuda_create_memory(device, size, 0, &handle);
  if (code != CUDA_SUCCESS) return code;
  code = mc_cu.cuMemMap(address, size, 0, handle, 0);
  /* From here on the mapping alone keeps the memory. */
  mc_cuda_check_release(mc_cu.cuMemRelease(handle), "cuMemRelease");
  if (code != CUDA_SUCCESS) return code;
  code = mc_cuda_publish_pages(device, pages, size, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  if (code != CUDA_SUCCESS) mc_cuda_check_release(mc_cu.cuMemUnmap(address, size), "cuMemUnmap");
  return code;
}

static megcoreStatus_t commit(void* device, megcoreNativeMemory_t pages, size_t size) {
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), map_pages(device, pages, size));
  return mc_cuda_check(code, "cuMemCreate, cuMemMap or cuMemSetAccess");
}

void mc_cuda_add_page_slots(megcoreBackend_t* table) {
  table->reserve = reserve;
  table->unreserve = unreserve;
  table->commit = commit;
  table->decommit = mc_cuda_unmap_pages;
}
