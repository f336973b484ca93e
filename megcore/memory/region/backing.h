/* Getting memory from a backend and giving it back, at once. */
#ifndef MEGCORE_MEMORY_REGION_BACKING_H_
#define MEGCORE_MEMORY_REGION_BACKING_H_

#include "megcore/memory/region/region.h"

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

#endif
