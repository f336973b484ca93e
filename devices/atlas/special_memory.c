/* Allocation policies, and managed memory. */

#include "devices/atlas/slots.h"

#define SMALL_PAGE ((size_t)4 << 10)

static int policy_for(size_t page_size, bool for_peers) {
  if (page_size == MC_ATLAS_GIANT_PAGE) {
    return for_peers ? ACL_MEM_MALLOC_HUGE1G_ONLY_P2P : ACL_MEM_MALLOC_HUGE1G_ONLY;
  }
  if (page_size == MC_ATLAS_HUGE_PAGE) {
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
    return mc_atlas_allocate_managed(device, size, allocation);
  }
  const bool for_peers = device->peer_memory || options->flags & megcoreMemoryPeerVisible;
  const int policy = policy_for(options->pageSize, for_peers);
  /* ACL leaves the tail out of these, although kernels may touch it. */
  if (options->pageSize == MC_ATLAS_GIANT_PAGE && size <= PTRDIFF_MAX) size += device->tail_padding;
  if ((options->flags & megcoreMemoryCached) == 0) {
    return MC_ACL(aclrtMalloc, allocation, size, policy);
  }
  /* ACL would drop the P2P policy without a word. */
  if (for_peers) {
    return mc_atlas_services->fail(megcoreErrorUnsupported,
                                   "megcoreMemoryCached excludes megcoreMemoryPeerVisible");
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

/* ACL queues it as a callback, hence the lock, and one that cannot run twice. */
static void prefetch(aclrtStream stream, const void* address, size_t size,
                     aclrtMemManagedLocation where) {
  mc_atlas_queue* queue = mc_atlas_entered_queue();
  if (queue == NULL || mc_acl.aclrtMemManagedPrefetchAsync == NULL) return;
  if (mc_atlas_captured_graph(queue) != NULL) return;
  pthread_mutex_lock(&queue->launch_lock);
  const aclError code = mc_acl.aclrtMemManagedPrefetchAsync(address, size, where, 0, stream);
  pthread_mutex_unlock(&queue->launch_lock);
  mc_acl_worked(code);
}

/* ACL takes whole huge pages, to which it has rounded the allocation up. */
static void advise(void* opened, const megcoreNativeQueue_t* native, megcoreNativeMemory_t memory,
                   size_t size, megcoreAdvice_t advice) {
  const mc_atlas_device* device = opened;
  const size_t head = memory.offset % MC_ATLAS_HUGE_PAGE;
  const char* address = mc_atlas_address(memory) - head;
  size = (head + size + MC_ATLAS_HUGE_PAGE - 1) / MC_ATLAS_HUGE_PAGE * MC_ATLAS_HUGE_PAGE;
  aclrtMemManagedLocation where = {ACL_MEM_LOCATIONTYPE_DEVICE, device->ordinal};
  if (advice == megcoreAdvicePreferHost || advice == megcoreAdvicePrefetchToHost) {
    where = (aclrtMemManagedLocation){ACL_MEM_LOCATIONTYPE_HOST, 0};
  }
  if (advice < megcoreAdvicePrefetchToDevice) {
    const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
    if (scope.status == megcoreSuccess) advise_bound(address, size, advice, where);
    mc_atlas_unbind(&scope);
  } else if (native != NULL) {
    prefetch(native->stream, address, size, where);
  }
}

/* By the chip's name, since a trial would pin memory, and ACL ignores a policy that it lacks. */
void mc_atlas_probe_special_memory(const mc_atlas_device* device, const char* soc,
                                   megcoreBackendLimits_t* limits) {
  const bool has_cann_85 = mc_acl.aclrtHostRegisterV2 != NULL;
  limits->memoryFlags = megcoreMemoryPeerVisible;
  if (mc_acl.aclrtMallocCached != NULL && !device->peer_memory)
    limits->memoryFlags |= megcoreMemoryCached;
  if (mc_atlas_is_a2_or_a3(soc) && mc_acl.aclrtMemAllocManaged != NULL) {
    limits->memoryFlags |= megcoreMemoryManaged;
  }
  limits->memoryPageSizes = SMALL_PAGE | MC_ATLAS_HUGE_PAGE;
  if (mc_atlas_is_a2_or_later(soc) && has_cann_85) limits->memoryPageSizes |= MC_ATLAS_GIANT_PAGE;
}

void mc_atlas_add_special_memory_slots(megcoreBackend_t* table) {
  table->advise = advise;
  table->allocateWith = allocate_with;
}
