#include "devices/cuda/addresses.h"

#include <stdatomic.h>

/* For the process, since registered memory serves every device. */
static atomic_bool has_aliases;

void mc_cuda_expect_aliases(void) {
  has_aliases = true;
}

/* Pageable memory has no other address. */
static CUdeviceptr alias_of_byte(CUdeviceptr host) {
  CUpointer_attribute which = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
  CUdeviceptr alias = 0;
  void* result = &alias;
  const CUresult code = mc_cu.cuPointerGetAttributes(1, &which, &result, host);
  return code == CUDA_SUCCESS && alias != 0 ? alias : host;
}

CUdeviceptr mc_cuda_alias(CUdeviceptr host, size_t size) {
  if (!has_aliases) return host;
  const CUdeviceptr first = alias_of_byte(host);
  return alias_of_byte(host + size - 1) == first + size - 1 ? first : 0;
}

bool mc_cuda_is_managed(CUdeviceptr address) {
  CUpointer_attribute which = CU_POINTER_ATTRIBUTE_IS_MANAGED;
  unsigned managed = 0;
  void* result = &managed;
  return mc_cu.cuPointerGetAttributes(1, &which, &result, address) == CUDA_SUCCESS && managed != 0;
}
