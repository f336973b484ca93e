/* The records of a pool's memory, which all live on the host.
 *
 * A range is what the backend gave, and is tiled by blocks. Free memory belongs to a lane: that of
 * the queue whose work may still use it, or the shared one if none may. */
#ifndef MEGCORE_MEMORY_POOL_BLOCK_H_
#define MEGCORE_MEMORY_POOL_BLOCK_H_

#include "megcore/memory/pool/policy.h"
#include "megcore/memory/region/region.h"

typedef struct mc_block mc_block;
typedef struct mc_lane mc_lane;
typedef struct mc_range mc_range;
typedef struct mc_slab mc_slab;

typedef enum __attribute__((packed)) {
  MC_HAZARD_OF_BLOCK,
  MC_HAZARD_OF_SLAB,
  MC_HAZARD_OF_GUESTS,
} mc_hazard_holder;

/* The work that may still use some free memory: the lane's queue, up to `sequence`. Outside the
 * shared lane it is in the lane's ring, oldest first. */
typedef struct mc_hazard {
  struct mc_hazard* older;
  struct mc_hazard* newer;
  mc_hazard_holder holder;
  uint64_t sequence;
  mc_lane* lane;
} mc_hazard;

typedef struct {
  char* begin;
  char* end;
} mc_span;

typedef enum __attribute__((packed)) {
  MC_BLOCK_FREE,
  MC_BLOCK_CLAIMED, /* on its way out or back, and in no list */
  MC_BLOCK_LIVE,
  MC_BLOCK_SLAB,
} mc_block_state;

struct mc_block {
  char* address;
  size_t size;
  mc_block* before; /* its neighbours in the range */
  mc_block* after;
  mc_block* next; /* in its bin if free, and in the range's index if live */
  mc_block* previous;
  mc_range* range;
  uint16_t bin;
  mc_block_state state;
  union {
    struct {
      mc_hazard hazard;
      mc_span busy; /* the part to which the hazard applies; the margins are safe */
    };
    struct {
      size_t requested;
      void* owner;
      uint64_t identity; /* 0 until it is asked for */
    };
    mc_retired retired;
  };
};

static inline mc_span mc_block_span(const mc_block* block) {
  return (mc_span){block->address, block->address + block->size};
}

static inline size_t mc_span_size(mc_span span) {
  return (size_t)(span.end - span.begin);
}

#endif
