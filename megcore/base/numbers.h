/* Small arithmetic. */
#pragma once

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
