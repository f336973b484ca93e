/* Reservations and physical memory. A reservation belongs to the device that was current when it
 * was made. */
#include "tests/runtimes/acl/internal.h"

#define PAGE ((size_t)2 << 20)
#define MAX_RESERVATION ((size_t)8 << 40)

static bool is_device_memory(const aclrtPhysicalMemProp* prop) {
  return prop != NULL && prop->handleType == ACL_MEM_HANDLE_TYPE_NONE &&
         prop->allocationType == ACL_MEM_ALLOCATION_TYPE_PINNED &&
         (prop->memAttr == ACL_HBM_MEM_HUGE || prop->memAttr == ACL_HBM_MEM_NORMAL ||
          prop->memAttr == ACL_HBM_MEM_HUGE1G) &&
         prop->location.type == ACL_MEM_LOCATION_TYPE_DEVICE && prop->location.id < ACL_DEVICES &&
         prop->reserve == 0;
}

aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp* prop,
                                          aclrtMemGranularityOptions option, size_t* granularity) {
  ACL_ENTER(ANY_THREAD);
  ACL_REQUIRE(is_device_memory(prop) && granularity != NULL);
  ACL_REQUIRE(option <= ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  *granularity = PAGE;
  return ACL_SUCCESS;
}

aclError aclrtReserveMemAddress(void** virPtr, size_t size, size_t alignment, void* expectPtr,
                                uint64_t flags) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(virPtr != NULL && size != 0 && flags <= 1);
  if (alignment != 0 || expectPtr != NULL || size % PAGE != 0) return acl_result(MC_ENGINE_INVALID);
  if (size > MAX_RESERVATION) return acl_result(MC_ENGINE_NO_MEMORY);
  acl_allocation* made = acl_new(sizeof *made + size / PAGE * sizeof *made->mapped);
  made->device = acl_current()->device;
  made->handle = acl_add(ACL_OBJECT_RESERVATION, made);
  const int result =
      mc_engine_allocate(acl_engine, made->device, MC_ENGINE_RESERVED, size, PAGE, made, virPtr);
  if (result != MC_ENGINE_OK) acl_remove(made->handle);
  return acl_result(result);
}

aclError aclrtReleaseMemAddress(void* virPtr) {
  ACL_ENTER(NEEDS_CONTEXT);
  return acl_release(MC_ENGINE_RESERVED, virPtr);
}

aclrtDrvMemHandle acl_add_physical(mc_engine_physical* content, bool imported) {
  acl_physical* memory = acl_new(sizeof *memory);
  *memory = (acl_physical){.content = content, .imported = imported};
  return acl_add(ACL_OBJECT_PHYSICAL, memory);
}

aclError aclrtMallocPhysical(aclrtDrvMemHandle* handle, size_t size,
                             const aclrtPhysicalMemProp* prop, uint64_t flags) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(handle != NULL && size != 0 && flags == 0 && is_device_memory(prop));
  if (size % PAGE != 0 || size > MAX_RESERVATION) return acl_result(MC_ENGINE_INVALID);
  if (prop->memAttr == ACL_HBM_MEM_NORMAL)
    acl_violation(ACL_VIOLATION_IGNORED, "physical memory in small pages gets huge ones");
  mc_engine_physical* content = NULL;
  const int result = mc_engine_physical_create(acl_engine, (int)prop->location.id, size, &content);
  if (result == MC_ENGINE_OK) *handle = acl_add_physical(content, false);
  return acl_result(result);
}

aclError aclrtFreePhysical(aclrtDrvMemHandle handle) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(handle != NULL);
  acl_physical* memory = acl_find(ACL_OBJECT_PHYSICAL, handle);
  if (memory == NULL || memory->freed) {
    acl_violation(ACL_VIOLATION_BAD_RELEASE, "physical memory %p is not live", handle);
    return acl_result(MC_ENGINE_INVALID);
  }
  memory->freed = true;
  acl_end_export(memory);
  mc_engine_physical_release(memory->content);
  if (memory->mappings == 0) acl_remove(handle);
  return ACL_SUCCESS;
}

/* Null unless the address starts a page of a live reservation. */
static aclrtDrvMemHandle* mapping_at(const void* address, int* device) {
  const mc_engine_block block = mc_engine_lookup(acl_engine, address, 1);
  const size_t offset = (uintptr_t)address - (uintptr_t)block.base;
  if (block.kind != MC_ENGINE_RESERVED || block.freed || offset >= block.size ||
      offset % PAGE != 0) {
    return NULL;
  }
  *device = block.device;
  return &((acl_allocation*)block.tag)->mapped[offset / PAGE];
}

static void check_one_origin(const void* address, bool imported) {
  const mc_engine_block block = mc_engine_lookup(acl_engine, address, 1);
  acl_allocation* range = block.tag;
  if (block.committed != 0 && range->has_imports != imported) {
    acl_violation(ACL_VIOLATION_SHARING, "the reservation %p mixes imported and local memory",
                  block.base);
  }
  range->has_imports = imported;
}

aclError aclrtMapMem(void* virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle,
                     uint64_t flags) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(virPtr != NULL && handle != NULL && size != 0 && flags == 0);
  int device = 0;
  aclrtDrvMemHandle* mapping = mapping_at(virPtr, &device);
  acl_physical* memory = acl_find(ACL_OBJECT_PHYSICAL, handle);
  if (mapping == NULL || memory == NULL || memory->freed) return acl_result(MC_ENGINE_INVALID);
  const mc_engine_physical_facts facts = mc_engine_physical_describe(memory->content);
  if (facts.device != device || facts.size != size || offset != 0) {
    return acl_result(MC_ENGINE_INVALID);
  }
  check_one_origin(virPtr, memory->imported);
  const int result = mc_engine_map(memory->content, virPtr);
  if (result == MC_ENGINE_OK) {
    ++memory->mappings;
    *mapping = handle;
  }
  return acl_result(result);
}

aclError aclrtUnmapMem(void* virPtr) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(virPtr != NULL);
  int device = 0;
  aclrtDrvMemHandle* mapping = mapping_at(virPtr, &device);
  if (mapping == NULL || *mapping == NULL) {
    acl_violation(ACL_VIOLATION_BAD_RELEASE, "no mapping starts at %p", virPtr);
    return acl_result(MC_ENGINE_INVALID);
  }
  acl_physical* memory = acl_find(ACL_OBJECT_PHYSICAL, *mapping);
  acl_check_idle(virPtr, mc_engine_physical_describe(memory->content).size);
  mc_engine_unmap(memory->content, virPtr);
  if (--memory->mappings == 0 && memory->freed) acl_remove(*mapping);
  *mapping = NULL;
  return ACL_SUCCESS;
}

aclError aclrtMemSetAccess(void* virPtr, size_t size, aclrtMemAccessDesc* desc, size_t count) {
  ACL_ENTER(NEEDS_CONTEXT);
  int device = 0;
  const aclrtDrvMemHandle* mapping = mapping_at(virPtr, &device);
  const acl_physical* memory = mapping != NULL ? acl_find(ACL_OBJECT_PHYSICAL, *mapping) : NULL;
  if (memory == NULL || mc_engine_physical_describe(memory->content).size != size || desc == NULL) {
    return acl_result(MC_ENGINE_INVALID);
  }
  if (count != 1 || desc->flags != ACL_RT_MEM_ACCESS_FLAGS_READWRITE ||
      desc->location.type != ACL_MEM_LOCATION_TYPE_DEVICE || (int)desc->location.id != device) {
    return acl_refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "the driver grants only full access");
  }
  return ACL_SUCCESS;
}
