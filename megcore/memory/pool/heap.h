/* Cutting blocks from ranges and merging them again, in stream order. A heap calls no backend and
 * never waits; its pool's lock guards all of it. */
#ifndef MEGCORE_MEMORY_POOL_HEAP_H_
#define MEGCORE_MEMORY_POOL_HEAP_H_

#include "megcore/memory/pool/bins.h"
#include "megcore/memory/pool/range.h"
#include "megcore/memory/pool/store.h"
#include "megcore/queue/queue.h"

enum { MC_SLOT_CLASSES = 64, MC_LANE_BUCKETS = 64 };

struct mc_lane {
  mc_queue* queue;    /* null for the shared lane */
  mc_hazard ring;     /* `newer` leads to the oldest */
  mc_lane* next;      /* in its bucket */
  mc_lane* next_busy; /* among those that may have hazards */
  bool is_listed_busy;
  mc_slab* slabs[MC_SLOT_CLASSES]; /* with free slots */
  mc_bins bins;
};

typedef struct {
  size_t used; /* bytes of blocks that are not free */
  size_t peak_used;
  size_t hazards;
  mc_block* spare_records;
  mc_range* ranges;
  mc_lane* busy_lanes;
  mc_slab* empty_slabs[MC_SLOT_CLASSES]; /* the last to fall empty, which may have refilled */
  mc_slab* spare_slabs[MC_SLOT_CLASSES]; /* records */
  mc_store store;
  mc_lane* buckets[MC_LANE_BUCKETS];
  mc_lane shared;
} mc_heap;

/* When freed memory becomes safe for everyone. */
typedef struct {
  mc_lane* lane;
  uint64_t sequence;
} mc_due;

static inline mc_due mc_due_now(mc_heap* heap) {
  return (mc_due){&heap->shared, 0};
}

static inline mc_due mc_hazard_due(const mc_hazard* hazard) {
  return (mc_due){hazard->lane, hazard->sequence};
}

static inline bool mc_hazard_exists(const mc_hazard* hazard) {
  return hazard->lane->queue != NULL;
}

static inline mc_stamp mc_hazard_stamp(const mc_hazard* hazard) {
  return (mc_stamp){hazard->lane->queue, hazard->sequence};
}

/* Whether work that `queue` (may be null) is given from now on cannot meet the hazard's. */
bool mc_hazard_spares(const mc_hazard* hazard, mc_queue* queue);
/* `hazard` is in no ring. */
void mc_hazard_set(mc_heap* heap, mc_hazard* hazard, mc_due due);
void mc_hazard_clear(mc_heap* heap, mc_hazard* hazard);

static inline mc_lane** mc_heap_bucket(mc_heap* heap, const mc_queue* queue) {
  return &heap->buckets[(uintptr_t)queue * UINT64_C(0x9e3779b97f4a7c15) >> 58];
}

/* Null if the queue has never had one. */
static inline mc_lane* mc_heap_lane(mc_heap* heap, const mc_queue* queue) {
  mc_lane* lane = *mc_heap_bucket(heap, queue);
  while (lane != NULL && lane->queue != queue) lane = lane->next;
  return lane;
}

/* Null without host memory. */
mc_lane* mc_heap_add_lane(mc_heap* heap, mc_queue* queue);

/* Makes the whole range a free block. False without host memory. */
bool mc_heap_add_range(mc_heap* heap, mc_range* range);
/* `link` leads to a range that is one free block. */
void mc_heap_remove_range(mc_heap* heap, mc_range** link);
/* Frees the records of a heap that has no ranges. */
void mc_heap_drop_records(mc_heap* heap);

/* The usual case: claims the best fit in the shared lane or `lane` (may be null), if it is backed.
 */
mc_block* mc_heap_take(mc_heap* heap, mc_lane* lane, size_t size);

/* Claims `size` bytes at `address` of a free block. Null without host memory. */
mc_block* mc_heap_carve(mc_heap* heap, mc_block* source, char* address, size_t size);

/* Frees a block that is in no list. */
void mc_heap_give(mc_heap* heap, mc_block* block, mc_due due);

/* For a free block whose hazard has passed. */
void mc_heap_share(mc_heap* heap, mc_block* block);

#endif
