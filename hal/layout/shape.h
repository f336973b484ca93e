/* A copy's axes as the planners see them. */
#ifndef MEGCORE_HAL_LAYOUT_SHAPE_H_
#define MEGCORE_HAL_LAYOUT_SHAPE_H_

#include "hal/layout/plan.h"

typedef struct {
  uint64_t count;
  mc_move_place stride;
} mc_move_extent;

/* Sorted by the destination's strides, which are positive, and fused where they can be. The first
 * axis is the run that is contiguous on both sides, in units; only it can have a count of 1. */
typedef struct {
  mc_move_place start;
  uint32_t unit;
  uint32_t rank;
  mc_move_extent axes[MEGCORE_MAX_TENSOR_RANK + 2];
} mc_move_shape;

void mc_move_read_shape(const megcoreBackendStrided_t* copy, bool opaque, mc_move_shape* shape);

/* Lists the axes along which the source moves, the shortest stride first. Returns how many. */
uint32_t mc_move_source_order(const mc_move_shape* shape, uint8_t* order);

static inline uint64_t mc_move_magnitude(int64_t stride) {
  return stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}

static inline uint64_t mc_move_least(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

static inline uint64_t mc_move_parts(uint64_t size, uint64_t part) {
  return (size + part - 1) / part;
}

/* The largest power of two, up to a word, that divides all the numbers whose bits these are. */
static inline uint32_t mc_move_alignment(uint64_t bits) {
  return 1U << __builtin_ctzll(bits | MC_MOVE_WORD);
}

/* The most words that `bytes` touch when they start at a multiple of `alignment`. */
static inline uint64_t mc_move_words_of(uint64_t bytes, uint32_t alignment) {
  return mc_move_parts(bytes + MC_MOVE_WORD - alignment, MC_MOVE_WORD);
}

#endif
