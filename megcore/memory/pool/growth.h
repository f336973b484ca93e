/* Getting a pool's memory from the backend, within the limits. Under the device's growth lock. */
#pragma once

#include "megcore/memory/pool/reclaim.h"

typedef struct {
  mc_block* block;
  mc_due due; /* with which to give it back unused */
} mc_claim;

/* Under the pool's lock alone. The block is null without host memory. */
mc_claim mc_claim_fit(mc_heap* heap, mc_fit fit, size_t size);

/* The lowest limit that the pool is up against, or 0. */
size_t mc_pool_bound(mc_pool* pool);

/* One try at claiming a block for the demand's pool, and backing it. */
megcoreStatus_t mc_pool_grow(mc_demand* demand, const mc_search* search, mc_claim* claim);

/* Backs the pages that the span touches, all or none. No free block lies within it. */
megcoreStatus_t mc_pool_back(mc_demand* demand, mc_range* range, mc_span span);
