/* Buffers for the copies that a backend cannot do directly: pinned ones, and scratch memory on the
 * device. They are made on demand and kept, since freeing one may wait for the whole device. */
#ifndef MEGCORE_MEMORY_REGION_STAGING_H_
#define MEGCORE_MEMORY_REGION_STAGING_H_

#include "megcore/memory/region/region.h"

/* Large enough to hide the cost of a call, and a multiple of every pattern and copy granularity. */
enum { MC_STAGING_BYTES = 1 << 20, MC_STAGING_KEPT = 16 };

typedef struct {
  _Atomic(mc_region*) idle[2][MC_STAGING_KEPT]; /* by mc_region_kind */
} mc_staging_cache;

megcoreStatus_t mc_staging_take(struct mc_device* device, mc_region_kind kind, mc_region** buffer);
void mc_staging_give(mc_region* buffer);
/* Both release the idle ones. Trimming never waits; dropping is for a device that is closing. */
void mc_staging_trim(struct mc_device* device);
void mc_staging_drop(struct mc_device* device);

#endif
