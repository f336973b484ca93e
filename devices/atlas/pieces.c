/* 2D copies and batches. A chip that lacks one says so, and the core then copies in another way. */

#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"

enum { MAX_WIDTH = 5000000, MAX_HEIGHT = 5242880, MAX_BATCH = 4096 };

/* The host's side is never managed: the core counts that as the device's. */
static bool is_managed(const megcoreBackendCopy_t* copy) {
  return mc_atlas_is_managed(
      mc_atlas_address(copy->kind == megcoreMemcpyHostToDevice ? copy->dst : copy->src));
}

static megcoreStatus_t copy_2d(void* device, void* opened, const megcoreBackendCopy2D_t* copy) {
  const mc_atlas_queue* queue = opened;
  char* dst = mc_atlas_address(copy->first.dst);
  const char* src = mc_atlas_address(copy->first.src);
  const size_t width = copy->first.size;
  const int kind = mc_atlas_kind(copy->first.kind);
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  if (queue == NULL) mc_atlas_allow_blocking(device, &scope);
  if (is_managed(&copy->first)) scope.status = mc_atlas_decline_managed("2D copies");
  if (scope.status != megcoreSuccess) return mc_atlas_unbind(&scope);
  scope.status = queue == NULL ? MC_ACL(aclrtMemcpy2d, dst, copy->dstPitch, src, copy->srcPitch,
                                        width, copy->height, kind)
                               : MC_ACL(aclrtMemcpy2dAsync, dst, copy->dstPitch, src,
                                        copy->srcPitch, width, copy->height, kind, queue->stream);
  return mc_atlas_unbind(&scope);
}

/* Never queued; see the probe. */
static megcoreStatus_t copy_batch(void* opened, void* queue, const megcoreBackendCopy_t* copies,
                                  size_t count) {
  (void)queue;
  const mc_atlas_device* device = opened;
  void** dsts = (void**)mc_alloc(count * (2 * sizeof(void*) + sizeof(size_t)));
  if (dsts == NULL)
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory for a batch");
  void** srcs = dsts + count;
  size_t* sizes = (size_t*)(srcs + count);
  for (size_t i = 0; i < count; ++i) {
    dsts[i] = mc_atlas_address(copies[i].dst);
    srcs[i] = mc_atlas_address(copies[i].src);
    sizes[i] = copies[i].size;
  }
  /* Zeroed, a location is the host. */
  aclrtMemcpyBatchAttr for_all = {0};
  *(copies->kind == megcoreMemcpyHostToDevice ? &for_all.dstLoc : &for_all.srcLoc) =
      (aclrtMemLocation){(uint32_t)device->ordinal, ACL_MEM_LOCATION_TYPE_DEVICE};
  size_t first = 0;
  size_t failed = SIZE_MAX;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) {
    mc_atlas_allow_blocking(device, &scope);
    scope.status =
        MC_ACL(aclrtMemcpyBatch, dsts, sizes, srcs, sizes, count, &for_all, &first, 1, &failed);
  }
  /* ACL checks every entry before it copies any. Asking first would cost a query for each. */
  if (scope.status == megcoreErrorBackend && failed < count && is_managed(&copies[failed])) {
    scope.status = mc_atlas_decline_managed("batches");
  }
  mc_free((void*)dsts);
  return mc_atlas_unbind(&scope);
}

void mc_atlas_probe_pieces(const mc_atlas_device* device, const char* soc,
                           megcoreBackendLimits_t* limits) {
  limits->maxWidth = MAX_WIDTH;
  limits->maxHeight = MAX_HEIGHT;
  limits->maxBatch = MAX_BATCH;
  /* Where ACL takes a queued 2D copy within the device, or a queued batch, it makes a task of each
   * piece. The core would take them for cheap, and a stream holds only 2048 tasks. */
  limits->missing2DWays = megcoreWayDeviceCopy | megcoreWayQueuedDeviceCopy;
  limits->missingBatchWays =
      limits->missing2DWays | megcoreWayQueuedUpload | megcoreWayQueuedDownload;
  if (device->shares_host_chip || mc_acl.aclrtMemcpy2d == NULL ||
      mc_acl.aclrtMemcpy2dAsync == NULL) {
    limits->missingGroups |= megcoreGroupCopy2D;
  }
  if (!mc_atlas_is_a2_or_later(soc) || mc_acl.aclrtMemcpyBatch == NULL) {
    limits->missingGroups |= megcoreGroupBatch;
  }
}

void mc_atlas_add_piece_slots(megcoreBackend_t* table) {
  table->copy2D = copy_2d;
  table->copyBatch = copy_batch;
}
