/* A pool's dealings with the backend: getting memory, within the limits, and giving it back. */
#ifndef MEGCORE_MEMORY_POOL_GROWTH_H_
#define MEGCORE_MEMORY_POOL_GROWTH_H_

#include "megcore/memory/pool/reclaim.h"
#include "megcore/memory/pool/search.h"

typedef struct {
  mc_block* block;
  mc_due due; /* with which to give it back unused */
} mc_claim;

/* With the pool's lock held. The block is null without host memory. */
mc_claim mc_claim_site(mc_heap* heap, mc_site site, size_t size);

/* The rest need the device's growth lock, and not the pool's. */

/* One try at claiming a block for the demand's pool, and backing it. */
megcoreStatus_t mc_pool_grow(mc_demand* demand, const mc_search* search, mc_claim* claim);

/* Backs the pages that the span touches, all or none. No free block lies within it. */
megcoreStatus_t mc_pool_back(mc_demand* demand, mc_range* range, mc_span span);

/* Releases backed pages, whatever is in them. */
void mc_pool_unback(mc_range* range, mc_span pages);

/* Gives back at least `bytes` of safe, free memory, if there is that much. Returns the amount. */
size_t mc_pool_shed(mc_pool* pool, size_t bytes);

/* Gives back the addresses of reservations that hold nothing, and the records of an empty pool. */
void mc_pool_shed_addresses(mc_pool* pool);

#endif
