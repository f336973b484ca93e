#include "megcore/diagnostics/records/unwritten.h"

#include "hal/host/alloc.h"
#include "hal/host/numbers.h"

enum { WORD_SHIFT = 6, FAN_SHIFT = 5, FAN = 1 << FAN_SHIFT };

/* At height 0, a bit for each of 64 bytes, set if it is unwritten. Above, one of these two or the
 * address of a node. */
typedef uint64_t cell;
#define WRITTEN ((cell)0)
#define UNWRITTEN (~(cell)0)

typedef struct {
  size_t references;
  cell cells[FAN];
} node;

static size_t span_at(unsigned height) {
  return (size_t)1 << (WORD_SHIFT + FAN_SHIFT * height);
}

static node* node_of(cell each, unsigned height) {
  return height == 0 || each == WRITTEN || each == UNWRITTEN ? NULL : (node*)(uintptr_t)each;
}

static cell retain(cell each, unsigned height) {
  node* inner = node_of(each, height);
  if (inner != NULL) ++inner->references;
  return each;
}

/* NOLINTNEXTLINE(misc-no-recursion): one level for each height */
static void release(cell each, unsigned height) {
  node* inner = node_of(each, height);
  if (inner == NULL || --inner->references > 0) return;
  for (size_t i = 0; height > 1 && i < FAN; ++i) release(inner->cells[i], height - 1);
  mc_free(inner);
}

static cell bits_between(size_t from, size_t to) {
  return UNWRITTEN >> (64 - (to - from)) << from;
}

/* Offsets count from the start of the cell, and `from` is below `to`. Gives the first byte that is
 * as `wanted`, or `to`. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static size_t seek(cell each, unsigned height, size_t from, size_t to, cell wanted) {
  if (height == 0) {
    const cell matches = ~(each ^ wanted) & bits_between(from, to);
    return matches != 0 ? (size_t)__builtin_ctzll(matches) : to;
  }
  const node* inner = node_of(each, height);
  if (inner == NULL) return each == wanted ? from : to;
  const size_t span = span_at(height - 1);
  for (size_t start = from & ~(span - 1); start < to; start += span) {
    const size_t end = mc_min(to - start, span);
    const size_t found =
        seek(inner->cells[start / span], height - 1, mc_max(from, start) - start, end, wanted);
    if (found < end) return start + found;
  }
  return to;
}

/* A node that is the caller's to change, in place of the cell. Null without host memory. */
static node* open_cell(cell each, unsigned height) {
  node* shared = node_of(each, height);
  if (shared != NULL && shared->references == 1) return shared;
  node* own = mc_alloc(sizeof *own);
  for (size_t i = 0; own != NULL && i < FAN; ++i)
    own->cells[i] = shared != NULL ? retain(shared->cells[i], height - 1) : each;
  if (own != NULL) own->references = 1;
  release(each, height);
  return own;
}

/* Returns what replaces the cell. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static cell assign(cell each, unsigned height, size_t from, size_t to, cell value) {
  if (height == 0) return each ^ ((each ^ value) & bits_between(from, to));
  if (each == value || to - from == span_at(height)) {
    release(each, height);
    return value;
  }
  node* inner = open_cell(each, height);
  if (inner == NULL) return WRITTEN;
  const size_t span = span_at(height - 1);
  for (size_t start = from & ~(span - 1); start < to; start += span) {
    cell* child = &inner->cells[start / span];
    *child =
        assign(*child, height - 1, mc_max(from, start) - start, mc_min(to - start, span), value);
  }
  for (size_t i = FAN; i-- > 0;) {
    if (inner->cells[i] != value) return (uintptr_t)inner;
  }
  mc_free(inner);
  return value;
}

/* These two take addresses, and ignore those outside the allocation. */

static uintptr_t first_like(const mc_unwritten* self, uintptr_t from, uintptr_t to, cell wanted) {
  const uintptr_t start = mc_max(from, self->base);
  const uintptr_t end = mc_min(to, self->base + self->size);
  if (start >= end) return to;
  const uintptr_t found =
      self->base + seek(self->root, self->height, start - self->base, end - self->base, wanted);
  return found < end ? found : to;
}

static void set(mc_unwritten* self, uintptr_t from, uintptr_t to, cell value) {
  from = first_like(self, from, to, ~value);
  if (from == to) return;
  /* What lies past the end goes with the last byte, so that the tree can collapse. */
  const size_t end = to - self->base < self->size ? to - self->base : span_at(self->height);
  self->root = assign(self->root, self->height, from - self->base, end, value);
}

void mc_unwritten_start(mc_unwritten* self, uintptr_t from, uintptr_t to) {
  *self = (mc_unwritten){.base = from, .size = to - from, .root = UNWRITTEN};
  while (span_at(self->height) < self->size) ++self->height;
}

static void forget_last_full(mc_unwritten* self) {
  mc_free(self->last_full);
  self->last_full = NULL;
}

void mc_unwritten_clear(mc_unwritten* self) {
  release(self->root, self->height);
  forget_last_full(self);
  *self = (mc_unwritten){0};
}

static bool is_known_full(const mc_unwritten* self, const mc_shape* shape) {
  return self->root == WRITTEN ||
         (self->last_full != NULL && mc_shapes_equal(self->last_full, shape)) ||
         first_like(self, shape->from, shape->to, UNWRITTEN) == shape->to;
}

static void note_full(mc_unwritten* self, const mc_shape* shape) {
  if (mc_shape_is_flat(shape)) return;
  if (self->last_full == NULL) self->last_full = mc_alloc(sizeof *shape);
  if (self->last_full != NULL) *self->last_full = *shape;
}

bool mc_unwritten_find(mc_unwritten* self, const mc_shape* shape, uintptr_t* from, uintptr_t* to) {
  if (is_known_full(self, shape)) return false;
  mc_runs run;
  for (mc_runs_start(&run, shape); mc_runs_next(&run);) {
    *from = first_like(self, run.from, run.to, UNWRITTEN);
    if (*from == run.to) continue;
    *to = first_like(self, *from, run.to, WRITTEN);
    return true;
  }
  if (!mc_shape_has_too_many_runs(shape)) note_full(self, shape);
  return false;
}

void mc_unwritten_remove(mc_unwritten* self, const mc_shape* shape) {
  if (is_known_full(self, shape)) return;
  if (mc_shape_has_too_many_runs(shape)) {
    set(self, shape->from, shape->to, WRITTEN);
    return;
  }
  mc_runs run;
  for (mc_runs_start(&run, shape); mc_runs_next(&run);) set(self, run.from, run.to, WRITTEN);
  note_full(self, shape);
}

void mc_unwritten_carry(mc_unwritten* self, uintptr_t dst, const mc_unwritten* source,
                        uintptr_t src, const mc_layout* layout) {
  forget_last_full(self);
  self->has_carried = true;
  mc_cursor at = {0};
  size_t stretches = 0;
  for (size_t runs = 0; runs < MC_MAX_RUNS; ++runs) {
    const uintptr_t start = src + (uintptr_t)at.src;
    const uintptr_t end = start + layout->run;
    const uintptr_t shift = dst + (uintptr_t)at.dst - start;
    for (uintptr_t from = start, to = 0; (from = first_like(source, from, end, UNWRITTEN)) != end;
         from = to) {
      if (++stretches > MC_MAX_RUNS) return;
      to = first_like(source, from, end, WRITTEN);
      set(self, from + shift, to + shift, UNWRITTEN);
    }
    if (!mc_cursor_next(&at, layout->axes, layout->rank)) return;
  }
}

mc_unwritten mc_unwritten_snapshot(const mc_unwritten* self) {
  retain(self->root, self->height);
  return *self;
}

void mc_unwritten_restore(mc_unwritten* self, mc_unwritten snapshot) {
  if (self->root != snapshot.root) forget_last_full(self);
  release(self->root, self->height);
  snapshot.last_full = self->last_full;
  *self = snapshot;
}
