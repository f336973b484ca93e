#include "hal/host/strided_kernels.h"

#if defined(__x86_64__)

#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))

typedef __m256i vector;
enum { LANES = 2 };

/* The empty statement keeps GCC from loading the bytes again for each use. */
TARGET MC_INLINE vector load_whole(const char* src) {
  vector value = _mm256_loadu_si256((const void*)src);
#ifndef __clang__ /* which refuses it before version 10 */
  __asm__("" : "+x"(value));
#endif
  return value;
}

TARGET MC_INLINE void store_whole(char* dst, vector value) {
  _mm256_storeu_si256((void*)dst, value);
}

TARGET MC_INLINE void stream_line(char* dst, const vector* line) {
  _mm256_stream_si256((void*)dst, line[0]);
  _mm256_stream_si256((void*)(dst + sizeof(vector)), line[1]);
}

TARGET MC_INLINE vector load_lanes(const char* first, const char* last) {
  const vector low = _mm256_castsi128_si256(_mm_loadu_si128((const void*)first));
  return _mm256_inserti128_si256(low, _mm_loadu_si128((const void*)last), 1);
}

TARGET MC_INLINE void store_lanes(char* first, char* last, vector value) {
  _mm_storeu_si128((void*)first, _mm256_castsi256_si128(value));
  _mm_storeu_si128((void*)last, _mm256_extracti128_si256(value, 1));
}

TARGET MC_INLINE vector repeat_lane(const uint8_t* lane) {
  return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void*)lane));
}

TARGET MC_INLINE vector pick(vector from, vector picks) {
  return _mm256_shuffle_epi8(from, picks);
}

TARGET MC_INLINE vector zip_low(vector a, vector b, size_t element) {
  if (element == 1) return _mm256_unpacklo_epi8(a, b);
  if (element == 2) return _mm256_unpacklo_epi16(a, b);
  return element == 4 ? _mm256_unpacklo_epi32(a, b) : _mm256_unpacklo_epi64(a, b);
}

TARGET MC_INLINE vector zip_high(vector a, vector b, size_t element) {
  if (element == 1) return _mm256_unpackhi_epi8(a, b);
  if (element == 2) return _mm256_unpackhi_epi16(a, b);
  return element == 4 ? _mm256_unpackhi_epi32(a, b) : _mm256_unpackhi_epi64(a, b);
}

#include "hal/host/strided_vector.h"

static bool supported(void) {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") != 0;
}

static void fence(void) {
  _mm_sfence();
}

const mc_strided_kernels mc_strided_avx2 = {
    .name = "avx2",
    .supported = supported,
    .transpose = transpose,
    .stream_tile = stream_tile,
    .stream_runs = stream_runs,
    .shuffle = shuffle,
    .stop = stop,
    .stream_lines = stream_lines,
    .fence = fence,
};

static bool supports_avx512(void) {
  return supported() && __builtin_cpu_supports("avx512f") != 0;
}

const mc_strided_kernels mc_strided_avx512 = {
    .name = "avx512",
    .supported = supports_avx512,
    .transpose = mc_transpose_avx512,
    .stream_tile = stream_tile,
    .stream_runs = stream_runs,
    .shuffle = shuffle,
    .stop = stop,
    .stream_lines = stream_lines,
    .fence = fence,
};

#endif
