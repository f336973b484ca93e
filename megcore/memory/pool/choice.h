/* Which free block an allocation takes. Only heap.c includes this, to have it inline. */
#pragma once

#include "megcore/memory/pool/heap.h"

static inline mc_range* segment_at(const mc_link* link) {
  return MC_CONTAINER(link, mc_range, among_segments);
}

static inline mc_range* first_reserve(const mc_heap* heap, mc_zone zone) {
  const mc_range* top = heap->top_segment[zone];
  return segment_at(top != NULL ? top->among_segments.next : heap->segments[zone].first);
}

/* Ranges count as lying in the order in which they were made. */
static inline bool lies_before(const mc_block* a, const mc_block* b) {
  return a->range == b->range ? a->address < b->address : a->range->rank < b->range->rank;
}

/* With pages, an exact fit or else the lowest. The best fit would leave survivors at high
 * addresses, where they split the room for the largest blocks. */
static inline bool is_better(const mc_block* a, const mc_block* b, size_t size, bool has_pages) {
  if (a->size == b->size || (has_pages && a->size != size && b->size != size))
    return lies_before(a, b);
  return a->size < b->size;
}

/* False if nothing in the bin fits. */
MC_INLINE bool look_through(const mc_list* bin, size_t size, bool has_pages, mc_block** best) {
  bool fits = false;
  size_t looks = has_pages ? MC_BIN_CANDIDATES : MC_SEGMENT_CANDIDATES;
  for (mc_block* each = mc_block_at(bin->first); each != NULL && looks-- > 0;
       each = mc_block_at(each->link.next)) {
    if (each->size < size) continue;
    fits = true;
    if (*best == NULL || is_better(each, *best, size, has_pages)) *best = each;
  }
  return fits;
}

static inline mc_block* lowest_end(const mc_list* bin, size_t size, mc_block* best) {
  for (mc_block* each = mc_block_at(bin->first); each; each = mc_block_at(each->link.next)) {
    if (each->size >= size && (best == NULL || lies_before(each, best))) best = each;
  }
  return best;
}

/* The best of the smallest few bins that have a fit, and failing that a reservation's end. Which of
 * the two lanes a block is in depends on timing, so that must not matter. */
MC_INLINE mc_block* choose_among(const mc_bins* shared, const mc_bins* own, mc_zone zone,
                                 size_t size, bool has_pages) {
  const unsigned end = mc_end_bin(zone);
  unsigned bins_left = has_pages ? MC_BINS_COMPARED : 1;
  mc_block* best = NULL;
  for (unsigned bin = mc_bin_in(zone, size); (bin = mc_bins_next(shared, own, bin)) < end; ++bin) {
    bool fits = look_through(&shared->lists[bin], size, has_pages, &best);
    if (own != shared) fits |= look_through(&own->lists[bin], size, has_pages, &best);
    if (fits && (best->size == size || --bins_left == 0)) break;
  }
  if (best != NULL || !has_pages) return best;
  best = lowest_end(&shared->lists[end], size, NULL);
  return own != shared ? lowest_end(&own->lists[end], size, best) : best;
}

static inline mc_block* choose_in_segments(const mc_heap* heap, const mc_lane* lane, size_t size) {
  const mc_zone zone = mc_heap_zone(heap, size);
  mc_block* best = choose_among(&heap->shared.bins, &lane->bins, zone, size, false);
  for (const mc_range* each = first_reserve(heap, zone); each != NULL && best == NULL;
       each = segment_at(each->among_segments.next)) {
    const mc_lane* holder = each->first->last_use.lane;
    if (each->first->size >= size && (holder == lane || holder == &heap->shared))
      best = each->first;
  }
  return best;
}

MC_INLINE mc_block* choose(const mc_heap* heap, const mc_lane* lane, size_t size) {
  const mc_bins* shared = &heap->shared.bins;
  if (!heap->has_pages) return choose_in_segments(heap, lane != NULL ? lane : &heap->shared, size);
  return lane != NULL ? choose_among(shared, &lane->bins, MC_ZONE_LARGE, size, true)
                      : choose_among(shared, shared, MC_ZONE_LARGE, size, true);
}
