#include "hal/host/reduce.h"

#include "hal/host/float_mode.h"
#include "hal/host/short_floats.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

/* Long enough to hide the cost of handing a piece to a thread. */
enum { PIECE_BYTES = 256 << 10 };

/* mc_pick_float, for twice as many elements to a vector. */
static inline int16_t pick_short(int16_t a, int16_t b, int16_t infinity, bool larger) {
  const bool take_b = ((a & INT16_MAX) <= infinity) & (((a < b) != ((a & b) < 0)) == larger);
  return (int16_t)((take_b | ((b & INT16_MAX) > infinity)) ? b : a);
}

typedef void (*kernel)(void* restrict dst, const void* restrict src, size_t size);

/* NOLINTBEGIN(bugprone-macro-parentheses,bugprone-signed-char-misuse) */
#define KERNEL(name, type, of_a_and_b)                                          \
  static void name(void* restrict dst, const void* restrict src, size_t size) { \
    for (size_t i = 0; i < size / sizeof(type); ++i) {                          \
      const type a = ((type*)dst)[i];                                           \
      const type b = ((const type*)src)[i];                                     \
      ((type*)dst)[i] = (type)(of_a_and_b);                                     \
    }                                                                           \
  }

KERNEL(sum_f32, float, a + b)
KERNEL(min_f32, int32_t, mc_pick_float(a, b, MC_FLOAT_INFINITY, false))
KERNEL(max_f32, int32_t, mc_pick_float(a, b, MC_FLOAT_INFINITY, true))
KERNEL(sum_f16_portably, uint16_t, mc_add_halves(a, b))
KERNEL(min_f16, int16_t, pick_short(a, b, MC_HALF_INFINITY, false))
KERNEL(max_f16, int16_t, pick_short(a, b, MC_HALF_INFINITY, true))
KERNEL(sum_bf16_portably, uint16_t, mc_add_bfloats(a, b))
KERNEL(min_bf16, int16_t, pick_short(a, b, MC_BFLOAT_INFINITY, false))
KERNEL(max_bf16, int16_t, pick_short(a, b, MC_BFLOAT_INFINITY, true))
KERNEL(sum_8, uint8_t, a + b)
KERNEL(sum_16, uint16_t, a + b)
KERNEL(sum_32, uint32_t, a + b)
KERNEL(min_i8, int8_t, a < b ? a : b)
KERNEL(max_i8, int8_t, a < b ? b : a)
KERNEL(min_i16, int16_t, a < b ? a : b)
KERNEL(max_i16, int16_t, a < b ? b : a)
KERNEL(min_i32, int32_t, a < b ? a : b)
KERNEL(max_i32, int32_t, a < b ? b : a)
KERNEL(min_u8, uint8_t, a < b ? a : b)
KERNEL(max_u8, uint8_t, a < b ? b : a)
KERNEL(min_u16, uint16_t, a < b ? a : b)
KERNEL(max_u16, uint16_t, a < b ? b : a)
KERNEL(min_u32, uint32_t, a < b ? a : b)
KERNEL(max_u32, uint32_t, a < b ? b : a)
/* NOLINTEND(bugprone-macro-parentheses,bugprone-signed-char-misuse) */

#if defined(__x86_64__)

/* Returns the bytes that it has done. */
__attribute__((target("avx2,f16c"))) static size_t sum_f16_by_eights(__m128i* dst,
                                                                     const __m128i* src,
                                                                     size_t size) {
  const size_t count = size / sizeof *dst;
  for (size_t i = 0; i < count; ++i) {
    const __m256 sum = _mm256_add_ps(_mm256_cvtph_ps(_mm_loadu_si128(dst + i)),
                                     _mm256_cvtph_ps(_mm_loadu_si128(src + i)));
    _mm_storeu_si128(dst + i, _mm256_cvtps_ph(sum, _MM_FROUND_TO_NEAREST_INT));
  }
  return count * sizeof *dst;
}

/* Every processor with AVX2 has the conversions too. */
static void sum_f16(void* restrict dst, const void* restrict src, size_t size) {
  const size_t done = __builtin_cpu_supports("avx2") ? sum_f16_by_eights(dst, src, size) : 0;
  sum_f16_portably((char*)dst + done, (const char*)src + done, size - done);
}

__attribute__((target("avx2"), flatten)) static void sum_bf16_with_avx2(void* restrict dst,
                                                                        const void* restrict src,
                                                                        size_t size) {
  sum_bf16_portably(dst, src, size);
}

/* The one loop that cannot keep up with memory on the baseline's vectors. */
static void sum_bf16(void* restrict dst, const void* restrict src, size_t size) {
  (__builtin_cpu_supports("avx2") ? sum_bf16_with_avx2 : sum_bf16_portably)(dst, src, size);
}

#else

static void sum_f16(void* restrict dst, const void* restrict src, size_t size) {
  sum_f16_portably(dst, src, size);
}

static void sum_bf16(void* restrict dst, const void* restrict src, size_t size) {
  sum_bf16_portably(dst, src, size);
}

#endif

static const struct {
  size_t size;
  kernel kernels[MC_REDUCTIONS];
} types[MC_ELEMENT_TYPES] = {
    [megcoreElementFloat32] = {4, {sum_f32, min_f32, max_f32}},
    [megcoreElementFloat16] = {2, {sum_f16, min_f16, max_f16}},
    [megcoreElementBFloat16] = {2, {sum_bf16, min_bf16, max_bf16}},
    [megcoreElementInt8] = {1, {sum_8, min_i8, max_i8}},
    [megcoreElementInt16] = {2, {sum_16, min_i16, max_i16}},
    [megcoreElementInt32] = {4, {sum_32, min_i32, max_i32}},
    [megcoreElementUInt8] = {1, {sum_8, min_u8, max_u8}},
    [megcoreElementUInt16] = {2, {sum_16, min_u16, max_u16}},
    [megcoreElementUInt32] = {4, {sum_32, min_u32, max_u32}},
};

size_t mc_element_size(megcoreElementType_t type) {
  return (unsigned)type < MC_ELEMENT_TYPES ? types[type].size : 0;
}

typedef struct {
  kernel run;
  char* dst;
  const char* src;
  size_t size;
  size_t piece;
} job;

/* Frameworks turn subnormals off for speed, which must not change these results. */
static void run_piece(void* user, size_t index, size_t thread) {
  (void)thread;
  const job* whole = user;
  const size_t offset = index * whole->piece;
  const size_t left = whole->size - offset;
  const mc_float_mode mode = mc_float_mode_swap(MC_PLAIN_FLOAT_MODE);
  whole->run(whole->dst + offset, whole->src + offset, left < whole->piece ? left : whole->piece);
  mc_float_mode_swap(mode);
}

void mc_host_reduce(void* dst, const void* src, size_t size, megcoreElementType_t type,
                    megcoreReduction_t reduction, const megcoreParallel_t* parallel) {
  job whole = {types[type].kernels[reduction], dst, src, size, size};
  if (parallel == NULL || parallel->threads < 2 || size < (size_t)4 * PIECE_BYTES) {
    run_piece(&whole, 0, 0);
    return;
  }
  whole.piece = PIECE_BYTES;
  parallel->run(parallel, run_piece, &whole, (size + PIECE_BYTES - 1) / PIECE_BYTES);
}
