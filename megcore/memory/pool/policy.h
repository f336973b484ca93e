/* The numbers that decide where blocks go and how much a pool may keep.
 *
 * Where a block goes depends on the other blocks alone, and not on which pages have memory behind
 * them. So a workload that repeats finds the pages of its last pass, and makes no more calls. Only
 * how far other queues have come can make two passes differ. */
#pragma once

#include "hal/host/numbers.h"
#include "megcore/memory/region/region.h"

enum {
  /* A cache line, so that no two blocks share one. */
  MC_UNIT_SHIFT = 6,
  /* Requests up to this size get a slot in a slab, which costs two bytes of records and not 128.
   * That keeps the records of a million blocks in the processor's cache. */
  MC_MAX_SLOT = 8 << 10,
  /* The size and alignment of a slab, and the step of a range's index by address. */
  MC_SLAB_SHIFT = 16,
  MC_SLAB_BYTES = 1 << MC_SLAB_SHIFT,
  /* Without pages, blocks up to this size have segments of their own, so that one which survives
   * cannot keep a large segment. */
  MC_MAX_SMALL = 1 << 20,
  /* What a pool grows by once it has some size, where cost follows the number of calls. */
  MC_GROWTH_STEP = 20 << 20,
  /* Under a limit, pieces are as small as they can be without there being more than this. */
  MC_PIECES_IN_LIMIT = 4096,
  /* Free blocks that a search looks at in one bin, and in one lane, which bounds its time. */
  MC_BIN_CANDIDATES = 8,
  MC_LANE_CANDIDATES = 32,
  /* With pages, the bins with a fit among which a block takes the lowest address. */
  MC_BINS_COMPARED = 4,
  /* Many segments have the same size, and a pool rests only if it takes them in the same order. */
  MC_SEGMENT_CANDIDATES = 64,
  /* The addresses that a pool starts with, if its first block is small. */
  MC_FIRST_RANGE = 8 << 20,
};

/* Holes merge only within a range, so a pool that has outgrown its first one takes this many
 * addresses at once, if nothing bounds them. A process can still have thousands of pools. */
#define MC_WIDE_RANGE ((size_t)16 << 30)
/* Far above any device, and low enough that no sum of sizes overflows. */
#define MC_MAX_POOLED ((size_t)1 << 45)

/* Each range serves one zone. With pages only slabs are small: they come and go by rules of their
 * own, which would shift the blocks from pass to pass. */
typedef enum { MC_ZONE_SMALL, MC_ZONE_LARGE, MC_ZONES } mc_zone;

/* The most that one commit takes where it can be given back only whole. One survivor keeps all of
 * it, so only a small pool, which has little to lose, saves calls with larger ones. */
static inline size_t mc_policy_piece(size_t reserved, size_t limit) {
  const size_t most = (size_t)(reserved < (size_t)256 << 20 ? 64 : 32) << 20;
  return limit != 0 ? mc_min(limit / MC_PIECES_IN_LIMIT, most) : most;
}

/* Blocks of up to half a step share a segment of a whole one, unless memory is scarce. A pool that
 * is over its budget leaves no rest in which a survivor could settle. */
static inline size_t mc_policy_segment(size_t size, bool is_frugal, bool is_over_budget) {
  if (size <= MC_MAX_SMALL) return MC_VENDOR_UNIT;
  if (is_over_budget) return mc_round_up(size, MC_MAX_SMALL);
  return size < MC_GROWTH_STEP / 2 && !is_frugal ? MC_GROWTH_STEP
                                                 : mc_round_up(size, MC_VENDOR_UNIT);
}

/* What a pool may hold before it pays for new memory by giving unused memory back. With pages that
 * widens once it has had to take memory back. Segments cannot merge and go back only whole, so they
 * need more room to come to rest. */
static inline size_t mc_policy_budget(size_t peak_used, size_t taken_back, bool has_pages) {
  const size_t spare = has_pages ? peak_used / 4 + 2 * taken_back : peak_used;
  return peak_used + spare + 2 * (size_t)MC_GROWTH_STEP;
}
