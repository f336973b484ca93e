/* Transposes of 4-byte elements with a line to a register. Each line is then visited only once,
 * which matters where a square's rows crowd one set of the cache. Copies that wait for memory gain
 * nothing from these registers, so all other work is left to the kernels for AVX2. */
#include "hal/host/strided_kernels.h"

#if defined(__x86_64__)

#include <immintrin.h>

#define TARGET __attribute__((target("avx512f")))

enum { ELEMENT = 4, SIDE = MC_LINE / ELEMENT };

/* As in strided_vector.h, by perfect shuffles. */
TARGET MC_INLINE void load_square(__m512i* rows, const char* src, const ptrdiff_t* src_rows) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(SIDE / 2));
  MC_UNROLLED for (size_t i = 0; i < SIDE; ++i) {
    rows[i] = _mm512_loadu_si512(src + src_rows[i]);
#ifndef __clang__
    __asm__("" : "+v"(rows[i])); /* or GCC loads the line again for each use */
#endif
  }
  MC_UNROLLED for (int round = 0; round < __builtin_ctz(SIDE); ++round) {
    __m512i mixed[SIDE];
    MC_UNROLLED for (size_t i = 0; i < SIDE / 2; ++i) {
      mixed[2 * i] = _mm512_permutex2var_epi32(rows[i], low, rows[i + SIDE / 2]);
      mixed[2 * i + 1] = _mm512_permutex2var_epi32(rows[i], high, rows[i + SIDE / 2]);
    }
    MC_UNROLLED for (size_t i = 0; i < SIDE; ++i) rows[i] = mixed[i];
  }
}

TARGET MC_INLINE void store_square(char* dst, const ptrdiff_t* dst_rows, const __m512i* rows) {
  MC_UNROLLED for (size_t at = 0; at < SIDE; at += MC_FOUND_ROWS) {
    char* to[MC_FOUND_ROWS];
    mc_find_rows(to, dst, dst_rows + at, MC_FOUND_ROWS);
    MC_UNROLLED for (size_t i = 0; i < MC_FOUND_ROWS; ++i) _mm512_storeu_si512(to[i], rows[at + i]);
  }
}

TARGET static void transpose_squares(char* dst, const char* src, mc_tile tile) {
  for (size_t layer = 0; layer < tile.layers; ++layer) {
    char* to = dst + tile.dst_layers[layer];
    const char* from = src + tile.src_layers[layer];
    for (size_t x = 0; x < tile.width; x += SIDE) {
      for (size_t y = 0; y < tile.height; y += SIDE) {
        __m512i rows[SIDE];
        load_square(rows, from + y * ELEMENT, tile.src_rows + x);
        store_square(to + x * ELEMENT, tile.dst_rows + y, rows);
      }
    }
  }
}

void mc_transpose_avx512(char* dst, const char* src, const mc_tile* tile) {
  if (tile->element == ELEMENT && (tile->width | tile->height) % SIDE == 0 && tile->stop == NULL) {
    transpose_squares(dst, src, *tile);
  } else {
    mc_strided_avx2.transpose(dst, src, tile);
  }
}

#endif
