/* Copies run by run. A cell is a few runs along the first axis, or a part of one long run. */
#include "hal/host/copy.h"
#include "hal/host/strided_job.h"

#define CELL_BYTES ((size_t)4096)

typedef enum {
  MOVE,   /* with ordinary stores */
  FILL,   /* one pattern, repeated */
  WRITE,  /* each run through a writer */
  GATHER, /* into a buffer, and that through a writer */
} cell_kind;

typedef struct {
  const mc_strided_job* job;
  mc_grid grid;
  cell_kind kind;
  bool cuts_runs;
  size_t cut;  /* the grid's axis that steps through what was cut */
  size_t step; /* in runs, or in bytes if runs are cut */
} rows_method;

static void copy_cell(cell_kind kind, mc_writer* writer, char* dst, const char* src, size_t run,
                      mc_axis axis, ptrdiff_t ahead) {
  if (kind == FILL) {
    mc_host_fill(dst, src, run, axis.count * run, NULL);
  } else if (kind == WRITE) {
    for (ptrdiff_t i = 0; i < (ptrdiff_t)axis.count; ++i) {
      mc_write(writer, dst + i * axis.dst_stride, src + i * axis.src_stride, run, ahead);
    }
  } else if (kind == GATHER) {
    _Alignas(MC_LINE) char stage[CELL_BYTES];
    mc_move_runs(stage, src, run, &axis);
    mc_write(writer, dst, stage, axis.count * run, 0);
  } else {
    mc_move_runs(dst, src, run, &axis);
  }
}

static void copy_cells(const void* method, mc_cursor* at, size_t count) {
  const rows_method* rows = method;
  const mc_strided_job* job = rows->job;
  size_t run = job->layout->run;
  mc_axis axis = rows->cuts_runs ? (mc_axis){1, 0, 0} : job->layout->axes[0];
  size_t* length = rows->cuts_runs ? &run : &axis.count;
  const size_t whole = *length;
  mc_writer writer;
  mc_writer_start(&writer, job);
  for (; count > 0; --count) {
    const ptrdiff_t dst = at->dst;
    const ptrdiff_t src = at->src;
    *length = mc_min(rows->step, whole - at->index[rows->cut] * rows->step);
    mc_cursor_next(at, rows->grid.axes, rows->grid.rank);
    copy_cell(rows->kind, &writer, job->dst + dst, job->src + src, run, axis, at->src - src);
  }
  mc_writer_finish(&writer);
}

static cell_kind kind_for(const mc_strided_job* job) {
  const size_t run = job->layout->run;
  const mc_axis* axis = &job->layout->axes[0];
  const bool dense = (size_t)axis->dst_stride == run;
  const bool is_pattern = run <= 16 && (run & (run - 1)) == 0;
  if (dense && axis->src_stride == 0 && is_pattern && axis->count >= 16) return FILL;
  if (!job->streams) return MOVE;
  if (run >= 8 * MC_LINE) return WRITE;
  if (!dense || axis->count * run < 4 * MC_LINE) return MOVE;
  return run >= 4 * MC_LINE ? WRITE : GATHER;
}

void mc_copy_by_rows(const mc_strided_job* job) {
  const mc_layout* layout = job->layout;
  rows_method rows; /* too large to clear for a small copy */
  rows.job = job;
  rows.kind = kind_for(job);
  rows.grid.rank = 0;
  rows.cut = 0;
  const size_t cell = rows.kind == WRITE || rows.kind == GATHER ? CELL_BYTES : 16 * CELL_BYTES;
  rows.cuts_runs = layout->run > cell;
  if (rows.cuts_runs) {
    rows.step = cell;
    mc_grid_add(&rows.grid, (mc_axis){layout->run, 1, 1}, cell);
    for (size_t i = 0; i < layout->rank; ++i) mc_grid_add(&rows.grid, layout->axes[i], 1);
  } else {
    rows.step = layout->run < cell ? cell / layout->run : 1;
    /* Neighbouring cells then read on where the one before left off. */
    const size_t along = mc_densest_source_axis(layout, 0);
    if (along != 0) {
      mc_grid_add(&rows.grid, layout->axes[along], 1);
      rows.cut = 1;
    }
    mc_grid_add(&rows.grid, layout->axes[0], rows.step);
    for (size_t i = 1; i < layout->rank; ++i) {
      if (i != along) mc_grid_add(&rows.grid, layout->axes[i], 1);
    }
  }
  mc_grid_run(job, &rows.grid, copy_cells, &rows);
}
