/* 2D copies and the strided kernels. */
#include "devices/cuda/kernels.h"
#include "devices/cuda/queue.h"
#include "devices/cuda/reach.h"
#include "hal/layout/plan.h"

static megcoreStatus_t decline(const char* reason) {
  return mc_cuda_services->fail(megcoreErrorUnsupported, "%s", reason);
}

static megcoreStatus_t copy_2d(void* device, void* queue, const megcoreBackendCopy2D_t* copy) {
  const CUdeviceptr dst = mc_cuda_address(copy->first.dst);
  const CUdeviceptr src = mc_cuda_address(copy->first.src);
  CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                        .srcDevice = src,
                        .srcPitch = copy->srcPitch,
                        .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                        .dstDevice = dst,
                        .dstPitch = copy->dstPitch,
                        .WidthInBytes = copy->first.size,
                        .Height = copy->height};
  if (copy->first.kind == megcoreMemcpyHostToDevice) {
    rows.srcMemoryType = CU_MEMORYTYPE_HOST;
    rows.srcHost = mc_cuda_pointer(src);
  } else {
    rows.dstMemoryType = CU_MEMORYTYPE_HOST;
    rows.dstHost = mc_cuda_pointer(dst);
  }
  const mc_cuda_submission call = mc_cuda_begin(device, queue);
  CUresult code = call.binding.code;
  if (code == CUDA_SUCCESS) code = mc_cu.cuMemcpy2DAsync_v2(&rows, call.stream);
  return mc_cuda_check(mc_cuda_end(&call, code), "cuMemcpy2DAsync");
}

typedef struct {
  const mc_cuda_device* device;
  CUstream stream;
  CUresult code;
} launcher;

static megcoreStatus_t launch(void* user, mc_move_kernel kernel, const mc_move_job* job) {
  launcher* on = user;
  on->code = mc_cuda_launch(on->device, kernel == MC_MOVE_ROWS ? MC_CUDA_ROWS : MC_CUDA_TILES,
                            job->blocks, job, on->stream);
  return on->code == CUDA_SUCCESS ? megcoreSuccess : megcoreErrorBackend;
}

static CUresult start_kernels(const mc_cuda_device* device, const megcoreBackendStrided_t* copy,
                              CUstream stream) {
  launcher on = {device, stream, CUDA_SUCCESS};
  mc_move_plan(copy, &(mc_move_device){.launch = launch, .user = &on});
  return on.code;
}

static megcoreStatus_t copy_strided(void* opened, void* target,
                                    const megcoreBackendStrided_t* copy) {
  mc_cuda_device* device = opened;
  const mc_cuda_queue* queue = target;
  if (queue != NULL && queue->context != device->context)
    return decline("the stream is another context's");
  const mc_cuda_submission call = mc_cuda_begin(device, queue);
  CUresult code = call.binding.code;
  if (code == CUDA_SUCCESS && copy->foreign &&
      !(mc_cuda_kernel_reaches(device, copy->dst) && mc_cuda_kernel_reaches(device, copy->src))) {
    code = CUDA_ERROR_NOT_SUPPORTED;
  }
  if (code == CUDA_SUCCESS) code = start_kernels(device, copy, call.stream);
  const bool declined = mc_cuda_can_do_without(code);
  code = mc_cuda_end(&call, code);
  return declined ? decline("the strided kernel cannot run")
                  : mc_cuda_check(code, "the strided kernel");
}

void mc_cuda_add_strided_slots(megcoreBackend_t* table) {
  table->copy2D = copy_2d;
  table->copyStrided = copy_strided;
}
