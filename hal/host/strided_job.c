#include "hal/host/strided_job.h"

size_t mc_densest_source_axis(const mc_layout* layout, size_t first) {
  size_t best = first;
  for (size_t i = first + 1; i < layout->rank; ++i) {
    /* A stride of 0 wraps round to the longest. */
    if (mc_distance(layout->axes[i].src_stride) - 1 <
        mc_distance(layout->axes[best].src_stride) - 1) {
      best = i;
    }
  }
  return best;
}

typedef struct {
  const mc_strided_job* job;
  const mc_grid* grid;
  mc_cell_loop loop;
  const void* method;
  size_t cells;
  size_t piece; /* in cells */
} grid_work;

static void run_piece(void* user, size_t index, size_t thread) {
  (void)thread;
  const grid_work* work = user;
  const size_t first = index * work->piece;
  mc_cursor at;
  mc_cursor_seek(&at, work->grid->axes, work->grid->rank, first);
  work->loop(work->method, &at, mc_min(work->piece, work->cells - first));
  const mc_strided_kernels* kernels = work->job->plan->kernels;
  if (work->job->streams && kernels->fence != NULL) kernels->fence();
}

/* A thread gets a few pieces even of a short copy. Of a long one it gets a few dozen, since each
 * piece starts and ends with nothing under way. */
static size_t piece_bytes(const mc_strided_job* job) {
  const size_t share = job->size / job->parallel->threads;
  return share / 24 > job->piece ? share / 24 : mc_min(job->piece, share / 4);
}

void mc_grid_run(const mc_strided_job* job, const mc_grid* grid, mc_cell_loop loop,
                 const void* method) {
  size_t cells = 1;
  for (size_t i = 0; i < grid->rank; ++i) cells *= grid->axes[i].count;
  grid_work work = {job, grid, loop, method, cells, cells};
  if (job->parallel == NULL) {
    run_piece(&work, 0, 0);
    return;
  }
  work.piece = piece_bytes(job) / (job->size / cells) + 1;
  job->parallel->run(job->parallel, run_piece, &work, (cells - 1) / work.piece + 1);
}

void mc_write_ragged(mc_writer* writer, char* dst, const char* src, size_t size, ptrdiff_t ahead) {
  if (dst != writer->end) mc_writer_finish(writer);
  const size_t head = mc_min(-(uintptr_t)dst % MC_LINE, size);
  const size_t tail = (size - head) % MC_LINE;
  if (ahead != 0) {
    mc_prefetch(src, ahead);
    mc_prefetch(src + size - 1, ahead);
    mc_prefetch(src + size - tail, ahead);
  }
  if (writer->held != 0) {
    memcpy(writer->line + writer->held, src, head);
    writer->held += head;
  } else if (head != 0) {
    memcpy(dst, src, head);
  }
  if (writer->held == MC_LINE) {
    writer->lines(dst + head - MC_LINE, writer->line, MC_LINE, 0);
    writer->held = 0;
  }
  writer->lines(dst + head, src + head, size - head - tail, ahead);
  if (tail != 0) {
    memcpy(writer->line, src + size - tail, tail);
    writer->held = tail;
  }
  writer->end = dst + size;
}
