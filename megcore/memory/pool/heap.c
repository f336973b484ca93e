#include "megcore/memory/pool/heap.h"

#include <string.h>

#include "hal/host/alloc.h"

static void recycle(mc_heap* heap, mc_block* record) {
  record->next = heap->spare_records;
  heap->spare_records = record;
}

static __attribute__((noinline)) bool add_records(mc_heap* heap) {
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
  heap->busy_lanes = NULL;
  for (size_t i = 0; i < MC_LANE_BUCKETS; ++i) {
    for (mc_lane* lane = heap->buckets[i]; lane != NULL; lane = heap->buckets[i]) {
      heap->buckets[i] = lane->next;
      mc_free(lane);
    }
  }
}

mc_lane* mc_heap_add_lane(mc_heap* heap, mc_queue* queue) {
  mc_lane* lane = mc_alloc(sizeof *lane);
  if (lane == NULL) return NULL;
  lane->queue = queue;
  lane->ring.older = lane->ring.newer = &lane->ring;
  lane->next = *mc_heap_bucket(heap, queue);
  *mc_heap_bucket(heap, queue) = lane;
  return lane;
}

static void link_after(mc_heap* heap, mc_hazard* older, mc_hazard* hazard) {
  hazard->older = older;
  hazard->newer = older->newer;
  older->newer->older = hazard;
  older->newer = hazard;
  ++heap->hazards;
}

/* Takes the same place in the ring, which keeps that sorted. */
static void copy_hazard(mc_heap* heap, mc_hazard* to, mc_hazard* from) {
  to->lane = from->lane;
  to->sequence = from->sequence;
  link_after(heap, from, to);
}

void mc_hazard_set(mc_heap* heap, mc_hazard* hazard, mc_due due) {
  mc_lane* lane = due.lane;
  hazard->lane = lane;
  if (lane->queue == NULL) return;
  hazard->sequence = due.sequence;
  link_after(heap, lane->ring.older, hazard);
  if (lane->is_listed_busy) return;
  lane->is_listed_busy = true;
  lane->next_busy = heap->busy_lanes;
  heap->busy_lanes = lane;
}

void mc_hazard_clear(mc_heap* heap, mc_hazard* hazard) {
  if (hazard->lane == &heap->shared) return;
  hazard->older->newer = hazard->newer;
  hazard->newer->older = hazard->older;
  hazard->lane = &heap->shared;
  --heap->hazards;
}

bool mc_hazard_spares(const mc_hazard* hazard, mc_queue* queue) {
  const mc_stamp stamp = mc_hazard_stamp(hazard);
  if (stamp.queue == NULL || stamp.queue == queue || mc_stamp_reached(stamp)) return true;
  /* A runtime may end the waits for a failed queue before that queue has stopped. */
  return queue != NULL && !mc_failure_any(&stamp.queue->failure) &&
         mc_ordering_follows(queue, stamp);
}

bool mc_heap_add_range(mc_heap* heap, mc_range* range) {
  if (!has_records(heap)) return false;
  mc_block* block = take_record(heap);
  *block = (mc_block){.address = range->base,
                      .size = (size_t)(range->end - range->base),
                      .range = range,
                      .hazard = {.lane = &heap->shared, .holder = MC_HAZARD_OF_BLOCK}};
  mc_bins_add(&heap->shared.bins, block);
  range->first = block;
  range->next = heap->ranges;
  heap->ranges = range;
  return true;
}

void mc_heap_remove_range(mc_heap* heap, mc_range** link) {
  mc_block* block = (*link)->first;
  mc_bins_remove(&block->hazard.lane->bins, block);
  mc_hazard_clear(heap, &block->hazard);
  recycle(heap, block);
  *link = (*link)->next;
}

/* Gives `block` a hazard that covers its free neighbour's too. False if the work of two queues
 * would then have to be waited for, which one hazard cannot say. */
static bool join_hazards(mc_heap* heap, mc_block* block, mc_block* neighbour) {
  mc_hazard* ours = &block->hazard;
  mc_hazard* theirs = &neighbour->hazard;
  if (mc_stamp_reached(mc_hazard_stamp(theirs))) return true;
  if (!mc_hazard_exists(ours)) {
    copy_hazard(heap, ours, theirs);
    block->busy = neighbour->busy;
    return true;
  }
  if (ours->lane != theirs->lane) return false;
  if (ours->sequence < theirs->sequence) {
    mc_hazard_clear(heap, ours);
    copy_hazard(heap, ours, theirs);
  }
  if (neighbour->busy.begin < block->busy.begin) block->busy.begin = neighbour->busy.begin;
  if (neighbour->busy.end > block->busy.end) block->busy.end = neighbour->busy.end;
  return true;
}

/* The neighbour's links can still be read afterwards. */
static inline bool absorb(mc_heap* heap, mc_block* block, mc_block* neighbour) {
  if (neighbour->state != MC_BLOCK_FREE) return false;
  mc_lane* lane = neighbour->hazard.lane;
  if (lane != &heap->shared) {
    if (!join_hazards(heap, block, neighbour)) return false;
    mc_hazard_clear(heap, &neighbour->hazard);
  }
  mc_bins_remove(&lane->bins, neighbour);
  block->size += neighbour->size;
  recycle(heap, neighbour);
  return true;
}

/* For a free block that has its hazard, but is in no bin. */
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
  mc_bins_add(&block->hazard.lane->bins, block);
}

void mc_heap_give(mc_heap* heap, mc_block* block, mc_due due) {
  heap->used -= block->size;
  block->state = MC_BLOCK_FREE;
  block->hazard.holder = MC_HAZARD_OF_BLOCK;
  block->busy = mc_block_span(block);
  mc_hazard_set(heap, &block->hazard, due);
  merge_and_bin(heap, block);
}

void mc_heap_share(mc_heap* heap, mc_block* block) {
  mc_bins_remove(&block->hazard.lane->bins, block);
  mc_hazard_clear(heap, &block->hazard);
  merge_and_bin(heap, block);
}

static void keep_hazardous_rest(mc_heap* heap, mc_block* rest, mc_block* source) {
  const mc_span all = mc_block_span(rest);
  rest->busy.begin = source->busy.begin > all.begin ? source->busy.begin : all.begin;
  rest->busy.end = source->busy.end < all.end ? source->busy.end : all.end;
  if (rest->busy.begin < rest->busy.end) copy_hazard(heap, &rest->hazard, &source->hazard);
  merge_and_bin(heap, rest);
}

/* `rest` has been linked in beside `source`, from which it is cut. */
static inline void keep_rest(mc_heap* heap, mc_block* rest, mc_block* source, mc_span span) {
  rest->address = span.begin;
  rest->size = mc_span_size(span);
  rest->range = source->range;
  rest->state = MC_BLOCK_FREE;
  rest->hazard.lane = &heap->shared;
  rest->hazard.holder = MC_HAZARD_OF_BLOCK;
  if (source->hazard.lane == &heap->shared) {
    mc_bins_add(&heap->shared.bins, rest);
  } else {
    keep_hazardous_rest(heap, rest, source);
  }
}

static inline __attribute__((always_inline)) mc_block* carve(mc_heap* heap, mc_block* source,
                                                             char* address, size_t size) {
  mc_range* range = source->range;
  if (!has_records(heap)) return NULL;
  if (mc_range_cell_at(range, address) >= range->cell_count && !mc_range_cover(range, address)) {
    return NULL;
  }
  const mc_span all = mc_block_span(source);
  mc_bins_remove(&source->hazard.lane->bins, source);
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
  mc_hazard_clear(heap, &source->hazard);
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
