/* Allocating and freeing for the rest of the core, whatever the kind of memory. */
#ifndef MEGCORE_MEMORY_ALLOCATION_H_
#define MEGCORE_MEMORY_ALLOCATION_H_

#include "megcore/memory/region/region.h"

struct mc_pool;
struct mc_queue;

/* These give null for size 0. They may wait and run the user's hook, so hold no lock. */

/* As megcoreMalloc or megcoreMallocHost. */
megcoreStatus_t mc_memory_allocate(struct mc_device* device, mc_region_kind kind, size_t size,
                                   void** address);
/* As megcoreMallocAsync. */
megcoreStatus_t mc_memory_allocate_on(struct mc_queue* queue, size_t size, void** address);
megcoreStatus_t mc_memory_allocate_from(struct mc_pool* pool, struct mc_queue* queue, size_t size,
                                        void** address);

/* Makes a new region of device memory one live allocation. */
void mc_memory_publish(mc_region* region);

/* As megcoreFreeAsync on `queue`, or as megcoreFree if that is null. Safe in a host function, and
 * with no handle left: the allocation keeps its device open. A live one is refused only if the
 * queue's client dispatcher fails. */
megcoreStatus_t mc_memory_free(struct mc_device* device, struct mc_queue* queue, void* address);
/* For an allocation that mc_pool_set_owner has given an owner. */
megcoreStatus_t mc_memory_free_owned(struct mc_device* device, struct mc_queue* queue,
                                     void* address, const void* owner);

/* A number, never used again, for the live and awake allocation that contains `address`. 0 if there
 * is none, or the first time without host memory. */
uint64_t mc_memory_identity(const void* address);

#endif
