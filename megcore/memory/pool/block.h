/* The records of a pool's memory, which all live on the host.
 *
 * A range is what the backend gave, and is tiled by blocks. Free memory belongs to a lane: that of
 * the queue whose work may still use it, or the shared one if none may. */
#pragma once

#include <stddef.h>

#include "megcore/memory/pool/policy.h"
#include "megcore/memory/region/region.h"

typedef struct mc_block mc_block;
typedef struct mc_lane mc_lane;
typedef struct mc_range mc_range;
typedef struct mc_slab mc_slab;

/* The work that may still use some free memory: the lane's queue, up to `sequence`. Outside the
 * shared lane it is in the lane's list. */
typedef struct mc_last_use {
  mc_link link;
  bool is_of_slots; /* or else of a block */
  uint64_t sequence;
  mc_lane* lane;
} mc_last_use;

typedef struct {
  char* begin;
  char* end;
} mc_span;

/* What one free has left in use, within a block that has merged since. The rest of the block need
 * not wait for it. */
typedef struct {
  mc_link link;
  mc_span span;
  uint64_t sequence;
} mc_hold;

static inline mc_hold* mc_hold_at(const mc_link* link) {
  return MC_CONTAINER(link, mc_hold, link);
}

typedef enum __attribute__((packed)) {
  MC_BLOCK_FREE,
  MC_BLOCK_CLAIMED, /* on its way out or back, and in no list */
  MC_BLOCK_LIVE,
  MC_BLOCK_SLAB,
} mc_block_state;

struct mc_block {
  union {
    mc_link link;   /* in its bin, if free */
    mc_block* next; /* in its cell, if live; or among the spare records */
  };
  char* address;
  size_t size;
  mc_block* before; /* its neighbours in the range */
  mc_block* after;
  mc_range* range;
  uint16_t bin;
  mc_block_state state;
  union {
    struct {
      mc_last_use last_use;
      mc_list holds; /* by address. With a last use and none, all of the block is in use */
    };
    struct {
      size_t requested;
      void* owner;
      uint64_t identity; /* 0 until it is asked for */
    };
    mc_retired retired;
  };
};

static inline mc_block* mc_block_at(const mc_link* link) {
  return MC_CONTAINER(link, mc_block, link);
}

static inline mc_span mc_block_span(const mc_block* block) {
  return (mc_span){block->address, block->address + block->size};
}

/* The first hold of a free block that ends after `address`, or null. It looks from both ends, near
 * one of which blocks are usually cut. */
static inline mc_hold* mc_block_hold_past(const mc_block* block, const char* address) {
  const mc_link* back = mc_list_last(&block->holds);
  for (const mc_link* front = block->holds.first; front != NULL;
       front = front->next, back = back->previous) {
    if (mc_hold_at(front)->span.end > address) return mc_hold_at(front);
    if (mc_hold_at(back)->span.end <= address) return mc_hold_at(back->next);
  }
  return NULL;
}

static inline size_t mc_span_size(mc_span span) {
  return (size_t)(span.end - span.begin);
}

/* Host memory for a heap's records, packed into chunks that grow to huge pages: with a million
 * blocks, most of a call's time would otherwise go to misses of the TLB. */

/* Starts zeroed. */
typedef struct {
  struct mc_store_chunk* chunks;
  char* next;
  size_t left;
  size_t total;
} mc_store;

/* A few KiB at most, uninitialised and aligned to a cache line; or null. */
void* mc_store_take(mc_store* store, size_t size);
/* Frees all that was taken. */
void mc_store_clear(mc_store* store);

/* Zeroed, and on huge pages if it fills any; or null. Free it with mc_free. */
void* mc_alloc_table(size_t size);
