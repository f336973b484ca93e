/* Chooses a copy's blocks. */
#include "hal/host/strided_blocks.h"

/* A gather stops for memory only between blocks, so those are short. */
#define GATHER_BYTES (8 * MC_LINE)

enum { MOST_GATHERED = 64 };

/* A side while it is being chosen. */
typedef struct {
  mc_side* side;
  bool in_dst;
  size_t least; /* in elements, like the next two */
  size_t usual;
  size_t grain; /* a side costs as much as the next multiple of this */
} side_search;

/* The axis that continues a side without a gap, or the rank if none does. */
static size_t next_axis(const mc_block* block, const mc_side* side, bool in_dst) {
  const mc_layout* layout = block->layout;
  if (side->rank > 0) {
    const size_t last = side->axes[side->rank - 1];
    if (block->box.along[last] < layout->axes[last].count) return layout->rank;
  }
  size_t axis = 0;
  while (axis < layout->rank &&
         mc_distance(mc_stride(&layout->axes[axis], in_dst)) != side->count * layout->run) {
    ++axis;
  }
  return axis;
}

/* The extent with which blocks cover an axis of `count` elements for the least work. */
static size_t cheapest_extent(const side_search* search, size_t count) {
  const size_t inner = search->side->count;
  if (count <= (search->usual + search->usual / 2) / inner) return count;
  const size_t shortest = mc_min(mc_parts_of(search->least, inner), count);
  const size_t overhead = search->grain > 1 ? search->grain / 2 : search->usual / 8;
  size_t best = shortest;
  size_t lowest = SIZE_MAX;
  for (size_t extent = search->usual / inner; extent >= shortest; --extent) {
    const size_t blocks = mc_parts_of(mc_min(count, 1 << 20), extent);
    const size_t cost = blocks * (mc_round_up(inner * extent, search->grain) + overhead);
    if (cost < lowest) {
      lowest = cost;
      best = extent;
    }
    if (inner * extent == search->usual && blocks * extent == count) break;
  }
  return best;
}

/* Adds an axis that is not `taken` to a short side, if there is one. */
static bool extend(mc_block* block, const side_search* search, uint64_t taken) {
  if (search->side->count >= search->usual) return false;
  const size_t axis = next_axis(block, search->side, search->in_dst);
  if (axis == block->layout->rank || taken >> axis & 1) return false;
  const size_t extent = cheapest_extent(search, block->layout->axes[axis].count);
  if (extent > block->box.along[axis]) block->box.along[axis] = extent;
  if (block->box.along[axis] == 1) return false;
  mc_side_add(search->side, axis, block->box.along[axis]);
  return true;
}

static void start_block(mc_block* block, mc_block_kind kind) {
  block->kind = kind;
  for (size_t i = 0; i < block->layout->rank; ++i) block->box.along[i] = 1;
  mc_side_start(&block->x);
  mc_side_start(&block->y);
}

/* The next two return the work for 16 elements, where that of a perfect transpose is 16, or
 * SIZE_MAX if the kind is of no use. The sides are about `width` and `height` long, and the first
 * is best a multiple of `grain`. */
static size_t try_transpose(mc_block* block, size_t width, size_t height, size_t grain) {
  const size_t element = block->layout->run;
  const size_t lane = mc_square_side(element);
  const size_t least = element == 3 ? MC_FEWEST_TRIPLES : lane;
  const side_search x = {&block->x, true, least, width, grain};
  const side_search y = {&block->y, false, least, height, element % 2 == 0 ? lane : 2 * lane};
  start_block(block, MC_TRANSPOSE);
  for (bool grew = true; grew;) {
    const side_search* shorter = block->x.count <= block->y.count ? &x : &y;
    const uint64_t taken = block->x.mask | block->y.mask;
    grew = extend(block, shorter, taken) || extend(block, shorter == &x ? &y : &x, taken);
  }
  if (block->x.count < least || block->y.count < least) return SIZE_MAX;
  return 16 * mc_round_up(block->x.count, x.grain) * mc_round_up(block->y.count, y.grain) /
         (block->x.count * block->y.count);
}

/* The longest side that the box has. */
static void find_side(const mc_block* block, mc_side* side, bool in_dst) {
  mc_side_start(side);
  for (;;) {
    const size_t axis = next_axis(block, side, in_dst);
    if (axis == block->layout->rank || block->box.along[axis] == 1) return;
    mc_side_add(side, axis, block->box.along[axis]);
  }
}

static size_t try_transposing_twice(mc_block* block, size_t lanes) {
  const size_t lane = mc_square_side(block->layout->run);
  const side_search x = {&block->x, true, lane, lanes * lane, lane};
  const side_search y = {&block->y, false, lane, lanes * lane, 2 * lane};
  start_block(block, MC_TRANSPOSE_TWICE);
  while (extend(block, &y, 0)) continue;
  while (extend(block, &x, 0)) continue;
  const size_t volume = mc_box_volume(&block->box, block->layout->rank);
  if (volume * block->layout->run * (lanes > 1 ? 2 : 1) * MC_LANE > MC_BETWEEN_BYTES)
    return SIZE_MAX;
  block->abreast = volume * 2 * MC_LANE <= MC_BETWEEN_BYTES ? 2 * lane : lane;
  find_side(block, &block->x, true);
  find_side(block, &block->y, false);
  if (block->x.count < lane || block->y.count < lane) return SIZE_MAX;
  const size_t layers = volume / block->x.count + volume / block->y.count;
  if (block->x.count + block->y.count + 2 * layers > MC_BLOCK_OFFSETS) return SIZE_MAX;
  return 16 * mc_round_up(block->x.count, x.grain) / block->x.count +
         16 * mc_round_up(block->y.count, y.grain) / block->y.count + 8;
}

static void choose_gather(mc_block* block) {
  const mc_layout* layout = block->layout;
  const size_t usual = mc_min(MOST_GATHERED, mc_parts_of(GATHER_BYTES, layout->run));
  const side_search x = {&block->x, true, 1, usual, 1};
  start_block(block, MC_GATHER);
  for (size_t i = 0; i < layout->rank && block->x.count < usual; ++i) {
    const size_t count = layout->axes[i].count;
    block->box.along[i] = cheapest_extent(&x, count);
    mc_side_add(&block->x, i, block->box.along[i]);
    if (block->box.along[i] < count) break;
  }
}

/* A line of bytes comes from so many source rows that at these strides they evict each other. Such
 * rows are read a few at a time, and a whole line of each. */
static bool has_crowded_bytes(const mc_layout* layout) {
  return layout->run == 1 && mc_distance(layout->axes[0].src_stride) % (MC_WAY_BYTES / 4) == 0;
}

/* A side may be half as long again as is usual. */
static size_t usual_width(size_t element, mc_copy_scale scale) {
  if (element == 1 && scale >= MC_LARGE) return 128;
  return scale == MC_SMALL || element <= 2 ? 64 : 32;
}

/* A line or two of each source row. More rows of the destination itself would evict each other. */
static size_t usual_height(const mc_layout* layout, mc_copy_scale scale) {
  const size_t element = layout->run;
  if (scale == MC_SMALL || (element == 1 && scale == MC_CACHED)) return 64;
  const bool is_low = element == 8 || (element == 4 && scale == MC_CACHED);
  const size_t height = has_crowded_bytes(layout) ? 64 : is_low ? 16 : 32;
  return scale == MC_LARGE_AND_LOW ? height / 2 : height;
}

/* Leaves the block as the cheaper transpose, unless a gather is cheaper still. */
static bool choose_transpose(mc_block* block, mc_copy_scale scale) {
  const size_t element = block->layout->run;
  if (block->kernels->transpose == NULL || (element > 4 && element != 8)) return false;
  const size_t lane = mc_square_side(element);
  size_t width = usual_width(element, scale);
  const size_t height = usual_height(block->layout, scale);
  const size_t gather = 12 * lane;
  size_t once = try_transpose(block, width, height, lane);
  while (scale >= MC_LARGE && block->x.count * block->y.count * element > MC_MAX_BAND_BYTES) {
    width /= 2; /* the block must fit a buffer */
    once = try_transpose(block, width, height, lane);
  }
  if (element > 2 || once <= 40) return once <= gather;
  for (size_t lanes = 4; lanes > 0; lanes /= 2) {
    if (try_transposing_twice(block, lanes) < mc_min(once, gather)) return true;
  }
  return try_transpose(block, width, height, lane) <= gather;
}

void mc_block_choose(mc_block* block, const mc_strided_job* job, mc_copy_scale scale) {
  block->layout = job->layout;
  block->kernels = job->plan->kernels;
  /* Only a buffer takes narrow strips well. */
  block->ways = scale >= MC_LARGE ? job->plan->ways : SIZE_MAX;
  if (!choose_transpose(block, scale)) choose_gather(block);
}

static bool fills_lines(const mc_block* block, const char* dst) {
  const mc_layout* layout = block->layout;
  size_t starts = (uintptr_t)dst | block->x.count * layout->run;
  for (size_t i = 0; i < layout->rank; ++i) {
    const size_t stride = (size_t)layout->axes[i].dst_stride;
    const size_t count = layout->axes[i].count;
    if (!(block->x.mask >> i & 1)) {
      starts |= stride;
    } else if (block->box.along[i] < count) {
      starts |= stride * count;
    }
  }
  return starts % MC_LINE == 0;
}

bool mc_block_choose_lines(mc_block* block, const mc_strided_job* job) {
  const size_t element = job->layout->run;
  block->layout = job->layout;
  block->kernels = job->plan->kernels;
  block->ways = SIZE_MAX;
  const size_t line = MC_LINE / element;
  if (has_crowded_bytes(job->layout)) return false;
  return block->kernels->stream_tile != NULL && element <= 8 && (element & (element - 1)) == 0 &&
         try_transpose(block, 2 * line, line, line) <= 20 && fills_lines(block, job->dst);
}
