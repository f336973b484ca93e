/* Our declaration of DLPack's layout, against DLPack's own header where that is installed. */
#include <megcore.h>
#include <stdio.h>

#include "megcore/api/compose/dlpack_abi.h"
#include "tests/unit/sim_check.h"

#ifdef MEGCORE_HAVE_DLPACK_H
#include <dlpack/dlpack.h>

#define SAME_FIELD(ours, theirs)                                                              \
  _Static_assert(                                                                             \
      offsetof(mc_dl_tensor, ours) == offsetof(DLManagedTensorVersioned, theirs) &&           \
          sizeof(((mc_dl_tensor*)0)->ours) == sizeof(((DLManagedTensorVersioned*)0)->theirs), \
      #ours)
#define SAME_VALUE(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)

SAME_FIELD(major, version.major);
SAME_FIELD(minor, version.minor);
SAME_FIELD(manager, manager_ctx);
SAME_FIELD(deleter, deleter);
SAME_FIELD(flags, flags);
SAME_FIELD(data, dl_tensor.data);
SAME_FIELD(device_type, dl_tensor.device.device_type);
SAME_FIELD(device_id, dl_tensor.device.device_id);
SAME_FIELD(rank, dl_tensor.ndim);
SAME_FIELD(type_code, dl_tensor.dtype.code);
SAME_FIELD(type_bits, dl_tensor.dtype.bits);
SAME_FIELD(type_lanes, dl_tensor.dtype.lanes);
SAME_FIELD(shape, dl_tensor.shape);
SAME_FIELD(strides, dl_tensor.strides);
SAME_FIELD(byte_offset, dl_tensor.byte_offset);
SAME_VALUE(sizeof(mc_dl_tensor), sizeof(DLManagedTensorVersioned));
SAME_VALUE(MC_DL_MAJOR, DLPACK_MAJOR_VERSION);
SAME_VALUE(MC_DL_CPU, kDLCPU);
SAME_VALUE(MC_DL_CUDA, kDLCUDA);
SAME_VALUE(MC_DL_CUDA_HOST, kDLCUDAHost);
SAME_VALUE(MC_DL_CUDA_MANAGED, kDLCUDAManaged);
SAME_VALUE(MC_DL_OPENCL, kDLOpenCL);
SAME_VALUE(MC_DL_ROCM, kDLROCM);
SAME_VALUE(MC_DL_ROCM_HOST, kDLROCMHost);
SAME_VALUE(MC_DL_EXTENSION, kDLExtDev);
SAME_VALUE(MC_DL_READ_ONLY, DLPACK_FLAG_BITMASK_READ_ONLY);
#ifdef DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED
SAME_VALUE(MC_DL_PADDED, DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);
#endif
#endif

int main(void) {
  float values[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const megcoreTensorLayout_t transposed = {.structSize = sizeof transposed,
                                            .typeCode = 2,
                                            .typeBits = 32,
                                            .rank = 2,
                                            .shape = (const int64_t[]){3, 2},
                                            .strides = (const int64_t[]){1, 3}};
  megcoreDeviceHandle_t cpu = NULL;
  megcoreBuffer_t buffer = NULL;
  struct DLManagedTensorVersioned* tensor = NULL;
  CHECK(megcoreOpenDevice(&cpu, "cpu") == megcoreSuccess);
  CHECK(megcoreAdoptBuffer(&buffer, cpu, values, sizeof values, NULL, NULL) == megcoreSuccess);
  CHECK(megcoreExportDLPack(&tensor, buffer, &transposed) == megcoreSuccess);
#ifdef MEGCORE_HAVE_DLPACK_H
  const DLTensor* view = &tensor->dl_tensor;
  CHECK(view->device.device_type == kDLCPU && view->dtype.code == kDLFloat);
#else
  const mc_dl_tensor* view = (const mc_dl_tensor*)tensor;
  puts("Not compared with dlpack.h: set DLPACK_HOME to a prefix that has DLPack 1.x.");
#endif
  CHECK(((const float*)view->data)[2 * view->strides[0] + view->strides[1]] == 6);
  ((mc_dl_tensor*)tensor)->deleter(tensor);
  CHECK(megcoreDestroyBuffer(buffer) == megcoreSuccess);
  CHECK(megcoreDestroyDeviceHandle(cpu) == megcoreSuccess);
  return 0;
}
