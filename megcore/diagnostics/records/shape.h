/* The bytes that one side of a command touches. */
#pragma once

#include <stdint.h>

#include "megcore/queue/copy/overlap.h"

typedef struct {
  uintptr_t from; /* its lowest byte */
  uintptr_t to;
  mc_lattice lattice; /* of rank 0 if it has no gaps */
} mc_shape;

/* Leaves the unused axes alone: this is on every command's path. */
static inline void mc_shape_set_flat(mc_shape* shape, uintptr_t from, uintptr_t to) {
  shape->from = from;
  shape->to = to;
  shape->lattice.run = to - from;
  shape->lattice.rank = 0;
}

static inline bool mc_shape_is_flat(const mc_shape* shape) {
  return shape->lattice.rank == 0;
}

/* For a flat shape that spans one side of the layout, which is in normal form. */
void mc_shape_set_gaps(mc_shape* shape, const mc_layout* layout, bool is_dst);

bool mc_shapes_equal(const mc_shape* a, const mc_shape* b);

/* Whether they are known to share a byte. */
bool mc_shapes_meet(const mc_shape* a, const mc_shape* b);
bool mc_shape_meets(const mc_shape* shape, uintptr_t from, uintptr_t to);
