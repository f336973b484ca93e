/* Mixing megcore with CUDA calls, in MegEngine's terms. Header-only, and valid as C11 and C++14.
 *
 * A null stream asks for a new one that the handle owns. Any other is borrowed; for the default
 * stream, pass cudaStreamLegacy. */
#ifndef MEGCORE_CUDA_H_
#define MEGCORE_CUDA_H_

#include "megcore.h"
#include "megcore_detail.h"

/* MegEngine's clients rely on getting the runtime API. Without it, a stream is all we need. */
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
typedef struct CUstream_st* cudaStream_t;
#endif

/* A borrowed stream must outlive the handle. cudaStreamPerThread is refused, since any thread may
 * use a handle. A stream of another context on the same device works, but megcoreLaunch on it gives
 * megcoreErrorUnsupported, since modules belong to the primary context. */
MEGCORE_DETAIL_INLINE megcoreStatus_t megcoreCreateComputingHandleWithCUDAStream(
    megcoreComputingHandle_t* computing, megcoreDeviceHandle_t device, unsigned flags,
    cudaStream_t stream) {
  return megcoreDetailWrapStream(computing, device, flags, stream, megcorePlatformCUDA,
                                 "megcoreCreateComputingHandleWithCUDAStream: not a CUDA device");
}

/* Borrowed. Work put on the stream stays in order with megcore's. */
MEGCORE_DETAIL_INLINE megcoreStatus_t megcoreGetCUDAStream(megcoreComputingHandle_t computing,
                                                           cudaStream_t* stream) {
  if (stream == NULL) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreGetCUDAStream: `stream` is null");
  }
  megcoreNativeQueue_t native = {NULL, NULL};
  const megcoreStatus_t status =
      megcoreDetailGetQueue(computing, &native, megcorePlatformCUDA,
                            "megcoreGetCUDAStream: not a handle of a CUDA device");
  if (status == megcoreSuccess) *stream = (cudaStream_t)native.stream;
  return status;
}

#ifdef __cplusplus
namespace megcore {

struct CudaContext {
  cudaStream_t stream = nullptr;
  AsyncErrorInfo* error_info = nullptr;  // the client's own; may be null

  CudaContext() = default;
  CudaContext(cudaStream_t ownStream, AsyncErrorInfo* ownErrorInfo)
      : stream(ownStream), error_info(ownErrorInfo) {}
};

namespace detail {
constexpr const char* cudaErrorInfoKey() {
  return "megcore.cuda.error_info.1";
}
}  // namespace detail

inline megcoreStatus_t createComputingHandleWithCUDAContext(megcoreComputingHandle_t* computing,
                                                            megcoreDeviceHandle_t device,
                                                            unsigned flags,
                                                            const CudaContext& context) {
  if (computing == nullptr || context.error_info == nullptr) {
    return megcoreCreateComputingHandleWithCUDAStream(computing, device, flags, context.stream);
  }
  megcoreComputingHandle_t made = nullptr;
  const megcoreStatus_t status =
      megcoreCreateComputingHandleWithCUDAStream(&made, device, flags, context.stream);
  if (status != megcoreSuccess) return status;
  return detail::finishWith(computing, made, detail::cudaErrorInfoKey(), context.error_info);
}

// With the stream filled in, also if the handle created it.
inline megcoreStatus_t getCUDAContext(megcoreComputingHandle_t computing, CudaContext* context) {
  cudaStream_t stream = nullptr;
  megcoreStatus_t status = megcoreGetCUDAStream(computing, context ? &stream : nullptr);
  if (status != megcoreSuccess || !context) return status;
  void* errorInfo = nullptr;
  status = megcoreGetAttachment(computing, detail::cudaErrorInfoKey(), &errorInfo);
  if (status == megcoreSuccess) *context = {stream, static_cast<AsyncErrorInfo*>(errorInfo)};
  return status;
}

}  // namespace megcore
#endif

#endif /* MEGCORE_CUDA_H_ */
