/* Registered host memory, and hints about managed memory. */
#include <string.h>
#include <unistd.h>

#include "hal/host/protection.h"
#include "tests/runtimes/acl/internal.h"

#define HUGE_PAGE ((size_t)2 << 20)
/* Kernels see registered memory at another address than the host does, and each device at its own.
 */
#define ALIAS_OFFSET ((uintptr_t)1 << 50)

typedef struct {
  void* handle;
  char* address;
  size_t size;
  uint32_t flags;
  int device;
} registration;

static const registration* find_overlap(const char* address, size_t size) {
  size_t cursor = 0;
  for (void* handle; (handle = acl_next(ACL_OBJECT_REGISTRATION, &cursor)) != NULL;) {
    const registration* each = acl_find(ACL_OBJECT_REGISTRATION, handle);
    if (acl_profile.knowsRegistrations && each->device != acl_current()->device) continue;
    if (address < each->address + each->size && each->address < address + size) return each;
  }
  return NULL;
}

static aclError check_flags(uint32_t flags) {
  uint32_t known = ACL_HOST_REG_MAPPED | ACL_HOST_REG_PINNED;
  if (acl_profile.version >= 91) known |= ACL_HOST_REG_IOMEMORY | ACL_HOST_REG_READONLY;
  if (flags == 0 || (flags & ~known) != 0) return acl_result(MC_ENGINE_INVALID);
  if ((flags & ACL_HOST_REG_READONLY) != 0 && strstr(acl_profile.soc, "950") == NULL) {
    return acl_refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "the driver maps nothing read-only");
  }
  return ACL_SUCCESS;
}

aclError aclrtHostRegisterV2(void* ptr, uint64_t size, uint32_t flag) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(ptr != NULL && size != 0);
  const aclError error = check_flags(flag);
  if (error != ACL_SUCCESS) return error;
  const size_t page =
      acl_profile.hostPage != 0 ? acl_profile.hostPage : (size_t)sysconf(_SC_PAGESIZE);
  if ((uintptr_t)ptr % page != 0) {
    acl_violation(ACL_VIOLATION_MISALIGNED, "%p is registered, and starts no page", ptr);
  }
  if (find_overlap(ptr, size) != NULL) {
    return acl_refuse(ACL_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "registered already");
  }
  const mc_protection protection = mc_protection_of(ptr, size);
  if (protection == MC_PROTECTION_NONE ||
      (protection == MC_PROTECTION_READ && (flag & ACL_HOST_REG_READONLY) == 0)) {
    return acl_refuse(ACL_ERROR_RT_DRV_INTERNAL_ERROR, "the driver cannot take the pages");
  }
  if (flag & ACL_HOST_REG_PINNED) {
    const int result = mc_engine_register(acl_engine, acl_current()->device, ptr, size, NULL);
    if (result != MC_ENGINE_OK) return acl_result(result);
  }
  registration* made = acl_new(sizeof *made);
  *made = (registration){acl_add(ACL_OBJECT_REGISTRATION, made), ptr, size, flag,
                         acl_current()->device};
  return ACL_SUCCESS;
}

aclError aclrtHostUnregister(void* ptr) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(ptr != NULL);
  const registration* found = find_overlap(ptr, 1);
  if (found == NULL || found->address != ptr) {
    acl_violation(ACL_VIOLATION_BAD_RELEASE, "no registration starts at %p", ptr);
    return acl_refuse(ACL_ERROR_HOST_MEMORY_NOT_REGISTERED, "not registered");
  }
  acl_check_idle(ptr, found->size);
  if (found->flags & ACL_HOST_REG_PINNED) mc_engine_free(acl_engine, ptr);
  acl_remove(found->handle);
  return ACL_SUCCESS;
}

aclError aclrtHostGetDevicePointer(void* pHost, void** pDevice, uint32_t flag) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(pHost != NULL && pDevice != NULL && flag == 0);
  const registration* found = find_overlap(pHost, 1);
  if (found == NULL || (found->flags & ACL_HOST_REG_MAPPED) == 0 ||
      (found->address != pHost && !acl_profile.knowsRegistrations)) {
    return acl_refuse(ACL_ERROR_RT_PARAM_INVALID, "not mapped");
  }
  const uintptr_t alias = (uintptr_t)pHost + ALIAS_OFFSET * (uintptr_t)(found->device + 1);
  *pDevice = (void*)alias; /* NOLINT(performance-no-int-to-ptr) */
  return ACL_SUCCESS;
}

/* A caller may ignore the result of a hint, so a bad one is a violation. */
static aclError check_hint(const void* ptr, size_t size, aclrtMemManagedLocation location) {
  const mc_engine_block block = mc_engine_lookup(acl_engine, ptr, size);
  const bool names_device =
      location.type == ACL_MEM_LOCATIONTYPE_DEVICE && location.id >= 0 && location.id < ACL_DEVICES;
  if (block.managed && block.usable && size != 0 && size % HUGE_PAGE == 0 &&
      (names_device || location.type == ACL_MEM_LOCATIONTYPE_HOST)) {
    return ACL_SUCCESS;
  }
  acl_violation(ACL_VIOLATION_BAD_ACCESS, "a hint for %p: not whole managed pages, or no place",
                ptr);
  return acl_result(MC_ENGINE_INVALID);
}

aclError aclrtMemManagedAdvise(const void* ptr, uint64_t size, aclrtMemManagedAdviseType advise,
                               aclrtMemManagedLocation location) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(ptr != NULL && (unsigned)advise <= ACL_MEM_ADVISE_UNSET_ACCESSED_BY);
  return check_hint(ptr, size, location);
}

static int move_nothing(void* user, int failure) {
  (void)user;
  (void)failure;
  return 0;
}

aclError aclrtMemManagedPrefetchAsync(const void* ptr, size_t size,
                                      aclrtMemManagedLocation location, uint32_t flags,
                                      aclrtStream stream) {
  ACL_ENTER(NEEDS_CONTEXT);
  ACL_REQUIRE(ptr != NULL && flags == 0);
  acl_stream* queue = NULL;
  aclError error = acl_own_stream(stream, &queue);
  if (error == ACL_SUCCESS) error = check_hint(ptr, size, location);
  if (error == ACL_SUCCESS) error = acl_precede_managed_work(queue, ptr, NULL);
  if (error != ACL_SUCCESS) return error;
  const mc_engine_range range = {ptr, size, MC_ENGINE_READS};
  return acl_result(mc_engine_enqueue_task(queue->work, move_nothing, NULL, &range, 1));
}
