/* Working out what a user's address is, as seen from the device that is to use it. */
#pragma once

#include "megcore/memory/pool/find.h"

typedef enum __attribute__((packed)) {
  MC_SIDE_LOCAL,    /* the device's own memory */
  MC_SIDE_PINNED,   /* host memory that is pinned for it */
  MC_SIDE_PAGEABLE, /* any other host memory */
  MC_SIDE_REMOTE,   /* another device's, which the host cannot address */
} mc_side;

typedef struct {
  char* address;
  mc_region* region; /* null for pageable and foreign memory, and for the CPU's */
} mc_place;

typedef enum {
  MC_EXPECT_ANY,
  MC_EXPECT_HOST,
  MC_EXPECT_DEVICE,
  MC_EXPECT_OWN,    /* local or pinned */
  MC_TO_WRITE,      /* this and the next are bits that may be added */
  MC_WITH_GAPS = 8, /* in which other memory may lie */
} mc_expectation;

/* Checks `size` bytes (not 0) at `address`. Errors name the `argument`. Takes no lock but that of
 * the address's pool. */
megcoreStatus_t mc_place_find(mc_device* device, const void* address, size_t size,
                              mc_expectation expected, const char* argument, mc_place* place,
                              mc_side* side);

/* Most copies, with one lock: whether both sides are local blocks of one pool. The device is
 * usable. */
MC_INLINE bool mc_places_are_pooled(const mc_device* device, mc_place dst, size_t dst_size,
                                    mc_place src, size_t src_size) {
  if (dst.region == NULL || src.region == NULL) return false;
  mc_range* to = dst.region->range;
  mc_range* from = src.region->range;
  if (to == NULL || from == NULL || to->pool != from->pool || dst.region->device != device ||
      dst.region->is_on_host)
    return false;
  mc_pool* pool = to->pool;
  mc_lock(&pool->lock);
  const bool are_live = pool->state == MC_POOL_AWAKE && mc_range_holds(to, dst.address, dst_size) &&
                        mc_range_holds(from, src.address, src_size);
  mc_unlock(&pool->lock);
  return are_live;
}

/* Refuses null, and a range that wraps. */
megcoreStatus_t mc_check_extent(const void* address, size_t size, const char* argument);

/* Whether `size` bytes at a place that has a region lie in one live allocation, which may be used
 * in this way now. */
megcoreStatus_t mc_place_check(mc_place place, size_t size, bool writes, const char* argument);

static inline megcoreNativeMemory_t mc_place_memory(mc_place place) {
  if (place.region == NULL) return (megcoreNativeMemory_t){place.address, 0};
  return (megcoreNativeMemory_t){place.region->allocation,
                                 (size_t)(place.address - place.region->base)};
}
