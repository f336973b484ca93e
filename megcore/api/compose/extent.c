#include "megcore/api/compose/extent.h"

#include <limits.h>

#include "megcore/api/compose/dlpack_abi.h"
#include "megcore/base/error.h"
#include "megcore/base/numbers.h"

static megcoreStatus_t check(const megcoreTensorLayout_t* layout) {
  if (layout->rank < 0 || layout->rank > MEGCORE_MAX_TENSOR_RANK) {
    return mc_fail(megcoreErrorInvalidArgument, "the rank is %d; use 0 to %d", layout->rank,
                   MEGCORE_MAX_TENSOR_RANK);
  }
  if (layout->typeBits == 0) return mc_fail(megcoreErrorInvalidArgument, "the type has 0 bits");
  if (layout->rank > 0 && layout->shape == NULL) return mc_fail_null("shape");
  for (int i = 0; i < layout->rank; ++i) {
    if (layout->shape[i] < 0) {
      return mc_fail(megcoreErrorInvalidArgument, "shape[%d] is negative (%lld)", i,
                     (long long)layout->shape[i]);
    }
  }
  return megcoreSuccess;
}

/* False on overflow, here and below. */
static bool fill_strides(const megcoreTensorLayout_t* layout, int64_t* strides) {
  int64_t compact = 1;
  for (int i = layout->rank; i-- > 0;) {
    strides[i] = layout->strides != NULL ? layout->strides[i] : compact;
    if (__builtin_mul_overflow(compact, layout->shape[i], &compact) && layout->strides == NULL) {
      return false;
    }
  }
  return true;
}

static size_t whole_bytes(size_t bits) {
  return (bits + CHAR_BIT - 1) / CHAR_BIT;
}

/* In bits, since an element may be narrower than a byte. */
static bool span(const megcoreTensorLayout_t* layout, const int64_t* strides, mc_extent* extent) {
  size_t element = layout->typeBits * mc_max(layout->typeLanes, 1);
  if (layout->flags & MC_DL_PADDED) element = whole_bytes(element) * CHAR_BIT;
  int64_t ends[2] = {(int64_t)element, 0}; /* the highest and the lowest */
  for (int i = 0; i < layout->rank; ++i) {
    int64_t* end = &ends[strides[i] < 0];
    int64_t reach = 0;
    if (__builtin_mul_overflow(strides[i], layout->shape[i] - 1, &reach) ||
        __builtin_mul_overflow(reach, element, &reach) ||
        __builtin_add_overflow(*end, reach, end)) {
      return false;
    }
  }
  extent->before = whole_bytes(-(size_t)ends[1]);
  extent->size = extent->before + whole_bytes((size_t)ends[0]);
  return true;
}

megcoreStatus_t mc_extent_measure(const megcoreTensorLayout_t* layout, int64_t* strides,
                                  mc_extent* extent) {
  const megcoreStatus_t status = check(layout);
  if (status != megcoreSuccess) return status;
  bool empty = false;
  for (int i = 0; i < layout->rank; ++i) empty |= layout->shape[i] == 0;
  *extent = (mc_extent){0};
  if (fill_strides(layout, strides) && (empty || span(layout, strides, extent))) {
    return megcoreSuccess;
  }
  return mc_fail(megcoreErrorInvalidArgument, "the shape and strides overflow the address space");
}
