/* Getting memory from a backend and giving it back, at once. */
#pragma once

#include "megcore/memory/region/account.h"

/* A region that is not in the index yet. It holds no reference to the device. */
megcoreStatus_t mc_backing_create(struct mc_device* device, mc_region_kind kind, size_t size,
                                  mc_region** created);
/* The same with addresses alone, on a device that has pages. */
megcoreStatus_t mc_backing_reserve(struct mc_device* device, size_t size, mc_region** reserved);

/* For pages of a reservation, or for the whole of an opaque allocation. */
megcoreStatus_t mc_backing_commit(mc_region* region, size_t offset, size_t size);
void mc_backing_decommit(mc_region* region, size_t offset, size_t size);

/* Counts bytes as reserved by the device, at most until the region is destroyed. */
void mc_backing_charge(mc_region* region, size_t bytes);
void mc_backing_uncharge(mc_region* region, size_t bytes);

/* No queued work uses it, and it is not in the index. */
void mc_backing_destroy(mc_region* region);

/* Buffers for the copies that a backend cannot do directly: pinned ones, and scratch memory on the
 * device. They are made on demand and kept, since freeing one may wait for the whole device. */

megcoreStatus_t mc_staging_take(struct mc_device* device, mc_region_kind kind, mc_region** buffer);
void mc_staging_give(mc_region* buffer);
/* Both release the idle ones. Trimming never waits, and says if there were any; dropping is for
 * closing. */
bool mc_staging_trim(struct mc_device* device);
void mc_staging_drop(struct mc_device* device);
