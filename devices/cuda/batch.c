/* Batches of copies, by our kernel or by the driver's call. */
#include "devices/cuda/addresses.h"
#include "devices/cuda/batch_kernel.h"
#include "devices/cuda/kernels.h"
#include "devices/cuda/queue.h"
#include "devices/cuda/reach.h"
#include "hal/host/alloc.h"

/* Enough loads in flight for the link to the host, with most of the GPU left to other work. */
enum { BLOCKS_ACROSS = 128 };

_Static_assert(sizeof(mc_batch_job) <= 4096 && sizeof(mc_large_batch_job) <= 32764,
               "the driver's limits on arguments");

/* Across the link, the copy engines are better at large pieces and need no cores, but each piece
 * costs them much. The figures for uploads are the crossovers that vLLM has published for an H100
 * and an A30, and the others are estimates. cuda_bench's Scattered rows time each way. */
static bool kernel_pays(const megcoreBackendCopy_t* copies, size_t count, bool driver_can) {
  if (count < 2) return false;
  if (copies->kind == megcoreMemcpyDeviceToDevice) return true;
  size_t bytes = 0;
  for (size_t i = 0; i < count; ++i) bytes += copies[i].size;
  const size_t mean_kib = bytes / count / 1024;
  if (!driver_can) return mean_kib < 256;
  if (count < 32) return false;
  if (copies->kind == megcoreMemcpyDeviceToHost) return mean_kib < 16;
  return mean_kib < (count < 128 ? 28 : 64);
}

static CUresult launch_pieces(const mc_cuda_device* device, mc_large_batch_job* job,
                              const mc_piece* end, megcoreMemcpyKind_t kind, CUstream stream) {
  const size_t count = (size_t)(end - job->pieces);
  const bool is_capped = kind != megcoreMemcpyDeviceToDevice && count > BLOCKS_ACROSS;
  job->count = count;
  return mc_cuda_launch(device, count > MC_BATCH_PIECES ? MC_CUDA_LARGE_BATCH : MC_CUDA_BATCH,
                        is_capped ? BLOCKS_ACROSS : count, job, stream);
}

/* Launches whenever the job is full, so the GPU works while the next is made. */
static CUresult start_kernels(const mc_cuda_device* device, const megcoreBackendCopy_t* copies,
                              size_t count, mc_large_batch_job* job, CUstream stream) {
  const bool is_large = device->kernels[MC_CUDA_LARGE_BATCH] != NULL;
  const mc_piece* const end = job->pieces + (is_large ? MC_LARGE_BATCH_PIECES : MC_BATCH_PIECES);
  mc_piece* next = job->pieces;
  mc_cuda_reach dsts = {0};
  mc_cuda_reach srcs = {0};
  for (const megcoreBackendCopy_t* copy = copies; copy < copies + count; ++copy) {
    size_t left = copy->size;
    CUdeviceptr dst = mc_cuda_kernel_address(device, &dsts, copy->dst, left);
    CUdeviceptr src = mc_cuda_kernel_address(device, &srcs, copy->src, left);
    if (dst == 0 || src == 0 || ((dst | src) + left) >> MC_PIECE_ADDRESS_BITS != 0) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    for (;; left -= MC_PIECE_MAX_BYTES, dst += MC_PIECE_MAX_BYTES, src += MC_PIECE_MAX_BYTES) {
      *next++ = mc_piece_of(dst, src, left < MC_PIECE_MAX_BYTES ? left : MC_PIECE_MAX_BYTES);
      if (next == end) {
        const CUresult code = launch_pieces(device, job, next, copies->kind, stream);
        if (code != CUDA_SUCCESS) return code;
        next = job->pieces;
      }
      if (left <= MC_PIECE_MAX_BYTES) break;
    }
  }
  return next > job->pieces ? launch_pieces(device, job, next, copies->kind, stream) : CUDA_SUCCESS;
}

/* After a refusal some of the copies may have started. Doing those again does no harm. */
static CUresult by_kernel(const mc_cuda_device* device, const megcoreBackendCopy_t* copies,
                          size_t count, CUstream stream) {
  mc_large_batch_job* job = mc_alloc_aligned(sizeof(mc_piece), sizeof *job);
  if (job == NULL) return CUDA_ERROR_NOT_SUPPORTED;
  const CUresult code = start_kernels(device, copies, count, job, stream);
  mc_free(job);
  return mc_cuda_can_do_without(code) ? CUDA_ERROR_NOT_SUPPORTED : code;
}

static CUdeviceptr batch_address(megcoreNativeMemory_t memory, size_t size, bool on_host) {
  return on_host ? mc_cuda_alias(mc_cuda_address(memory), size) : mc_cuda_address(memory);
}

/* `dsts` has room for the driver's three arrays. */
static CUresult start_batch(const megcoreBackendCopy_t* copies, size_t count, CUdeviceptr* dsts,
                            CUstream stream) {
  CUdeviceptr* srcs = dsts + count;
  size_t* sizes = (size_t*)(srcs + count);
  for (size_t i = 0; i < count; ++i) {
    sizes[i] = copies[i].size;
    dsts[i] = batch_address(copies[i].dst, sizes[i], copies[i].kind == megcoreMemcpyDeviceToHost);
    srcs[i] = batch_address(copies[i].src, sizes[i], copies[i].kind == megcoreMemcpyHostToDevice);
    if (dsts[i] == 0 || srcs[i] == 0) return CUDA_ERROR_NOT_SUPPORTED;
  }
  CUmemcpyAttributes for_all = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
  size_t first = 0;
  return mc_cu.cuMemcpyBatchAsync_v2(dsts, srcs, sizes, count, &for_all, &first, 1, stream);
}

static CUresult by_driver(const megcoreBackendCopy_t* copies, size_t count, CUstream stream) {
  CUdeviceptr* arrays =
      mc_alloc_aligned(sizeof *arrays, count * (2 * sizeof *arrays + sizeof(size_t)));
  if (arrays == NULL) return CUDA_ERROR_NOT_SUPPORTED;
  const CUresult code = start_batch(copies, count, arrays, stream);
  mc_free(arrays);
  return code;
}

/* If we declined, the core would also repeat the earlier parts of a long batch in this way. */
static CUresult one_by_one(const megcoreBackendCopy_t* copies, size_t count, CUstream stream) {
  CUresult code = CUDA_SUCCESS;
  for (size_t i = 0; i < count && code == CUDA_SUCCESS; ++i) {
    code = mc_cuda_start_copy(&copies[i], stream);
  }
  return code;
}

/* The driver's call takes no default stream, and a capture would leave it out. */
static bool driver_takes_batches(const mc_cuda_queue* queue) {
  return mc_cu.cuMemcpyBatchAsync_v2 != NULL &&
         (queue == NULL ||
          ((uintptr_t)queue->stream > MC_CU_STREAM_LEGACY && !mc_cuda_is_capturing(queue)));
}

static megcoreStatus_t copy_batch(void* opened, void* target, const megcoreBackendCopy_t* copies,
                                  size_t count) {
  mc_cuda_device* device = opened;
  const mc_cuda_queue* queue = target;
  const bool driver_can = driver_takes_batches(queue);
  const bool kernel_can =
      device->has_kernels && (queue == NULL || queue->context == device->context);
  const mc_cuda_submission call = mc_cuda_begin(device, queue);
  CUresult code = call.binding.code;
  if (code == CUDA_SUCCESS) {
    code = kernel_can && kernel_pays(copies, count, driver_can)
               ? by_kernel(device, copies, count, call.stream)
               : CUDA_ERROR_NOT_SUPPORTED;
    if (code == CUDA_ERROR_NOT_SUPPORTED && driver_can)
      code = by_driver(copies, count, call.stream);
    if (code == CUDA_ERROR_NOT_SUPPORTED) code = one_by_one(copies, count, call.stream);
  }
  return mc_cuda_check(mc_cuda_end(&call, code), "a batch of copies");
}

void mc_cuda_add_batch_slots(megcoreBackend_t* table) {
  table->copyBatch = copy_batch;
}
