/* The vector kernels, written once. The file of an instruction set includes this after defining:
 *   TARGET                    the attribute that enables it
 *   vector, LANES             a register, and its number of lanes: 1 or 2
 *   load_whole, store_whole
 *   load_lanes, store_lanes   with one address for the first lane and one for the last
 *   repeat_lane               loads the same bytes into every lane
 *   stream_line               stores a line of vectors past the cache
 *   zip_low, zip_high         interleave the elements of two half lanes, in each lane
 *   pick                      looks bytes up within each lane, and gives 0 for MC_NO_PICK */
#ifndef MEGCORE_HAL_HOST_STRIDED_VECTOR_H_
#define MEGCORE_HAL_HOST_STRIDED_VECTOR_H_

#include "hal/host/strided_traffic.h"

enum { LINE_VECTORS = MC_LINE / sizeof(vector) };

/* Transposes the square in each lane. A perfect shuffle rotates the bits of an element's index by
 * one, so a few of them exchange the row's bits with the column's. */
TARGET MC_INLINE void transpose_squares(vector* rows, size_t element) {
  const size_t side = MC_LANE / element;
  const int rounds = __builtin_ctzl(side);
  MC_UNROLLED for (int round = 0; round < rounds; ++round) {
    vector mixed[MC_LANE];
    MC_UNROLLED for (size_t i = 0; i < side / 2; ++i) {
      mixed[2 * i] = zip_low(rows[i], rows[i + side / 2], element);
      mixed[2 * i + 1] = zip_high(rows[i], rows[i + side / 2], element);
    }
    MC_UNROLLED for (size_t i = 0; i < side; ++i) rows[i] = mixed[i];
  }
}

/* Stores the first lanes in the rows from `first` on, and the last lanes in those from `last`. */
TARGET MC_INLINE void store_in_lanes(char* dst, const ptrdiff_t* first, const ptrdiff_t* last,
                                     const vector* rows, size_t side) {
  const size_t group = mc_min(side, MC_FOUND_ROWS / 2);
  MC_UNROLLED for (size_t at = 0; at < side; at += group) {
    char* low[MC_FOUND_ROWS];
    char* high[MC_FOUND_ROWS];
    mc_find_rows(low, dst, first + at, group);
    mc_find_rows(high, dst, last + at, group);
    MC_UNROLLED for (size_t i = 0; i < group; ++i) store_lanes(low[i], high[i], rows[at + i]);
  }
}

/* One lane's worth of source rows, from end to end. The last squares overlap those before them. */
TARGET MC_INLINE void transpose_strip(char* dst, const char* src, const ptrdiff_t* dst_rows,
                                      const ptrdiff_t* src_rows, size_t height, size_t element,
                                      mc_pacer* by) {
  const size_t side = MC_LANE / element;
  ptrdiff_t from[MC_LANE];
  vector rows[MC_LANE];
  MC_UNROLLED for (size_t i = 0; i < side; ++i) from[i] = src_rows[i];
  size_t y = 0;
  for (; y + LANES * side <= height; y += LANES * side) {
    MC_UNROLLED for (size_t i = 0; i < side; ++i) rows[i] = load_whole(src + y * element + from[i]);
    transpose_squares(rows, element);
    store_in_lanes(dst, dst_rows + y, dst_rows + y + (LANES - 1) * side, rows, side);
    mc_pace(by, side * sizeof(vector));
  }
  if (y == height) return;
  const size_t end = height - side;
  if (y > end) y = end;
  MC_UNROLLED for (size_t i = 0; i < side; ++i) {
    rows[i] = load_lanes(src + y * element + from[i], src + end * element + from[i]);
  }
  transpose_squares(rows, element);
  store_in_lanes(dst, dst_rows + y, dst_rows + end, rows, side);
  mc_pace(by, side * sizeof(vector));
}

/* Gives a vector of each of a square's destination rows, from a vector's worth of source rows. */
TARGET MC_INLINE void load_squares(vector* rows, const char* src, const ptrdiff_t* src_rows,
                                   size_t element) {
  const size_t side = MC_LANE / element;
  MC_UNROLLED for (size_t i = 0; i < side; ++i) {
    rows[i] = load_lanes(src + src_rows[i], src + src_rows[(LANES - 1) * side + i]);
  }
  transpose_squares(rows, element);
}

/* Writes `vectors` vectors of each of a square's destination rows. */
TARGET MC_INLINE void move_squares(char* dst, const char* src, const ptrdiff_t* dst_rows,
                                   const ptrdiff_t* src_rows, size_t element, size_t vectors,
                                   bool streams) {
  const size_t side = MC_LANE / element;
  vector rows[LINE_VECTORS][MC_LANE];
  MC_UNROLLED for (size_t v = 0; v < vectors; ++v) {
    load_squares(rows[v], src, src_rows + v * LANES * side, element);
  }
  char* to[MC_LANE];
  mc_find_rows(to, dst, dst_rows, side);
  MC_UNROLLED for (size_t i = 0; i < side; ++i) {
    vector line[LINE_VECTORS];
    MC_UNROLLED for (size_t v = 0; v < vectors; ++v) {
      line[v] = rows[v][i];
      if (!streams) store_whole(to[i] + v * sizeof(vector), line[v]);
    }
    if (streams) stream_line(to[i], line);
  }
}

/* Whole vectors take half the stores that lanes do, and a whole line is visited only once. */
TARGET MC_INLINE void transpose_wide_strip(char* dst, const char* src, const ptrdiff_t* dst_rows,
                                           const ptrdiff_t* src_rows, size_t height, size_t element,
                                           size_t vectors, mc_pacer* by) {
  const size_t side = MC_LANE / element;
  for (size_t y = 0; y < height; y += side) {
    y = mc_min(y, height - side);
    move_squares(dst, src + y * element, dst_rows + y, src_rows, element, vectors, false);
    mc_pace(by, side * vectors * sizeof(vector));
  }
}

/* Transposes the widest strip that suits the columns from `x` on, and returns where it ends. It may
 * start before `x`. */
TARGET MC_INLINE size_t transpose_from(char* dst, const char* src, const mc_tile* tile, size_t x,
                                       size_t element, mc_pacer* by) {
  const size_t side = MC_LANE / element;
  const size_t line = MC_LINE / element;
  const size_t wide = LANES * side;
  const size_t most = mc_min(tile->width, tile->abreast);
  if (most >= line && x + line - side < tile->width) {
    x = mc_min(x, tile->width - line);
    transpose_wide_strip(dst + x * element, src, tile->dst_rows, tile->src_rows + x, tile->height,
                         element, LINE_VECTORS, by);
    return x + line;
  }
  if (LANES > 1 && element >= 2 && most >= wide && x + side < tile->width) {
    x = mc_min(x, tile->width - wide);
    transpose_wide_strip(dst + x * element, src, tile->dst_rows, tile->src_rows + x, tile->height,
                         element, 1, by);
    return x + wide;
  }
  x = mc_min(x, tile->width - side);
  transpose_strip(dst + x * element, src, tile->dst_rows, tile->src_rows + x, tile->height, element,
                  by);
  return x + side;
}

/* Four source rows of 3-byte elements, which are widened to four bytes. A lane is four bytes longer
 * than its elements. Loads take those before them, except at a row's start. Stores spoil those
 * after them, or if `is_last` keep those before. */
TARGET MC_INLINE void transpose_triples(char* dst, const char* src, const ptrdiff_t* dst_rows,
                                        const ptrdiff_t* src_rows, size_t height, bool is_last) {
  enum { O = MC_NO_PICK };
  static const uint8_t widen[2][MC_LANE] = {{0, 1, 2, O, 3, 4, 5, O, 6, 7, 8, O, 9, 10, 11, O},
                                            {4, 5, 6, O, 7, 8, 9, O, 10, 11, 12, O, 13, 14, 15, O}};
  static const uint8_t narrow[] = {O, O, O, O, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, O, O, O, O};
  static const uint8_t first_four[MC_LANE] = {0xff, 0xff, 0xff, 0xff};
  const vector packing = repeat_lane(is_last ? narrow : narrow + 4);
  for (size_t y = 0; y < height; y += 4 * LANES) {
    const size_t first = mc_min(y, height - 4);
    const size_t last = mc_min(y + 4 * (LANES - 1), height - 4);
    const char* low = src + (first != 0 ? 3 * first - 4 : 0);
    const char* high = src + (last != 0 ? 3 * last - 4 : 0);
    const vector spreading =
        load_lanes((const char*)widen[first != 0], (const char*)widen[last != 0]);
    vector rows[4];
    MC_UNROLLED for (size_t i = 0; i < 4; ++i) {
      rows[i] = pick(load_lanes(low + src_rows[i], high + src_rows[i]), spreading);
    }
    transpose_squares(rows, 4);
    char* to = is_last ? dst - 4 : dst;
    MC_UNROLLED for (size_t i = 0; i < 4; ++i) {
      rows[i] = pick(rows[i], packing);
      if (!is_last) continue;
      rows[i] |=
          load_lanes(to + dst_rows[first + i], to + dst_rows[last + i]) & repeat_lane(first_four);
    }
    store_in_lanes(to, dst_rows + first, dst_rows + last, rows, 4);
  }
}

TARGET MC_INLINE size_t transpose_triples_from(char* dst, const char* src, const mc_tile* tile,
                                               size_t x) {
  if (x + 4 < tile->width) {
    x = mc_min(x, tile->width - MC_FEWEST_TRIPLES);
    transpose_triples(dst + 3 * x, src, tile->dst_rows, tile->src_rows + x, tile->height, false);
  } else {
    x = tile->width - 4;
    transpose_triples(dst + 3 * x, src, tile->dst_rows, tile->src_rows + x, tile->height, true);
  }
  return x + 4;
}

TARGET MC_INLINE void transpose_layers(char* dst, const char* src, mc_tile tile, size_t element) {
  mc_pacer by = {tile.stop, tile.traffic, MC_STOP_BYTES, 0};
  for (size_t layer = 0; layer < tile.layers; ++layer) {
    char* to = dst + tile.dst_layers[layer];
    const char* from = src + tile.src_layers[layer];
    for (size_t x = 0; x < tile.width;) {
      x = element == 3 ? transpose_triples_from(to, from, &tile, x)
                       : transpose_from(to, from, &tile, x, element, &by);
      if (element == 3) mc_pace(&by, 12 * tile.height);
    }
  }
}

TARGET static void transpose(char* dst, const char* src, const mc_tile* tile) {
  switch (tile->element) {
    case 1:
      transpose_layers(dst, src, *tile, 1);
      break;
    case 2:
      transpose_layers(dst, src, *tile, 2);
      break;
    case 3:
      transpose_layers(dst, src, *tile, 3);
      break;
    case 4:
      transpose_layers(dst, src, *tile, 4);
      break;
    default:
      transpose_layers(dst, src, *tile, 8);
      break;
  }
}

/* Each lane of a vector works on a group of its own. */
TARGET MC_INLINE void shuffle_groups(char* dst, const char* src, const mc_shuffle* how,
                                     size_t groups, size_t lanes) {
  vector picks[MC_MAX_LANES][MC_MAX_LANES];
  ptrdiff_t dst_lanes[MC_MAX_LANES];
  ptrdiff_t src_lanes[MC_MAX_LANES];
  MC_UNROLLED for (size_t o = 0; o < lanes; ++o) {
    dst_lanes[o] = how->dst_lanes[o];
    src_lanes[o] = how->src_lanes[o];
    MC_UNROLLED for (size_t i = 0; i < lanes; ++i) picks[o][i] = repeat_lane(how->picks[o][i]);
  }
  const ptrdiff_t dst_step = how->dst_step;
  const ptrdiff_t src_step = how->src_step;
  for (ptrdiff_t group = 0; group < (ptrdiff_t)groups; group += LANES) {
    const ptrdiff_t last = group + LANES <= (ptrdiff_t)groups ? group + LANES - 1 : group;
    vector in[MC_MAX_LANES];
    MC_UNROLLED for (size_t i = 0; i < lanes; ++i) {
      in[i] =
          load_lanes(src + group * src_step + src_lanes[i], src + last * src_step + src_lanes[i]);
    }
    MC_UNROLLED for (size_t o = 0; o < lanes; ++o) {
      vector out = pick(in[0], picks[o][0]);
      MC_UNROLLED for (size_t i = 1; i < lanes; ++i) out |= pick(in[i], picks[o][i]);
      store_lanes(dst + group * dst_step + dst_lanes[o], dst + last * dst_step + dst_lanes[o], out);
    }
  }
}

TARGET static void shuffle(char* dst, const char* src, const mc_shuffle* how, size_t groups) {
  switch (how->lanes) {
    case 1:
      shuffle_groups(dst, src, how, groups, 1);
      break;
    case 2:
      shuffle_groups(dst, src, how, groups, 2);
      break;
    case 3:
      shuffle_groups(dst, src, how, groups, 3);
      break;
    case 4:
      shuffle_groups(dst, src, how, groups, 4);
      break;
    case 5:
      shuffle_groups(dst, src, how, groups, 5);
      break;
    case 6:
      shuffle_groups(dst, src, how, groups, 6);
      break;
    case 7:
      shuffle_groups(dst, src, how, groups, 7);
      break;
    default:
      shuffle_groups(dst, src, how, groups, MC_MAX_LANES);
      break;
  }
}

TARGET MC_INLINE void stream_one_line(char* dst, const char* src) {
  vector line[LINE_VECTORS];
  MC_UNROLLED for (size_t i = 0; i < LINE_VECTORS; ++i) line[i] =
      load_whole(src + i * sizeof(vector));
  stream_line(dst, line);
}

TARGET MC_INLINE void write_lines(char* dst, const char* src, size_t size, ptrdiff_t ahead) {
  for (size_t at = 0; at < size; at += MC_LINE) {
    if (ahead != 0) mc_prefetch(src + at, ahead);
    stream_one_line(dst + at, src + at);
  }
}

TARGET static void stream_lines(char* dst, const char* src, size_t size, ptrdiff_t ahead) {
  write_lines(dst, src, size, ahead);
}

TARGET MC_INLINE void stream_joined(char* dst, const char* early, const char* late, size_t split) {
  static const int64_t ones_then_zeros[2 * MC_LINE / 8] = {-1, -1, -1, -1, -1, -1, -1, -1};
  vector line[LINE_VECTORS];
  const char* masks = (const char*)ones_then_zeros + MC_LINE - split;
  MC_UNROLLED for (size_t i = 0; i < LINE_VECTORS; ++i) {
    const size_t at = i * sizeof(vector);
    const vector mask = load_whole(masks + at);
    line[i] = (load_whole(early + at) & mask) | (load_whole(late + at) & ~mask);
  }
  stream_line(dst, line);
}

TARGET static void stop(mc_traffic* traffic) {
  mc_attend(traffic, (mc_line_moves){stream_one_line, stream_joined});
}

TARGET MC_INLINE void stream_transpose(char* dst, const char* src, mc_tile tile, size_t element) {
  const size_t side = MC_LANE / element;
  for (size_t layer = 0; layer < tile.layers; ++layer) {
    for (size_t x = 0; x < tile.width; x += MC_LINE / element) {
      char* to = dst + tile.dst_layers[layer] + x * element;
      const char* from = src + tile.src_layers[layer];
      for (size_t y = 0; y < tile.height; y += side) {
        y = mc_min(y, tile.height - side);
        mc_attend_to_reads(tile.traffic);
        move_squares(to, from + y * element, tile.dst_rows + y, tile.src_rows + x, element,
                     LINE_VECTORS, true);
      }
    }
  }
}

TARGET static void stream_runs(char* dst, const char* src, size_t run, const mc_axis* along,
                               ptrdiff_t ahead) {
  const mc_axis axis = *along;
  for (ptrdiff_t i = 0; i < (ptrdiff_t)axis.count; ++i) {
    write_lines(dst + i * axis.dst_stride, src + i * axis.src_stride, run, ahead);
  }
}

TARGET static void stream_tile(char* dst, const char* src, const mc_tile* tile) {
  switch (tile->element) {
    case 1:
      stream_transpose(dst, src, *tile, 1);
      break;
    case 2:
      stream_transpose(dst, src, *tile, 2);
      break;
    case 4:
      stream_transpose(dst, src, *tile, 4);
      break;
    default:
      stream_transpose(dst, src, *tile, 8);
      break;
  }
}

#endif
