/* The binary layout of a DLPack 1.x tensor. Valid as C and C++, for the test that compares it with
 * DLPack's own header. */
#pragma once

#include <stdint.h>

struct DLManagedTensorVersioned;

/* The minor version is the first with the padded flag. */
enum { MC_DL_MAJOR = 1, MC_DL_MINOR = 1 };

enum {
  MC_DL_CPU = 1,
  MC_DL_CUDA = 2,
  MC_DL_CUDA_HOST = 3,
  MC_DL_OPENCL = 4,
  MC_DL_ROCM = 10,
  MC_DL_ROCM_HOST = 11,
  MC_DL_EXTENSION = 12,
  MC_DL_CUDA_MANAGED = 13,
};

enum {
  MC_DL_READ_ONLY = 1 << 0,
  MC_DL_PADDED = 1 << 2, /* elements that do not fill their last byte are not packed */
};

typedef struct {
  uint32_t major;
  uint32_t minor;
  void* manager;
  void (*deleter)(struct DLManagedTensorVersioned* self);
  uint64_t flags;
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  uint8_t type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
} mc_dl_tensor;
