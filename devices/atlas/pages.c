/* Reserved addresses and the pages behind them. Each commit is one physical allocation, which ACL
 * unmaps only whole. */
#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"

/* A huge page: the unit of runtimes that have no query for it. */
#define DEFAULT_PAGE_SIZE ((size_t)2 << 20)

typedef struct reservation {
  struct reservation* next;
  const mc_atlas_device* device;
  void* address;
  aclrtDrvMemHandle handles[]; /* by first page; each belongs to whoever commits or decommits it */
} reservation;

/* A pool makes few reservations, and large ones. */
static reservation* reservations;
static pthread_mutex_t reservations_lock = PTHREAD_MUTEX_INITIALIZER;

/* Needs the lock. */
static reservation** link_to(const void* address) {
  reservation** link = &reservations;
  while (*link != NULL && (*link)->address != address) link = &(*link)->next;
  return link;
}

static reservation* find(const void* address) {
  pthread_mutex_lock(&reservations_lock);
  reservation* found = *link_to(address);
  pthread_mutex_unlock(&reservations_lock);
  return found;
}

const mc_atlas_device* mc_atlas_reservation_owner(const void* allocation) {
  const reservation* found = find(allocation);
  return found != NULL ? found->device : NULL;
}

aclrtPhysicalMemProp mc_atlas_page_properties(const mc_atlas_device* device) {
  return (aclrtPhysicalMemProp){
      .memAttr = ACL_HBM_MEM_HUGE,
      .location = {.id = (uint32_t)device->ordinal, .type = ACL_MEM_LOCATION_TYPE_DEVICE}};
}

static megcoreStatus_t remember(const mc_atlas_device* device, void* address, size_t size) {
  reservation* made = mc_alloc(sizeof *made + size / device->page_size * sizeof *made->handles);
  if (made == NULL) {
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory for a page table");
  }
  made->device = device;
  made->address = address;
  pthread_mutex_lock(&reservations_lock);
  made->next = reservations;
  reservations = made;
  pthread_mutex_unlock(&reservations_lock);
  return megcoreSuccess;
}

static megcoreStatus_t reserve(void* device, size_t size, void** address) {
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status != megcoreSuccess) return scope.status;
  scope.status = MC_ACL(aclrtReserveMemAddress, address, size, 0, NULL, 0);
  if (scope.status == megcoreSuccess) {
    scope.status = remember(device, *address, size);
    if (scope.status != megcoreSuccess) MC_ACL_WARN(aclrtReleaseMemAddress, *address);
  }
  return mc_atlas_unbind(&scope);
}

static void unreserve(void* device, void* address, size_t size) {
  (void)size;
  pthread_mutex_lock(&reservations_lock);
  reservation** link = link_to(address);
  reservation* found = *link;
  if (found != NULL) *link = found->next;
  pthread_mutex_unlock(&reservations_lock);
  mc_free(found);
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclrtReleaseMemAddress, address);
  mc_atlas_unbind(&scope);
}

static aclrtDrvMemHandle* handle_of(megcoreNativeMemory_t pages) {
  reservation* range = find(pages.allocation);
  return &range->handles[pages.offset / range->device->page_size];
}

static megcoreStatus_t commit(void* device, megcoreNativeMemory_t pages, size_t size) {
  const aclrtPhysicalMemProp properties = mc_atlas_page_properties(device);
  aclrtDrvMemHandle* handle = handle_of(pages);
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status != megcoreSuccess) return scope.status;
  scope.status = MC_ACL(aclrtMallocPhysical, handle, size, &properties, 0);
  if (scope.status == megcoreSuccess) {
    scope.status = MC_ACL(aclrtMapMem, (char*)pages.allocation + pages.offset, size, 0, *handle, 0);
    if (scope.status != megcoreSuccess) MC_ACL_WARN(aclrtFreePhysical, *handle);
  }
  return mc_atlas_unbind(&scope);
}

static void decommit(void* device, megcoreNativeMemory_t pages, size_t size) {
  (void)size;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) {
    MC_ACL_WARN(aclrtUnmapMem, (char*)pages.allocation + pages.offset);
    MC_ACL_WARN(aclrtFreePhysical, *handle_of(pages));
  }
  mc_atlas_unbind(&scope);
}

static bool pages_work(const aclrtPhysicalMemProp* properties, size_t size) {
  void* address = NULL;
  if (mc_acl.aclrtReleaseMemAddress == NULL || mc_acl.aclrtMallocPhysical == NULL ||
      mc_acl.aclrtFreePhysical == NULL || mc_acl.aclrtMapMem == NULL ||
      mc_acl.aclrtUnmapMem == NULL ||
      !MC_ACL_TRY(aclrtReserveMemAddress, &address, size, 0, NULL, 0)) {
    return false;
  }
  MC_ACL_WARN(aclrtReleaseMemAddress, address);
  aclrtDrvMemHandle page = NULL;
  const aclError code = mc_acl.aclrtMallocPhysical(&page, size, properties, 0);
  /* A device that is full now may have room later. */
  if (!mc_acl_worked(code)) {
    return code == ACL_ERROR_RT_MEMORY_ALLOCATION || code == ACL_ERROR_RT_DEVICE_OOM;
  }
  MC_ACL_WARN(aclrtFreePhysical, page);
  return true;
}

void mc_atlas_probe_pages(mc_atlas_device* device, megcoreBackendLimits_t* limits) {
  aclrtPhysicalMemProp properties = mc_atlas_page_properties(device);
  size_t size = 0;
  if (!MC_ACL_TRY(aclrtMemGetAllocationGranularity, &properties,
                  ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED, &size) ||
      size == 0) {
    size = DEFAULT_PAGE_SIZE;
  }
  device->page_size = size;
  /* Only the newest runtimes have physical memory of a P2P policy. */
  if (!device->peer_memory && pages_work(&properties, size)) {
    limits->pageSize = size;
  } else {
    limits->missingGroups |= megcoreGroupPages;
  }
}

void mc_atlas_add_page_slots(megcoreBackend_t* table) {
  table->reserve = reserve;
  table->unreserve = unreserve;
  table->commit = commit;
  table->decommit = decommit;
}
