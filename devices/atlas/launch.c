/* Packing a launch's arguments into the block that its kernel takes. */
#include <string.h>

#include "devices/atlas/module.h"
#include "hal/host/alloc.h"
#include "hal/host/numbers.h"

enum { WORD = sizeof(uint64_t), STACK_BYTES = 2048 };

static megcoreStatus_t refuse_to_guess(size_t index, size_t size) {
  mc_atlas_services->fail(
      megcoreErrorInvalidArgument,
      "arguments[%zu]: ACL does not describe the parameters, and these %zu bytes could be aligned "
      "to 4 or to 8; for 8 pass 4 bytes of padding first, and for 4 pass its first 4 bytes apart",
      index, size);
  return megcoreErrorInvalidArgument;
}

/* The compiler aligns each parameter as its type, and to at least 4. Only sizes are known here, so
 * 8 bytes are taken for a number or a pointer. */
static megcoreStatus_t lay_out(const megcoreBackendLaunch_t* launch, uint32_t* offsets,
                               size_t* end) {
  size_t at = *end;
  for (size_t i = 0; i < launch->argumentCount; ++i) {
    const megcoreBackendArgument_t* argument = &launch->arguments[i];
    const size_t size = argument->value != NULL ? argument->size : WORD;
    if (size % WORD == 0 && at % WORD != 0) {
      if (size > WORD) return refuse_to_guess(i, size);
      at = mc_round_up(at, WORD);
    }
    offsets[i] = (uint32_t)at;
    at += mc_round_up(size, 4);
  }
  *end = at;
  return megcoreSuccess;
}

static void pack(const megcoreBackendLaunch_t* launch, const uint32_t* offsets, char* block,
                 size_t size) {
  const mc_atlas_function* function = launch->function;
  memset(block, 0, size);
  memcpy(block, &function->sync_address, WORD); /* 0 if there is none */
  for (size_t i = 0; i < launch->argumentCount; ++i) {
    const megcoreBackendArgument_t* argument = &launch->arguments[i];
    if (argument->value != NULL) {
      memcpy(block + offsets[i], argument->value, argument->size);
    } else {
      memcpy(block + offsets[i], &argument->memory.allocation, WORD);
    }
  }
  memcpy(block + size - WORD, &function->overflow_address, WORD);
}

/* ACL has copied the block when it returns. */
static megcoreStatus_t submit(const mc_atlas_queue* queue, const megcoreBackendLaunch_t* launch,
                              char* block, size_t size) {
  const mc_atlas_function* function = launch->function;
  aclrtOption shared = {ACL_RT_LAUNCH_KERNEL_ATTR_DYN_UBUF_SIZE, {(uint32_t)launch->sharedBytes}};
  aclrtOptions options = {&shared, 1};
  mc_atlas_scope scope = mc_atlas_bind(queue->device, queue);
  if (scope.status == megcoreSuccess) {
    scope.status = MC_ACL_INPUT(aclrtLaunchKernelWithHostArgs, function->handle, launch->grid[0],
                                queue->stream, launch->sharedBytes > 0 ? &options : NULL, block,
                                size, NULL, 0);
  }
  return mc_atlas_unbind(&scope);
}

megcoreStatus_t mc_atlas_launch(void* device, void* queue, const megcoreBackendLaunch_t* launch) {
  (void)device;
  const mc_atlas_function* function = launch->function;
  uint32_t offsets[MEGCORE_MAX_LAUNCH_ARGUMENTS];
  size_t end = function->is_described ? function->end : function->start;
  megcoreStatus_t status = function->is_described ? megcoreSuccess : lay_out(launch, offsets, &end);
  if (status != megcoreSuccess) return status;
  const size_t size = mc_round_up(end, WORD) + WORD;
  _Alignas(WORD) char small[STACK_BYTES];
  char* block = size <= sizeof small ? small : mc_alloc_aligned(16, size);
  if (block == NULL)
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory for arguments");
  pack(launch, function->is_described ? function->offsets : offsets, block, size);
  status = submit(queue, launch, block, size);
  if (block != small) mc_free(block);
  return status;
}
