/* What happens before an allocation fails, for pools and megcoreMalloc alike. */
#pragma once

#include "megcore/memory/pool/pool.h"

typedef struct mc_demand {
  mc_device* device;
  mc_region_kind kind;
  mc_pool* pool; /* null for memory straight from the backend */
  size_t size;
  bool is_too_large;    /* for any allocation, so there is nothing to attempt */
  bool is_live_already; /* the pool is waking */
  /* Runs under the device's growth lock. A failure leaves no memory held. */
  megcoreStatus_t (*attempt)(struct mc_demand* demand);

  bool is_last_resort;   /* tells `attempt` to spare no time, and to take no more than it must */
  bool is_at_pool_limit; /* tells us that other pools cannot help */
} mc_demand;

/* Attempts it until it succeeds or fails for good. In between: gives unused memory of any pool
 * back, waits for memory that queued work still holds, and calls the user's hook. Hold no lock. */
megcoreStatus_t mc_demand_meet(mc_demand* demand);

/* For `attempt`: sheds until `bytes` more fit the device's limit, or fails. */
megcoreStatus_t mc_demand_fit_limit(mc_demand* demand, size_t bytes);

/* The device's memory in all, or SIZE_MAX if the backend does not tell. */
size_t mc_device_capacity(mc_device* device);

/* A pool's dealings with the backend: getting memory, within the limits, and giving it back. */

typedef struct {
  mc_block* block;
  mc_due due; /* with which to give it back unused */
} mc_claim;

/* The block is null without host memory. */
mc_claim mc_claim_fit(mc_heap* heap, mc_fit fit, size_t size);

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
