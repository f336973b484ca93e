/* Giving a pool's memory back to the backend. Under the device's growth lock. Where that may block,
 * the reaper does it, and the device's reserved bytes follow. */
#pragma once

#include "megcore/memory/pool/pool.h"

static inline void mc_pool_count_call(mc_pool* pool) {
  ++pool->backend_calls;
  if (pool->kind == MC_REGION_DEVICE) ++pool->device->account->backend_calls;
}

/* Releases backed pieces at once, whatever is in them. */
void mc_pool_unback(mc_range* range, mc_span pieces);

/* Gives back at least `bytes` of safe, free memory, if there is that much. Returns the amount. */
size_t mc_pool_shed(mc_pool* pool, size_t bytes);
/* What that would return. */
size_t mc_pool_spare(mc_pool* pool, size_t bytes);
/* As mc_pool_shed, with only whole ranges that hold from `least` to `most` bytes. */
size_t mc_pool_shed_ranges(mc_pool* pool, size_t bytes, size_t least, size_t most);

/* Gives back the addresses of reservations that hold nothing, and the records of an empty pool. */
void mc_pool_shed_addresses(mc_pool* pool);
