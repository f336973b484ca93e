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
 * holes, and each hole wastes the pages at its ends. So only the last resort does that. */
static bool is_better(const contest* race, mc_fit fit) {
  const mc_block* rival = race->best.block;
  if (rival == NULL) return true;
  if (race->search->is_exhaustive && fit.missing != race->best.missing)
    return fit.missing < race->best.missing;
  if (fit.block->bin != rival->bin) return fit.block->bin < rival->bin;
  if (fit.missing != race->best.missing) return fit.missing < race->best.missing;
  return fit.block->range->rank < rival->range->rank;
}

static mc_fit fit_at(mc_block* block, char* address, size_t size) {
  return (mc_fit){block, address,
                  mc_range_missing(block->range, (mc_span){address, address + size})};
}

static void consider_address(contest* race, mc_block* block, char* address) {
  const mc_fit fit = fit_at(block, address, race->search->size);
  if ((fit.missing == 0 || !race->search->must_be_backed) && is_better(race, fit)) race->best = fit;
}

/* Whether no block of `bin` or above can be better. */
static bool is_decided(const contest* race, unsigned bin) {
  const mc_fit* best = &race->best;
  return best->block != NULL && bin > best->block->bin &&
         (best->missing == 0 || !race->search->is_exhaustive);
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
       bin <= end && !is_decided(race, bin); bin = mc_bins_next(bins, bins, bin + 1)) {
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

static void search_zone(contest* race, mc_heap* heap, mc_zone zone) {
  for (const mc_lane* lane = &heap->shared; lane != NULL; lane = mc_next_lane(heap, lane)) {
    search_lane(race, lane, zone);
  }
}

static mc_fit search_usually(mc_heap* heap, const mc_search* search) {
  const mc_lane* own = mc_heap_lane(heap, search->timeline);
  mc_block* chosen = mc_heap_choose(heap, own, search->size);
  const mc_fit usual = chosen != NULL ? fit_at(chosen, chosen->address, search->size) : (mc_fit){0};
  if (chosen != NULL && usual.missing == 0) return usual;
  contest race = {.search = search};
  for (const mc_lane* lane = &heap->shared; (lane = mc_next_lane(heap, lane)) != NULL;) {
    if (lane != own) search_lane(&race, lane, search->zone);
  }
  const bool needs_less = race.best.block != NULL && race.best.missing < usual.missing;
  return chosen == NULL || needs_less ? race.best : usual;
}

mc_fit mc_heap_search(mc_heap* heap, const mc_search* search) {
  const bool may_borrow = search->is_exhaustive || search->must_be_backed;
  if (!may_borrow && !search->is_for_slab) return search_usually(heap, search);
  contest race = {.search = search};
  search_zone(&race, heap, search->zone);
  if (may_borrow && (race.best.block == NULL || race.best.missing > 0))
    search_zone(&race, heap, search->zone == MC_ZONE_SMALL ? MC_ZONE_LARGE : MC_ZONE_SMALL);
  return race.best;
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
