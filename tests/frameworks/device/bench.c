/* The C calls that bench.py compares PyTorch with, each repeated `count` times. */
#include <megcore.h>

MEGCORE_API megcoreStatus_t copy_pageable(megcoreComputingHandle_t queue, void* dst,
                                          const void* src, size_t bytes, megcoreMemcpyKind_t kind,
                                          int count);
MEGCORE_API megcoreStatus_t allocate_and_free(megcoreComputingHandle_t queue, size_t bytes,
                                              int count);

megcoreStatus_t copy_pageable(megcoreComputingHandle_t queue, void* dst, const void* src,
                              size_t bytes, megcoreMemcpyKind_t kind, int count) {
  megcoreStatus_t status = megcoreSuccess;
  /* The host's side is pageable, so each copy is complete on return. */
  while (count-- > 0 && status == megcoreSuccess) {
    status = megcoreMemcpy(queue, dst, src, bytes, kind);
  }
  return status;
}

megcoreStatus_t allocate_and_free(megcoreComputingHandle_t queue, size_t bytes, int count) {
  megcoreStatus_t status = megcoreSuccess;
  while (count-- > 0 && status == megcoreSuccess) {
    void* address = NULL;
    status = megcoreMallocAsync(queue, &address, bytes);
    if (status == megcoreSuccess) status = megcoreFreeAsync(queue, address);
  }
  return status;
}
