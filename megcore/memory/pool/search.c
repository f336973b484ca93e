/* Searching a heap beyond the place where a block belongs. */
#include "megcore/memory/pool/heap.h"

void mc_block_visit_safe(mc_block* block, mc_timeline* timeline, size_t looks,
                         void (*visit)(mc_block* block, mc_span span, void* context),
                         void* context) {
  mc_span rest = mc_block_span(block);
  if (!mc_last_use_spares(&block->last_use, timeline)) {
    if (block->holds.first == NULL) return;
    for (const mc_hold* hold = mc_hold_at(block->holds.first); hold != NULL;
         hold = mc_hold_at(hold->link.next)) {
      const mc_stamp stamp = {block->last_use.lane->timeline, hold->sequence};
      const bool gives_up = looks-- == 0;
      if (!gives_up && mc_stamp_spares(stamp, timeline)) continue;
      if (rest.begin < hold->span.begin)
        visit(block, (mc_span){rest.begin, hold->span.begin}, context);
      if (gives_up) hold = mc_hold_at(mc_list_last(&block->holds));
      rest.begin = hold->span.end;
    }
  }
  if (rest.begin < rest.end) visit(block, rest, context);
}

typedef struct {
  const mc_search* search;
  mc_fit best;
} contest;

/* Favouring backed places over tight ones would save calls now, but it leaves more and smaller
 * holes, and each hole wastes the pages at its ends. */
static void consider_address(contest* race, mc_block* block, char* address) {
  const mc_search* search = race->search;
  const size_t missing = mc_range_missing(block->range, (mc_span){address, address + search->size});
  if (missing > 0 && search->must_be_backed) return;
  const mc_block* rival = race->best.block;
  const bool is_at_end = block->bin == mc_end_bin(block->range->zone);
  if (rival == NULL ||
      (block == rival || (is_at_end && rival->bin == block->bin) ? missing < race->best.missing
                                                                 : block->bin < rival->bin)) {
    race->best = (mc_fit){block, address, missing};
  }
}

/* Tries the span's start and its end, where a page is often kept by the block that follows. */
static void consider_span(mc_block* block, mc_span span, void* context) {
  contest* race = context;
  const mc_search* search = race->search;
  char* base = block->range->base;
  const size_t first = mc_round_up((size_t)(span.begin - base), search->alignment);
  const size_t end = (size_t)(span.end - base);
  if (first + search->size > end) return;
  consider_address(race, block, base + first);
  if (span.end == block->range->end && block->range->is_paged) return;
  consider_address(race, block, base + mc_round_down(end - search->size, search->alignment));
}

static void search_lane(contest* race, const mc_lane* lane, mc_zone zone) {
  const mc_search* search = race->search;
  const mc_bins* bins = &lane->bins;
  const unsigned end = mc_end_bin(zone);
  const size_t most = search->is_exhaustive ? SIZE_MAX : MC_LANE_CANDIDATES;
  size_t total = 0;
  for (unsigned bin = mc_bins_next(bins, bins, mc_bin_in(zone, search->size));
       bin <= end && (race->best.block == NULL || bin <= race->best.block->bin);
       bin = mc_bins_next(bins, bins, bin + 1)) {
    /* Once its time is up, it goes to the largest. */
    if (total >= most) bin = mc_bins_below(bins, end + 1)->bin;
    size_t looks = search->is_exhaustive || bin == end ? SIZE_MAX : MC_BIN_CANDIDATES;
    for (mc_block* each = mc_block_at(bins->lists[bin].first); each != NULL && looks-- > 0;
         each = mc_block_at(each->link.next), ++total) {
      if (each->size >= search->size)
        mc_block_visit_safe(each, search->timeline, most, consider_span, race);
    }
  }
}

static mc_fit fit_at_start(mc_block* block, size_t size) {
  const mc_span span = {block->address, block->address + size};
  return (mc_fit){block, block->address, mc_range_missing(block->range, span)};
}

mc_fit mc_heap_search(mc_heap* heap, const mc_search* search) {
  const mc_lane* own = mc_heap_lane(heap, search->timeline);
  const bool is_plain = !search->is_for_slab && !search->is_exhaustive && !search->must_be_backed;
  mc_block* chosen = is_plain ? mc_heap_choose(heap, own, search->size) : NULL;
  const mc_fit usual = chosen != NULL ? fit_at_start(chosen, search->size) : (mc_fit){0};
  if (chosen != NULL && usual.missing == 0) return usual;
  contest race = {.search = search};
  for (const mc_lane* lane = &heap->shared; lane != NULL; lane = mc_next_lane(heap, lane)) {
    if (is_plain && (lane == own || lane == &heap->shared)) continue;
    search_lane(&race, lane, search->zone);
    if (search->must_be_backed && race.best.block == NULL)
      search_lane(&race, lane, search->zone == MC_ZONE_SMALL ? MC_ZONE_LARGE : MC_ZONE_SMALL);
  }
  const bool needs_less = race.best.block != NULL && race.best.missing < usual.missing;
  return chosen == NULL || needs_less ? race.best : usual;
}

size_t mc_heap_largest_free(mc_heap* heap) {
  size_t largest = 0;
  for (const mc_lane* lane = &heap->shared; lane != NULL; lane = mc_next_lane(heap, lane)) {
    size_t looks = 0;
    for (const mc_block* each = NULL; (each = mc_bins_descend(&lane->bins, each, largest));) {
      const mc_span all = mc_block_span(each);
      MC_FOR_EACH_RUN(run, each->range, all, true) largest = mc_max(largest, mc_span_size(run));
      looks = each->link.next != NULL ? looks + 1 : 0;
      if (looks < MC_LANE_CANDIDATES) continue;
      each = mc_block_at(mc_list_last(&lane->bins.lists[each->bin]));
      looks = 0;
    }
  }
  return largest;
}
