#include "hal/host/strided.h"

#include <pthread.h>

#include "hal/host/copy.h"
#include "hal/host/copy_plan.h"
#include "hal/host/strided_job.h"

#define KIB ((size_t)1 << 10)

/* Up to this many runs, any preparation costs more than it saves. */
enum { FEW_RUNS = 128 };

mc_strided_plan mc_strided_plan_for(mc_caches caches) {
  mc_strided_plan plan = {.kernels = mc_strided_variant(0), .shuffle = 2 * KIB};
  for (size_t i = 1; plan.kernels->supported != NULL && !plan.kernels->supported(); ++i) {
    plan.kernels = mc_strided_variant(i);
  }
  /* Rearranging takes longer than a flat copy, so threads pay sooner. So does streaming, where no
   * prefetcher could fetch the destination's lines ahead of ordinary stores. */
  plan.parallel = 1024 * KIB;
  const mc_copy_plan flat = mc_plan_for(caches);
  plan.piece = flat.piece;
  plan.stream = flat.copy.stream;
  plan.scatter = plan.stream / 4;

  /* The first level holds two bands and the source of one. The second holds two tiles, whose rows
   * spread unevenly over its sets, and perhaps as much for another thread of the core. */
  const size_t level1 = caches.level1 != 0 ? caches.level1 : 32 * KIB;
  const size_t level2 = caches.level2 != 0 ? caches.level2 : 512 * KIB;
  plan.band = mc_clamp(level1 / 3, 4 * KIB, MC_MAX_BAND_BYTES);
  plan.ways = mc_clamp(level1 / MC_WAY_BYTES, 4, 32);
  plan.tile = mc_clamp(level2 / 8, 32 * KIB, 256 * KIB);
  return plan;
}

static mc_strided_plan machine_plan;

static void make_machine_plan(void) {
  machine_plan = mc_strided_plan_for(mc_cache_sizes(MC_THIS_MACHINE));
}

const mc_strided_plan* mc_machine_strided_plan(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_machine_plan);
  return &machine_plan;
}

static void copy_plainly(char* dst, const char* src, const mc_layout* layout) {
  mc_cursor at;
  mc_cursor_start(&at, layout->rank);
  do {
    mc_move_runs(dst + at.dst, src + at.src, layout->run, &layout->axes[0]);
  } while (mc_cursor_next(&at, layout->axes + 1, layout->rank - 1));
}

/* Rows will do if the first axis is long, and no other is denser in the source. */
static bool wants_tiles(const mc_layout* layout) {
  if (layout->rank < 2 || layout->run >= MC_MAX_TILED_RUN) return false;
  const mc_axis* first = &layout->axes[0];
  return first->count < 16 || (first->src_stride != 0 && mc_densest_source_axis(layout, 0) != 0);
}

/* A shuffle's work grows with the square of its lanes, so beyond four a transpose is faster, where
 * both sides are long enough for one. */
static size_t most_lanes(const mc_layout* layout) {
  const size_t densest = mc_densest_source_axis(layout, 0);
  const size_t shorter = mc_min(layout->axes[0].count, layout->axes[densest].count);
  return densest != 0 && shorter * layout->run >= MC_LANE ? 4 : MC_MAX_LANES;
}

void mc_planned_copy_strided(const mc_strided_plan* plan, void* dst, const void* src,
                             const mc_layout* layout, const megcoreParallel_t* parallel) {
  char* to = (char*)dst + layout->dst_offset;
  const char* from = (const char*)src + layout->src_offset;
  if (layout->rank == 0) {
    mc_host_copy(to, from, layout->run, parallel);
    return;
  }
  const size_t runs = mc_layout_count(layout, 0);
  const size_t size = runs * layout->run;
  if (runs <= FEW_RUNS && size < plan->parallel && size < plan->stream) {
    copy_plainly(to, from, layout);
    return;
  }
  const bool threaded = size >= plan->parallel && parallel != NULL && parallel->threads > 1;
  const mc_strided_job job = {.plan = plan,
                              .layout = layout,
                              .dst = to,
                              .src = from,
                              .size = size,
                              .piece = plan->piece,
                              .streams = size >= plan->stream,
                              .parallel = threaded ? parallel : NULL};
  if (size >= plan->shuffle && layout->run < MC_LANE && plan->kernels->shuffle != NULL &&
      mc_copy_by_shuffles(&job, most_lanes(layout))) {
    return;
  }
  if (mc_streams_whole_lines(&job)) {
    mc_copy_by_lines(&job);
  } else if (wants_tiles(layout)) {
    mc_copy_by_tiles(&job);
  } else {
    mc_copy_by_rows(&job);
  }
}

void mc_host_copy_strided(void* dst, const void* src, size_t element_size, size_t rank,
                          const size_t* shape, const ptrdiff_t* dst_strides,
                          const ptrdiff_t* src_strides, const megcoreParallel_t* parallel) {
  mc_layout layout;
  if (!mc_layout_make(&layout, element_size, rank, shape, dst_strides, src_strides)) return;
  mc_planned_copy_strided(mc_machine_strided_plan(), dst, src, &layout, parallel);
}
