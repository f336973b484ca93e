#include "megcore/memory/pool/addresses.h"

#include "hal/host/pages.h"
#include "megcore/memory/pool/reclaim.h"
#include "megcore/memory/pool/shed.h"
#include "megcore/memory/region/backing.h"

/* Of a limit on the process's addresses, what a pool may take beyond its need. */
enum { SHARE_OF_LIMIT = 32 };

/* Twice the capacity leaves room for holes. */
static size_t wide_range(mc_device* device) {
  const size_t useful = 2 * mc_min(mc_device_capacity(device), MC_WIDE_RANGE / 2);
  return mc_min(useful, mc_pages_limit() / SHARE_OF_LIMIT);
}

static megcoreStatus_t reserve(mc_pool* pool, size_t size, mc_region** region) {
  mc_pool_count_call(pool);
  return mc_backing_reserve(pool->device, mc_round_up(size, pool->page), region);
}

/* The pools' unused ranges may be what fills a limit. */
static void give_up_unused(mc_device* device) {
  for (mc_pool* pool = device->account->pools; pool != NULL; pool = pool->next) {
    if (pool->page != 0) mc_pool_shed(pool, SIZE_MAX);
  }
  mc_reaper_await(device);
  for (mc_pool* pool = device->account->pools; pool != NULL; pool = pool->next) {
    mc_pool_shed_addresses(pool);
  }
  mc_reaper_await(device);
}

megcoreStatus_t mc_pool_reserve(mc_pool* pool, mc_zone zone, size_t size, mc_region** region) {
  mc_pool_shed_addresses(pool);
  size_t total = 0;
  for (const mc_range* range = pool->heap.ranges; range != NULL; range = range->next) {
    if (range->zone == zone) total += range->region->size;
  }
  const size_t modest = mc_max(size, mc_min(mc_max(total / 2, MC_FIRST_RANGE), MC_MAX_POOLED));
  const bool has_outgrown = zone == MC_ZONE_LARGE && (total > 0 || size > MC_FIRST_RANGE / 8);
  const size_t sizes[] = {has_outgrown ? mc_max(wide_range(pool->device), modest) : modest, modest,
                          size};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; ++i) {
    if (i > 0 && sizes[i] == sizes[i - 1]) continue;
    const megcoreStatus_t status = reserve(pool, sizes[i], region);
    if (status != megcoreErrorMemoryAllocation) return status;
  }
  give_up_unused(pool->device);
  return reserve(pool, size, region);
}
