#include "megcore/diagnostics/records/shape.h"

#include "hal/host/numbers.h"

/* Keeps the axes by ascending stride. */
static void add_axis(mc_lattice* lattice, size_t count, size_t stride) {
  size_t at = lattice->rank++;
  for (; at > 0 && lattice->axes[at - 1].stride > stride; --at) {
    lattice->axes[at] = lattice->axes[at - 1];
  }
  lattice->axes[at] = (mc_lattice_axis){count, stride};
}

/* An axis that leaves no gap becomes part of the run, so each side of a transpose is flat. */
static void close_gaps(mc_lattice* lattice) {
  size_t closed = 0;
  for (; closed < lattice->rank && lattice->axes[closed].stride <= lattice->run; ++closed) {
    lattice->run += lattice->axes[closed].stride * (lattice->axes[closed].count - 1);
  }
  lattice->rank -= closed;
  for (size_t i = 0; i < lattice->rank; ++i) lattice->axes[i] = lattice->axes[i + closed];
}

void mc_shape_set_gaps(mc_shape* shape, const mc_layout* layout, bool is_dst) {
  shape->lattice.run = layout->run;
  for (const mc_axis* axis = layout->axes; axis < layout->axes + layout->rank; ++axis) {
    const ptrdiff_t stride = is_dst ? axis->dst_stride : axis->src_stride;
    add_axis(&shape->lattice, axis->count, stride < 0 ? -(size_t)stride : (size_t)stride);
  }
  close_gaps(&shape->lattice);
}

size_t mc_shape_runs(const mc_shape* shape) {
  size_t runs = 1;
  for (size_t i = 0; i < shape->lattice.rank; ++i) runs *= shape->lattice.axes[i].count;
  return runs;
}

bool mc_runs_next(mc_runs* runs) {
  const mc_lattice* lattice = &runs->shape->lattice;
  if (runs->taken++ == 0) return true;
  for (size_t i = 0; i < lattice->rank && runs->taken <= MC_MAX_RUNS; ++i) {
    const mc_lattice_axis* axis = &lattice->axes[i];
    if (++runs->index[i] < axis->count) {
      runs->from += axis->stride;
      runs->to = runs->from + lattice->run;
      return true;
    }
    runs->index[i] = 0;
    runs->from -= (axis->count - 1) * axis->stride;
  }
  return false;
}

bool mc_shapes_equal(const mc_shape* a, const mc_shape* b) {
  if (a->from != b->from || a->lattice.run != b->lattice.run ||
      a->lattice.rank != b->lattice.rank) {
    return false;
  }
  for (size_t i = 0; i < a->lattice.rank; ++i) {
    const mc_lattice_axis* axis = &a->lattice.axes[i];
    if (axis->count != b->lattice.axes[i].count || axis->stride != b->lattice.axes[i].stride) {
      return false;
    }
  }
  return true;
}

bool mc_shapes_meet(const mc_shape* a, const mc_shape* b) {
  if (a->from >= b->to || b->from >= a->to) return false;
  if (mc_shape_is_flat(a) && mc_shape_is_flat(b)) return true;
  return mc_overlap_of_lattices(&a->lattice, &b->lattice, b->to - 1 - a->from) == MC_OVERLAP_YES;
}

bool mc_shape_meets(const mc_shape* shape, uintptr_t from, uintptr_t to) {
  mc_shape flat;
  mc_shape_set_flat(&flat, from, to);
  return mc_shapes_meet(shape, &flat);
}

/* Tries only the nearest run, which is the right one unless the axes interleave. */
static bool has_run_around(const mc_lattice* lattice, size_t offset, size_t size) {
  for (size_t i = lattice->rank; i-- > 0;) {
    const mc_lattice_axis* axis = &lattice->axes[i];
    offset -= mc_min(offset / axis->stride, axis->count - 1) * axis->stride;
  }
  return offset + size <= lattice->run;
}

bool mc_shape_covers(const mc_shape* outer, const mc_shape* inner) {
  if (inner->from < outer->from || inner->to > outer->to) return false;
  if (mc_shape_is_flat(outer) || mc_shapes_equal(outer, inner)) return true;
  if (mc_shape_has_too_many_runs(inner)) return false;
  mc_runs run;
  for (mc_runs_start(&run, inner); mc_runs_next(&run);) {
    if (!has_run_around(&outer->lattice, run.from - outer->from, run.to - run.from)) return false;
  }
  return true;
}
