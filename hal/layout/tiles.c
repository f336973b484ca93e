/* A tile is a box over any of the axes. It grows along the destination's closest axes and the
 * source's in turn, so it holds whole short axes and a piece of at most one more for each side. */
#include "hal/layout/tiles.h"

#include "hal/layout/banks.h"

enum {
  AXES = MEGCORE_MAX_TENSOR_RANK + 2,
  MAX_TILE_AXES = 21, /* of a job's; the rest count tiles */
  SECTOR = 32,
  CACHE_LINE = 64,
  LINE_WORDS = 8,
  WARP = 32,
};

/* The axes in the order of one side's strides. */
typedef struct {
  uint8_t axes[AXES];
  uint32_t count;
} order;

typedef struct {
  const mc_move_shape* shape;
  bool is_serial;
  uint32_t capacity; /* in bytes */
  order sides[2];    /* the destination's, and the source's */
  uint32_t extents[AXES];
  uint32_t seams[AXES]; /* how many indices a tile shares with the next */
} tile;

/* How a tile is read, and where it then lies. */
typedef struct {
  uint32_t joined; /* so many axes of the source's order make a row */
  uint64_t bytes;  /* of a row, with its gaps */
  uint64_t below;  /* of those, before the first unit */
  uint64_t words;  /* of a row, at most */
  uint64_t rows;
  uint64_t cells;
  uint32_t listed; /* axes that the job needs for it */
  int32_t strides[AXES];
} arrangement;

/* How a tile is written. */
typedef struct {
  uint32_t joined; /* so many axes make a row */
  uint32_t last;   /* the slowest of them; the others make a period */
  uint64_t period;
  uint64_t bytes;
} output;

static bool is_whole(const tile* t, uint32_t axis) {
  return t->extents[axis] == t->shape->axes[axis].count;
}

/* The bits of all the steps, in indices, that the tiles take along an axis. */
static uint64_t step_bits(const tile* t, uint32_t axis) {
  return is_whole(t, axis) ? 0 : t->extents[axis] | t->seams[axis] | t->shape->axes[axis].count;
}

/* A row may have gaps that are shorter than a word, since each of its words is still needed. */
static void join_source(const tile* t, arrangement* a) {
  const order* source = &t->sides[1];
  a->bytes = t->shape->unit;
  a->below = 0;
  for (a->joined = 0; a->joined < source->count; ++a->joined) {
    const uint32_t axis = source->axes[a->joined];
    const int64_t stride = t->shape->axes[axis].stride.from;
    if (mc_move_magnitude(stride) >= a->bytes + MC_MOVE_WORD || a->bytes > t->capacity) break;
    const uint64_t reach = (t->extents[axis] - 1) * mc_move_magnitude(stride);
    a->bytes += reach;
    if (stride < 0) a->below += reach;
    a->strides[axis] = (int32_t)stride;
  }
}

static uint32_t source_alignment(const tile* t, const arrangement* a) {
  uint32_t alignment = mc_move_alignment((uint64_t)t->shape->start.from - a->below);
  for (uint32_t i = 0; i < t->sides[1].count; ++i) {
    const uint32_t axis = t->sides[1].axes[i];
    const uint64_t steps = i < a->joined ? step_bits(t, axis) : 1;
    const uint32_t own = mc_move_alignment(steps * (uint64_t)t->shape->axes[axis].stride.from);
    if (own < alignment) alignment = own;
  }
  return alignment;
}

/* Rows lie as close as they can without sharing a word, each as far into a word as its source. */
static void arrange(const tile* t, arrangement* a) {
  for (uint32_t axis = 0; axis < t->shape->rank; ++axis) a->strides[axis] = 0;
  join_source(t, a);
  const uint32_t alignment = source_alignment(t, a);
  a->words = mc_move_words_of(a->bytes, alignment);
  a->cells = ((a->bytes + alignment - 1) & -(uint64_t)alignment) + MC_MOVE_WORD - alignment;
  a->rows = 1;
  a->listed = 0;
  for (uint32_t i = a->joined; i < t->sides[1].count; ++i) {
    const uint32_t axis = t->sides[1].axes[i];
    if (t->extents[axis] == 1) continue;
    uint64_t padding = ((uint64_t)t->shape->axes[axis].stride.from - a->cells) % MC_MOVE_WORD;
    /* A column of such rows would crowd into a few sets of a CPU's cache. */
    if (t->is_serial && (a->cells + padding) % (4 * CACHE_LINE) == 0) padding += CACHE_LINE;
    a->strides[axis] = (int32_t)(a->cells + padding);
    a->cells += (t->extents[axis] - 1) * (a->cells + padding);
    a->rows *= t->extents[axis];
    ++a->listed;
  }
}

static bool fits(const tile* t) {
  uint64_t bytes = t->shape->unit;
  uint32_t listed = 0;
  for (uint32_t axis = 0; axis < t->shape->rank; ++axis) {
    bytes *= t->extents[axis];
    listed += t->extents[axis] > 1;
  }
  if (bytes > t->capacity) return false;
  arrangement a;
  arrange(t, &a);
  const bool is_one_pass = a.rows * a.words <= MC_MOVE_THREADS * MC_MOVE_DEPTH;
  return a.cells <= t->capacity && (t->is_serial || is_one_pass) &&
         listed + a.listed <= MAX_TILE_AXES;
}

/* Finds the first axis of a side that the tile does not hold whole. Returns the tile's units up to
 * and along it, or 0 if there is none. */
static uint64_t find_open_axis(const tile* t, uint32_t side, uint32_t* axis) {
  uint64_t units = 1;
  for (uint32_t i = 0; i < t->sides[side].count; ++i) {
    *axis = t->sides[side].axes[i];
    units *= t->extents[*axis];
    if (!is_whole(t, *axis)) return units;
  }
  return 0;
}

static bool try_extent(tile* t, uint32_t axis, uint64_t extent) {
  const uint32_t before = t->extents[axis];
  t->extents[axis] = (uint32_t)mc_move_least(extent, t->shape->axes[axis].count);
  if (fits(t)) return true;
  t->extents[axis] = before;
  return false;
}

/* The fewest indices of an axis after which a tile starts as far into a sector again. */
static uint32_t granule_of(const tile* t, uint32_t axis) {
  const mc_move_place stride = t->shape->axes[axis].stride;
  return SECTOR >> __builtin_ctzll((uint64_t)stride.to | (uint64_t)stride.from | SECTOR);
}

/* Takes as much of an axis as fits, and then only what its number of tiles needs. */
static void settle(tile* t, uint32_t axis) {
  const uint64_t count = t->shape->axes[axis].count;
  if (count <= 2 * t->extents[axis] && try_extent(t, axis, count)) return;
  const uint32_t granule = (uint32_t)mc_move_least(granule_of(t, axis), t->extents[axis]);
  for (uint32_t more = t->extents[axis] / 2; more >= granule; more /= 2)
    try_extent(t, axis, t->extents[axis] + more);
  const uint64_t even = mc_move_parts(count, mc_move_parts(count, t->extents[axis]));
  try_extent(t, axis, mc_move_parts(even, granule) * granule);
}

/* Doubles the side whose rows are shorter, until neither can be. */
static void grow(tile* t) {
  bool is_full[2] = {false, false};
  uint32_t axes[2];
  while (!is_full[0] || !is_full[1]) {
    const uint64_t units[2] = {find_open_axis(t, 0, &axes[0]), find_open_axis(t, 1, &axes[1])};
    const uint32_t side = is_full[0] || (!is_full[1] && units[1] < units[0]);
    is_full[side] = units[side] == 0 || !try_extent(t, axes[side], 2 * t->extents[axes[side]]);
  }
  const bool is_open[2] = {find_open_axis(t, 0, &axes[0]) != 0,
                           find_open_axis(t, 1, &axes[1]) != 0};
  if (is_open[1]) settle(t, axes[1]);
  if (is_open[0] && !(is_open[1] && axes[0] == axes[1])) settle(t, axes[0]);
}

static void list_input(const tile* t, const arrangement* a, mc_move_draft* draft) {
  mc_move_rows* in = &draft->job.in;
  in->across = mc_move_divisor_of(a->words);
  in->bytes = (uint32_t)a->bytes;
  in->items = (uint32_t)(a->rows * a->words);
  for (uint32_t i = a->joined; i < t->sides[1].count; ++i) {
    const uint32_t axis = t->sides[1].axes[i];
    const mc_move_place stride = {a->strides[axis], t->shape->axes[axis].stride.from};
    if (t->extents[axis] > 1)
      mc_move_append(draft, &in->axes, (mc_move_extent){t->extents[axis], stride});
  }
}

static output join_destination(const tile* t) {
  const uint32_t unit = t->shape->unit;
  output o = {.period = 1, .bytes = unit};
  for (; o.joined < t->shape->rank; ++o.joined) {
    if (t->shape->axes[o.joined].stride.to != (int64_t)o.bytes) break;
    if (t->extents[o.joined] == 1) continue;
    /* Rows of whole lines gain nothing from being longer, and a long period costs passes. */
    const bool is_lined =
        (o.bytes | (uint64_t)t->shape->start.to) % (LINE_WORDS * MC_MOVE_WORD) == 0;
    if ((is_lined && !t->is_serial) || o.bytes / unit > MC_MOVE_MAX_PERIOD) break;
    o.last = o.joined;
    o.period = o.bytes / unit;
    o.bytes *= t->extents[o.joined];
  }
  /* So few units are written faster one by one. */
  if (o.bytes < MC_MOVE_WORD && o.bytes <= 4 * unit) return (output){.period = 1, .bytes = unit};
  return o;
}

static uint32_t destination_alignment(const tile* t, const output* o) {
  uint64_t bits = (uint64_t)t->shape->start.to;
  for (uint32_t axis = 0; axis < t->shape->rank; ++axis) {
    const uint64_t steps = axis < o->joined ? step_bits(t, axis) : t->shape->axes[axis].count > 1;
    bits |= steps * (uint64_t)t->shape->axes[axis].stride.to;
  }
  return mc_move_alignment(bits);
}

static uint64_t count_tiles(const tile* t, uint32_t axis) {
  return mc_move_parts(t->shape->axes[axis].count - t->seams[axis],
                       t->extents[axis] - t->seams[axis]);
}

/* Where rows are misaligned, the words that two tiles share would each take several small stores.
 * It is cheaper to read a few rows of the source twice. */
static bool add_seams(tile* t) {
  const output o = join_destination(t);
  const uint32_t axis = o.last;
  const uint64_t seam = mc_move_parts(MC_MOVE_WORD - t->shape->unit, o.period * t->shape->unit);
  if (o.joined == 0 || is_whole(t, axis) || seam >= t->extents[axis] ||
      destination_alignment(t, &o) == MC_MOVE_WORD) {
    return false;
  }
  const uint64_t before = count_tiles(t, axis);
  t->seams[axis] = (uint32_t)seam;
  if (count_tiles(t, axis) > before + before / 5 || !fits(t)) t->seams[axis] = 0;
  return t->seams[axis] != 0;
}

static void list_output(const tile* t, const arrangement* a, mc_move_draft* draft) {
  mc_move_job* job = &draft->job;
  const output o = join_destination(t);
  uint64_t rows = 1;
  for (uint32_t axis = 0; axis < t->shape->rank; ++axis) {
    const mc_move_extent own = {t->extents[axis],
                                {t->shape->axes[axis].stride.to, a->strides[axis]}};
    if (own.count == 1) continue;
    if (axis < o.last) mc_move_append(draft, &job->pattern, own);
    if (axis < o.joined) continue;
    mc_move_append(draft, &job->out.axes, own);
    rows *= own.count;
  }
  /* A warp takes a line each of several long rows, whose units lie in other banks than the units
   * that are a line further along. */
  const uint64_t words =
      o.bytes == t->shape->unit ? 1 : mc_move_words_of(o.bytes, destination_alignment(t, &o));
  const uint64_t across =
      !t->is_serial && rows > 1 && (words > WARP || words % LINE_WORDS == 0) ? LINE_WORDS : words;
  job->out.across = mc_move_divisor_of(across);
  job->out.bytes = (uint32_t)o.bytes;
  job->out.items = (uint32_t)(mc_move_parts(words, across) * across * rows);
  job->period = mc_move_divisor_of(o.period);
  job->period_cells = (uint32_t)a->strides[o.last];
}

static void list_tile_axis(const tile* t, uint32_t axis, mc_move_draft* draft) {
  const mc_move_extent* whole = &t->shape->axes[axis];
  const int64_t step = t->extents[axis] - t->seams[axis];
  const uint64_t count = count_tiles(t, axis);
  const int64_t excess = (int64_t)count * step + t->seams[axis] - (int64_t)whole->count;
  if (excess != 0) {
    draft->job.overlap[draft->rank] =
        (mc_move_place){excess * whole->stride.to, excess * whole->stride.from};
  }
  draft->outer[draft->rank++] =
      (mc_move_extent){count, {step * whole->stride.to, step * whole->stride.from}};
}

/* Tiles that share sectors run close in time, so that the cache can put their parts together. */
static void list_tiles(const tile* t, mc_move_draft* draft) {
  uint32_t open[2];
  for (uint32_t side = 0; side < 2; ++side) {
    if (find_open_axis(t, side, &open[side]) == 0 || (side == 1 && open[1] == open[0])) {
      open[side] = AXES;
      draft->outer[draft->rank++] = (mc_move_extent){1, {0, 0}};
    } else {
      list_tile_axis(t, open[side], draft);
    }
  }
  for (uint32_t axis = 0; axis < t->shape->rank; ++axis) {
    if (!is_whole(t, axis) && axis != open[0] && axis != open[1]) list_tile_axis(t, axis, draft);
  }
}

void mc_move_draft_tiles(const mc_move_shape* shape, uint32_t serial_tile, mc_move_draft* draft) {
  tile t = {.shape = shape,
            .is_serial = serial_tile != 0,
            .capacity = serial_tile != 0 ? serial_tile : MC_MOVE_TILE_BYTES,
            .sides[0].count = shape->rank};
  for (uint32_t axis = 0; axis < shape->rank; ++axis) {
    t.sides[0].axes[axis] = (uint8_t)axis;
    t.extents[axis] = 1;
  }
  t.sides[1].count = mc_move_source_order(shape, t.sides[1].axes);
  grow(&t);
  const bool has_seams = !t.is_serial && add_seams(&t);
  arrangement a = {0};
  arrange(&t, &a);
  draft->kernel = MC_MOVE_TILES;
  draft->job = (mc_move_job){.start = {shape->start.to, shape->start.from - (int64_t)a.below},
                             .first_cell = (uint32_t)a.below,
                             .unit = shape->unit,
                             .has_seams = has_seams};
  draft->used = 0;
  draft->rank = 0;
  list_input(&t, &a, draft);
  list_output(&t, &a, draft);
  list_tiles(&t, draft);
  if (!t.is_serial) draft->job.swizzle = mc_move_choose_swizzle(&draft->job);
}
