/* Searching a heap beyond its best fit. */
#include "megcore/memory/pool/heap.h"

/* Favouring backed places over tight ones would save calls now, but it leaves more and smaller
 * holes, and each hole wastes the pages at its ends. */
static void consider_address(const mc_search* search, mc_block* block, char* address,
                             mc_fit* best) {
  const size_t missing = mc_range_missing(block->range, (mc_span){address, address + search->size});
  if (missing > 0 && search->must_be_backed) return;
  if (best->block == NULL || block->size < best->block->size ||
      (block == best->block && missing < best->missing)) {
    *best = (mc_fit){block, address, missing};
  }
}

/* Tries the span's start and its end, where a page is often kept by
 * the block that follows. */
static void consider_span(const mc_search* search, mc_block* block, mc_span span, mc_fit* best) {
  char* base = block->range->base;
  const size_t first = mc_round_up((size_t)(span.begin - base), search->alignment);
  const size_t end = (size_t)(span.end - base);
  if (first + search->size > end) return;
  consider_address(search, block, base + first, best);
  if (block->after == NULL) return;
  consider_address(search, block, base + mc_round_down(end - search->size, search->alignment),
                   best);
}

static void consider_block(const mc_search* search, mc_block* block, mc_fit* best) {
  const mc_span all = mc_block_span(block);
  if (block->size < search->size) return;
  if (mc_last_use_spares(&block->last_use, search->timeline)) {
    consider_span(search, block, all, best);
  } else {
    consider_span(search, block, (mc_span){all.begin, block->busy.begin}, best);
    consider_span(search, block, (mc_span){block->busy.end, all.end}, best);
  }
}

static void search_lane(const mc_search* search, const mc_lane* lane, mc_fit* best) {
  const size_t per_bin = search->is_exhaustive ? SIZE_MAX : MC_BIN_CANDIDATES;
  size_t left = search->is_exhaustive ? SIZE_MAX : MC_LANE_CANDIDATES;
  for (mc_block* first = mc_bins_from(&lane->bins, mc_bin_of(search->size)); first != NULL;
       first = mc_bins_from(&lane->bins, first->bin + 1U)) {
    size_t looks = 0;
    for (mc_block* each = first; each != NULL && looks < per_bin;
         each = mc_block_at(each->link.next), ++looks) {
      consider_block(search, each, best);
    }
    if (best->block != NULL && best->block->bin <= first->bin) return;
    if (left <= looks) {
      consider_block(search, mc_bins_below(&lane->bins, MC_BINS), best);
      return;
    }
    left -= looks;
  }
}

mc_fit mc_heap_search(mc_heap* heap, const mc_search* search) {
  mc_fit best = {0};
  for (const mc_lane* lane = &heap->shared; lane != NULL; lane = mc_next_lane(heap, lane)) {
    search_lane(search, lane, &best);
  }
  return best;
}

static size_t largest_in_lane(const mc_lane* lane, size_t largest) {
  for (const mc_block* first = mc_bins_below(&lane->bins, MC_BINS);
       first != NULL && first->bin >= mc_bin_of(largest);
       first = mc_bins_below(&lane->bins, first->bin)) {
    size_t looks = 0;
    for (const mc_block* each = first; each && looks++ < MC_LANE_CANDIDATES;
         each = mc_block_at(each->link.next)) {
      const mc_span all = mc_block_span(each);
      MC_FOR_EACH_RUN(run, each->range, all, true) largest = mc_max(largest, mc_span_size(run));
    }
  }
  return largest;
}

size_t mc_heap_largest_free(mc_heap* heap) {
  size_t largest = 0;
  for (const mc_lane* lane = &heap->shared; lane != NULL; lane = mc_next_lane(heap, lane)) {
    largest = largest_in_lane(lane, largest);
  }
  return largest;
}
