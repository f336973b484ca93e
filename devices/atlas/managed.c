/* Managed memory. ACL's value operations, word fills and batches refuse it, and its copies and
 * fills are callbacks that run on the host. So where ACL refuses, the host writes it here too.
 * Reductions of it go through the host, and value waits on it are refused. */
#include <string.h>

#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"
#include "hal/host/copy.h"

/* Spares each copy a query, in a process that has none from us. */
static atomic_bool is_in_use;

megcoreStatus_t mc_atlas_allocate_managed(mc_atlas_device* device, size_t size, void** allocation) {
  is_in_use = true;
  mc_atlas_keep_thread_asleep(device); /* which copies of this memory start */
  return MC_ACL(aclrtMemAllocManaged, allocation, size, ACL_RT_MEM_ATTACH_GLOBAL);
}

bool mc_atlas_is_managed(const void* address) {
  aclrtPtrAttributes found = {0};
  return mc_acl.aclrtMemAllocManaged != NULL &&
         MC_ACL_TRY(aclrtPointerGetAttributes, address, &found) &&
         found.location.type == ACL_MEM_LOCATION_TYPE_MANAGED;
}

/* In a graph, the program's own managed memory matters too. */
bool mc_atlas_copy_is_callback(const mc_atlas_queue* queue, const void* dst, const void* src) {
  return (is_in_use || queue->has_captured) &&
         (mc_atlas_is_managed(dst) || mc_atlas_is_managed(src));
}

megcoreStatus_t mc_atlas_decline_managed(const char* what) {
  return mc_atlas_services->fail(megcoreErrorUnsupported, "ACL has no %s on managed memory", what);
}

/* A word is stored at once, since the host may be polling it. */
static void write_on_host(const megcoreBackendFill_t* fill) {
  char* dst = mc_atlas_address(fill->dst);
  uint64_t word = 0;
  if (fill->patternSize == sizeof word) {
    memcpy(&word, fill->pattern, sizeof word);
    atomic_store((_Atomic uint64_t*)dst, word);
  } else {
    mc_host_fill(dst, fill->pattern, fill->patternSize, fill->size, NULL);
  }
}

static void write_in_turn(void* fill, megcoreStatus_t status) {
  (void)status;
  write_on_host(fill);
  mc_free(fill);
}

megcoreStatus_t mc_atlas_write_managed(void* device, void* queue,
                                       const megcoreBackendFill_t* fill) {
  if (queue == NULL) {
    write_on_host(fill);
    return megcoreSuccess;
  }
  megcoreBackendFill_t* kept = mc_alloc(sizeof *kept);
  if (kept == NULL)
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory for a fill");
  *kept = *fill;
  const megcoreStatus_t status = mc_atlas_enqueue_callback(device, queue, write_in_turn, kept);
  if (status != megcoreSuccess) mc_free(kept);
  return status;
}
