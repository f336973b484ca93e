#include "megcore/memory/pool/heap.h"

#include <string.h>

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

void mc_heap_drop_records(mc_heap* heap) {
  mc_store_clear(&heap->store);
  memset(heap->spare_slabs, 0, sizeof heap->spare_slabs);
  heap->spare_records = NULL;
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

bool mc_last_use_spares(const mc_last_use* last_use, mc_timeline* timeline) {
  const mc_stamp stamp = mc_last_use_stamp(last_use);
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
                      .last_use = {.lane = &heap->shared, .holder = MC_USE_OF_BLOCK}};
  mc_bins_add(&heap->shared.bins, block);
  range->first = block;
  range->next = heap->ranges;
  heap->ranges = range;
  return true;
}

void mc_heap_remove_range(mc_heap* heap, mc_range** link) {
  mc_block* block = (*link)->first;
  mc_bins_remove(&block->last_use.lane->bins, block);
  mc_last_use_clear(heap, &block->last_use);
  recycle(heap, block);
  *link = (*link)->next;
}

/* Gives `block` a last use that covers its free neighbour's too. False if the work of two queues
 * would then have to be waited for, which one last use cannot say. */
static bool join_last_uses(mc_heap* heap, mc_block* block, mc_block* neighbour) {
  mc_last_use* ours = &block->last_use;
  mc_last_use* theirs = &neighbour->last_use;
  if (mc_stamp_reached(mc_last_use_stamp(theirs))) return true;
  if (!mc_last_use_exists(ours)) {
    copy_last_use(heap, ours, theirs);
    block->busy = neighbour->busy;
    return true;
  }
  if (ours->lane != theirs->lane) return false;
  if (ours->sequence < theirs->sequence) {
    mc_last_use_clear(heap, ours);
    copy_last_use(heap, ours, theirs);
  }
  if (neighbour->busy.begin < block->busy.begin) block->busy.begin = neighbour->busy.begin;
  if (neighbour->busy.end > block->busy.end) block->busy.end = neighbour->busy.end;
  return true;
}

/* The neighbour's links can still be read afterwards. */
static inline bool absorb(mc_heap* heap, mc_block* block, mc_block* neighbour) {
  if (neighbour->state != MC_BLOCK_FREE) return false;
  mc_lane* lane = neighbour->last_use.lane;
  if (lane != &heap->shared) {
    if (!join_last_uses(heap, block, neighbour)) return false;
    mc_last_use_clear(heap, &neighbour->last_use);
  }
  mc_bins_remove(&lane->bins, neighbour);
  block->size += neighbour->size;
  recycle(heap, neighbour);
  return true;
}

/* For a free block that has its last use, but is in no bin. */
static inline void merge_and_bin(mc_heap* heap, mc_block* block) {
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
}

void mc_heap_give(mc_heap* heap, mc_block* block, mc_due due) {
  heap->used -= block->size;
  block->state = MC_BLOCK_FREE;
  block->last_use.holder = MC_USE_OF_BLOCK;
  block->busy = mc_block_span(block);
  mc_last_use_set(heap, &block->last_use, due);
  merge_and_bin(heap, block);
}

void mc_heap_share(mc_heap* heap, mc_block* block) {
  mc_bins_remove(&block->last_use.lane->bins, block);
  mc_last_use_clear(heap, &block->last_use);
  merge_and_bin(heap, block);
}

static void keep_busy_rest(mc_heap* heap, mc_block* rest, mc_block* source) {
  const mc_span all = mc_block_span(rest);
  rest->busy.begin = source->busy.begin > all.begin ? source->busy.begin : all.begin;
  rest->busy.end = source->busy.end < all.end ? source->busy.end : all.end;
  if (rest->busy.begin < rest->busy.end) copy_last_use(heap, &rest->last_use, &source->last_use);
  merge_and_bin(heap, rest);
}

/* `rest` has been linked in beside `source`, from which it is cut. */
static inline void keep_rest(mc_heap* heap, mc_block* rest, mc_block* source, mc_span span) {
  rest->address = span.begin;
  rest->size = mc_span_size(span);
  rest->range = source->range;
  rest->state = MC_BLOCK_FREE;
  rest->last_use.lane = &heap->shared;
  rest->last_use.holder = MC_USE_OF_BLOCK;
  if (source->last_use.lane == &heap->shared) {
    mc_bins_add(&heap->shared.bins, rest);
  } else {
    keep_busy_rest(heap, rest, source);
  }
}

MC_INLINE mc_block* carve(mc_heap* heap, mc_block* source, char* address, size_t size) {
  mc_range* range = source->range;
  if (!has_records(heap)) return NULL;
  if (mc_range_cell_at(range, address) >= range->cell_count && !mc_range_cover(range, address)) {
    return NULL;
  }
  const mc_span all = mc_block_span(source);
  mc_bins_remove(&source->last_use.lane->bins, source);
  source->state = MC_BLOCK_CLAIMED;
  if (address > all.begin) {
    mc_block* head = take_record(heap);
    head->before = source->before;
    head->after = source;
    *(source->before != NULL ? &source->before->after : &range->first) = head;
    source->before = head;
    keep_rest(heap, head, source, (mc_span){all.begin, address});
  }
  if (address + size < all.end) {
    mc_block* tail = take_record(heap);
    tail->before = source;
    tail->after = source->after;
    if (source->after != NULL) source->after->before = tail;
    source->after = tail;
    keep_rest(heap, tail, source, (mc_span){address + size, all.end});
  }
  mc_last_use_clear(heap, &source->last_use);
  source->address = address;
  source->size = size;
  heap->used += size;
  return source;
}

mc_block* mc_heap_carve(mc_heap* heap, mc_block* source, char* address, size_t size) {
  return carve(heap, source, address, size);
}

mc_block* mc_heap_take(mc_heap* heap, mc_lane* lane, size_t size) {
  mc_block* best = mc_bins_best(&heap->shared.bins, size);
  if (lane != NULL) {
    mc_block* own = mc_bins_best(&lane->bins, size);
    if (own != NULL && (best == NULL || own->size <= best->size)) best = own;
  }
  if (best == NULL) return NULL;
  if (!mc_range_is_backed(best->range, (mc_span){best->address, best->address + size})) return NULL;
  return carve(heap, best, best->address, size);
}
