/* What a copy by tiles keeps under way in memory. A core reaches the speed of a flat copy only
 * while its reads and writes never pause, and it can queue few of either. So the kernels stop every
 * few lines to fetch a little of the next tile, and to write a little of the last band. */
#ifndef MEGCORE_HAL_HOST_STRIDED_TRAFFIC_H_
#define MEGCORE_HAL_HOST_STRIDED_TRAFFIC_H_

#include "hal/host/strided_boxes.h"

/* A walk over the rows of a box. */
typedef struct {
  char* dst;
  const char* src;
  size_t rest;    /* of this row */
  ptrdiff_t owed; /* the bytes by which it is behind; hugely negative once it has ended */
  size_t pace;    /* what each stop adds to that */
  size_t length;  /* of a row */
  size_t size;    /* of all rows */
  /* Part of a line cannot be streamed, and an ordinary store has to fetch the line. So where the
   * next tile continues these rows, each leaves its last part of a line in a slot, to be completed
   * there. */
  bool takes_over;
  bool hands_on;
  char* slot; /* a line for this row, and then for the others */
  char* first_dst;
  const char* first_src;
  mc_cursor at;
  mc_grid rows;
} mc_sweep;

struct mc_traffic {
  mc_sweep* writes;
  size_t stops; /* so far */
  mc_sweep reads;
};

/* Rows of the source, which take in gaps of less than a line. */
void mc_sweep_source(mc_sweep* sweep, const mc_layout* layout, const mc_order* order,
                     const mc_box* box, const char* src);

/* Rows of the destination, to be written from a buffer with these strides. */
void mc_sweep_destination(mc_sweep* sweep, const mc_layout* layout, const mc_box* box, char* dst,
                          const char* stage, const ptrdiff_t* strides);

/* Before any row is written, fetches the lines that will get ordinary stores. */
void mc_sweep_fetch_ends(mc_sweep* sweep);

static inline void mc_sweep_end(mc_sweep* sweep) {
  sweep->owed = PTRDIFF_MIN / 2;
  sweep->pace = sweep->size = sweep->rest = 0;
  sweep->dst = NULL;
  sweep->src = NULL;
}

/* The next stop then does all that is left. */
static inline void mc_sweep_hurry(mc_sweep* sweep) {
  sweep->owed += PTRDIFF_MAX / 4;
}

/* The kernels' side, from here on. */

#define MC_SWEEP_STEP (4 * MC_LINE)
#define MC_SWEEP_PART (16 * MC_LINE) /* of a longer row, written at once */

MC_INLINE void mc_fetch_some(mc_sweep* sweep) {
  ptrdiff_t owed = sweep->owed + (ptrdiff_t)sweep->pace;
  const char* src = sweep->src;
  size_t rest = sweep->rest;
  while (owed > 0) {
    if (rest >= MC_SWEEP_STEP) {
#pragma GCC unroll 4
      for (size_t at = 0; at < MC_SWEEP_STEP; at += MC_LINE) mc_prefetch(src, (ptrdiff_t)at);
      src += MC_SWEEP_STEP;
      rest -= MC_SWEEP_STEP;
      owed -= (ptrdiff_t)MC_SWEEP_STEP;
      continue;
    }
    /* As many at any alignment, which keeps the branches predictable. */
    for (size_t at = 0; at < rest; at += MC_LINE) mc_prefetch(src, (ptrdiff_t)at);
    mc_prefetch(src, (ptrdiff_t)rest - 1);
    owed -= (ptrdiff_t)rest;
    if (!mc_cursor_next(&sweep->at, sweep->rows.axes, sweep->rows.rank)) owed = PTRDIFF_MIN / 2;
    src = sweep->first_src + sweep->at.src;
    rest = sweep->length;
  }
  sweep->owed = owed;
  sweep->src = src;
  sweep->rest = rest;
}

/* Less than a line, as two words that may overlap. */
MC_INLINE void mc_move_short(char* dst, const char* src, size_t size) {
#pragma GCC unroll 5
  for (size_t word = MC_LINE / 2; word > 1; word /= 2) {
    if (size < word) continue;
    memcpy(dst, src, word);
    memcpy(dst + size - word, src + size - word, word);
    return;
  }
  if (size != 0) *dst = *src;
}

/* How a variant writes whole lines. `dst` is the start of one. */
typedef struct {
  void (*move)(char* dst, const char* src);
  /* The first `split` bytes come from `early`, and the others from the same places in `late`. */
  void (*join)(char* dst, const char* early, const char* late, size_t split);
} mc_line_moves;

/* Up to a line may be read on either side of a row in the buffer. A row that takes over is at
 * least a line long. */
MC_INLINE void mc_write_some(mc_sweep* sweep, mc_line_moves lines) {
  ptrdiff_t owed = sweep->owed + (ptrdiff_t)sweep->pace;
  char* dst = sweep->dst;
  const char* src = sweep->src;
  size_t rest = sweep->rest;
  while (owed > 0) {
    const size_t skew = (uintptr_t)dst % MC_LINE;
    const size_t head = skew == 0 ? 0 : mc_min(MC_LINE - skew, rest);
    if (skew != 0 && sweep->takes_over) {
      lines.join(dst - skew, sweep->slot, src - skew, skew);
    } else if (skew != 0) {
      mc_move_short(dst, src, head);
    }
    const bool ends = rest < 2 * MC_SWEEP_PART;
    const size_t size = ends ? rest : head + MC_SWEEP_PART;
    size_t at = head;
#pragma GCC unroll 2
    for (; at + MC_LINE <= size; at += MC_LINE) lines.move(dst + at, src + at);
    owed -= (ptrdiff_t)size;
    if (!ends) {
      dst += size;
      src += size;
      rest -= size;
      continue;
    }
    if (sweep->hands_on) {
      memcpy(sweep->slot, src + at, MC_LINE);
    } else if (at != size) {
      mc_move_short(dst + at, src + at, size - at);
    }
    if (sweep->hands_on || sweep->takes_over) sweep->slot += MC_LINE;
    if (!mc_cursor_next(&sweep->at, sweep->rows.axes, sweep->rows.rank)) owed = PTRDIFF_MIN / 2;
    dst = sweep->first_dst + sweep->at.dst;
    src = sweep->first_src + sweep->at.src;
    rest = sweep->length;
  }
  sweep->owed = owed;
  sweep->dst = dst;
  sweep->src = src;
  sweep->rest = rest;
}

MC_INLINE void mc_attend_to_reads(mc_traffic* traffic) {
  ++traffic->stops;
  mc_fetch_some(&traffic->reads);
}

MC_INLINE void mc_attend(mc_traffic* traffic, mc_line_moves lines) {
  mc_attend_to_reads(traffic);
  mc_write_some(traffic->writes, lines);
}

#endif
