/* Validating value writes and waits, reductions and cache hints. */
#include <megcore_stream.h>

#include "hal/host/reduce.h"
#include "megcore/api/call.h"
#include "megcore/queue/copy/arguments.h"

static megcoreStatus_t find(mc_queue* queue, const void* address, size_t size, size_t alignment,
                            const char* argument, mc_place* place, mc_side* side) {
  if ((uintptr_t)address % alignment != 0) {
    return mc_fail(megcoreErrorInvalidArgument, "`%s` (%p) is not a multiple of %zu", argument,
                   address, alignment);
  }
  return mc_place_find(queue->device, address, size, MC_EXPECT_OWN, argument, place, side);
}

static megcoreStatus_t submit_value(mc_queue* queue, mc_op op, const void* word, uint64_t value,
                                    megcoreWaitCondition_t condition) {
  mc_command command = {.op = op, .value = {.value = value, .condition = condition}};
  megcoreStatus_t status =
      find(queue, word, sizeof value, sizeof value, "word", &command.value.word, &command.dst_side);
  /* Also for a wait, which a write releases if its handle fails. */
  if (status == megcoreSuccess)
    status = mc_place_check_writable(command.value.word, sizeof value, "word");
  return status == megcoreSuccess ? mc_queue_submit(queue, &command) : status;
}

megcoreStatus_t megcoreWriteValue(megcoreComputingHandle_t computing, void* word, uint64_t value) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = submit_value(call.queue, MC_OP_WRITE_VALUE, word, value, megcoreWaitEqual);
  }
  return mc_end(&call);
}

static megcoreStatus_t wait_value(mc_queue* queue, const void* word, uint64_t value,
                                  megcoreWaitCondition_t condition) {
  if ((unsigned)condition > megcoreWaitAnyBitClear) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "`condition` is %d, which is no megcoreWaitCondition_t", (int)condition);
  }
  if (condition >= megcoreWaitAnyBitSet && value == 0) {
    return mc_fail(megcoreErrorInvalidArgument, "`value` names no bit, so the wait could not end");
  }
  return submit_value(queue, MC_OP_WAIT_VALUE, word, value, condition);
}

megcoreStatus_t megcoreWaitValue(megcoreComputingHandle_t computing, const void* word,
                                 uint64_t value, megcoreWaitCondition_t condition) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = wait_value(call.queue, word, value, condition);
  }
  return mc_end(&call);
}

static megcoreStatus_t reduce(mc_queue* queue, void* dst, const void* src, size_t size,
                              megcoreElementType_t type, megcoreReduction_t reduction) {
  const size_t element = mc_element_size(type);
  if (element == 0) {
    return mc_fail(megcoreErrorInvalidArgument, "`type` is %d, which is no megcoreElementType_t",
                   (int)type);
  }
  if ((unsigned)reduction >= MC_REDUCTIONS) {
    return mc_fail(megcoreErrorInvalidArgument, "`reduction` is %d, which is no megcoreReduction_t",
                   (int)reduction);
  }
  if (size % element != 0) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "`sizeInBytes` (%zu) is not a multiple of the element's size (%zu)", size,
                   element);
  }
  if (size == 0) return megcoreSuccess;
  mc_command command = {.op = MC_OP_REDUCE,
                        .reduce = {.size = size, .type = type, .reduction = reduction}};
  megcoreStatus_t status =
      find(queue, dst, size, element, "dst", &command.reduce.dst, &command.dst_side);
  if (status == megcoreSuccess) status = mc_place_check_writable(command.reduce.dst, size, "dst");
  if (status != megcoreSuccess) return status;
  status = find(queue, src, size, element, "src", &command.reduce.src, &command.src_side);
  if (status != megcoreSuccess) return status;
  if (mc_ranges_overlap(dst, src, size)) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "the %zu bytes at `dst` (%p) and `src` (%p) overlap", size, dst, src);
  }
  return mc_queue_submit(queue, &command);
}

megcoreStatus_t megcoreReduce(megcoreComputingHandle_t computing, void* dst, const void* src,
                              size_t sizeInBytes, megcoreElementType_t type,
                              megcoreReduction_t reduction) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = reduce(call.queue, dst, src, sizeInBytes, type, reduction);
  }
  return mc_end(&call);
}

static megcoreStatus_t control_cache(mc_queue* queue, const void* address, size_t size,
                                     megcoreCacheAction_t action) {
  if ((unsigned)action > megcoreCacheInvalidate) {
    return mc_fail(megcoreErrorInvalidArgument, "`action` is %d, which is no megcoreCacheAction_t",
                   (int)action);
  }
  if (size == 0) return megcoreSuccess;
  mc_command command = {.op = MC_OP_CONTROL_CACHE, .cache = {.size = size, .action = action}};
  const megcoreStatus_t status =
      find(queue, address, size, 1, "address", &command.cache.range, &command.dst_side);
  return status == megcoreSuccess ? mc_queue_submit(queue, &command) : status;
}

megcoreStatus_t megcoreControlCache(megcoreComputingHandle_t computing, const void* address,
                                    size_t sizeInBytes, megcoreCacheAction_t action) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = control_cache(call.queue, address, sizeInBytes, action);
  }
  return mc_end(&call);
}
