/* Stream operations on a queue that the backend runs. */
#include <string.h>

#include "megcore/base/error.h"
#include "megcore/queue/backend_queue.h"
#include "megcore/queue/guard.h"
#include "megcore/queue/operations/evict_cache.h"
#include "megcore/queue/operations/operations.h"

/* What the core hands out in place of pinned memory is pageable to the backend. */
static bool takes_word(const mc_device* device, const mc_command* command) {
  return device->slots.writeValue != NULL &&
         (command->dst_side == MC_SIDE_LOCAL || device->slots.allocateHost != NULL);
}

static megcoreBackendValue_t lower_value(const mc_command* command) {
  return (megcoreBackendValue_t){mc_place_memory(command->value.word), command->value.value,
                                 command->value.condition, command->dst_side == MC_SIDE_PINNED};
}

static megcoreStatus_t call_slot(const mc_queue* queue, const mc_command* command) {
  const mc_device* device = queue->device;
  if (command->op == MC_OP_WRITE_VALUE) {
    const megcoreBackendValue_t value = lower_value(command);
    return device->slots.writeValue(device->native, queue->backend_queue, &value);
  }
  if (command->op == MC_OP_REDUCE) {
    const megcoreBackendReduce_t reduce = {
        mc_place_memory(command->reduce.dst), mc_place_memory(command->reduce.src),
        command->reduce.size, command->reduce.type, command->reduce.reduction};
    return device->slots.enqueueReduce(device->native, queue->backend_queue, &reduce);
  }
  return device->slots.controlCache(device->native, queue->backend_queue,
                                    mc_place_memory(command->cache.range), command->cache.size,
                                    command->cache.action);
}

/* False if the slot declines the command. */
static bool enqueue(mc_queue* queue, const mc_command* command, megcoreStatus_t* status) {
  mc_light_lock_take(&queue->order_lock);
  *status = mc_backend_queue_count(queue, call_slot(queue, command));
  mc_light_lock_drop(&queue->order_lock);
  return *status != megcoreErrorUnsupported;
}

static megcoreStatus_t write_value(mc_queue* queue, const mc_command* command) {
  megcoreStatus_t status = megcoreSuccess;
  if (takes_word(queue->device, command) && enqueue(queue, command, &status)) return status;
  if (mc_host_reaches(queue->device, command->dst_side)) {
    return mc_backend_queue_call_back(queue, command);
  }
  const uint64_t pattern[2] = {command->value.value, command->value.value};
  mc_command fill = {.op = MC_OP_FILL,
                     .dst_side = MC_SIDE_LOCAL,
                     .pattern_size = sizeof *pattern,
                     .fill = {.dst = command->value.word, .size = sizeof *pattern}};
  memcpy(fill.fill.pattern, pattern, sizeof pattern);
  return queue->ops->submit(queue, &fill);
}

/* There is no falling back. A wait in a callback would stop other queues' callbacks, one of which
 * may be the writer, and a wait by the caller would keep it from submitting the write. */
static megcoreStatus_t wait_value(mc_queue* queue, const mc_command* command) {
  if (takes_word(queue->device, command)) {
    const megcoreBackendValue_t value = lower_value(command);
    return mc_guard_enqueue_wait(queue, &value, command->value.word.address);
  }
  return mc_fail(megcoreErrorUnsupported, "this device has no value waits%s; use an event",
                 queue->device->slots.writeValue != NULL ? " on host memory" : "");
}

static megcoreStatus_t reduce(mc_queue* queue, const mc_command* command) {
  const mc_device* device = queue->device;
  megcoreStatus_t status = megcoreSuccess;
  if (device->slots.enqueueReduce != NULL && command->dst_side == MC_SIDE_LOCAL &&
      command->src_side == MC_SIDE_LOCAL && enqueue(queue, command, &status)) {
    return status;
  }
  return mc_host_reaches(device, command->dst_side) && mc_host_reaches(device, command->src_side)
             ? mc_backend_queue_call_back(queue, command)
             : mc_queue_run_blocking(queue, command);
}

static megcoreStatus_t control_cache(mc_queue* queue, const mc_command* command) {
  megcoreStatus_t status = megcoreSuccess;
  if (queue->device->slots.controlCache == NULL || command->dst_side != MC_SIDE_LOCAL ||
      enqueue(queue, command, &status)) {
    return status;
  }
  return mc_queue_run_blocking(queue, command);
}

static megcoreStatus_t evict_cache(mc_queue* queue) {
  mc_command fill;
  const megcoreStatus_t status = mc_eviction_prepare(queue->device, &fill);
  return status == megcoreSuccess ? queue->ops->submit(queue, &fill) : status;
}

megcoreStatus_t mc_stream_submit(mc_queue* queue, const mc_command* command) {
  switch (command->op) {
    case MC_OP_WRITE_VALUE:
      return write_value(queue, command);
    case MC_OP_WAIT_VALUE:
      return wait_value(queue, command);
    case MC_OP_REDUCE:
      return reduce(queue, command);
    case MC_OP_CONTROL_CACHE:
      return control_cache(queue, command);
    default:
      return evict_cache(queue);
  }
}
