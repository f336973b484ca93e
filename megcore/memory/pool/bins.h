/* Free blocks by zone and size: 32 bins to each doubling, with bitmaps that find the next one in
 * use in constant time. */
#pragma once

#include "megcore/memory/pool/range.h"

enum { MC_BIN_SHIFT = 5, MC_BIN_WORDS = 25, MC_BINS = 64 * MC_BIN_WORDS, MC_SMALL_BINS = 384 };

typedef struct {
  uint64_t words_in_use;
  uint64_t in_use[MC_BIN_WORDS + 1]; /* a search may start just past the last bin */
  mc_list lists[MC_BINS];
} mc_bins;

static inline unsigned mc_top_bit(uint64_t bits) {
  return 63 - (unsigned)__builtin_clzll(bits);
}

static inline unsigned mc_bin_of(size_t size) {
  const size_t units = size >> MC_UNIT_SHIFT;
  const unsigned shift = mc_top_bit(units | 1U << MC_BIN_SHIFT) - MC_BIN_SHIFT;
  return (shift << MC_BIN_SHIFT) + (unsigned)(units >> shift);
}

static inline unsigned mc_first_bin(mc_zone zone) {
  return zone == MC_ZONE_SMALL ? 0 : MC_SMALL_BINS;
}

/* A zone's last bin holds its reserves, whatever their size. */
static inline unsigned mc_end_bin(mc_zone zone) {
  return (zone == MC_ZONE_SMALL ? MC_SMALL_BINS : MC_BINS) - 1;
}

static inline unsigned mc_bin_in(mc_zone zone, size_t size) {
  const unsigned bin = mc_bin_of(size);
  return zone == MC_ZONE_SMALL ? (unsigned)mc_min(bin, MC_SMALL_BINS - 2) : MC_SMALL_BINS + bin;
}

static inline void mc_bins_add(mc_bins* bins, mc_block* block) {
  const mc_range* range = block->range;
  const unsigned bin = block->after == NULL && range->is_reserve
                           ? mc_end_bin(range->zone)
                           : mc_bin_in(range->zone, block->size);
  block->bin = (uint16_t)bin;
  mc_list_prepend(&bins->lists[bin], &block->link);
  bins->in_use[bin / 64] |= UINT64_C(1) << bin % 64;
  bins->words_in_use |= UINT64_C(1) << bin / 64;
}

static inline void mc_bins_remove(mc_bins* bins, const mc_block* block) {
  const unsigned bin = block->bin;
  mc_list_remove(&bins->lists[bin], &block->link);
  bins->in_use[bin / 64] &= ~((uint64_t)(bins->lists[bin].first == NULL) << bin % 64);
  bins->words_in_use &= ~((uint64_t)(bins->in_use[bin / 64] == 0) << bin / 64);
}

/* The lowest bin from `bin` up that either has in use, or MC_BINS. */
static inline unsigned mc_bins_next(const mc_bins* one, const mc_bins* other, unsigned bin) {
  unsigned word = bin / 64;
  uint64_t bits = (one->in_use[word] | other->in_use[word]) & ~UINT64_C(0) << bin % 64;
  if (bits == 0) {
    const uint64_t later = (one->words_in_use | other->words_in_use) & ~UINT64_C(1) << word;
    if (later == 0) return MC_BINS;
    word = (unsigned)__builtin_ctzll(later);
    bits = one->in_use[word] | other->in_use[word];
  }
  return word * 64 + (unsigned)__builtin_ctzll(bits);
}

/* The first block of the highest bin in use below `bin`, or null. */
static inline mc_block* mc_bins_below(const mc_bins* bins, unsigned bin) {
  unsigned word = bin / 64;
  uint64_t bits = bins->in_use[word] & ((UINT64_C(1) << bin % 64) - 1);
  if (bits == 0) {
    const uint64_t earlier = bins->words_in_use & ((UINT64_C(1) << word) - 1);
    if (earlier == 0) return NULL;
    word = mc_top_bit(earlier);
    bits = bins->in_use[word];
  }
  return mc_block_at(bins->lists[word * 64 + mc_top_bit(bits)].first);
}

/* The next block in a walk from the highest bin down, over the bins that may hold `size` bytes. It
 * starts from null. */
static inline mc_block* mc_bins_descend(const mc_bins* bins, const mc_block* from, size_t size) {
  if (from != NULL && from->link.next != NULL) return mc_block_at(from->link.next);
  for (mc_block* next = mc_bins_below(bins, from != NULL ? from->bin : MC_BINS); next != NULL;
       next = mc_bins_below(bins, mc_first_bin(next->range->zone))) {
    if (next->bin >= mc_bin_in(next->range->zone, size)) return next;
  }
  return NULL;
}
