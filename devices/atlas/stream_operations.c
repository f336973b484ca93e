/* Value writes and waits, cache hints, and device variables. */
#include <string.h>

#include "devices/atlas/slots.h"

/* On a stream if one can be had, since ACL does not say that a copy stores a word at once. */
static megcoreStatus_t write_now(void* word, uint64_t value) {
  aclrtStream stream = NULL;
  if (!MC_ACL_TRY(aclrtCreateStream, &stream)) {
    return MC_ACL(aclrtMemcpy, word, sizeof value, &value, sizeof value, ACL_MEMCPY_HOST_TO_DEVICE);
  }
  megcoreStatus_t status = MC_ACL(aclrtValueWrite, word, value, 0, stream);
  if (status == megcoreSuccess) status = MC_ACL(aclrtSynchronizeStream, stream);
  MC_ACL_WARN(aclrtDestroyStream, stream);
  return status;
}

static megcoreStatus_t write_value(void* device, void* opened, const megcoreBackendValue_t* value) {
  const mc_atlas_queue* queue = opened;
  char* word = mc_atlas_address(value->word);
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  if (mc_atlas_is_managed(word)) {
    megcoreBackendFill_t fill = {value->word, sizeof value->value, sizeof value->value, {0}};
    memcpy(fill.pattern, &value->value, sizeof value->value);
    scope.status = mc_atlas_write_managed(device, opened, &fill);
  } else if (queue != NULL) {
    scope.status = MC_ACL(aclrtValueWrite, word, value->value, 0, queue->stream);
  } else {
    mc_atlas_allow_blocking(device, &scope);
    scope.status = write_now(word, value->value);
  }
  return mc_atlas_unbind(&scope);
}

/* The chip compares signed numbers, where megcore takes the sign of the difference. They agree
 * unless 2^63 lies between the word and the value, and no sequence of waits makes up for that. For
 * a value this near to zero, such a word is 2^62 away. */
static bool compares_alike(const megcoreBackendValue_t* value) {
  const uint64_t reach = UINT64_C(1) << 62;
  return value->condition != megcoreWaitAtLeast || value->value + reach <= 2 * reach;
}

static megcoreStatus_t enqueue_value_wait(void* opened_device, void* opened,
                                          const megcoreBackendValue_t* value) {
  static const uint32_t flags[] = {[megcoreWaitAtLeast] = ACL_STREAM_WAIT_VALUE_GEQ,
                                   [megcoreWaitEqual] = ACL_STREAM_WAIT_VALUE_EQ,
                                   [megcoreWaitAnyBitSet] = ACL_STREAM_WAIT_VALUE_AND,
                                   [megcoreWaitAnyBitClear] = ACL_STREAM_WAIT_VALUE_NOR};
  mc_atlas_device* device = opened_device;
  mc_atlas_queue* queue = opened;
  if (!compares_alike(value)) {
    return mc_atlas_services->fail(megcoreErrorUnsupported,
                                   "Ascend's counters do not wrap at 2^63, so megcoreWaitAtLeast "
                                   "takes only values within 2^62 of zero");
  }
  const uint32_t flag = flags[value->condition];
  /* NOR takes the bits to ignore. */
  const uint64_t operand = flag == ACL_STREAM_WAIT_VALUE_NOR ? ~value->value : value->value;
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  char* word = mc_atlas_address(value->word);
  device->has_value_waits = true;
  queue->has_value_waits = true;
  scope.status = mc_atlas_is_managed(word)
                     ? mc_atlas_decline_managed("value waits")
                     : MC_ACL(aclrtValueWait, word, operand, flag, queue->stream);
  return mc_atlas_unbind(&scope);
}

/* aclrtMemFlush and aclrtMemInvalidate do nothing, so only a prefetch is worth a call. */
static megcoreStatus_t control_cache(void* device, void* opened, megcoreNativeMemory_t memory,
                                     size_t size, megcoreCacheAction_t action) {
  const mc_atlas_queue* queue = opened;
  if (action != megcoreCachePrefetch || queue == NULL) return megcoreSuccess;
  /* No cache is near this size, and ACL documents no limit to rely on. */
  const size_t most = (size_t)1 << 30;
  char* address = mc_atlas_address(memory);
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status == megcoreSuccess && !mc_atlas_is_managed(address)) {
    scope.status = MC_ACL(aclrtCmoAsync, address, size < most ? size : most,
                          ACL_RT_CMO_TYPE_PREFETCH, queue->stream);
    if (scope.status == megcoreErrorUnsupported) scope.status = megcoreSuccess;
  }
  return mc_atlas_unbind(&scope);
}

megcoreStatus_t mc_atlas_get_variable(void* device, const void* symbol, void** address,
                                      size_t* size) {
  if (mc_acl.aclrtGetSymbolAddress == NULL || mc_acl.aclrtGetSymbolSize == NULL) {
    return mc_atlas_services->fail(megcoreErrorUnsupported,
                                   "megcoreGetAtlasVariable: device variables need CANN 9.1");
  }
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = MC_ACL(aclrtGetSymbolAddress, symbol, address);
  if (scope.status == megcoreSuccess) scope.status = MC_ACL(aclrtGetSymbolSize, symbol, size);
  return mc_atlas_unbind(&scope);
}

void mc_atlas_probe_stream_operations(mc_atlas_device* device, const char* soc,
                                      megcoreBackendLimits_t* limits) {
  const bool recent = mc_atlas_is_a2_or_later(soc);
  if (!recent || mc_acl.aclrtCmoAsync == NULL) limits->missingGroups |= megcoreGroupCache;
  if (!recent || mc_acl.aclrtValueWrite == NULL || mc_acl.aclrtValueWait == NULL) {
    limits->missingGroups |= megcoreGroupValues;
  }
  device->polls_events = (limits->missingGroups & megcoreGroupValues) == 0;
  if (mc_acl.aclrtReduceAsync == NULL) limits->missingGroups |= megcoreGroupReduce;
}

void mc_atlas_add_stream_operation_slots(megcoreBackend_t* table) {
  table->writeValue = write_value;
  table->enqueueValueWait = enqueue_value_wait;
  table->controlCache = control_cache;
}
