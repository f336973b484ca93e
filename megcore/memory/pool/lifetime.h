/* Making, emptying and measuring a device's pools. */
#ifndef MEGCORE_MEMORY_POOL_LIFETIME_H_
#define MEGCORE_MEMORY_POOL_LIFETIME_H_

#include <megcore_pool.h>

#include "megcore/device/device.h"

struct mc_pool;

/* For a device that is being opened: makes its default pools, and clears its figures. */
megcoreStatus_t mc_pools_open(mc_device* device);
/* Gives back all that is unused. */
void mc_pools_drop_caches(mc_device* device);
void mc_pools_at_fork(mc_device* device, mc_fork_phase phase);

megcoreStatus_t mc_pool_create(mc_device* device, struct mc_pool** created);
/* Safe in a host function. */
void mc_pool_destroy(struct mc_pool* pool);

/* These never wait for queued work. The caller holds a reference to the device, and no lock. */
void mc_pool_trim(struct mc_pool* pool, size_t keep);
void mc_pools_trim(mc_device* device, mc_region_kind kind, size_t keep);

megcoreMemoryStats_t mc_pool_stats(struct mc_pool* pool);
megcoreMemoryStats_t mc_pools_stats(mc_device* device);
void mc_pools_reset_peaks(mc_device* device);

/* The device's live bytes, less those of pools that sleep. */
size_t mc_pools_resident_bytes(mc_device* device);

#endif
