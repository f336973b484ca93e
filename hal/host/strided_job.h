/* What the methods of a strided copy share. Each cuts the copy into cells, which lie on a grid. */
#ifndef MEGCORE_HAL_HOST_STRIDED_JOB_H_
#define MEGCORE_HAL_HOST_STRIDED_JOB_H_

#include <string.h>

#include "hal/host/numbers.h"
#include "hal/host/strided_plan.h"

typedef struct {
  const mc_strided_plan* plan;
  const mc_layout* layout;
  char* dst; /* the first run */
  const char* src;
  size_t size;  /* of all runs together */
  size_t piece; /* about what a thread takes at a time */
  bool streams;
  const megcoreParallel_t* parallel; /* null for the calling thread alone */
} mc_strided_job;

/* For long runs, and wherever both sides are best walked along the same axis. */
void mc_copy_by_rows(const mc_strided_job* job);

/* For a job that streams runs of whole lines. */
bool mc_streams_whole_lines(const mc_strided_job* job);
void mc_copy_by_lines(const mc_strided_job* job);

/* For two axes or more, and runs below MC_MAX_TILED_RUN bytes. */
void mc_copy_by_tiles(const mc_strided_job* job);
#define MC_MAX_TILED_RUN ((size_t)512)

/* For a small block that repeats along an axis, such as a pixel's channels. Does nothing and
 * returns false unless that can be done in `most_lanes` lanes. */
bool mc_copy_by_shuffles(const mc_strided_job* job, size_t most_lanes);

/* How many parts of `size` cover `count`, which is not 0. */
static inline size_t mc_parts_of(size_t count, size_t size) {
  return (count - 1) / size + 1;
}

static inline ptrdiff_t mc_stride(const mc_axis* axis, bool in_dst) {
  return in_dst ? axis->dst_stride : axis->src_stride;
}

/* The axis from `first` on with the shortest source stride other than 0; failing that, `first`. */
size_t mc_densest_source_axis(const mc_layout* layout, size_t first);

/* The cells' first bytes. The first axis is walked first. */
typedef struct {
  size_t rank;
  mc_axis axes[MC_MAX_RANK];
} mc_grid;

/* The axis that visits every `step`th element of `axis`. */
static inline mc_axis mc_every(mc_axis axis, size_t step) {
  const ptrdiff_t scale = step < axis.count ? (ptrdiff_t)step : 0;
  const size_t count = step < axis.count ? (axis.count - 1) / step + 1 : 1;
  return (mc_axis){count, axis.dst_stride * scale, axis.src_stride * scale};
}

static inline void mc_grid_add(mc_grid* grid, mc_axis axis, size_t step) {
  grid->axes[grid->rank++] = mc_every(axis, step);
}

/* Copies `count` cells, starting with the one at `at`. */
typedef void (*mc_cell_loop)(const void* method, mc_cursor* at, size_t count);

/* Copies every cell, on the job's threads, and orders the stores before the caller's later ones. */
void mc_grid_run(const mc_strided_job* job, const mc_grid* grid, mc_cell_loop loop,
                 const void* method);

/* Streams whole lines wherever it can, since streaming part of one is very slow. It holds back a
 * write's last bytes in case the next write completes their line. */
typedef struct {
  mc_line_writer lines;
  char* end;   /* of the bytes held */
  size_t held; /* from the start of their line */
  char line[MC_LINE];
} mc_writer;

static inline void mc_writer_start(mc_writer* writer, const mc_strided_job* job) {
  writer->lines = job->plan->kernels->stream_lines;
  writer->end = NULL;
  writer->held = 0;
}

static inline void mc_writer_finish(mc_writer* writer) {
  if (writer->held != 0) memcpy(writer->end - writer->held, writer->line, writer->held);
  writer->held = 0;
}

void mc_write_ragged(mc_writer* writer, char* dst, const char* src, size_t size, ptrdiff_t ahead);

/* Also prefetches as many bytes at src + ahead, unless that is 0. */
static inline void mc_write(mc_writer* writer, char* dst, const char* src, size_t size,
                            ptrdiff_t ahead) {
  if (((uintptr_t)dst | size) % MC_LINE == 0) {
    writer->lines(dst, src, size, ahead);
  } else {
    mc_write_ragged(writer, dst, src, size, ahead);
  }
}

#endif
