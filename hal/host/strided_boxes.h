/* Boxes: the parts that a layout is cut into, each with an extent along every axis. */
#ifndef MEGCORE_HAL_HOST_STRIDED_BOXES_H_
#define MEGCORE_HAL_HOST_STRIDED_BOXES_H_

#include "hal/host/strided_job.h"

/* Only the layout's axes are set, so a box is never assigned. */
typedef struct {
  size_t along[MC_MAX_RANK];
} mc_box;

static inline void mc_box_copy(mc_box* to, const mc_box* from, size_t rank) {
  for (size_t i = 0; i < rank; ++i) to->along[i] = from->along[i];
}

static inline bool mc_box_equals(const mc_box* a, const mc_box* b, size_t rank) {
  return memcmp(a->along, b->along, rank * sizeof *a->along) == 0;
}

static inline size_t mc_box_volume(const mc_box* box, size_t rank) {
  size_t volume = 1;
  for (size_t i = 0; i < rank; ++i) volume *= box->along[i];
  return volume;
}

/* A layout's axes by their strides on one side, shortest first. A stride of 0 comes last. */
typedef struct {
  uint8_t axes[MC_MAX_RANK];
} mc_order;

void mc_order_axes(mc_order* order, const mc_layout* layout, bool in_dst);

/* A box that grows by whole units, as far as the layout's ends. */
typedef struct {
  const mc_layout* layout;
  mc_box* box;
  const mc_box* unit;
  size_t units; /* in the box; one that the layout's end cuts short counts in full */
  size_t most_units;
} mc_growth;

/* Starts `box` as one unit. */
mc_growth mc_growth_start(const mc_layout* layout, mc_box* box, const mc_box* unit,
                          size_t most_units);

/* Lengthens the box's rows on the side that `order` is of, to about `bytes`. */
void mc_grow_box(mc_growth* growth, const mc_order* order, size_t bytes);

/* The equal parts of a box, but for the last along each axis. */
typedef struct {
  const mc_box* whole;
  const mc_box* step;
  mc_grid grid;
  mc_order cut; /* the layout's axis for each of the grid's */
} mc_parts;

/* Parts are visited along `order`. If `least` is given, a last part that would be thinner than that
 * joins the one before it. */
void mc_cut_box(mc_parts* parts, const mc_layout* layout, const mc_order* order,
                const mc_box* whole, const mc_box* step, const mc_box* least);

/* Turns `box`, which is the whole or another part, into the part at `at`. */
void mc_part_at(const mc_parts* parts, const mc_cursor* at, mc_box* box);

/* Repeats a table of `count` offsets for each `step` along an axis, and returns the new count. The
 * last step ends at `extent`, so it may overlap the one before, or start below 0. */
static inline size_t mc_spread(ptrdiff_t* table, size_t count, size_t extent, size_t step,
                               ptrdiff_t stride) {
  if (extent < step) {
    for (size_t i = 0; i < count; ++i) table[i] -= (ptrdiff_t)(step - extent) * stride;
  }
  size_t filled = count;
  if (count == 1 && step == 1) {
    for (ptrdiff_t at = table[0]; filled < extent; ++filled) table[filled] = at += stride;
    return filled;
  }
  for (size_t at = step; at < extent; at += step) {
    const ptrdiff_t offset = (ptrdiff_t)mc_min(at, extent - step) * stride;
    for (size_t i = 0; i < count; ++i) table[filled++] = table[i] + offset;
  }
  return filled;
}

#endif
