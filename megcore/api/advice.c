/* Hints about managed memory. */
#include <megcore_special_memory.h>

#include "megcore/api/call.h"

typedef struct {
  alignas(16) mc_device* device;
  megcoreNativeMemory_t memory;
  size_t size;
  megcoreAdvice_t advice;
} hint;

static void give(const hint* given, const megcoreNativeQueue_t* native) {
  given->device->slots.advise(given->device->native, native, given->memory, given->size,
                              given->advice);
}

static megcoreStatus_t give_on_stream(const megcoreKernelContext_t* context) {
  give(context->arguments, &context->native);
  return megcoreSuccess;
}

static megcoreStatus_t advise(mc_queue* queue, const void* address, size_t size,
                              megcoreAdvice_t advice) {
  mc_device* device = queue->device;
  if ((unsigned)advice > megcoreAdvicePrefetchToHost) {
    return mc_fail(megcoreErrorInvalidArgument, "`advice` is %d, which is no megcoreAdvice_t",
                   (int)advice);
  }
  if (size == 0) return megcoreSuccess;
  const mc_place place = {(char*)address, mc_regions_find(address)};
  if (place.region == NULL || !place.region->is_managed || place.region->device != device) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "%p was not allocated with megcoreMemoryManaged on this device", address);
  }
  const megcoreStatus_t status = mc_place_check(place, size, "address");
  if (status != megcoreSuccess || device->slots.advise == NULL) return status;

  hint given = {device, mc_place_memory(place), size, advice};
  if (advice < megcoreAdvicePrefetchToDevice || queue->backend_queue == NULL ||
      device->slots.enter == NULL) {
    give(&given, NULL);
    return megcoreSuccess;
  }
  /* As a kernel, it counts as the queue's work, so a free waits for it. */
  const mc_command command = {
      .op = MC_OP_KERNEL,
      .payload = &given,
      .payload_size = sizeof given,
      .kernel = {.function = give_on_stream, .argument_bytes = sizeof given}};
  return mc_queue_submit(queue, &command);
}

megcoreStatus_t megcoreAdviseMemory(megcoreComputingHandle_t computing, const void* address,
                                    size_t sizeInBytes, megcoreAdvice_t advice) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = advise(call.queue, address, sizeInBytes, advice);
  }
  return mc_end(&call);
}
