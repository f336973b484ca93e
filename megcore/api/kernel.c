/* Kernel launch. */
#include <string.h>

#include <megcore_kernel.h>

#include "hal/host/alloc.h"
#include "megcore/api/call.h"
#include "megcore/base/structs.h"
#include "megcore/memory/registration.h"

/* Launches up to this size need no allocation. */
enum { STACK_PAYLOAD = 6144 };

_Static_assert(sizeof(megcoreResolvedRange_t) % 16 == 0, "the arguments that follow stay aligned");

static megcoreStatus_t check(const megcoreKernel_t* kernel) {
  if (kernel->function == NULL) return mc_fail_null("kernel->function");
  if (kernel->argumentBytes > MEGCORE_MAX_KERNEL_ARGUMENT_BYTES) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "kernel->argumentBytes is %zu, and the limit is %d; pass the rest in memory",
                   kernel->argumentBytes, MEGCORE_MAX_KERNEL_ARGUMENT_BYTES);
  }
  if (kernel->rangeCount > MEGCORE_MAX_KERNEL_RANGES) {
    return mc_fail(megcoreErrorInvalidArgument, "kernel->rangeCount is %zu, and the limit is %d",
                   kernel->rangeCount, MEGCORE_MAX_KERNEL_RANGES);
  }
  if (kernel->argumentBytes > 0 && !kernel->arguments) return mc_fail_null("kernel->arguments");
  if (kernel->rangeCount > 0 && !kernel->ranges) return mc_fail_null("kernel->ranges");
  return megcoreSuccess;
}

static megcoreStatus_t resolve(mc_device* device, const megcoreRange_t* range,
                               megcoreResolvedRange_t* resolved) {
  *resolved = (megcoreResolvedRange_t){.sizeInBytes = range->sizeInBytes};
  megcoreStatus_t status = mc_check_access(range->access);
  if (status != megcoreSuccess || range->sizeInBytes == 0) return status;
  mc_place place;
  mc_side side;
  status = mc_place_find(device, range->address, range->sizeInBytes, MC_EXPECT_OWN, "address",
                         &place, &side);
  if (status == megcoreSuccess && range->access & megcoreAccessWrite) {
    status = mc_place_check_writable(place, range->sizeInBytes, "address");
  }
  if (status != megcoreSuccess) return status;
  resolved->native = mc_place_memory(place);
  if (side == MC_SIDE_LOCAL && device->slots.resolve != NULL) {
    resolved->address = device->slots.resolve(device->native, resolved->native, range->sizeInBytes);
  } else if (side == MC_SIDE_PINNED && place.region != NULL && place.region->ops != NULL) {
    resolved->address = mc_registration_device_address(place.region, place.address);
  } else if (side != MC_SIDE_LOCAL || !mc_device_has(device, megcoreLimitOpaque)) {
    resolved->address = place.address;
  }
  return megcoreSuccess;
}

static megcoreStatus_t pack_and_submit(mc_queue* queue, const megcoreKernel_t* kernel,
                                       megcoreResolvedRange_t* payload, size_t payload_size) {
  for (size_t i = 0; i < kernel->rangeCount; ++i) {
    const megcoreStatus_t status = resolve(queue->device, &kernel->ranges[i], &payload[i]);
    if (status != megcoreSuccess) return mc_fail(status, "ranges[%zu]: %s", i, mc_message());
  }
  if (kernel->argumentBytes > 0) {
    memcpy(payload + kernel->rangeCount, kernel->arguments, kernel->argumentBytes);
  }
  const mc_command command = {
      .op = MC_OP_KERNEL,
      .payload = payload_size > 0 ? payload : NULL,
      .payload_size = (uint32_t)payload_size,
      .kernel = {kernel->function, kernel->rangeCount, kernel->argumentBytes, kernel->ranges}};
  return mc_queue_submit(queue, &command);
}

static megcoreStatus_t launch(mc_queue* queue, const megcoreKernel_t* theirs) {
  megcoreKernel_t kernel;
  megcoreStatus_t status = mc_struct_read(
      &kernel, sizeof kernel, MC_SIZE_THROUGH(megcoreKernel_t, rangeCount), theirs, "kernel");
  if (status == megcoreSuccess) status = check(&kernel);
  if (status != megcoreSuccess) return status;

  alignas(16) megcoreResolvedRange_t small[STACK_PAYLOAD / sizeof(megcoreResolvedRange_t)];
  const size_t size = kernel.rangeCount * sizeof *small + kernel.argumentBytes;
  megcoreResolvedRange_t* payload = size <= sizeof small ? small : mc_alloc_aligned(16, size);
  if (payload == NULL) return mc_fail_host_memory();
  status = pack_and_submit(queue, &kernel, payload, size);
  if (payload != small) mc_free(payload);
  return status;
}

megcoreStatus_t megcoreLaunchKernel(megcoreComputingHandle_t computing,
                                    const megcoreKernel_t* kernel) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = launch(call.queue, kernel);
  }
  return mc_end(&call);
}
