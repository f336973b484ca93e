#include "megcore/memory/pool/heap.h"

#include <string.h>

#include "megcore/memory/pool/choice.h"

static void recycle(mc_heap* heap, mc_block* record) {
  record->next = heap->spare_records;
  heap->spare_records = record;
}

MC_OUT_OF_LINE bool add_records(mc_heap* heap) {
  for (int i = 0; i < 2; ++i) {
    mc_block* record = mc_store_take(&heap->store, sizeof *record);
    if (record == NULL) return false;
    recycle(heap, record);
  }
  return true;
}

/* Carving needs two. */
static bool has_records(mc_heap* heap) {
  return (heap->spare_records != NULL && heap->spare_records->next != NULL) || add_records(heap);
}

static mc_block* take_record(mc_heap* heap) {
  mc_block* record = heap->spare_records;
  heap->spare_records = record->next;
  return record;
}

/* Null without host memory. */
static mc_hold* take_hold(mc_heap* heap) {
  mc_hold* hold = mc_hold_at(mc_list_pop(&heap->spare_holds));
  return hold != NULL ? hold : mc_store_take(&heap->store, sizeof *hold);
}

static void drop_holds(mc_heap* heap, mc_block* block) {
  mc_list_join(&block->holds, &heap->spare_holds);
  heap->spare_holds = block->holds;
  block->holds.first = NULL;
}

void mc_heap_drop_records(mc_heap* heap) {
  mc_store_clear(&heap->store);
  memset(heap->spare_slabs, 0, sizeof heap->spare_slabs);
  memset(heap->sizes_seen, 0, sizeof heap->sizes_seen);
  heap->spare_records = NULL;
  heap->spare_holds.first = heap->spare_slots.first = NULL;
  heap->recent_lane = NULL;
  for (mc_node* node; (node = heap->lanes.root) != NULL;
       mc_free(MC_CONTAINER(node, mc_lane, node))) {
    mc_index_remove(&heap->lanes, node);
  }
}

mc_lane* mc_heap_add_lane(mc_heap* heap, mc_timeline* timeline) {
  mc_lane* lane = mc_alloc(sizeof *lane);
  if (lane == NULL) return NULL;
  lane->timeline = timeline;
  mc_index_insert(&heap->lanes, &lane->node, (uintptr_t)timeline, 1);
  return lane;
}

/* Takes the same place in the list, which keeps that sorted. */
static void copy_last_use(mc_heap* heap, mc_last_use* to, mc_last_use* from) {
  to->lane = from->lane;
  to->sequence = from->sequence;
  mc_list_insert(&from->lane->last_uses, &from->link, &to->link);
  ++heap->last_uses;
}

void mc_last_use_set(mc_heap* heap, mc_last_use* last_use, mc_due due) {
  mc_lane* lane = due.lane;
  last_use->lane = lane;
  if (lane->timeline == NULL) return;
  last_use->sequence = due.sequence;
  if (due.sequence > lane->newest) lane->newest = due.sequence;
  if (lane->last_uses.first == NULL) mc_list_prepend(&heap->busy_lanes, &lane->busy);
  mc_list_append(&lane->last_uses, &last_use->link);
  ++heap->last_uses;
}

void mc_last_use_clear(mc_heap* heap, mc_last_use* last_use) {
  mc_lane* lane = last_use->lane;
  if (lane == &heap->shared) return;
  mc_list_remove(&lane->last_uses, &last_use->link);
  if (lane->last_uses.first == NULL) mc_list_remove(&heap->busy_lanes, &lane->busy);
  last_use->lane = &heap->shared;
  --heap->last_uses;
}

bool mc_stamp_spares(mc_stamp stamp, mc_timeline* timeline) {
  if (stamp.timeline == NULL || stamp.timeline == timeline || mc_stamp_reached(stamp)) return true;
  /* A runtime may end the waits for a failed queue before that queue has stopped. */
  return timeline != NULL && !mc_failure_any(&stamp.timeline->failure) &&
         mc_ordering_follows(timeline, stamp);
}

bool mc_heap_add_range(mc_heap* heap, mc_range* range) {
  if (!has_records(heap)) return false;
  mc_block* block = take_record(heap);
  *block = (mc_block){.address = range->base,
                      .size = (size_t)(range->end - range->base),
                      .range = range,
                      .last_use.lane = &heap->shared};
  range->rank = heap->ranges_made++;
  mc_bins_add(&heap->shared.bins, block);
  range->first = block;
  range->next = heap->ranges;
  heap->ranges = range;
  if (!range->is_paged) mc_list_append(&heap->segments[range->zone], &range->among_segments);
  return true;
}

void mc_heap_remove_range(mc_heap* heap, mc_range** link) {
  mc_block* block = (*link)->first;
  mc_bins_remove(&block->last_use.lane->bins, block);
  mc_last_use_clear(heap, &block->last_use);
  recycle(heap, block);
  if (!(*link)->is_paged) mc_list_remove(&heap->segments[(*link)->zone], &(*link)->among_segments);
  *link = (*link)->next;
}

/* For a segment that is one free block. */
static void set_reserve(mc_range* segment, bool is_reserve) {
  mc_bins* bins = &segment->first->last_use.lane->bins;
  mc_bins_remove(bins, segment->first);
  segment->is_reserve = is_reserve;
  mc_bins_add(bins, segment->first);
}

MC_OUT_OF_LINE void raise_top(mc_heap* heap, mc_range* to) {
  for (mc_range* each = first_reserve(heap, to->zone); each != NULL && each->rank <= to->rank;
       each = segment_at(each->among_segments.next)) {
    set_reserve(each, false);
  }
  heap->top_segment[to->zone] = to;
}

MC_OUT_OF_LINE void lower_top(mc_heap* heap, mc_zone zone) {
  for (mc_range* top; (top = heap->top_segment[zone]) != NULL &&
                      top->first->state == MC_BLOCK_FREE && top->first->after == NULL;) {
    set_reserve(top, true);
    const bool is_oldest = heap->segments[zone].first == &top->among_segments;
    heap->top_segment[zone] = is_oldest ? NULL : segment_at(top->among_segments.previous);
  }
}

static void join_holds(mc_heap* heap, mc_block* block, mc_block* neighbour) {
  if (block->holds.first == NULL || neighbour->holds.first == NULL) {
    drop_holds(heap, block);
  } else if (neighbour->address > block->address) {
    mc_list_join(&block->holds, &neighbour->holds);
  } else {
    mc_list_join(&neighbour->holds, &block->holds);
    mc_list_join(&block->holds, &neighbour->holds);
  }
}

/* Gives `block` a last use that covers its free neighbour's too. False if the work of two queues
 * would then have to be waited for, which one last use cannot say. */
static bool join_last_uses(mc_heap* heap, mc_block* block, mc_block* neighbour) {
  mc_last_use* ours = &block->last_use;
  mc_last_use* theirs = &neighbour->last_use;
  if (mc_stamp_reached(mc_last_use_stamp(theirs))) return true;
  if (!mc_last_use_exists(ours)) {
    copy_last_use(heap, ours, theirs);
    mc_list_join(&block->holds, &neighbour->holds);
    return true;
  }
  if (ours->lane != theirs->lane) return false;
  if (ours->sequence < theirs->sequence) {
    mc_last_use_clear(heap, ours);
    copy_last_use(heap, ours, theirs);
  }
  join_holds(heap, block, neighbour);
  return true;
}

MC_OUT_OF_LINE bool take_over(mc_heap* heap, mc_block* block, mc_block* neighbour) {
  if (!join_last_uses(heap, block, neighbour)) return false;
  mc_last_use_clear(heap, &neighbour->last_use);
  drop_holds(heap, neighbour);
  return true;
}

/* The neighbour's links can still be read afterwards. */
MC_INLINE bool absorb(mc_heap* heap, mc_block* block, mc_block* neighbour) {
  if (neighbour->state != MC_BLOCK_FREE) return false;
  mc_lane* lane = neighbour->last_use.lane;
  if (lane != &heap->shared && !take_over(heap, block, neighbour)) return false;
  mc_bins_remove(&lane->bins, neighbour);
  block->size += neighbour->size;
  recycle(heap, neighbour);
  return true;
}

/* For a free block that has its last use, but is in no bin. */
MC_INLINE void merge_and_bin(mc_heap* heap, mc_block* block) {
  for (mc_block* other = block->before; other && absorb(heap, block, other);
       other = block->before) {
    block->address = other->address;
    block->before = other->before;
    *(other->before != NULL ? &other->before->after : &block->range->first) = block;
  }
  for (mc_block* other = block->after; other && absorb(heap, block, other); other = block->after) {
    block->after = other->after;
    if (other->after != NULL) other->after->before = block;
  }
  mc_bins_add(&block->last_use.lane->bins, block);
  if (block->after == NULL && !block->range->is_paged) lower_top(heap, block->range->zone);
}

static inline void set_free(mc_heap* heap, mc_block* block) {
  block->state = MC_BLOCK_FREE;
  block->last_use.is_of_slots = false;
  block->last_use.lane = &heap->shared;
  block->holds.first = NULL;
}

void mc_heap_give(mc_heap* heap, mc_block* block, mc_due due) {
  heap->used -= block->size;
  set_free(heap, block);
  if (due.lane != &heap->shared) {
    mc_last_use_set(heap, &block->last_use, due);
    mc_hold* hold = take_hold(heap);
    if (hold != NULL) {
      *hold = (mc_hold){.span = mc_block_span(block), .sequence = due.sequence};
      mc_list_prepend(&block->holds, &hold->link);
    }
  }
  merge_and_bin(heap, block);
}

void mc_heap_share(mc_heap* heap, mc_block* block) {
  mc_bins_remove(&block->last_use.lane->bins, block);
  mc_last_use_clear(heap, &block->last_use);
  drop_holds(heap, block);
  merge_and_bin(heap, block);
}

/* Removes the holds before `end`, and cuts short the one that crosses it. */
static mc_list take_holds_before(mc_block* source, char* end) {
  mc_hold* kept = mc_block_hold_past(source, end);
  if (kept != NULL && kept->span.begin < end) kept->span.begin = end;
  return mc_list_cut(&source->holds, kept != NULL ? &kept->link : NULL);
}

/* Makes two of a hold that crosses `address`. False without host memory. */
static bool split_hold(mc_heap* heap, mc_block* source, char* address) {
  mc_hold* hold = mc_block_hold_past(source, address);
  if (hold == NULL || hold->span.begin >= address) return true;
  mc_hold* second = take_hold(heap);
  if (second == NULL) return false;
  *second = (mc_hold){.span = {address, hold->span.end}, .sequence = hold->sequence};
  hold->span.end = address;
  mc_list_insert(&source->holds, &hold->link, &second->link);
  return true;
}

/* Deals out the last use of `source`, from which `taken` is cut, to the rests (may be null). */
static void keep_busy_rests(mc_heap* heap, mc_block* source, mc_span taken, mc_block* head,
                            mc_block* tail) {
  const bool is_all_held = source->holds.first == NULL;
  if (head != NULL) head->holds = take_holds_before(source, taken.begin);
  mc_list spent = take_holds_before(source, taken.end);
  mc_list_join(&heap->spare_holds, &spent);
  if (tail != NULL) tail->holds = source->holds;
  mc_block* const rests[] = {head, tail};
  for (size_t i = 0; i < 2; ++i) {
    if (rests[i] == NULL) continue;
    if (is_all_held || rests[i]->holds.first != NULL)
      copy_last_use(heap, &rests[i]->last_use, &source->last_use);
    merge_and_bin(heap, rests[i]);
  }
  mc_last_use_clear(heap, &source->last_use);
}

/* Links a free block in between two others. */
static inline mc_block* add_rest(mc_heap* heap, mc_range* range, mc_block* before, mc_block* after,
                                 mc_span span) {
  mc_block* rest = take_record(heap);
  rest->before = before;
  rest->after = after;
  *(before != NULL ? &before->after : &range->first) = rest;
  if (after != NULL) after->before = rest;
  rest->address = span.begin;
  rest->size = mc_span_size(span);
  rest->range = range;
  set_free(heap, rest);
  return rest;
}

MC_INLINE mc_block* carve(mc_heap* heap, mc_block* source, char* address, size_t size) {
  mc_range* range = source->range;
  if (!has_records(heap)) return NULL;
  if (mc_range_cell_at(range, address) >= range->cell_count && !mc_range_cover(range, address)) {
    return NULL;
  }
  const mc_span all = mc_block_span(source);
  const mc_span taken = {address, address + size};
  if (address > all.begin && !split_hold(heap, source, address)) return NULL;
  if (!range->is_paged) {
    *mc_heap_has_seen(heap, size) = true;
    if (range->is_reserve) raise_top(heap, range);
  }
  mc_bins_remove(&source->last_use.lane->bins, source);
  source->state = MC_BLOCK_CLAIMED;
  mc_block* head = NULL;
  mc_block* tail = NULL;
  if (taken.begin > all.begin)
    head = add_rest(heap, range, source->before, source, (mc_span){all.begin, taken.begin});
  if (taken.end < all.end)
    tail = add_rest(heap, range, source, source->after, (mc_span){taken.end, all.end});
  if (source->last_use.lane != &heap->shared) {
    keep_busy_rests(heap, source, taken, head, tail);
  } else {
    if (head != NULL) mc_bins_add(&heap->shared.bins, head);
    if (tail != NULL) mc_bins_add(&heap->shared.bins, tail);
  }
  source->address = address;
  source->size = size;
  heap->used += size;
  return source;
}

mc_block* mc_heap_carve(mc_heap* heap, mc_block* source, char* address, size_t size) {
  return carve(heap, source, address, size);
}

mc_block* mc_heap_choose(const mc_heap* heap, const mc_lane* lane, size_t size) {
  return choose(heap, lane, size);
}

mc_block* mc_heap_take(mc_heap* heap, mc_lane* lane, size_t size) {
  mc_block* best = choose(heap, lane, size);
  if (best == NULL) return NULL;
  if (!mc_range_is_backed(best->range, (mc_span){best->address, best->address + size})) return NULL;
  return carve(heap, best, best->address, size);
}
