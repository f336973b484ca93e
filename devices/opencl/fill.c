/* Fills with patterns of up to 16 bytes. The core makes strided copies of the others. */
#include "devices/opencl/kernels.h"
#include "devices/opencl/queue.h"

/* PoCL fills on one core, a pattern at a time. */
enum { MIN_KERNEL_BYTES = 4 << 20, SHARE = 256 << 10 };

static megcoreStatus_t start_fill(cl_command_queue queue, const void* request, cl_event* event) {
  const megcoreBackendFill_t* fill = request;
  return mc_cl_check(
      clEnqueueFillBuffer(queue, fill->dst.allocation, fill->pattern, fill->patternSize,
                          fill->dst.offset, fill->size, 0, NULL, event),
      "clEnqueueFillBuffer");
}

static megcoreStatus_t launch_fill(mc_cl_device* device, void* queue, mc_cl_function* kernel,
                                   const megcoreBackendFill_t* fill) {
  cl_uchar16 pattern;
  for (size_t i = 0; i < sizeof pattern; ++i)
    pattern.s[i] = ((const cl_uchar*)fill->pattern)[i % fill->patternSize];
  const cl_ulong bytes = fill->size;
  const cl_ulong share = SHARE;
  const megcoreBackendArgument_t arguments[] = {{.memory = fill->dst},
                                                {.value = &bytes, .size = sizeof bytes},
                                                {.value = &share, .size = sizeof share},
                                                {.value = &pattern, .size = sizeof pattern}};
  const megcoreBackendLaunch_t launch = {.function = kernel,
                                         .grid = {(uint32_t)(bytes / share + 1), 1, 1},
                                         .block = {1, 1, 1},
                                         .arguments = arguments,
                                         .argumentCount = sizeof arguments / sizeof *arguments};
  return mc_cl_launch(device, queue, &launch);
}

static megcoreStatus_t enqueue_fill(void* opened, void* queue, const megcoreBackendFill_t* fill) {
  mc_cl_device* device = opened;
  mc_cl_function* kernel = NULL;
  if (device->serial_tile != 0 && fill->size >= MIN_KERNEL_BYTES &&
      mc_cl_own_kernel(device, MC_CL_FILL, &kernel) == megcoreSuccess) {
    return launch_fill(device, queue, kernel, fill);
  }
  return mc_cl_submit(device, queue, start_fill, fill);
}

static megcoreStatus_t fill_now(void* device, const megcoreBackendFill_t* fill,
                                const megcoreParallel_t* parallel) {
  (void)parallel;
  return enqueue_fill(device, NULL, fill);
}

void mc_cl_add_fill_slots(megcoreBackend_t* table) {
  table->fill = fill_now;
  table->enqueueFill = enqueue_fill;
}
