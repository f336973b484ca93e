/* Reductions within the device. */
#include "devices/opencl/kernels.h"

enum { SHARE = 16 << 10, SERIAL_SHARE = 256 << 10 }; /* bytes for a group, at least */

/* Minima and maxima compare bits, and so need nothing of the device's arithmetic. */
static cl_device_fp_config needs_of(const megcoreBackendReduce_t* reduce) {
  if (reduce->reduction != megcoreReduceSum || reduce->type > megcoreElementBFloat16) return 0;
  return CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN |
         (reduce->type == megcoreElementFloat16 ? 0 : CL_FP_DENORM);
}

static megcoreStatus_t enqueue_reduce(void* opened, void* queue,
                                      const megcoreBackendReduce_t* reduce) {
  mc_cl_device* device = opened;
  if ((needs_of(reduce) & ~device->arithmetic) != 0) {
    return mc_cl_services->fail(megcoreErrorUnsupported,
                                "the device's sums lack subnormals, infinities or even rounding");
  }
  mc_cl_function* kernel = NULL;
  const megcoreStatus_t status = mc_cl_own_kernel(device, MC_CL_REDUCE, &kernel);
  if (status != megcoreSuccess) return status;
  const cl_ulong bytes = reduce->size;
  cl_ulong share = device->serial_tile != 0 ? SERIAL_SHARE : SHARE;
  while (bytes / share >= kernel->info.maxGrid[0]) share *= 2;
  const cl_uint type = reduce->type;
  const cl_uint reduction = reduce->reduction;
  const megcoreBackendArgument_t arguments[] = {{.memory = reduce->dst},
                                                {.memory = reduce->src},
                                                {.value = &bytes, .size = sizeof bytes},
                                                {.value = &share, .size = sizeof share},
                                                {.value = &type, .size = sizeof type},
                                                {.value = &reduction, .size = sizeof reduction}};
  const megcoreBackendLaunch_t launch = {.function = kernel,
                                         .grid = {(uint32_t)(bytes / share + 1), 1, 1},
                                         .block = {mc_cl_group_size(device, kernel), 1, 1},
                                         .arguments = arguments,
                                         .argumentCount = sizeof arguments / sizeof *arguments};
  return mc_cl_launch(device, queue, &launch);
}

void mc_cl_add_reduce_slots(megcoreBackend_t* table) {
  table->enqueueReduce = enqueue_reduce;
}
