/* Allocation policies, managed memory, registered host memory, and describing addresses. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "devices/atlas/slots.h"

#define SMALL_PAGE ((size_t)4 << 10)
#define HUGE_PAGE ((size_t)2 << 20)

static const megcoreBackend_t* slots;

static int policy_for(size_t page_size, bool for_peers) {
  if (page_size == MC_ATLAS_GIANT_PAGE) {
    return for_peers ? ACL_MEM_MALLOC_HUGE1G_ONLY_P2P : ACL_MEM_MALLOC_HUGE1G_ONLY;
  }
  if (page_size == HUGE_PAGE) {
    return for_peers ? ACL_MEM_MALLOC_HUGE_ONLY_P2P : ACL_MEM_MALLOC_HUGE_ONLY;
  }
  if (page_size == SMALL_PAGE) {
    return for_peers ? ACL_MEM_MALLOC_NORMAL_ONLY_P2P : ACL_MEM_MALLOC_NORMAL_ONLY;
  }
  return for_peers ? ACL_MEM_MALLOC_HUGE_FIRST_P2P : ACL_MEM_MALLOC_HUGE_FIRST;
}

static megcoreStatus_t allocate_bound(mc_atlas_device* device, size_t size,
                                      const megcoreMemoryOptions_t* options, void** allocation) {
  if (options->flags & megcoreMemoryManaged) {
    mc_atlas_keep_thread_asleep(device); /* which copies of this memory start */
    return MC_ACL(aclrtMemAllocManaged, allocation, size, ACL_RT_MEM_ATTACH_GLOBAL);
  }
  const bool for_peers = device->peer_memory || options->flags & megcoreMemoryPeerVisible;
  const int policy = policy_for(options->pageSize, for_peers);
  if ((options->flags & megcoreMemoryCached) == 0) {
    return MC_ACL(aclrtMalloc, allocation, size, policy);
  }
  /* ACL would drop the P2P policy without a word. */
  if (for_peers) {
    return mc_atlas_services->fail(
        megcoreErrorUnsupported,
        "megcoreMemoryCached excludes megcoreMemoryPeerVisible and the option p2p");
  }
  return MC_ACL(aclrtMallocCached, allocation, size, policy);
}

static megcoreStatus_t allocate_with(void* device, size_t size,
                                     const megcoreMemoryOptions_t* options, void** allocation) {
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) {
    scope.status = allocate_bound(device, size, options, allocation);
  }
  return mc_atlas_unbind(&scope);
}

static void advise_bound(const void* address, size_t size, megcoreAdvice_t advice,
                         aclrtMemManagedLocation where) {
  static const int settings[] = {
      [megcoreAdviceReadMostly] = ACL_MEM_ADVISE_SET_READ_MOSTLY,
      [megcoreAdvicePreferDevice] = ACL_MEM_ADVISE_SET_PREFERRED_LOCATION,
      [megcoreAdvicePreferHost] = ACL_MEM_ADVISE_SET_PREFERRED_LOCATION,
      [megcoreAdviceKeepMapped] = ACL_MEM_ADVISE_SET_ACCESSED_BY};
  static const int undoings[] = {ACL_MEM_ADVISE_UNSET_READ_MOSTLY,
                                 ACL_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
                                 ACL_MEM_ADVISE_UNSET_ACCESSED_BY};
  if (advice != megcoreAdviceNone) {
    (void)MC_ACL_TRY(aclrtMemManagedAdvise, address, size, settings[advice], where);
    return;
  }
  for (size_t i = 0; i < sizeof undoings / sizeof *undoings; ++i) {
    (void)MC_ACL_TRY(aclrtMemManagedAdvise, address, size, undoings[i], where);
  }
}

/* ACL takes whole huge pages, to which it has rounded the allocation up. */
static void advise(void* opened, const megcoreNativeQueue_t* native, megcoreNativeMemory_t memory,
                   size_t size, megcoreAdvice_t advice) {
  const mc_atlas_device* device = opened;
  const size_t head = memory.offset % HUGE_PAGE;
  const char* address = mc_atlas_address(memory) - head;
  size = (head + size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
  aclrtMemManagedLocation where = {ACL_MEM_LOCATIONTYPE_DEVICE, device->ordinal};
  if (advice == megcoreAdvicePreferHost || advice == megcoreAdvicePrefetchToHost) {
    where = (aclrtMemManagedLocation){ACL_MEM_LOCATIONTYPE_HOST, 0};
  }
  if (advice < megcoreAdvicePrefetchToDevice) {
    const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
    if (scope.status == megcoreSuccess) advise_bound(address, size, advice, where);
    mc_atlas_unbind(&scope);
  } else if (native != NULL) {
    (void)MC_ACL_TRY(aclrtMemManagedPrefetchAsync, address, size, where, 0, native->stream);
  }
}

static void* alias_of(const void* address) {
  void* alias = NULL;
  return MC_ACL_TRY(aclrtHostGetDevicePointer, (void*)address, &alias, 0) ? alias : NULL;
}

static bool locate_bound(const void* address, megcoreBackendPointer_t* found) {
  aclrtPtrAttributes attributes = {0};
  if (!MC_ACL_TRY(aclrtPointerGetAttributes, address, &attributes)) return false;
  const int type = attributes.location.type;
  if (type == ACL_MEM_LOCATION_TYPE_UNREGISTERED) return true;
  if (type == ACL_MEM_LOCATION_TYPE_DEVICE) {
    found->kind = megcorePointerDevice;
    found->ordinal = (int)attributes.location.id;
  } else {
    found->kind =
        type == ACL_MEM_LOCATION_TYPE_MANAGED ? megcorePointerManaged : megcorePointerPinned;
  }
  found->deviceAddress = found->kind == megcorePointerPinned ? alias_of(address) : (void*)address;
  void* base = NULL;
  size_t size = 0;
  if (MC_ACL_TRY(aclrtMemGetAddressRange, (void*)address, &base, &size)) {
    found->base = base;
    found->size = size;
  }
  return true;
}

static megcoreStatus_t locate(void* device, const void* address, megcoreBackendPointer_t* found) {
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess && !locate_bound(address, found)) {
    int on_device = 0;
    scope.status = slots->identify(device, address, &on_device);
    if (on_device) found->kind = megcorePointerDevice;
  }
  return mc_atlas_unbind(&scope);
}

static bool is_pinned(const char* address) {
  megcoreBackendPointer_t found = {0};
  return locate_bound(address, &found) && found.kind == megcorePointerPinned;
}

/* The driver pins pageable memory only on kernels after 5.10, and does not check. */
static bool kernel_can_pin(void) {
  struct utsname system;
  if (uname(&system) != 0) return true;
  char* rest = NULL;
  const long major = strtol(system.release, &rest, 10);
  return major > 5 || (major == 5 && *rest == '.' && strtol(rest + 1, NULL, 10) > 10);
}

/* The token is the address that ACL has from us, or null if it has none. */
static megcoreStatus_t register_bound(char* address, size_t size, unsigned flags, void** token) {
  uint32_t wanted = ACL_HOST_REG_MAPPED;
  if (flags & megcoreRegisterReadOnly) wanted |= ACL_HOST_REG_READONLY;
  if (flags & megcoreRegisterIoMemory) wanted |= ACL_HOST_REG_IOMEMORY;
  const size_t head = (uintptr_t)address % SMALL_PAGE;
  const bool pinned = is_pinned(address);
  *token = NULL;
  if (pinned != is_pinned(address + size - 1)) {
    return mc_atlas_services->fail(megcoreErrorInvalidArgument,
                                   "someone else has pinned a part of the range, but not all");
  }
  if (pinned) {
    /* Copies need nothing more. Kernels need a mapping, which only whole pages can have. */
    if (head == 0 && alias_of(address) == NULL &&
        MC_ACL_TRY(aclrtHostRegisterV2, address, size, wanted)) {
      *token = address;
    }
    return megcoreSuccess;
  }
  if ((flags & megcoreRegisterIoMemory) == 0) {
    if (!kernel_can_pin()) {
      return mc_atlas_services->fail(megcoreErrorUnsupported,
                                     "pinning pageable memory needs a Linux later than 5.10");
    }
    wanted |= ACL_HOST_REG_PINNED;
  }
  *token = address - head;
  return MC_ACL(aclrtHostRegisterV2, *token, head + size, wanted);
}

static megcoreStatus_t register_host(void* device, void* address, size_t size, unsigned flags,
                                     void** device_address, void** token) {
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = register_bound(address, size, flags, token);
  if (scope.status == megcoreSuccess) *device_address = alias_of(address);
  return mc_atlas_unbind(&scope);
}

static void unregister_host(void* device, void* address, size_t size, void* token) {
  (void)address;
  (void)size;
  if (token == NULL) return;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclrtHostUnregister, token);
  mc_atlas_unbind(&scope);
}

static bool starts_with(const char* text, const char* prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* By the chip's name, since a trial would pin memory, and ACL ignores a policy that it lacks. */
void mc_atlas_probe_special_memory(const char* soc, megcoreBackendLimits_t* limits) {
  /* With no digit after it, "Ascend910B" is a first-generation 910. */
  const bool is_a2_or_a3 = starts_with(soc, "Ascend910_93") ||
                           (starts_with(soc, "Ascend910B") && soc[strlen("Ascend910B")] != '\0');
  const bool is_recent = is_a2_or_a3 || starts_with(soc, "Ascend950");
  const bool has_cann_85 = mc_acl.aclrtHostRegisterV2 != NULL;
  limits->memoryFlags = megcoreMemoryPeerVisible;
  if (mc_acl.aclrtMallocCached != NULL) limits->memoryFlags |= megcoreMemoryCached;
  if (is_a2_or_a3 && mc_acl.aclrtMemAllocManaged != NULL) {
    limits->memoryFlags |= megcoreMemoryManaged;
  }
  limits->memoryPageSizes = SMALL_PAGE | HUGE_PAGE;
  if (is_recent && has_cann_85) limits->memoryPageSizes |= MC_ATLAS_GIANT_PAGE;
  if (!is_recent || !has_cann_85 || mc_acl.aclrtHostUnregister == NULL) {
    limits->missingGroups |= megcoreGroupRegistration;
  }
}

void mc_atlas_add_special_memory(megcoreBackend_t* table) {
  slots = table;
  table->locate = locate;
  table->advise = advise;
  table->allocateWith = allocate_with;
  table->registerHost = register_host;
  table->unregisterHost = unregister_host;
}
