/* Fills of bytes and, from CANN 9.1 on some chips, of 32-bit words. Only the blocking one of bytes
 * is the device's work: for the others ACL pins a buffer, fills it and sends it over the bus. So it
 * gets a small piece, which copies within the device then double. */
#include <string.h>

#include "devices/atlas/slots.h"

#define SEED_BYTES ((size_t)64 << 10)

static uint32_t word_of(const megcoreBackendFill_t* fill) {
  uint32_t word;
  memcpy(&word, fill->pattern, sizeof word);
  return word;
}

/* This and the next three act at once if `queue` is null. */
static megcoreStatus_t fill_start(const mc_atlas_queue* queue, const megcoreBackendFill_t* fill,
                                  size_t size) {
  char* dst = mc_atlas_address(fill->dst);
  if (fill->patternSize == 1) {
    return queue == NULL
               ? MC_ACL(aclrtMemset, dst, size, fill->pattern[0], size)
               : MC_ACL(aclrtMemsetAsync, dst, size, fill->pattern[0], size, queue->stream);
  }
  return queue == NULL
             ? MC_ACL(aclrtMemsetD32, dst, size, word_of(fill), size / 4)
             : MC_ACL(aclrtMemsetD32Async, dst, size, word_of(fill), size / 4, queue->stream);
}

static megcoreStatus_t repeat(const mc_atlas_queue* queue, char* dst, const char* src,
                              size_t size) {
  const int kind = ACL_MEMCPY_DEVICE_TO_DEVICE;
  return queue == NULL ? MC_ACL(aclrtMemcpy, dst, size, src, size, kind)
                       : MC_ACL(aclrtMemcpyAsync, dst, size, src, size, kind, queue->stream);
}

static megcoreStatus_t fill_by_doubling(const mc_atlas_queue* queue,
                                        const megcoreBackendFill_t* fill) {
  char* dst = mc_atlas_address(fill->dst);
  const bool is_whole = fill->size <= SEED_BYTES || (queue == NULL && fill->patternSize == 1);
  size_t done = is_whole ? fill->size : SEED_BYTES;
  megcoreStatus_t status = fill_start(queue, fill, done);
  for (; done < fill->size && status == megcoreSuccess; done *= 2) {
    status = repeat(queue, dst + done, dst, fill->size - done < done ? fill->size - done : done);
  }
  return status;
}

static megcoreStatus_t fill_on(void* device, void* queue, const megcoreBackendFill_t* fill) {
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  if (queue == NULL) mc_atlas_allow_blocking(device, &scope);
  scope.status = mc_atlas_is_managed(mc_atlas_address(fill->dst))
                     ? mc_atlas_write_managed(device, queue, fill)
                     : fill_by_doubling(queue, fill);
  return mc_atlas_unbind(&scope);
}

static megcoreStatus_t fill_now(void* device, const megcoreBackendFill_t* fill,
                                const megcoreParallel_t* parallel) {
  (void)parallel;
  return fill_on(device, NULL, fill);
}

/* Where the chip cannot fill words, both calls report success and write nothing. */
static bool words_arrive(char* scratch, aclrtStream stream) {
  enum { SIZE = 2 * MC_ATLAS_ALIGNMENT };
  const uint32_t word = 0x01020304;
  uint32_t seen[SIZE / 4] = {0};
  return MC_ACL_TRY(aclrtMemset, scratch, SIZE, 0, SIZE) &&
         MC_ACL_TRY(aclrtMemsetD32, scratch, 4, word, 1) &&
         MC_ACL_TRY(aclrtMemsetD32Async, scratch + MC_ATLAS_ALIGNMENT, 4, word, 1, stream) &&
         MC_ACL_TRY(aclrtSynchronizeStream, stream) &&
         MC_ACL_TRY(aclrtMemcpy, seen, SIZE, scratch, SIZE, ACL_MEMCPY_DEVICE_TO_HOST) &&
         seen[0] == word && seen[MC_ATLAS_ALIGNMENT / 4] == word;
}

void mc_atlas_probe_fills(megcoreBackendLimits_t* limits) {
  limits->fillPatterns = 1;
  void* scratch = NULL;
  if (mc_acl.aclrtMemsetD32 == NULL ||
      !MC_ACL_TRY(aclrtMalloc, &scratch, (size_t)2 * MC_ATLAS_ALIGNMENT,
                  ACL_MEM_MALLOC_HUGE_FIRST)) {
    return;
  }
  aclrtStream stream = NULL;
  if (MC_ACL_TRY(aclrtCreateStream, &stream)) {
    if (words_arrive(scratch, stream)) limits->fillPatterns |= 4;
    MC_ACL_WARN(aclrtDestroyStream, stream);
  }
  MC_ACL_WARN(aclrtFree, scratch);
}

void mc_atlas_add_fill_slots(megcoreBackend_t* table) {
  table->fill = fill_now;
  table->enqueueFill = fill_on;
}
