/* Any permutation, as boxes within boxes:
 *   a block   is what a kernel moves;
 *   a band    is blocks that make long rows in the destination. It is put together in a buffer in
 *             the first-level cache, and written out while the next is put together;
 *   a tile    is bands that make long rows in the source. It is fetched into the second-level
 *             cache while the one before it is worked on.
 * There is no buffer where blocks fill whole lines, where the destination has no long rows, or
 * where the copy fits the caches. In that last case nothing is fetched or streamed either. */
#include "hal/host/strided_blocks.h"
#include "hal/host/strided_traffic.h"

enum { MAX_BAND_BLOCKS = 192, SLOTS = 128 };

/* The rows that memory serves about as fast as endless ones. */
#define DST_ROW_BYTES (12 * MC_LINE)
#define STREAMED_ROW_BYTES (2 * MC_LINE)
#define SKEWED_ROW_BYTES (4 * MC_LINE)
#define SRC_ROW_BYTES (128 * MC_LINE)

typedef struct {
  const mc_strided_job* job;
  mc_order dst_order;
  mc_order src_order;
  mc_block block;
  mc_box band;
  mc_box tile;
  mc_box whole;
  mc_parts tiles;
  bool stages;
  bool skews;      /* for blocks of whole lines that stay in the caches */
  size_t row_axis; /* the outermost of a tile's rows, if they can be handed on; else the rank */
  ptrdiff_t strides[MC_MAX_RANK]; /* at which blocks are written */
} tiles_method;

static size_t bytes_of(const mc_box* box, const mc_layout* layout) {
  return mc_box_volume(box, layout->rank) * layout->run;
}

/* The blocks of a band, which are kept from one band to the next of the same shape. */
typedef struct {
  size_t count; /* 0 before the first band */
  mc_box band;
  size_t bytes;
  ptrdiff_t margin; /* of the buffer, before a band that is thinner than a block */
  ptrdiff_t dst[MAX_BAND_BLOCKS];
  ptrdiff_t src[MAX_BAND_BLOCKS];
} block_list;

/* Turns rows of `across` blocks into diagonals. At strides of a power of two, neighbours along
 * either side would use the same set of the cache. */
static __attribute__((noinline)) void skew(ptrdiff_t* table, size_t count, size_t across) {
  ptrdiff_t was[MAX_BAND_BLOCKS];
  memcpy(was, table, count * sizeof *table);
  for (size_t i = 0; i < count; ++i) table[i] = was[(i + i % across * across) % count];
}

/* A buffer takes blocks in any order, so they follow the source and use up its lines. */
static void list_blocks(block_list* list, const tiles_method* method, const mc_box* band) {
  const mc_layout* layout = method->job->layout;
  if (list->count != 0 && mc_box_equals(&list->band, band, layout->rank)) return;
  mc_box_copy(&list->band, band, layout->rank);
  list->count = 1;
  list->dst[0] = list->src[0] = 0;
  size_t across = 1;
  for (size_t n = 0; n < layout->rank; ++n) {
    const size_t i = method->stages ? method->src_order.axes[n] : n;
    const size_t step = method->block.box.along[i];
    if (band->along[i] == step) continue;
    mc_spread(list->dst, list->count, band->along[i], step, method->strides[i]);
    list->count =
        mc_spread(list->src, list->count, band->along[i], step, layout->axes[i].src_stride);
    if (across == 1) across = list->count;
  }
  if (method->skews) {
    skew(list->dst, list->count, across);
    skew(list->src, list->count, across);
  }
  list->bytes = bytes_of(band, layout);
  list->margin = -list->dst[0];
}

/* What a thread has under way. One buffer is filled while the other is written out. */
typedef struct {
  /* A line on either side of each may be read. */
  _Alignas(MC_LINE) char stages[2 * MC_MAX_BAND_BYTES + 3 * MC_LINE];
  char slots[SLOTS * MC_LINE];
  mc_sweep writes[2];
  size_t filling;
  mc_traffic traffic;
  mc_stop stop;
  bool takes_over; /* these three are for the sweeps */
  bool hands_on;
  char* slot;
  size_t to_fetch; /* bytes for every 256 that are moved */
  size_t stops;    /* for every 256 blocks, as counted in the last band */
} pipeline;

static void start_pipeline(pipeline* pipe, mc_stop stop) {
  pipe->hands_on = false;
  pipe->filling = 0;
  pipe->stops = 0;
  pipe->stop = stop;
  pipe->traffic.writes = &pipe->writes[1];
  mc_sweep_end(pipe->traffic.writes);
}

static void write_the_rest(pipeline* pipe) {
  mc_sweep_hurry(pipe->traffic.writes);
  pipe->stop(&pipe->traffic);
}

/* Spreads the traffic evenly over the stops that a band's blocks will make. */
static void move_at_pace(const mc_block* block, pipeline* pipe, char* dst, const char* src,
                         const mc_block_batch* batch, size_t bytes) {
  mc_traffic* traffic = &pipe->traffic;
  const size_t counted = batch->count * pipe->stops / 256;
  const size_t stops = counted != 0 ? counted : bytes / MC_STOP_BYTES + 1;
  traffic->reads.pace = bytes * pipe->to_fetch / 256 / stops + 1;
  traffic->writes->pace = traffic->writes->size / stops + 1;
  traffic->stops = 0;
  mc_block_move(block, dst, src, batch);
  pipe->stops = traffic->stops * 256 / batch->count;
  traffic->reads.pace = 0;
}

static void copy_band(const tiles_method* method, pipeline* pipe, const block_list* list, char* dst,
                      const char* src) {
  mc_block_batch batch = {.count = list->count, .dst = list->dst, .src = list->src};
  if (pipe == NULL) {
    mc_block_move(&method->block, dst, src, &batch);
    return;
  }
  batch.stop = pipe->stop;
  batch.traffic = &pipe->traffic;
  if (!method->stages) {
    batch.streams = method->job->streams;
    move_at_pace(&method->block, pipe, dst, src, &batch, list->bytes);
    return;
  }
  char* stage =
      pipe->stages + MC_LINE + pipe->filling * (MC_MAX_BAND_BYTES + MC_LINE) + list->margin;
  mc_sweep* later = &pipe->writes[pipe->filling];
  mc_sweep_destination(later, method->job->layout, &list->band, dst, stage, method->strides);
  later->takes_over = pipe->takes_over;
  later->hands_on = pipe->hands_on;
  later->slot = pipe->slot;
  if (pipe->takes_over || pipe->hands_on) pipe->slot += later->size / later->length * MC_LINE;
  mc_sweep_fetch_ends(later);
  move_at_pace(&method->block, pipe, stage, src, &batch, list->bytes);
  write_the_rest(pipe);
  pipe->traffic.writes = later;
  pipe->filling ^= 1;
}

/* `pipe` is null for a copy that fits the caches. */
static void copy_tile(const tiles_method* method, pipeline* pipe, block_list* list,
                      const mc_box* tile, char* dst, const char* src) {
  const mc_layout* layout = method->job->layout;
  mc_parts bands;
  mc_cut_box(&bands, layout, &method->src_order, tile, &method->band, NULL);
  mc_cursor at;
  mc_cursor_start(&at, bands.grid.rank);
  mc_box band;
  mc_box_copy(&band, tile, layout->rank);
  do {
    mc_part_at(&bands, &at, &band);
    list_blocks(list, method, &band);
    copy_band(method, pipe, list, dst + at.dst, src + at.src);
  } while (mc_cursor_next(&at, bands.grid.axes, bands.grid.rank));
}

static void copy_directly(const void* user, mc_cursor* at, size_t count) {
  const tiles_method* method = user;
  const mc_strided_job* job = method->job;
  block_list list;
  list.count = 0;
  mc_box tile;
  mc_box_copy(&tile, &method->whole, job->layout->rank);
  for (; count > 0; --count) {
    mc_part_at(&method->tiles, at, &tile);
    copy_tile(method, NULL, &list, &tile, job->dst + at->dst, job->src + at->src);
    mc_cursor_next(at, method->tiles.grid.axes, method->tiles.grid.rank);
  }
}

/* Whether each row of the next tile, which starts `distance` further on, continues one of this. */
static bool continues_rows(const tiles_method* method, const mc_box* tile, const mc_box* next,
                           ptrdiff_t distance) {
  const mc_layout* layout = method->job->layout;
  const size_t axis = method->row_axis;
  if (axis >= layout->rank) return false;
  for (size_t i = axis + 1; i < layout->rank; ++i) {
    if (tile->along[i] != next->along[i]) return false;
  }
  const size_t stride = (size_t)layout->axes[axis].dst_stride;
  return (size_t)distance == tile->along[axis] * stride &&
         mc_min(tile->along[axis], next->along[axis]) * stride >= MC_LINE;
}

/* The last tile fetches the one after it too, since a thread mostly goes on there. */
static void copy_fetching(const void* user, mc_cursor* at, size_t count) {
  const tiles_method* method = user;
  const mc_strided_job* job = method->job;
  const mc_layout* layout = job->layout;
  pipeline pipe;
  start_pipeline(&pipe, job->plan->kernels->stop);
  block_list list;
  list.count = 0;
  mc_box tile;
  mc_box next;
  mc_box_copy(&next, &method->whole, layout->rank);
  mc_part_at(&method->tiles, at, &next);
  for (; count > 0; --count) {
    char* dst = job->dst + at->dst;
    const char* src = job->src + at->src;
    mc_box_copy(&tile, &next, layout->rank);
    mc_cursor_next(at, method->tiles.grid.axes, method->tiles.grid.rank);
    mc_part_at(&method->tiles, at, &next);
    mc_sweep_source(&pipe.traffic.reads, layout, &method->src_order, &next, job->src + at->src);
    pipe.to_fetch = pipe.traffic.reads.size * 256 / bytes_of(&tile, layout) + 1;
    pipe.takes_over = pipe.hands_on;
    pipe.hands_on = count > 1 && continues_rows(method, &tile, &next, job->dst + at->dst - dst);
    pipe.slot = pipe.slots;
    copy_tile(method, &pipe, &list, &tile, dst, src);
  }
  write_the_rest(&pipe);
}

/* The bytes of a box that are contiguous in the destination. */
static size_t destination_row(const mc_layout* layout, const mc_box* box) {
  size_t row = layout->run;
  for (size_t i = 0; i < layout->rank && (size_t)layout->axes[i].dst_stride == row; ++i) {
    row *= box->along[i];
  }
  return row;
}

/* The axis along which bands cut the destination's rows, or the rank if they do not. */
static size_t row_axis(const tiles_method* method) {
  const mc_layout* layout = method->job->layout;
  for (size_t i = 0; i < layout->rank && method->stages; ++i) {
    if (layout->axes[i].dst_stride != method->strides[i]) break;
    if (method->band.along[i] < layout->axes[i].count) return i;
  }
  return layout->rank;
}

/* A source in the caches can be read from more rows at once than one in memory. */
static size_t wanted_row(const tiles_method* method) {
  const mc_strided_job* job = method->job;
  if (method->skews) return SKEWED_ROW_BYTES;
  if (method->stages || !job->streams) return DST_ROW_BYTES;
  return job->size < job->plan->stream ? 2 * STREAMED_ROW_BYTES : STREAMED_ROW_BYTES;
}

/* Blocks that share lines must find them still in the first level. Skewed ones share none. */
static size_t band_bytes(const tiles_method* method) {
  const mc_strided_plan* plan = method->job->plan;
  if (method->skews) return plan->tile / 4;
  return method->stages ? plan->band : plan->band * 3 / 4;
}

static void choose_band(tiles_method* method) {
  const mc_layout* layout = method->job->layout;
  const size_t blocks = band_bytes(method) / bytes_of(&method->block.box, layout);
  mc_growth band =
      mc_growth_start(layout, &method->band, &method->block.box, mc_min(blocks, MAX_BAND_BLOCKS));
  if (method->block.kind != MC_TRANSPOSE) mc_grow_box(&band, &method->src_order, MC_LINE / 2);
  mc_grow_box(&band, &method->dst_order, wanted_row(method));
  mc_grow_box(&band, &method->src_order, MC_MAX_BAND_BYTES);
  size_t packed = layout->run;
  for (size_t i = 0; i < layout->rank && method->stages; packed *= method->band.along[i++]) {
    method->strides[i] = (ptrdiff_t)packed;
  }
}

/* A band that takes all of an axis may find its rows joined, with few ends left to write. */
static void lower_blocks_if_it_pays(tiles_method* method) {
  const mc_layout* layout = method->job->layout;
  const size_t row = destination_row(layout, &method->band);
  if (row >= DST_ROW_BYTES) return;
  mc_block_choose(&method->block, method->job, MC_LARGE_AND_LOW);
  choose_band(method);
  if (destination_row(layout, &method->band) >= 3 * row) return;
  mc_block_choose(&method->block, method->job, MC_LARGE);
  choose_band(method);
}

static bool rows_are_whole_lines(const tiles_method* method, size_t axis) {
  const mc_layout* layout = method->job->layout;
  size_t ends = (uintptr_t)method->job->dst;
  ends |= method->band.along[axis] * (size_t)layout->axes[axis].dst_stride;
  for (size_t i = axis + 1; i < layout->rank; ++i) ends |= (size_t)layout->axes[i].dst_stride;
  return ends % MC_LINE == 0;
}

/* A row that is handed on takes a slot, which is worth a shorter tile unless rows are long. */
static void choose_tile(tiles_method* method) {
  const mc_layout* layout = method->job->layout;
  const size_t axis = row_axis(method);
  size_t rows = 1;
  for (size_t i = axis + 1; i < layout->rank; ++i) rows *= method->band.along[i];
  const size_t band = bytes_of(&method->band, layout);
  const bool hands_on = axis < layout->rank && rows <= SLOTS && band / rows < 3 * DST_ROW_BYTES &&
                        !rows_are_whole_lines(method, axis);
  const size_t most = method->job->plan->tile / (method->skews ? 2 : 1);
  const size_t bands = mc_min(most / band, hands_on ? SLOTS / rows : SIZE_MAX);
  mc_growth tile = mc_growth_start(layout, &method->tile, &method->band, bands);
  mc_grow_box(&tile, &method->src_order, SRC_ROW_BYTES);
  method->row_axis =
      hands_on && method->tile.along[axis] == method->band.along[axis] ? axis : layout->rank;
}

/* Returns false if the copy has too many blocks to be one band. Inlined, its list would stay on the
 * stack of a large copy. */
static __attribute__((noinline)) bool copy_as_one_band(tiles_method* method) {
  const mc_strided_job* job = method->job;
  size_t blocks = 1;
  for (size_t i = 0; i < job->layout->rank; ++i) {
    blocks *= mc_parts_of(method->whole.along[i], method->block.box.along[i]);
  }
  if (blocks > MAX_BAND_BLOCKS) return false;
  mc_block_aim(&method->block, job->src, method->strides);
  block_list list;
  list.count = 0;
  list_blocks(&list, method, &method->whole);
  copy_band(method, NULL, &list, job->dst, job->src);
  return true;
}

void mc_copy_by_tiles(const mc_strided_job* job) {
  const mc_layout* layout = job->layout;
  mc_strided_job own = *job;
  tiles_method method; /* too large to clear for a small copy */
  method.job = &own;
  for (size_t i = 0; i < layout->rank; ++i) {
    method.whole.along[i] = layout->axes[i].count;
    method.strides[i] = layout->axes[i].dst_stride;
  }
  const bool scatters = job->size >= job->plan->scatter;
  const bool is_small = !scatters && job->parallel == NULL && job->size <= job->plan->tile;
  const bool fills_lines = !is_small && mc_block_choose_lines(&method.block, job);
  method.skews = fills_lines && !scatters;
  method.stages = scatters && !fills_lines && destination_row(layout, &method.whole) >= 2 * MC_LINE;
  const mc_copy_scale scale = scatters ? MC_LARGE : is_small ? MC_SMALL : MC_CACHED;
  if (!fills_lines) mc_block_choose(&method.block, job, scale);
  if (is_small && copy_as_one_band(&method)) return;

  if (method.stages) own.piece *= 4; /* rows are handed on only within a piece */
  own.streams = (fills_lines && scatters) || method.stages;
  mc_order_axes(&method.dst_order, layout, true);
  mc_order_axes(&method.src_order, layout, false);
  choose_band(&method);
  if (method.stages) lower_blocks_if_it_pays(&method);
  choose_tile(&method);
  mc_block_aim(&method.block, job->src, method.strides);
  /* Streaming stores may land anywhere, so the source is read in order unless rows are handed on.
   * Ordinary stores must fetch their lines first, and gain more from order than the reads do. Where
   * blocks overlap in the destination itself, they stay in one tile and so on one thread. */
  const bool follows_source = own.streams && method.row_axis == layout->rank;
  mc_cut_box(&method.tiles, layout, follows_source ? &method.src_order : &method.dst_order,
             &method.whole, &method.tile, method.stages ? NULL : &method.block.box);
  mc_grid_run(&own, &method.tiles.grid, scatters ? copy_fetching : copy_directly, &method);
}
