/* Free blocks by size: 32 bins to each doubling, with bitmaps that find the next one in use in
 * constant time. */
#pragma once

#include "megcore/memory/pool/block.h"

enum { MC_BIN_SHIFT = 5, MC_BIN_WORDS = 20, MC_BINS = 64 * MC_BIN_WORDS };

typedef struct {
  uint64_t words_in_use;
  uint64_t in_use[MC_BIN_WORDS];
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

static inline void mc_bins_add(mc_bins* bins, mc_block* block) {
  const unsigned bin = mc_bin_of(block->size);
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

/* The first block of the lowest bin in use from `bin` up, or null. */
static inline mc_block* mc_bins_from(const mc_bins* bins, unsigned bin) {
  unsigned word = bin / 64;
  uint64_t bits = bins->in_use[word] & ~UINT64_C(0) << bin % 64;
  if (bits == 0) {
    const uint64_t later = bins->words_in_use & ~UINT64_C(1) << word;
    if (later == 0) return NULL;
    word = (unsigned)__builtin_ctzll(later);
    bits = bins->in_use[word];
  }
  return mc_block_at(bins->lists[word * 64 + (unsigned)__builtin_ctzll(bits)].first);
}

/* The first block of the highest bin in use below `bin`, or null. */
static inline mc_block* mc_bins_below(const mc_bins* bins, unsigned bin) {
  unsigned word = bin / 64;
  uint64_t bits = word < MC_BIN_WORDS ? bins->in_use[word] & ((UINT64_C(1) << bin % 64) - 1) : 0;
  if (bits == 0) {
    const uint64_t earlier = bins->words_in_use & ((UINT64_C(1) << word) - 1);
    if (earlier == 0) return NULL;
    word = mc_top_bit(earlier);
    bits = bins->in_use[word];
  }
  return mc_block_at(bins->lists[word * 64 + mc_top_bit(bits)].first);
}

/* The smallest block of at least `size`, to within a bin's width. */
static inline mc_block* mc_bins_best(const mc_bins* bins, size_t size) {
  const unsigned bin = mc_bin_of(size);
  mc_block* best = NULL;
  int looks = MC_BIN_CANDIDATES;
  for (mc_block* each = mc_block_at(bins->lists[bin].first); each != NULL && looks-- > 0;
       each = mc_block_at(each->link.next)) {
    if (each->size == size) return each;
    if (each->size > size && (best == NULL || each->size < best->size)) best = each;
  }
  return best != NULL ? best : mc_bins_from(bins, bin + 1);
}
