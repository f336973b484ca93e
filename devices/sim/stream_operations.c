/* Value writes and waits, reductions and cache hints, and the rules for each. */
#include "devices/sim/device.h"
#include "devices/sim/reduce_task.h"
#include "hal/host/reduce.h"

/* `queue` may be null, and *stream then stays so. */
static megcoreStatus_t admit(sim_device* device, const char* slot, uint32_t group,
                             const void* queue, mc_engine_stream** stream) {
  const megcoreStatus_t status = mc_sim_admit(device, slot, group);
  if (status != megcoreSuccess || queue == NULL) return status;
  return mc_sim_use_queue(device, slot, queue, stream);
}

static megcoreStatus_t find_word(sim_device* device, const char* slot, const void* queue,
                                 const megcoreBackendValue_t* value, mc_engine_stream** stream,
                                 char** word) {
  const megcoreStatus_t status = admit(device, slot, megcoreGroupValues, queue, stream);
  if (status != megcoreSuccess) return status;
  return mc_sim_check_range(device, slot, value->word, sizeof value->value, sizeof value->value,
                            value->onHost, word);
}

static megcoreStatus_t write_value(void* opened, void* queue, const megcoreBackendValue_t* value) {
  sim_device* device = opened;
  mc_engine_stream* stream = NULL;
  char* word = NULL;
  const megcoreStatus_t status = find_word(device, "writeValue", queue, value, &stream, &word);
  if (status != megcoreSuccess) return status;
  return mc_sim_submitted(queue != NULL ? mc_engine_enqueue_store(stream, word, value->value)
                                        : mc_engine_store(device->engine, word, value->value));
}

static megcoreStatus_t enqueue_value_wait(void* device, void* queue,
                                          const megcoreBackendValue_t* value) {
  static const mc_engine_comparison comparisons[] = {[megcoreWaitAtLeast] = MC_ENGINE_AT_LEAST,
                                                     [megcoreWaitEqual] = MC_ENGINE_EQUAL,
                                                     [megcoreWaitAnyBitSet] = MC_ENGINE_AND,
                                                     [megcoreWaitAnyBitClear] = MC_ENGINE_NOR};
  mc_engine_stream* stream = NULL;
  char* word = NULL;
  const megcoreStatus_t status =
      find_word(device, "enqueueValueWait", queue, value, &stream, &word);
  if (status != megcoreSuccess) return status;
  if ((unsigned)value->condition > megcoreWaitAnyBitClear) {
    return mc_sim_violation(device, "enqueueValueWait with an unknown condition");
  }
  const mc_engine_comparison comparison = comparisons[value->condition];
  return mc_sim_submitted(mc_engine_enqueue_value_wait(
      stream, word, comparison, comparison == MC_ENGINE_NOR ? ~value->value : value->value));
}

static megcoreStatus_t enqueue_reduce(void* opened, void* queue,
                                      const megcoreBackendReduce_t* reduce) {
  static const char slot[] = "enqueueReduce";
  sim_device* device = opened;
  mc_engine_stream* stream = NULL;
  megcoreStatus_t status = admit(device, slot, megcoreGroupReduce, queue, &stream);
  if (status != megcoreSuccess) return status;
  const size_t element = mc_element_size(reduce->type);
  if (element == 0 || (unsigned)reduce->reduction >= MC_REDUCTIONS) {
    return mc_sim_violation(device, "%s with an unknown type or reduction", slot);
  }
  char* dst = NULL;
  char* src = NULL;
  status = mc_sim_check_range(device, slot, reduce->dst, reduce->size, element, false, &dst);
  if (status != megcoreSuccess) return status;
  status = mc_sim_check_range(device, slot, reduce->src, reduce->size, element, false, &src);
  if (status != megcoreSuccess) return status;
  return mc_sim_submitted(mc_sim_enqueue_reduce(device->engine, stream, dst, src, reduce->size,
                                                reduce->type, reduce->reduction));
}

/* There is no cache to act on, but the memory counts as in use until the hint's turn. */
static megcoreStatus_t control_cache(void* device, void* queue, megcoreNativeMemory_t memory,
                                     size_t size, megcoreCacheAction_t action) {
  (void)action;
  mc_engine_stream* stream = NULL;
  char* address = NULL;
  megcoreStatus_t status = admit(device, "controlCache", megcoreGroupCache, queue, &stream);
  if (status == megcoreSuccess) {
    status = mc_sim_check_range(device, "controlCache", memory, size, 1, false, &address);
  }
  if (status != megcoreSuccess || queue == NULL) return status;
  return mc_sim_submitted(mc_engine_enqueue_hint(stream, address, size));
}

void mc_sim_add_stream_operation_slots(megcoreBackend_t* table) {
  table->writeValue = write_value;
  table->enqueueValueWait = enqueue_value_wait;
  table->enqueueReduce = enqueue_reduce;
  table->controlCache = control_cache;
}
