/* Flat copies. The core keeps empty, misaligned and pageable ones away from the queued call. */
#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"

#define BOUNCE_BYTES ((size_t)1 << 20)

/* Between devices, ACL copies to or from a reservation only on a stream. The contract does not say
 * which device an ordinary allocation is on, so it may be a peer's. */
static bool must_bounce(const mc_atlas_device* device, const megcoreBackendCopy_t* copy) {
  return copy->kind == megcoreMemcpyDeviceToDevice && atomic_load(&device->peers) != 0 &&
         mc_atlas_reservation_owner(copy->dst.allocation) !=
             mc_atlas_reservation_owner(copy->src.allocation);
}

static megcoreStatus_t copy_through_host(char* dst, const char* src, size_t size) {
  const size_t step = size < BOUNCE_BYTES ? size : BOUNCE_BYTES;
  void* buffer = mc_alloc_aligned(MC_ATLAS_ALIGNMENT, step);
  if (buffer == NULL) {
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory to stage a copy");
  }
  megcoreStatus_t status = megcoreSuccess;
  for (size_t done = 0; done < size && status == megcoreSuccess; done += step) {
    const size_t part = size - done < step ? size - done : step;
    status = MC_ACL(aclrtMemcpy, buffer, part, src + done, part, ACL_MEMCPY_DEVICE_TO_HOST);
    if (status != megcoreSuccess) break;
    status = MC_ACL(aclrtMemcpy, dst + done, part, buffer, part, ACL_MEMCPY_HOST_TO_DEVICE);
  }
  mc_free(buffer);
  return status;
}

static megcoreStatus_t copy_now(void* device, const megcoreBackendCopy_t* copy,
                                const megcoreParallel_t* parallel) {
  (void)parallel;
  char* dst = mc_atlas_address(copy->dst);
  const char* src = mc_atlas_address(copy->src);
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status != megcoreSuccess) return scope.status;
  mc_atlas_allow_blocking(device, &scope);
  scope.status = must_bounce(device, copy) ? copy_through_host(dst, src, copy->size)
                                           : MC_ACL(aclrtMemcpy, dst, copy->size, src, copy->size,
                                                    mc_atlas_kind(copy->kind));
  return mc_atlas_unbind(&scope);
}

static megcoreStatus_t enqueue_copy(void* device, void* opened, const megcoreBackendCopy_t* copy) {
  mc_atlas_queue* queue = opened;
  char* dst = mc_atlas_address(copy->dst);
  const char* src = mc_atlas_address(copy->src);
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  const bool is_callback = mc_atlas_copy_is_callback(queue, dst, src);
  /* ACL would take it, and free the callback's arguments in the first launch. */
  if (is_callback) scope.status = mc_atlas_decline_in_capture(queue, "copies of managed memory");
  if (scope.status != megcoreSuccess) return mc_atlas_unbind(&scope);
  if (is_callback) pthread_mutex_lock(&queue->launch_lock);
  const aclError code = mc_acl.aclrtMemcpyAsync(dst, copy->size, src, copy->size,
                                                mc_atlas_kind(copy->kind), queue->stream);
  if (is_callback) pthread_mutex_unlock(&queue->launch_lock);
  scope.status = mc_acl_check("aclrtMemcpyAsync", code);
  return mc_atlas_unbind(&scope);
}

void mc_atlas_add_copy_slots(megcoreBackend_t* table) {
  table->copy = copy_now;
  table->enqueueCopy = enqueue_copy;
}
