/* Device and pinned allocations. */
#include "tests/runtimes/acl/internal.h"

static aclError allocate(aclStandInObject kind, void** address, size_t size, size_t padding,
                         size_t alignment, bool for_peers, bool managed) {
  ACL_REQUIRE(address != NULL && size != 0 && size <= SIZE_MAX - 64);
  acl_allocation* made = acl_new(sizeof *made);
  *made = (acl_allocation){.device = acl_current()->device, .for_peers = for_peers};
  made->handle = acl_add(kind, made);
  const mc_engine_memory on_device = managed ? MC_ENGINE_MANAGED : MC_ENGINE_DEVICE;
  const int result = mc_engine_allocate(
      acl_engine, made->device, kind == ACL_OBJECT_MEMORY ? on_device : MC_ENGINE_PINNED,
      (size + 31) / 32 * 32 + padding, alignment, made, &made->address);
  if (result == MC_ENGINE_OK) {
    *address = made->address;
  } else {
    acl_remove(made->handle);
  }
  return acl_result(result);
}

static bool is_for_peers(aclrtMemMallocPolicy policy) {
  return policy == ACL_MEM_MALLOC_HUGE1G_ONLY_P2P ||
         (policy >= ACL_MEM_MALLOC_HUGE_FIRST_P2P && policy <= ACL_MEM_MALLOC_NORMAL_ONLY_P2P);
}

static size_t padding_of(aclrtMemMallocPolicy policy) {
  const bool is_giant =
      policy == ACL_MEM_MALLOC_HUGE1G_ONLY || policy == ACL_MEM_MALLOC_HUGE1G_ONLY_P2P;
  return is_giant ? 0 : acl_profile.padding;
}

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  ACL_ENTER(NEEDS_CONTEXT);
  return allocate(ACL_OBJECT_MEMORY, devPtr, size, padding_of(policy), 64, is_for_peers(policy),
                  false);
}

aclError aclrtMallocCached(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
  ACL_ENTER(NEEDS_CONTEXT);
  if (is_for_peers(policy))
    acl_violation(ACL_VIOLATION_IGNORED, "cached memory drops its P2P policy");
  return allocate(ACL_OBJECT_MEMORY, devPtr, size, padding_of(policy), 64, false, false);
}

aclError aclrtMemAllocManaged(void** ptr, uint64_t size, uint32_t flag) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(flag == ACL_RT_MEM_ATTACH_GLOBAL);
  const size_t page = (size_t)2 << 20;
  return allocate(ACL_OBJECT_MEMORY, ptr, (size + page - 1) / page * page, 0, 64, false, true);
}

aclError aclrtMallocHost(void** hostPtr, size_t size) {
  ACL_ENTER(NEEDS_CONTEXT);
  return allocate(ACL_OBJECT_PINNED, hostPtr, size, 0, acl_profile.oneChip ? 16 : 64, false, false);
}

bool acl_is_managed(const void* address) {
  return address != NULL && mc_engine_lookup(acl_engine, address, 1).managed;
}

void acl_check_idle(const void* address, size_t size) {
  if (mc_engine_pending_use(acl_engine, address, size) != 0) {
    acl_violation(ACL_VIOLATION_BUSY_RELEASE, "%p is released while queued work uses it", address);
  }
}

aclError acl_release(mc_engine_memory kind, void* address) {
  ACL_REQUIRE(address != NULL);
  const mc_engine_block block = mc_engine_lookup(acl_engine, address, 1);
  if (block.kind != kind || block.freed || block.base != address || block.committed != 0) {
    acl_violation(ACL_VIOLATION_BAD_RELEASE, "%p is not live, of this kind and unmapped", address);
    return acl_refuse(ACL_ERROR_RT_DRV_INTERNAL_ERROR, "the driver refused the address");
  }
  acl_check_idle(address, block.size);
  acl_remove(((const acl_allocation*)block.tag)->handle);
  return acl_result(mc_engine_free(acl_engine, address));
}

aclError aclrtFree(void* devPtr) {
  ACL_ENTER(ANY_THREAD);
  return acl_release(MC_ENGINE_DEVICE, devPtr);
}

aclError aclrtFreeHost(void* hostPtr) {
  ACL_ENTER(ANY_THREAD);
  return acl_release(MC_ENGINE_PINNED, hostPtr);
}

void acl_drop_memory(int device) {
  size_t cursor = 0;
  for (void* handle; (handle = acl_next(ACL_OBJECT_MEMORY, &cursor)) != NULL;) {
    const acl_allocation* found = acl_find(ACL_OBJECT_MEMORY, handle);
    if (found->device == device) acl_release(MC_ENGINE_DEVICE, found->address);
  }
}

aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(free != NULL && total != NULL);
  const mc_engine_usage usage = mc_engine_get_usage(acl_engine, acl_current()->device);
  *total = attr == ACL_HBM_MEM ? usage.capacity : 0;
  *free = attr == ACL_HBM_MEM ? usage.capacity - usage.used : 0;
  return ACL_SUCCESS;
}

aclError aclrtPointerGetAttributes(const void* ptr, aclrtPtrAttributes* attributes) {
  ACL_ENTER(ANY_THREAD);
  ACL_REQUIRE(ptr != NULL && attributes != NULL);
  const mc_engine_block block = mc_engine_lookup(acl_engine, ptr, 1);
  *attributes = (aclrtPtrAttributes){.location.type = ACL_MEM_LOCATION_TYPE_UNREGISTERED};
  if (block.kind == MC_ENGINE_PAGEABLE && acl_profile.allLooksPinned) {
    attributes->location.type = ACL_MEM_LOCATION_TYPE_HOST;
  }
  if (block.kind != MC_ENGINE_PAGEABLE && block.usable) {
    attributes->location.id = acl_on_device(&block) ? (uint32_t)block.device : 0;
    attributes->location.type =
        acl_on_device(&block) ? ACL_MEM_LOCATION_TYPE_DEVICE : ACL_MEM_LOCATION_TYPE_HOST;
    attributes->pageSize = 4096;
    if (block.managed) attributes->location.type = ACL_MEM_LOCATION_TYPE_MANAGED;
  }
  return ACL_SUCCESS;
}

aclError aclrtMemGetAddressRange(void* ptr, void** pbase, size_t* psize) {
  ACL_ENTER(ANY_THREAD);
  ACL_REQUIRE(ptr != NULL);
  const mc_engine_block block = mc_engine_lookup(acl_engine, ptr, 1);
  if (block.kind == MC_ENGINE_PAGEABLE || !block.usable || (pbase == NULL && psize == NULL))
    return acl_result(MC_ENGINE_INVALID);
  if (pbase != NULL) *pbase = block.base;
  if (psize != NULL) *psize = block.size;
  return ACL_SUCCESS;
}
