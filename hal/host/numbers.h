/* Small arithmetic. */
#ifndef MEGCORE_HAL_HOST_NUMBERS_H_
#define MEGCORE_HAL_HOST_NUMBERS_H_

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline size_t mc_min(size_t a, size_t b) {
  return a < b ? a : b;
}

static inline size_t mc_max(size_t a, size_t b) {
  return a > b ? a : b;
}

static inline size_t mc_clamp(size_t n, size_t low, size_t high) {
  return n < low ? low : mc_min(n, high);
}

static inline size_t mc_distance(ptrdiff_t stride) {
  return stride < 0 ? -(size_t)stride : (size_t)stride;
}

static inline size_t mc_divide_up(size_t n, size_t divisor) {
  return n / divisor + (n % divisor != 0);
}

static inline bool mc_is_power_of_two(size_t n) {
  return n != 0 && (n & (n - 1)) == 0;
}

/* `unit` is a power of two. The caller rules out overflow. */
static inline size_t mc_round_up(size_t n, size_t unit) {
  return (n + unit - 1) & ~(unit - 1);
}

static inline size_t mc_round_down(size_t n, size_t unit) {
  return n & ~(unit - 1);
}

static inline void mc_atomic_raise(_Atomic uint64_t* value, uint64_t to) {
  uint64_t seen = atomic_load(value);
  while (seen < to && !atomic_compare_exchange_weak(value, &seen, to)) {
  }
}

static inline void mc_atomic_lower(_Atomic uint64_t* value, uint64_t to) {
  uint64_t seen = atomic_load(value);
  while (seen > to && !atomic_compare_exchange_weak(value, &seen, to)) {
  }
}

#endif
