/* Passing buffers to and from other libraries as DLPack 1.x tensors, with no copy. Include
 * <dlpack/dlpack.h> before this, after it, or not at all.
 *
 * DLPack carries no order. Declare the other library's use (megcoreUseBuffer) on a handle that
 * wraps its stream, or on an inline CPU handle if it works on the host. */
#ifndef MEGCORE_DLPACK_H_
#define MEGCORE_DLPACK_H_

#include "megcore_buffer.h"
#include "megcore_copy_types.h" /* MEGCORE_MAX_TENSOR_RANK */

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;

/* Where a tensor's elements lie in a buffer, in DLPack's terms. */
typedef struct {
  size_t structSize;
  uint8_t typeCode; /* a DLDataTypeCode: 0 int, 1 unsigned, 2 float, ... */
  uint8_t typeBits;
  uint16_t typeLanes; /* 0 means 1 */
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements, of any sign; null means compact and row-major */
  size_t byteOffset;      /* of the element whose indices are all 0 */
  uint64_t flags;         /* DLPACK_FLAG_BITMASK_*: 1 is read-only */
} megcoreTensorLayout_t;

/* A tensor that holds a reference to the buffer until its deleter is called, on any thread. Every
 * element must lie within the buffer. Host memory, pinned or not, is kDLCPU; CUDA, ROCm and OpenCL
 * memory have their own device types, and that of any other backend is kDLExtDev. */
MEGCORE_API megcoreStatus_t megcoreExportDLPack(struct DLManagedTensorVersioned** tensor,
                                                megcoreBuffer_t buffer,
                                                const megcoreTensorLayout_t* layout);

/* Adopts the memory that the tensor's elements span, with its deleter as the release callback. The
 * tensor must be on `device`, or pinned for it; if refused, it stays the caller's. `layout` may be
 * null, and its arrays are valid until this buffer is destroyed.
 *
 * One of megcore's own tensors becomes a view of the buffer that it came from. Any other OpenCL
 * tensor is refused with megcoreErrorUnsupported. CUDA also takes kDLCUDAManaged, and a kDLExtDev
 * tensor works if the backend takes its address in a copy. */
MEGCORE_API megcoreStatus_t megcoreImportDLPack(megcoreBuffer_t* buffer,
                                                megcoreDeviceHandle_t device,
                                                struct DLManagedTensorVersioned* tensor,
                                                megcoreTensorLayout_t* layout);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_DLPACK_H_ */
