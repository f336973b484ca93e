/* Physical memory that users map, and sharing it as a file descriptor. cuIpcGetMemHandle is not
 * used: with it, the importer's memory dies with the exporter's. */
#include "devices/cuda/access.h"

/* The driver's handle stands in the place of a pointer. */
static CUmemGenericAllocationHandle handle_of(const void* physical) {
  return (uintptr_t)physical;
}

static megcoreStatus_t create_physical(void* opened, size_t size,
                                       const megcoreMemoryOptions_t* options, void** physical) {
  const mc_cuda_device* device = opened;
  const unsigned handle_types =
      (options->flags & megcoreMemoryShareable) != 0 ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
  CUmemGenericAllocationHandle handle = 0;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             mc_cuda_create_memory(device, size, handle_types, &handle));
  *physical = mc_cuda_pointer(handle);
  return mc_cuda_check_feature(code, "cuMemCreate");
}

static void destroy_physical(void* device, void* physical, size_t size) {
  (void)size;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemRelease(handle_of(physical)));
  mc_cuda_check_release(code, "cuMemRelease");
}

static CUresult map_bound(mc_cuda_device* device, megcoreNativeMemory_t pages, size_t size,
                          const void* physical) {
  CUresult code = mc_cu.cuMemMap(mc_cuda_address(pages), size, 0, handle_of(physical), 0);
  if (code != CUDA_SUCCESS) return code;
  code = mc_cuda_publish_pages(device, pages, size, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  if (code != CUDA_SUCCESS) {
    mc_cuda_check_release(mc_cu.cuMemUnmap(mc_cuda_address(pages), size), "cuMemUnmap");
  }
  return code;
}

static megcoreStatus_t map(void* device, megcoreNativeMemory_t pages, size_t size, void* physical) {
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), map_bound(device, pages, size, physical));
  return mc_cuda_check_feature(code, "cuMemMap or cuMemSetAccess");
}

static megcoreStatus_t protect(void* device, megcoreNativeMemory_t pages, size_t size,
                               int writable) {
  const unsigned access =
      writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cuda_publish_pages(device, pages, size, access));
  return mc_cuda_check_feature(code, "cuMemSetAccess");
}

static void unmap(void* device, megcoreNativeMemory_t pages, size_t size, void* physical) {
  (void)physical;
  mc_cuda_unmap_pages(device, pages, size);
}

static megcoreStatus_t export_physical(void* opened, void* physical, uint64_t importer,
                                       megcoreBackendShare_t* share) {
  (void)importer;
  const mc_cuda_device* device = opened;
  CUresult code;
  /* The core's thread may outlast the context, so it does not keep it current. */
  MC_CUDA_IN(code, mc_cuda_bind(device->context, false),
             mc_cu.cuMemExportToShareableHandle(&share->descriptor, handle_of(physical),
                                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  return mc_cuda_check_feature(code, "cuMemExportToShareableHandle");
}

static megcoreStatus_t import_physical(void* device, const megcoreBackendShare_t* share,
                                       size_t size, void** physical) {
  (void)size;
  CUmemGenericAllocationHandle handle = 0;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             mc_cu.cuMemImportFromShareableHandle(&handle, (void*)(intptr_t)share->descriptor,
                                                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  *physical = mc_cuda_pointer(handle);
  return mc_cuda_check_feature(code, "cuMemImportFromShareableHandle");
}

void mc_cuda_add_mapping_slots(megcoreBackend_t* table) {
  table->createPhysical = create_physical;
  table->destroyPhysical = destroy_physical;
  table->map = map;
  table->protect = protect;
  table->unmap = unmap;
  table->exportPhysical = export_physical;
  table->importPhysical = import_physical;
}
