/* The numbers that decide where blocks go and how much a pool may keep. */
#pragma once

#include "megcore/base/numbers.h"

enum {
  /* A cache line, so that no two blocks share one. */
  MC_UNIT_SHIFT = 6,
  /* Requests up to this size get a slot in a slab, which costs two bytes of records and not 128.
   * That keeps the records of a million blocks in the processor's cache. */
  MC_MAX_SLOT = 8 << 10,
  /* The size and alignment of a slab, and the step of a range's index by address. */
  MC_SLAB_SHIFT = 16,
  MC_SLAB_BYTES = 1 << MC_SLAB_SHIFT,
  /* Without pages, memory comes in multiples of a huge page, which is what drivers hand out. */
  MC_SEGMENT_BYTES = 2 << 20,
  /* Free blocks that a search looks at in one bin, and in one lane, which bounds its time. */
  MC_BIN_CANDIDATES = 8,
  MC_LANE_CANDIDATES = 32,
};

/* The first reservation; each later one doubles the total. Small enough for a process to have
 * thousands of pools. */
#define MC_FIRST_RESERVATION ((size_t)16 << 30)
/* Far above any device, and low enough that no sum of sizes overflows. */
#define MC_MAX_POOLED ((size_t)1 << 45)

/* What a pool may hold before it pays for new memory by giving unused memory back.
 *
 * Trading pages costs calls to the backend, and on the CPU page faults. So the allowance above the
 * peak of use starts small, and widens with the bytes traded so far until a repeating workload
 * fits and makes no more calls. With pages it stops at a seventh. Segments can be given back only
 * whole, and need more room to come to rest. */
static inline size_t mc_policy_budget(size_t peak_used, size_t traded, bool has_pages) {
  const size_t least = (size_t)6 << 20;
  const size_t most = has_pages ? peak_used / 7 : peak_used;
  return peak_used + mc_max(least, mc_min(most, peak_used / 128 + traded / 32));
}
