/* Kernel launch. */
#include <string.h>

#include <megcore_kernel.h>

#include "megcore/api/call.h"
#include "megcore/queue/operations/operations.h"

/* Launches up to this size need no allocation. */
enum { STACK_PAYLOAD = 6144 };

static megcoreStatus_t check(const megcoreKernel_t* kernel) {
  if (kernel->function == NULL) return mc_fail_null("kernel->function");
  if (kernel->argumentBytes > MEGCORE_MAX_KERNEL_ARGUMENT_BYTES) {
    return mc_invalid("kernel->argumentBytes is %zu, and the limit is %d; pass the rest in memory",
                      kernel->argumentBytes, MEGCORE_MAX_KERNEL_ARGUMENT_BYTES);
  }
  if (kernel->rangeCount > MEGCORE_MAX_KERNEL_RANGES) {
    return mc_fail_above("kernel->rangeCount", kernel->rangeCount, MEGCORE_MAX_KERNEL_RANGES);
  }
  if (kernel->argumentBytes > 0 && !kernel->arguments) return mc_fail_null("kernel->arguments");
  if (kernel->rangeCount > 0 && !kernel->ranges) return mc_fail_null("kernel->ranges");
  return megcoreSuccess;
}

static megcoreStatus_t pack_and_submit(mc_queue* queue, const megcoreKernel_t* kernel,
                                       char* payload, size_t size) {
  const size_t count = kernel->rangeCount;
  if (count > 0)
    memcpy(payload + mc_kernel_declared_at(count), kernel->ranges, count * sizeof *kernel->ranges);
  if (kernel->argumentBytes > 0)
    memcpy(payload + mc_kernel_arguments_at(count), kernel->arguments, kernel->argumentBytes);
  mc_command command = {&mc_kernel_operation,
                        .payload_size = (uint32_t)size,
                        .payload = size > 0 ? payload : NULL,
                        .kernel_function = kernel->function,
                        .count = count,
                        .argument_bytes = kernel->argumentBytes};
  const megcoreStatus_t status = mc_kernel_operation.resolve(queue->device, &command);
  return status == megcoreSuccess ? mc_queue_submit(queue, &command) : status;
}

static megcoreStatus_t launch(mc_queue* queue, const megcoreKernel_t* theirs) {
  megcoreKernel_t kernel;
  megcoreStatus_t status = mc_struct_read(
      &kernel, sizeof kernel, MC_SIZE_THROUGH(megcoreKernel_t, rangeCount), theirs, "kernel");
  if (status == megcoreSuccess) status = check(&kernel);
  if (status != megcoreSuccess) return status;
  alignas(16) char small[STACK_PAYLOAD];
  const size_t size = mc_kernel_arguments_at(kernel.rangeCount) + kernel.argumentBytes;
  char* payload = size <= sizeof small ? small : mc_alloc_aligned(16, size);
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
