/* What backends share with megcore_strided.h, which is the header to include. */
#ifndef MEGCORE_COPY_TYPES_H_
#define MEGCORE_COPY_TYPES_H_

#include <stddef.h>

/* The most axes of a strided copy, and of a DLPack tensor. */
#define MEGCORE_MAX_TENSOR_RANK 64

/* One axis of a strided copy. Strides are in bytes. */
typedef struct {
  size_t size;
  ptrdiff_t dstStride;
  ptrdiff_t srcStride;
} megcoreCopyAxis_t;

#endif /* MEGCORE_COPY_TYPES_H_ */
