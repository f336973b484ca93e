/* Value writes and waits, reductions and prefetching. */
#include "devices/cuda/addresses.h"
#include "devices/cuda/kernels.h"
#include "devices/cuda/queue.h"
#include "devices/cuda/reach.h"
#include "devices/cuda/reduce_kernel.h"
#include "hal/host/reduce.h"

/* 0 for managed memory, which the driver's value operations do not take. */
static CUdeviceptr word_of(const megcoreBackendValue_t* value) {
  const CUdeviceptr address = mc_cuda_address(value->word);
  if (value->onHost) return mc_cuda_alias(address, sizeof value->value);
  return mc_cuda_is_managed(address) ? 0 : address;
}

static CUresult start_write(const megcoreBackendValue_t* value, CUstream stream) {
  const CUdeviceptr word = word_of(value);
  if (word == 0) return CUDA_ERROR_NOT_SUPPORTED;
  return mc_cu.cuStreamWriteValue64_v2(stream, word, value->value, 0);
}

static CUresult write_now(const mc_cuda_device* device, const megcoreBackendValue_t* value) {
  const CUresult code = start_write(value, device->service);
  return code == CUDA_SUCCESS ? mc_cu.cuStreamSynchronize(device->service) : code;
}

static megcoreStatus_t check(CUresult code, const char* what) {
  if (code != CUDA_ERROR_NOT_SUPPORTED) return mc_cuda_check(code, what);
  return mc_cuda_services->fail(megcoreErrorUnsupported, "this GPU or driver lacks that %s", what);
}

static megcoreStatus_t write_value(void* device, void* target, const megcoreBackendValue_t* value) {
  const mc_cuda_queue* queue = target;
  CUresult code;
  if (queue != NULL) {
    if (mc_cuda_is_capturing(queue)) return mc_cuda_decline_capture("a value write");
    MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue), start_write(value, queue->stream));
  } else {
    MC_CUDA_IN(code, mc_cuda_bind_device(device), write_now(device, value));
  }
  return check(code, "cuStreamWriteValue64");
}

static CUresult start_wait(const mc_cuda_queue* queue, CUdeviceptr word,
                           const megcoreBackendValue_t* value) {
  static const unsigned flags[] = {[megcoreWaitAtLeast] = CU_STREAM_WAIT_VALUE_GEQ,
                                   [megcoreWaitEqual] = CU_STREAM_WAIT_VALUE_EQ,
                                   [megcoreWaitAnyBitSet] = CU_STREAM_WAIT_VALUE_AND,
                                   [megcoreWaitAnyBitClear] = CU_STREAM_WAIT_VALUE_NOR};
  const unsigned flag = flags[value->condition];
  /* NOR takes the bits to ignore. */
  const uint64_t operand = flag == CU_STREAM_WAIT_VALUE_NOR ? ~value->value : value->value;
  return mc_cu.cuStreamWaitValue64_v2(queue->stream, word, operand, flag);
}

static megcoreStatus_t enqueue_value_wait(void* device, void* queue,
                                          const megcoreBackendValue_t* value) {
  if (mc_cuda_is_capturing(queue)) return mc_cuda_decline_capture("a value wait");
  const mc_cuda_binding binding = mc_cuda_bind_queue(device, queue);
  if (binding.code != CUDA_SUCCESS) return mc_cuda_fail(binding.code, "cuCtxPushCurrent");
  const CUdeviceptr word = word_of(value);
  const CUresult code = word != 0 ? start_wait(queue, word, value) : CUDA_SUCCESS;
  mc_cuda_unbind(binding);
  if (word == 0) {
    return mc_cuda_services->fail(
        megcoreErrorUnsupported,
        "CUDA has no value waits on managed memory; keep the word in device or pinned memory");
  }
  return check(code, "cuStreamWaitValue64");
}

/* The kernel touches memory at `one`, and at `other` unless that is null. */
static CUresult start_kernel(const mc_cuda_device* device, const mc_cuda_queue* queue,
                             mc_cuda_kernel kernel, uint64_t blocks, const void* job,
                             megcoreNativeMemory_t one, const megcoreNativeMemory_t* other) {
  if (queue->context != device->context || !mc_cuda_kernel_reaches(device, one) ||
      (other != NULL && !mc_cuda_kernel_reaches(device, *other))) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  const CUresult code = mc_cuda_launch(device, kernel, blocks, job, queue->stream);
  return mc_cuda_can_do_without(code) ? CUDA_ERROR_NOT_SUPPORTED : code;
}

static megcoreStatus_t enqueue_reduce(void* device, void* queue,
                                      const megcoreBackendReduce_t* reduce) {
  mc_reduce_job job = {.dst = mc_cuda_pointer(mc_cuda_address(reduce->dst)),
                       .src = mc_cuda_pointer(mc_cuda_address(reduce->src)),
                       .size = reduce->size,
                       .element_size = (uint32_t)mc_element_size(reduce->type)};
  mc_reduce_prepare(&job, reduce->type, reduce->reduction);
  const uint64_t blocks = (job.size - 1) / MC_REDUCE_BLOCK_BYTES + 1;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue),
             start_kernel(device, queue, MC_CUDA_REDUCE, blocks, &job, reduce->src, &reduce->dst));
  return check(code, "reduction kernel");
}

/* Everything that reads a GPU's memory goes through its L2 cache, so there is nothing to flush. */
static megcoreStatus_t control_cache(void* device, void* queue, megcoreNativeMemory_t memory,
                                     size_t size, megcoreCacheAction_t action) {
  if (action != megcoreCachePrefetch || queue == NULL) return megcoreSuccess;
  const CUdeviceptr address = mc_cuda_address(memory);
  const size_t skipped = address % MC_KERNEL_SECTOR;
  mc_prefetch_job job = {.src = mc_cuda_pointer(address), .size = size};
  const uint64_t blocks = (skipped + size - 1) / MC_KERNEL_SECTOR / MC_KERNEL_THREADS + 1;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue),
             start_kernel(device, queue, MC_CUDA_PREFETCH, blocks, &job, memory, NULL));
  return code == CUDA_ERROR_NOT_SUPPORTED ? megcoreSuccess : mc_cuda_check(code, "prefetch kernel");
}

void mc_cuda_add_stream_operation_slots(megcoreBackend_t* table) {
  table->writeValue = write_value;
  table->enqueueValueWait = enqueue_value_wait;
  table->enqueueReduce = enqueue_reduce;
  table->controlCache = control_cache;
}
