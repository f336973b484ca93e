/* Whether the elements of strided layouts share a byte. The question is a knapsack problem in
 * general, so the search has a budget. Slices, permutations and interleavings of arrays take a few
 * steps, whatever their size. */
#pragma once

#include <stdint.h>

#include "hal/host/layout.h"

/* Some tens of milliseconds. */
enum { MC_OVERLAP_STEPS = 1 << 20 };

typedef enum { MC_OVERLAP_NO, MC_OVERLAP_YES, MC_OVERLAP_UNKNOWN } mc_overlap;

/* Layouts are in normal form. */

mc_overlap mc_overlap_within_dst(const mc_layout* layout);

/* `reach` is the source's last byte less the destination's first, where their extents meet. */
mc_overlap mc_overlap_between_sides(const mc_layout* layout, uint64_t reach);

/* One side by itself: `run` bytes at each combination of indices. */
typedef struct {
  size_t count;
  size_t stride;
} mc_lattice_axis;

typedef struct {
  size_t run;
  size_t rank;
  mc_lattice_axis axes[MC_MAX_RANK];
} mc_lattice;

/* `reach` is the last byte of `b` less the first of `a`, where their extents meet. */
mc_overlap mc_overlap_of_lattices(const mc_lattice* a, const mc_lattice* b, uint64_t reach);
