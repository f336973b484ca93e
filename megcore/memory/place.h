/* Working out what a user's address is, as seen from the device that is to use it. */
#ifndef MEGCORE_MEMORY_PLACE_H_
#define MEGCORE_MEMORY_PLACE_H_

#include "megcore/memory/region/region.h"

typedef enum __attribute__((packed)) {
  MC_SIDE_LOCAL,    /* the device's own memory */
  MC_SIDE_PINNED,   /* host memory that is pinned for it */
  MC_SIDE_PAGEABLE, /* any other host memory */
  MC_SIDE_REMOTE,   /* another device's, which the host cannot address */
} mc_side;

typedef struct {
  char* address;
  mc_region* region; /* null for pageable and foreign memory, and where the CPU need not know */
} mc_place;

typedef enum {
  MC_EXPECT_ANY,
  MC_EXPECT_HOST,
  MC_EXPECT_DEVICE,
  MC_EXPECT_OWN, /* local or pinned */
} mc_expectation;

/* Checks `size` bytes (not 0) at `address`. Errors name the `argument`. */
megcoreStatus_t mc_place_find(struct mc_device* device, const void* address, size_t size,
                              mc_expectation expected, const char* argument, mc_place* place,
                              mc_side* side);

/* Whether `size` bytes at a place that has a region lie in one live allocation. */
megcoreStatus_t mc_place_check(mc_place place, size_t size, const char* argument);

static inline megcoreStatus_t mc_place_check_access(mc_place place, size_t size, bool writes,
                                                    const char* argument) {
  const mc_region_ops* ops = place.region != NULL ? place.region->ops : NULL;
  if (ops == NULL || ops->check == NULL) return megcoreSuccess;
  return ops->check(place.region, place.address, size, writes, argument);
}

/* For what a command writes, after mc_place_find: mappings and registrations can be read-only. */
static inline megcoreStatus_t mc_place_check_writable(mc_place place, size_t size,
                                                      const char* argument) {
  return mc_place_check_access(place, size, true, argument);
}

static inline megcoreNativeMemory_t mc_place_memory(mc_place place) {
  if (place.region == NULL) return (megcoreNativeMemory_t){place.address, 0};
  return (megcoreNativeMemory_t){place.region->allocation,
                                 (size_t)(place.address - place.region->base)};
}

#endif
