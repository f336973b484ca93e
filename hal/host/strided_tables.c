/* Makes the tables for a copy's blocks, and moves blocks by them. */
#include "hal/host/strided_blocks.h"

/* Tables are made one after another, in the block's own space. */
typedef struct {
  const mc_block* block;
  ptrdiff_t* next;
} table_maker;

/* The offsets along a side, where `by_source` walks each axis towards higher source addresses. */
static const ptrdiff_t* side_table(table_maker* maker, const mc_side* side,
                                   const ptrdiff_t* strides, ptrdiff_t first, bool by_source) {
  ptrdiff_t* table = maker->next;
  size_t count = 1;
  table[0] = first;
  for (size_t i = 0; i < side->rank; ++i) {
    const size_t axis = side->axes[i];
    const bool backwards = by_source && maker->block->layout->axes[axis].src_stride < 0;
    count = mc_spread(table, count, maker->block->box.along[axis], 1,
                      backwards ? -strides[axis] : strides[axis]);
  }
  maker->next += count;
  return table;
}

/* The offset of the element of side y that comes first in the source. */
static ptrdiff_t start_of_y(const mc_block* block, const ptrdiff_t* strides) {
  ptrdiff_t start = 0;
  for (size_t i = 0; i < block->y.rank; ++i) {
    const size_t axis = block->y.axes[i];
    if (block->layout->axes[axis].src_stride > 0) continue;
    start += (ptrdiff_t)(block->box.along[axis] - 1) * strides[axis];
  }
  return start;
}

/* The block's axes that are not in `side`. */
static mc_side rest_of(const mc_block* block, const mc_side* side) {
  mc_side rest;
  mc_side_start(&rest);
  for (size_t i = 0; i < block->layout->rank; ++i) {
    if (block->box.along[i] > 1 && !(side->mask >> i & 1))
      mc_side_add(&rest, i, block->box.along[i]);
  }
  return rest;
}

/* Between the passes, the vectors lie in the destination's order. */
static void aim_twice(mc_block* block, table_maker* maker, const ptrdiff_t* dst,
                      const ptrdiff_t* src) {
  ptrdiff_t between[MC_MAX_RANK];
  size_t stride = block->abreast * block->layout->run;
  for (size_t i = 0; i < block->layout->rank; stride *= block->box.along[i++]) {
    between[i] = (ptrdiff_t)stride;
  }
  const mc_side not_y = rest_of(block, &block->y);
  const mc_side not_x = rest_of(block, &block->x);
  mc_tile* in = &block->passes[0];
  mc_tile* out = &block->passes[1];
  *in = (mc_tile){.element = block->layout->run,
                  .height = block->y.count,
                  .abreast = SIZE_MAX,
                  .layers = not_y.count};
  in->dst_rows = side_table(maker, &block->y, between, start_of_y(block, between), true);
  in->dst_layers = side_table(maker, &not_y, between, 0, false);
  in->src_layers = side_table(maker, &not_y, src, start_of_y(block, src), false);
  *out = (mc_tile){.element = block->layout->run,
                   .width = block->x.count,
                   .abreast = SIZE_MAX,
                   .layers = not_x.count};
  out->src_rows = side_table(maker, &block->x, between, 0, false);
  out->dst_layers = side_table(maker, &not_x, dst, 0, false);
  out->src_layers = side_table(maker, &not_x, between, 0, false);
}

/* How many of the rows fit the first-level cache together. At a stride of a power of two, they all
 * fall into one set. */
static size_t uncrowded_rows(const ptrdiff_t* rows, size_t count, size_t ways) {
  uint8_t in_set[MC_WAY_BYTES / MC_LINE] = {0};
  for (size_t i = 0; i < count && ways != SIZE_MAX; ++i) {
    const bool is_new_line = i == 0 || mc_distance(rows[i] - rows[i - 1]) >= MC_LINE;
    if (is_new_line && ++in_set[(size_t)rows[i] % MC_WAY_BYTES / MC_LINE] > ways) return i;
  }
  return count;
}

/* Whole words can be read from a source without gaps, except near its end. */
static uintptr_t word_limit(const mc_block* block, const char* src) {
  const mc_layout* layout = block->layout;
  if (layout->run > MC_SPILL || (layout->run & (layout->run - 1)) == 0) return 0;
  mc_order order;
  mc_order_axes(&order, layout, false);
  size_t reach = layout->run;
  uintptr_t limit = (uintptr_t)src - MC_SPILL;
  for (size_t i = 0; i < layout->rank; ++i) {
    const mc_axis* axis = &layout->axes[order.axes[i]];
    if (mc_distance(axis->src_stride) > reach) return 0;
    reach += (axis->count - 1) * mc_distance(axis->src_stride);
    if (axis->src_stride < 0) continue;
    limit += (axis->count - block->box.along[order.axes[i]]) * (size_t)axis->src_stride;
  }
  return limit;
}

void mc_block_aim(mc_block* block, const char* first, const ptrdiff_t* strides) {
  ptrdiff_t src[MC_MAX_RANK];
  for (size_t i = 0; i < block->layout->rank; ++i) src[i] = block->layout->axes[i].src_stride;
  table_maker maker = {block, block->tables};
  if (block->kind == MC_TRANSPOSE_TWICE) {
    aim_twice(block, &maker, strides, src);
    return;
  }
  mc_tile* tile = &block->passes[0];
  tile->element = block->layout->run;
  tile->width = block->x.count;
  tile->height = block->y.count;
  tile->src_rows = side_table(&maker, &block->x, src, start_of_y(block, src), false);
  tile->abreast = uncrowded_rows(tile->src_rows, tile->width, block->ways);
  if (block->kind == MC_TRANSPOSE) {
    tile->dst_rows = side_table(&maker, &block->y, strides, start_of_y(block, strides), true);
    return;
  }
  const ptrdiff_t* rows = side_table(&maker, &block->x, strides, 0, false);
  size_t adjacent = 0;
  while (adjacent < tile->width && (size_t)rows[adjacent] == adjacent * tile->element) ++adjacent;
  tile->dst_rows = adjacent < tile->width ? rows : NULL;
  block->word_limit = adjacent < tile->width ? 0 : word_limit(block, first);
}

/* Moves the blocks that go abreast from `first` on. */
static void transpose_twice(const mc_block* block, char* dst, const char* src,
                            const mc_block_batch* batch, size_t first) {
  _Alignas(MC_LINE) char between[MC_BETWEEN_BYTES];
  const size_t lane = mc_square_side(block->layout->run);
  const size_t count = mc_min(batch->count - first, block->abreast);
  mc_tile in = block->passes[0];
  mc_tile out = block->passes[1];
  in.src_rows = batch->src + first;
  out.dst_rows = batch->dst + first;
  ptrdiff_t src_rows[MC_LANE];
  ptrdiff_t dst_rows[MC_LANE];
  if (count < lane) { /* the last block is repeated to fill a lane */
    for (size_t i = 0; i < lane; ++i) {
      src_rows[i] = in.src_rows[mc_min(i, count - 1)];
      dst_rows[i] = out.dst_rows[mc_min(i, count - 1)];
    }
    in.src_rows = src_rows;
    out.dst_rows = dst_rows;
  }
  in.width = out.height = count < lane ? lane : count;
  in.stop = out.stop = batch->stop;
  in.traffic = out.traffic = batch->traffic;
  block->kernels->transpose(between, src, &in);
  block->kernels->transpose(dst, between, &out);
}

/* Source rows that crowd the cache are taken a few at a time, through all of the blocks. */
static void gather(const mc_block* block, char* dst, const char* src, const mc_tile* tile) {
  const size_t width = mc_parts_of(tile->width, mc_parts_of(tile->width, tile->abreast));
  mc_tile strip = *tile;
  for (size_t x = 0; x < tile->width; x += width) {
    strip.width = mc_min(width, tile->width - x);
    strip.src_rows = tile->src_rows + x;
    if (tile->dst_rows != NULL) {
      strip.dst_rows = tile->dst_rows + x;
      mc_gather_tile(dst, src, &strip);
    } else if (block->word_limit != 0) {
      mc_gather_words(dst + x * tile->element, src, &strip, block->word_limit);
    } else {
      mc_gather_tile(dst + x * tile->element, src, &strip);
    }
  }
}

void mc_block_move(const mc_block* block, char* dst, const char* src, const mc_block_batch* batch) {
  if (block->kind == MC_TRANSPOSE_TWICE) {
    for (size_t i = 0; i < batch->count; i += block->abreast) {
      transpose_twice(block, dst, src, batch, i);
    }
    return;
  }
  mc_tile tile = block->passes[0];
  tile.layers = batch->count;
  tile.dst_layers = batch->dst;
  tile.src_layers = batch->src;
  tile.stop = batch->stop;
  tile.traffic = batch->traffic;
  if (batch->streams) {
    block->kernels->stream_tile(dst, src, &tile);
  } else if (block->kind == MC_TRANSPOSE) {
    block->kernels->transpose(dst, src, &tile);
  } else {
    gather(block, dst, src, &tile);
  }
}
