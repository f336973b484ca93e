/* Physical memory that users map, and sharing it. ACL's other way to share, by key, is not used: it
 * ties the importer's memory to the exporter's life. */
#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"

typedef struct {
  aclrtDrvMemHandle handle;
  /* ACL exports a handle only once. The core has one export under way at a time. */
  bool is_exported;
  uint64_t shareable;
  int32_t last_importer;
} physical_memory;

static megcoreStatus_t keep(megcoreStatus_t status, aclrtDrvMemHandle handle, void** physical) {
  if (status != megcoreSuccess) return status;
  physical_memory* memory = mc_alloc(sizeof *memory);
  if (memory == NULL) {
    MC_ACL_WARN(aclrtFreePhysical, handle);
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "out of host memory");
  }
  memory->handle = handle;
  *physical = memory;
  return megcoreSuccess;
}

static megcoreStatus_t create_physical(void* opened, size_t size,
                                       const megcoreMemoryOptions_t* options, void** physical) {
  const mc_atlas_device* device = opened;
  const bool lacks_policy = options->flags & megcoreMemoryPeerVisible && !device->reaches_peers;
  if (lacks_policy || options->flags & megcoreMemoryCached) {
    return mc_atlas_services->fail(
        megcoreErrorUnsupported, "physical and shareable memory cannot be %s here",
        lacks_policy ? "megcoreMemoryPeerVisible" : "megcoreMemoryCached");
  }
  /* ACL would take huge pages without a word. */
  if (options->pageSize != 0 && options->pageSize < MC_ATLAS_HUGE_PAGE) {
    return mc_atlas_services->fail(
        megcoreErrorUnsupported, "physical and shareable memory has no pageSize below 2 MiB here");
  }
  aclrtPhysicalMemProp properties = mc_atlas_page_properties(device);
  if (options->pageSize == MC_ATLAS_GIANT_PAGE) properties.memAttr = ACL_HBM_MEM_HUGE1G;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status != megcoreSuccess) return scope.status;
  aclrtDrvMemHandle handle = NULL;
  scope.status = MC_ACL(aclrtMallocPhysical, &handle, size, &properties, 0);
  scope.status = keep(scope.status, handle, physical);
  return mc_atlas_unbind(&scope);
}

static void destroy_physical(void* device, void* physical, size_t size) {
  (void)size;
  physical_memory* memory = physical;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclrtFreePhysical, memory->handle);
  mc_atlas_unbind(&scope);
  mc_free(memory);
}

static megcoreStatus_t map(void* device, megcoreNativeMemory_t pages, size_t size, void* physical) {
  const physical_memory* memory = physical;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) {
    scope.status = MC_ACL(aclrtMapMem, mc_atlas_address(pages), size, 0, memory->handle, 0);
  }
  return mc_atlas_unbind(&scope);
}

/* aclrtMemSetAccess has a flag for it, which every driver refuses. */
static megcoreStatus_t protect(void* device, megcoreNativeMemory_t pages, size_t size,
                               int writable) {
  (void)device;
  (void)pages;
  (void)size;
  if (writable) return megcoreSuccess;
  return mc_atlas_services->fail(megcoreErrorUnsupported,
                                 "Ascend's driver has no read-only mappings");
}

static void unmap(void* device, megcoreNativeMemory_t pages, size_t size, void* physical) {
  (void)size;
  (void)physical;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclrtUnmapMem, mc_atlas_address(pages));
  mc_atlas_unbind(&scope);
}

/* The driver's own list of importers stays in force, so the number is of no use to any other. */
static megcoreStatus_t admit(physical_memory* memory, int32_t importer) {
  megcoreStatus_t status = megcoreSuccess;
  if (!memory->is_exported) {
    status = MC_ACL(aclrtMemExportToShareableHandle, memory->handle, ACL_MEM_HANDLE_TYPE_NONE, 0,
                    &memory->shareable);
    memory->is_exported = status == megcoreSuccess;
  }
  if (status != megcoreSuccess || importer == memory->last_importer) return status;
  status = MC_ACL(aclrtMemSetPidToShareableHandle, memory->shareable, &importer, 1);
  if (status == megcoreSuccess) memory->last_importer = importer;
  return status;
}

static megcoreStatus_t export_physical(void* device, void* physical, uint64_t importer,
                                       megcoreBackendShare_t* share) {
  physical_memory* memory = physical;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = admit(memory, (int32_t)importer);
  share->number = memory->shareable;
  return mc_atlas_unbind(&scope);
}

static megcoreStatus_t import_physical(void* opened, const megcoreBackendShare_t* share,
                                       size_t size, void** physical) {
  (void)size;
  const mc_atlas_device* device = opened;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status != megcoreSuccess) return scope.status;
  aclrtDrvMemHandle handle = NULL;
  scope.status = MC_ACL(aclrtMemImportFromShareableHandle, share->number, device->ordinal, &handle);
  scope.status = keep(scope.status, handle, physical);
  return mc_atlas_unbind(&scope);
}

/* A driver, or a container, can refuse to export although the runtime has the functions. */
static bool exports_work(const mc_atlas_device* device) {
  const aclrtPhysicalMemProp properties = mc_atlas_page_properties(device);
  aclrtDrvMemHandle page = NULL;
  /* A device that is full now gets the benefit of the doubt. */
  if (!MC_ACL_TRY(aclrtMallocPhysical, &page, device->page_size, &properties, 0)) return true;
  uint64_t shareable = 0;
  const bool works =
      MC_ACL_TRY(aclrtMemExportToShareableHandle, page, ACL_MEM_HANDLE_TYPE_NONE, 0, &shareable);
  MC_ACL_WARN(aclrtFreePhysical, page);
  return works;
}

void mc_atlas_probe_sharing(const mc_atlas_device* device, megcoreBackendLimits_t* limits) {
  /* In a container, the driver knows a process by another number than getpid gives. */
  int32_t process = 0;
  if ((limits->missingGroups & megcoreGroupPages) == 0 &&
      mc_acl.aclrtMemExportToShareableHandle != NULL &&
      mc_acl.aclrtMemSetPidToShareableHandle != NULL &&
      mc_acl.aclrtMemImportFromShareableHandle != NULL &&
      MC_ACL_TRY(aclrtDeviceGetBareTgid, &process) && exports_work(device)) {
    limits->processId = (uint64_t)process;
  } else {
    limits->missingGroups |= megcoreGroupSharing;
  }
}

void mc_atlas_add_mapping_slots(megcoreBackend_t* table) {
  table->createPhysical = create_physical;
  table->destroyPhysical = destroy_physical;
  table->map = map;
  table->protect = protect;
  table->unmap = unmap;
  table->exportPhysical = export_physical;
  table->importPhysical = import_physical;
}
