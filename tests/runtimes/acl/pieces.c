/* 2D copies and batches, as the flat copies that they consist of. */
#include <string.h>

#include "tests/runtimes/acl/internal.h"

enum { MAX_WIDTH = 5000000, MAX_HEIGHT = 5242880, MAX_BLOCKING_BATCH = 4096, STREAM_DEPTH = 2048 };

/* For a call that makes a task of each piece. */
static void check_room(size_t tasks) {
  if (tasks >= STREAM_DEPTH)
    acl_violation(ACL_VIOLATION_STALL, "%zu tasks overfill a stream", tasks);
}

/* At once if `queue` is null. */
static aclError copy_rows(char* dst, size_t dpitch, const char* src, size_t spitch, size_t width,
                          size_t height, aclrtMemcpyKind kind, acl_stream* queue) {
  if ((width == 0 || height == 0) && acl_profile.version >= 91) return ACL_SUCCESS;
  ACL_REQUIRE(kind != ACL_MEMCPY_HOST_TO_HOST && width != 0 && height != 0);
  ACL_REQUIRE(kind != ACL_MEMCPY_DEVICE_TO_DEVICE || acl_profile.version > 85);
  ACL_REQUIRE(width <= dpitch && width <= spitch);
  if (width > MAX_WIDTH || height > MAX_HEIGHT)
    return acl_refuse(ACL_ERROR_RT_PARAM_INVALID, "too wide or too high");
  if (acl_profile.oneChip ||
      (kind == ACL_MEMCPY_DEVICE_TO_DEVICE && (queue == NULL || !acl_is_recent_chip()))) {
    return acl_refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "no such 2D copy here");
  }
  if (kind == ACL_MEMCPY_DEVICE_TO_DEVICE) check_room(height);
  aclError error = ACL_SUCCESS;
  for (size_t y = 0; y < height && error == ACL_SUCCESS; ++y) {
    error = acl_copy(dst + y * dpitch, width, src + y * spitch, width, kind, queue);
  }
  return error;
}

aclError aclrtMemcpy2d(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                       size_t height, aclrtMemcpyKind kind) {
  ACL_ENTER(NEEDS_CONTEXT);
  return copy_rows(dst, dpitch, src, spitch, width, height, kind, NULL);
}

aclError aclrtMemcpy2dAsync(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                            size_t height, aclrtMemcpyKind kind, aclrtStream stream) {
  ACL_ENTER(NEEDS_CONTEXT);
  acl_stream* queue = NULL;
  const aclError error = acl_own_stream(stream, &queue);
  return error != ACL_SUCCESS ? error
                              : copy_rows(dst, dpitch, src, spitch, width, height, kind, queue);
}

static bool lies_at(const void* address, aclrtMemLocation location) {
  const mc_engine_block block = mc_engine_lookup(acl_engine, address, 1);
  if (block.managed) return false;
  if (!acl_on_device(&block)) return location.type == ACL_MEM_LOCATION_TYPE_HOST;
  return location.type == ACL_MEM_LOCATION_TYPE_DEVICE && (int)location.id == block.device;
}

/* Last entry first. Only one attribute for the whole batch is modelled. */
static aclError copy_entries(void** dsts, const size_t* destMaxs, void** srcs, const size_t* sizes,
                             size_t count, const aclrtMemcpyBatchAttr* attrs, const size_t* indexes,
                             size_t numAttrs, size_t* failIndex, acl_stream* queue) {
  static const uint8_t zeroes[sizeof attrs->rsv];
  ACL_REQUIRE(dsts && destMaxs && srcs && sizes && attrs && indexes && failIndex && count != 0);
  ACL_REQUIRE(memcmp(attrs->rsv, zeroes, sizeof zeroes) == 0);
  *failIndex = SIZE_MAX;
  if (!acl_is_recent_chip()) return acl_refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "no batches here");
  if (numAttrs != 1 || indexes[0] != 0 || attrs->dstLoc.type == attrs->srcLoc.type ||
      (queue == NULL && count > MAX_BLOCKING_BATCH)) {
    return acl_refuse(ACL_ERROR_RT_PARAM_INVALID, "bad attributes, or too many entries");
  }
  const aclrtMemcpyKind kind = attrs->dstLoc.type == ACL_MEM_LOCATION_TYPE_DEVICE
                                   ? ACL_MEMCPY_HOST_TO_DEVICE
                                   : ACL_MEMCPY_DEVICE_TO_HOST;
  if (queue != NULL) check_room(count);
  aclError error = ACL_SUCCESS;
  while (count-- > 0 && error == ACL_SUCCESS) {
    error =
        lies_at(dsts[count], attrs->dstLoc) && lies_at(srcs[count], attrs->srcLoc)
            ? acl_copy(dsts[count], destMaxs[count], srcs[count], sizes[count], kind, queue)
            : acl_refuse(ACL_ERROR_RT_PARAM_INVALID, "an entry is not where its attribute says");
    if (error != ACL_SUCCESS) *failIndex = count;
  }
  return error;
}

aclError aclrtMemcpyBatch(void** dsts, size_t* destMaxs, void** srcs, size_t* sizes,
                          size_t numBatches, aclrtMemcpyBatchAttr* attrs, size_t* attrsIndexes,
                          size_t numAttrs, size_t* failIndex) {
  ACL_ENTER(NEEDS_CONTEXT);
  return copy_entries(dsts, destMaxs, srcs, sizes, numBatches, attrs, attrsIndexes, numAttrs,
                      failIndex, NULL);
}

aclError aclrtMemcpyBatchAsync(void** dsts, size_t* destMaxs, void** srcs, size_t* sizes,
                               size_t numBatches, aclrtMemcpyBatchAttr* attrs, size_t* attrsIndexes,
                               size_t numAttrs, size_t* failIndex, aclrtStream stream) {
  ACL_ENTER(NEEDS_CONTEXT);
  acl_stream* queue = NULL;
  const aclError error = acl_own_stream(stream, &queue);
  if (error != ACL_SUCCESS) return error;
  return copy_entries(dsts, destMaxs, srcs, sizes, numBatches, attrs, attrsIndexes, numAttrs,
                      failIndex, queue);
}
