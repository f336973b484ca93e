/* The bytes that a tensor's elements span. */
#ifndef MEGCORE_API_COMPOSE_EXTENT_H_
#define MEGCORE_API_COMPOSE_EXTENT_H_

#include <megcore_dlpack.h>

/* Both are 0 for a tensor with no elements. */
typedef struct {
  size_t before; /* how many lie in front of the element whose indices are all 0 */
  size_t size;
} mc_extent;

/* Checks the layout, apart from its byteOffset. Fills in `strides`, which has room for the highest
 * rank, whether the layout has any or not. */
megcoreStatus_t mc_extent_measure(const megcoreTensorLayout_t* layout, int64_t* strides,
                                  mc_extent* extent);

#endif
