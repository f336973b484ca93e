#include "hal/host/cache.h"

#include <stdatomic.h>
#include <stdbool.h>

#if defined(__x86_64__)
#include <cpuid.h>

static size_t line_size(void) {
  return 64;
}

/* Remembered, because a hypervisor takes microseconds to answer. */
static unsigned extended_features(void) {
  enum { ASKED = 1 };
  static atomic_uint known;
  if (known == 0) {
    unsigned words[4] = {0};
    __get_cpuid_count(7, 0, &words[0], &words[1], &words[2], &words[3]);
    known = words[1] | ASKED;
  }
  return known;
}

/* The oldest of the three instructions waits for each line in turn. */
static void write_back(const char* line, const char* end, bool drop) {
  const unsigned features = extended_features();
  for (; line < end; line += line_size()) {
    if (!drop && (features & bit_CLWB) != 0) {
      __asm__ volatile("clwb (%0)" : : "r"(line) : "memory");
    } else if ((features & bit_CLFLUSHOPT) != 0) {
      __asm__ volatile("clflushopt (%0)" : : "r"(line) : "memory");
    } else {
      __asm__ volatile("clflush (%0)" : : "r"(line) : "memory");
    }
  }
  __asm__ volatile("mfence" : : : "memory");
}

#elif defined(__aarch64__)

/* The smallest of any data cache. */
static size_t line_size(void) {
  uint64_t cache_type;
  __asm__("mrs %0, ctr_el0" : "=r"(cache_type));
  return (size_t)4 << (cache_type >> 16 & 15);
}

static void write_back(const char* line, const char* end, bool drop) {
  for (const size_t step = line_size(); line < end; line += step) {
    if (drop) {
      __asm__ volatile("dc civac, %0" : : "r"(line) : "memory");
    } else {
      __asm__ volatile("dc cvac, %0" : : "r"(line) : "memory");
    }
  }
  __asm__ volatile("dsb sy" : : : "memory");
}

#else

static size_t line_size(void) {
  return 64;
}

static void write_back(const char* line, const char* end, bool drop) {
  (void)line, (void)end, (void)drop;
}

#endif

/* Loads, because a processor drops most of a long run of prefetch instructions. The bytes are not
 * used, so a concurrent write is no race. */
__attribute__((no_sanitize_thread)) void mc_host_sweep(const void* address, size_t size) {
  const volatile char* bytes = address;
  for (size_t at = 0, step = line_size(); at < size; at += step) (void)bytes[at];
  (void)bytes[size - 1];
}

void mc_host_control_cache(const void* address, size_t size, megcoreCacheAction_t action) {
  const char* first = address;
  if (action == megcoreCachePrefetch) {
    mc_host_sweep(first, size);
  } else {
    write_back(first - (uintptr_t)first % line_size(), first + size,
               action == megcoreCacheInvalidate);
  }
}
