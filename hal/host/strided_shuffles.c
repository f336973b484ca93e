/* Copies in which a small block repeats along an axis: channels that are split, joined or
 * reordered, mirrored rows, tiny matrices. A group of blocks is covered with lanes on both sides,
 * and one table says where each byte goes. A cell is a row of such groups. */
#include "hal/host/strided_job.h"

enum {
  GROUP_BYTES = MC_MAX_LANES * MC_LANE,
  STAGE_BYTES = 4096,
  LONG_ROW_BYTES = 2048,
  LONG_ROW_RUNS = 1024,
  ENDLESS_ROW_BYTES = 32 << 10
};

/* The bytes of a group on one side: contiguous pieces of equal length. */
typedef struct {
  size_t count;
  size_t length;
  ptrdiff_t starts[MC_MAX_LANES];
} pieces;

typedef struct {
  const mc_strided_job* job;
  mc_axis along;
  size_t blocks; /* in a group; a power of two */
  size_t step;   /* groups in a cell */
  size_t groups; /* whole ones along the axis */
  pieces dst;
  pieces src;
  bool stages;
  bool fetches; /* the next cell, while staging */
  mc_grid grid; /* first along the axis */
  mc_shuffle shuffle;
} shuffles_method;

/* Returns false if there are too many. */
static bool find_pieces(pieces* found, const mc_layout* group, bool in_dst) {
  *found = (pieces){.count = 1, .length = group->run};
  uint64_t joined = 0;
  for (size_t i = 0; i < group->rank;) {
    const ptrdiff_t stride = mc_stride(&group->axes[i], in_dst);
    if (joined >> i & 1 || mc_distance(stride) != found->length) {
      ++i;
      continue;
    }
    if (stride < 0) found->starts[0] += (ptrdiff_t)(group->axes[i].count - 1) * stride;
    found->length *= group->axes[i].count;
    joined |= UINT64_C(1) << i;
    i = 0;
  }
  for (size_t i = 0; i < group->rank; ++i) {
    const ptrdiff_t stride = mc_stride(&group->axes[i], in_dst);
    if (joined >> i & 1 || stride == 0) continue;
    const size_t before = found->count;
    found->count *= group->axes[i].count;
    if (found->count > MC_MAX_LANES) return false;
    for (size_t p = before; p < found->count; ++p) {
      found->starts[p] = found->starts[p - before] + stride;
    }
  }
  return true;
}

/* How many lanes lie within the pieces and cover them, or SIZE_MAX if none can. */
static size_t lanes_needed(const pieces* of) {
  return of->length < MC_LANE ? SIZE_MAX : of->count * ((of->length - 1) / MC_LANE + 1);
}

/* A piece's last lane may overlap the one before. Spare lanes repeat the first ones. */
static void place_lanes(ptrdiff_t* lanes, size_t count, const pieces* of) {
  memset(lanes, 0, MC_MAX_LANES * sizeof *lanes);
  size_t placed = 0;
  while (placed < count) {
    for (size_t p = 0; p < of->count; ++p) {
      for (size_t at = 0; at < of->length && placed < count; at += MC_LANE) {
        lanes[placed++] = of->starts[p] + (ptrdiff_t)mc_min(at, of->length - MC_LANE);
      }
    }
  }
}

static void route_byte(mc_shuffle* shuffle, ptrdiff_t dst, ptrdiff_t src) {
  size_t in = 0;
  while ((size_t)(src - shuffle->src_lanes[in]) >= MC_LANE) ++in;
  for (size_t out = 0; out < shuffle->lanes; ++out) {
    const size_t place = (size_t)(dst - shuffle->dst_lanes[out]);
    if (place < MC_LANE) shuffle->picks[out][in][place] = (uint8_t)(src - shuffle->src_lanes[in]);
  }
}

static void route_group(mc_shuffle* shuffle, const mc_layout* group) {
  memset(shuffle->picks, MC_NO_PICK, shuffle->lanes * sizeof shuffle->picks[0]);
  mc_cursor at;
  mc_cursor_start(&at, group->rank);
  do {
    for (ptrdiff_t byte = 0; byte < (ptrdiff_t)group->run; ++byte) {
      route_byte(shuffle, at.dst + byte, at.src + byte);
    }
  } while (mc_cursor_next(&at, group->axes, group->rank));
}

/* The block is made of the axes that lie inside `along` on either side. */
static bool is_in_block(const mc_layout* layout, size_t axis, size_t along) {
  const size_t stride = mc_distance(layout->axes[axis].src_stride);
  return axis < along || (stride != 0 && stride < mc_distance(layout->axes[along].src_stride));
}

/* Tries groups of 1, 2, 4, 8 and 16 blocks, and takes the first that wastes no lane, or else the
 * one that wastes least. The group's first axis counts its blocks. */
static bool choose_group(shuffles_method* method, mc_layout* group, size_t block_bytes,
                         size_t most_lanes) {
  size_t lanes = 0;
  method->blocks = 0;
  for (size_t blocks = 1;
       blocks * block_bytes <= most_lanes * MC_LANE && blocks <= method->along.count; blocks *= 2) {
    if (blocks * block_bytes < MC_LANE) continue;
    group->axes[0].count = blocks;
    pieces to;
    pieces from;
    if (!find_pieces(&to, group, true) || !find_pieces(&from, group, false)) continue;
    const size_t needed =
        lanes_needed(&to) > lanes_needed(&from) ? lanes_needed(&to) : lanes_needed(&from);
    if (needed > most_lanes) continue;
    if (method->blocks != 0 && needed * method->blocks >= lanes * blocks) continue;
    method->blocks = blocks;
    method->dst = to;
    method->src = from;
    lanes = needed;
  }
  if (lanes == 0) return false;
  group->axes[0].count = method->blocks;
  method->shuffle.lanes = lanes;
  place_lanes(method->shuffle.dst_lanes, lanes, &method->dst);
  place_lanes(method->shuffle.src_lanes, lanes, &method->src);
  return true;
}

/* A short row would spend its time between cells. Out of the caches it would also wait for memory,
 * unless the next row is near it in the source; tiles fetch ahead. */
static bool is_too_short(const shuffles_method* method, const mc_layout* group, size_t row) {
  const mc_strided_job* job = method->job;
  if (row >= mc_min(LONG_ROW_BYTES, LONG_ROW_RUNS * group->run)) return false;
  if (row < GROUP_BYTES) return true;
  if (job->size < job->plan->scatter || method->grid.rank == 1) return false;
  const size_t next = mc_distance(method->grid.axes[1].src_stride);
  size_t near = row; /* the part of it that lies before the next */
  for (size_t i = 1; i < group->rank; ++i) {
    if (mc_distance(group->axes[i].src_stride) > next) near /= group->axes[i].count;
  }
  return next > 2 * near;
}

/* Whether the source is read nearly in order for long, which the hardware fetches ahead best. */
static bool reads_on(const shuffles_method* method, size_t row) {
  const ptrdiff_t piece = method->shuffle.src_step * (ptrdiff_t)method->groups;
  if (piece >= ENDLESS_ROW_BYTES) return true;
  if (piece <= 0 || row >= LONG_ROW_BYTES || method->grid.rank == 1) return false;
  const bool stays_near = method->src.count == 1 || (size_t)piece < 4 * MC_LINE;
  return stays_near && (size_t)method->grid.axes[1].src_stride == row;
}

static bool plan_along(shuffles_method* method, size_t along, size_t most_lanes) {
  const mc_layout* layout = method->job->layout;
  method->along = layout->axes[along];
  mc_layout group; /* too large to clear for a small copy */
  group.run = layout->run;
  group.rank = 1;
  group.axes[0] = method->along;
  size_t block_bytes = layout->run;
  method->grid.rank = 1;
  for (size_t i = 0; i < layout->rank; ++i) {
    if (i == along) continue;
    if (is_in_block(layout, i, along)) {
      group.axes[group.rank++] = layout->axes[i];
      block_bytes *= layout->axes[i].count;
    } else {
      mc_grid_add(&method->grid, layout->axes[i], 1);
    }
  }
  const size_t row = block_bytes * method->along.count;
  if (is_too_short(method, &group, row)) return false;
  if (!choose_group(method, &group, block_bytes, most_lanes)) return false;
  method->groups = method->along.count / method->blocks;
  if (method->groups < 4) return false;

  mc_shuffle* shuffle = &method->shuffle;
  route_group(shuffle, &group);
  shuffle->dst_step = method->along.dst_stride * (ptrdiff_t)method->blocks;
  shuffle->src_step = method->along.src_stride * (ptrdiff_t)method->blocks;
  method->stages = method->job->streams && (size_t)shuffle->dst_step == method->dst.length &&
                   method->groups * method->dst.length >= 8 * MC_LINE;
  method->fetches = mc_distance(shuffle->src_step) <= GROUP_BYTES && !reads_on(method, row);
  /* A multiple of four lanes is whole lines. */
  method->step =
      (method->stages ? STAGE_BYTES : 4 * STAGE_BYTES) / (method->blocks * block_bytes) / 4 * 4;
  method->grid.axes[0] =
      mc_every((mc_axis){method->groups, shuffle->dst_step, shuffle->src_step}, method->step);
  return true;
}

/* The same shuffle, into a buffer that has a row for each piece. */
static mc_shuffle into_stage(const shuffles_method* method, size_t pitch) {
  mc_shuffle staged = method->shuffle;
  pieces rows = method->dst;
  for (size_t p = 0; p < rows.count; ++p) rows.starts[p] = (ptrdiff_t)(p * pitch);
  place_lanes(staged.dst_lanes, staged.lanes, &rows);
  return staged;
}

/* Blocks that are left over go in a group that overlaps the last whole one. */
MC_INLINE void shuffle_blocks(const shuffles_method* method, const mc_shuffle* how, char* dst,
                              const char* src, size_t blocks) {
  const mc_strided_kernels* kernels = method->job->plan->kernels;
  kernels->shuffle(dst, src, how, blocks >> __builtin_ctzl(method->blocks));
  if ((blocks & (method->blocks - 1)) == 0) return;
  const ptrdiff_t last = (ptrdiff_t)(blocks - method->blocks);
  kernels->shuffle(dst + last * method->along.dst_stride, src + last * method->along.src_stride,
                   how, 1);
}

static size_t blocks_at(const shuffles_method* method, const mc_cursor* at) {
  const size_t step = method->step * method->blocks;
  const bool is_last = at->index[0] + 1 == method->grid.axes[0].count;
  return is_last ? method->along.count - at->index[0] * step : step;
}

static void fetch_cell(const shuffles_method* method, const mc_cursor* at) {
  const ptrdiff_t reach =
      (ptrdiff_t)(blocks_at(method, at) - method->blocks) * method->along.src_stride;
  const size_t size = mc_distance(reach) + method->src.length;
  for (size_t p = 0; p < method->src.count; ++p) {
    const ptrdiff_t start = at->src + method->src.starts[p] + (reach < 0 ? reach : 0);
    for (size_t i = 0; i < size; i += MC_LINE) mc_prefetch(method->job->src, start + (ptrdiff_t)i);
  }
}

static void copy_directly(const void* user, mc_cursor* at, size_t count) {
  const shuffles_method* method = user;
  char* dst = method->job->dst;
  const char* src = method->job->src;
  for (; count > 0; --count) {
    shuffle_blocks(method, &method->shuffle, dst + at->dst, src + at->src, blocks_at(method, at));
    mc_cursor_next(at, method->grid.axes, method->grid.rank);
  }
}

static void copy_staged(const void* user, mc_cursor* at, size_t count) {
  const shuffles_method* method = user;
  const mc_strided_job* job = method->job;
  const size_t rows = method->dst.count;
  const size_t pitch = (method->step + 1) * method->dst.length;
  _Alignas(MC_LINE) char stage[STAGE_BYTES + GROUP_BYTES];
  const mc_shuffle staged = into_stage(method, pitch);
  mc_writer writers[MC_MAX_LANES];
  for (size_t p = 0; p < rows; ++p) mc_writer_start(&writers[p], job);

  for (; count > 0; --count) {
    char* dst = job->dst + at->dst;
    const char* src = job->src + at->src;
    const size_t blocks = blocks_at(method, at);
    mc_cursor_next(at, method->grid.axes, method->grid.rank);
    if (method->fetches) fetch_cell(method, at);
    shuffle_blocks(method, &staged, stage, src, blocks);
    for (size_t p = 0; p < rows; ++p) {
      mc_write(&writers[p], dst + method->dst.starts[p], stage + p * pitch,
               blocks * (size_t)method->along.dst_stride, 0);
    }
  }
  for (size_t p = 0; p < rows; ++p) mc_writer_finish(&writers[p]);
}

bool mc_copy_by_shuffles(const mc_strided_job* job, size_t most_lanes) {
  shuffles_method method;
  method.job = job;
  for (size_t along = 0; along < job->layout->rank; ++along) {
    if (plan_along(&method, along, most_lanes)) {
      mc_grid_run(job, &method.grid, method.stages ? copy_staged : copy_directly, &method);
      return true;
    }
  }
  return false;
}
