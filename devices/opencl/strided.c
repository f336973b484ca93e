/* 2D copies between host and device, and the strided kernels for those within it. */
#include "devices/opencl/kernels.h"
#include "devices/opencl/queue.h"
#include "hal/layout/plan.h"

static megcoreStatus_t start_2d(cl_command_queue queue, const void* request, cl_event* event) {
  const megcoreBackendCopy2D_t* copy = request;
  const bool upload = copy->first.kind == megcoreMemcpyHostToDevice;
  const megcoreNativeMemory_t buffer = upload ? copy->first.dst : copy->first.src;
  const megcoreNativeMemory_t host = upload ? copy->first.src : copy->first.dst;
  const size_t origin[] = {buffer.offset, 0, 0};
  const size_t host_origin[] = {0, 0, 0};
  const size_t region[] = {copy->first.size, copy->height, 1};
  char* address = (char*)host.allocation + host.offset;
  const cl_int code = upload ? clEnqueueWriteBufferRect(queue, buffer.allocation, CL_FALSE, origin,
                                                        host_origin, region, copy->dstPitch, 0,
                                                        copy->srcPitch, 0, address, 0, NULL, event)
                             : clEnqueueReadBufferRect(queue, buffer.allocation, CL_FALSE, origin,
                                                       host_origin, region, copy->srcPitch, 0,
                                                       copy->dstPitch, 0, address, 0, NULL, event);
  /* As from a driver that wants the last row's whole pitch inside the buffer. */
  if (code == CL_INVALID_VALUE)
    return mc_cl_services->fail(megcoreErrorUnsupported, "the rectangle was refused");
  return mc_cl_check(code, upload ? "clEnqueueWriteBufferRect" : "clEnqueueReadBufferRect");
}

static megcoreStatus_t copy_2d(void* device, void* queue, const megcoreBackendCopy2D_t* copy) {
  return mc_cl_submit(device, queue, start_2d, copy);
}

typedef struct {
  mc_cl_device* device;
  void* queue;
  const megcoreBackendStrided_t* copy;
} strided_call;

static megcoreStatus_t launch_job(void* user, mc_move_kernel kind, const mc_move_job* job) {
  const strided_call* call = user;
  mc_cl_function* kernel = NULL;
  const megcoreStatus_t status =
      mc_cl_own_kernel(call->device, kind == MC_MOVE_ROWS ? MC_CL_ROWS : MC_CL_TILES, &kernel);
  if (status != megcoreSuccess) return status;
  const megcoreBackendArgument_t arguments[] = {{.memory = {call->copy->dst.allocation, 0}},
                                                {.memory = {call->copy->src.allocation, 0}},
                                                {.value = job, .size = sizeof *job}};
  const megcoreBackendLaunch_t launch = {.function = kernel,
                                         .grid = {job->blocks, 1, 1},
                                         .block = {mc_cl_group_size(call->device, kernel), 1, 1},
                                         .arguments = arguments,
                                         .argumentCount = sizeof arguments / sizeof *arguments};
  return mc_cl_launch(call->device, call->queue, &launch);
}

static megcoreStatus_t copy_strided(void* device, void* queue,
                                    const megcoreBackendStrided_t* copy) {
  strided_call call = {device, queue, copy};
  const mc_move_device facts = {.opaque = true,
                                /* The work-items must fit the size_t of a 32-bit device. */
                                .max_blocks = UINT32_MAX / MC_MOVE_THREADS,
                                .serial_tile = call.device->serial_tile,
                                .launch = launch_job,
                                .user = &call};
  return mc_move_plan(copy, &facts);
}

void mc_cl_add_strided_slots(megcoreBackend_t* table) {
  table->copy2D = copy_2d;
  table->copyStrided = copy_strided;
}
