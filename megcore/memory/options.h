/* Checking allocation options against a device, and allocating with them. */
#ifndef MEGCORE_MEMORY_OPTIONS_H_
#define MEGCORE_MEMORY_OPTIONS_H_

#include <megcore_device.h>

#include "megcore/device/device.h"

/* Refuses the call, naming a feature that the device does not have. */
megcoreStatus_t mc_fail_absent(megcoreFeature_t feature);

/* Null gives the defaults. What the device lacks is refused. */
megcoreStatus_t mc_options_read(const mc_device* device, const megcoreMemoryOptions_t* theirs,
                                megcoreMemoryOptions_t* options);

/* The unit of physical memory. */
static inline size_t mc_options_granularity(const mc_device* device,
                                            const megcoreMemoryOptions_t* options) {
  return mc_max(device->limits.pageSize, options->pageSize);
}

/* A backend's `allocateWith` or `createPhysical`. */
typedef megcoreStatus_t (*mc_options_slot)(void* device, size_t size,
                                           const megcoreMemoryOptions_t* options, void** made);

/* Takes `size` bytes from the backend for the region's `allocation`, within the device's limit and
 * after reclaiming what it must, and charges them to the region. Hold no lock. */
megcoreStatus_t mc_options_take(mc_region* region, size_t size,
                                const megcoreMemoryOptions_t* options, mc_options_slot slot);

/* Those of an allocation that has `ops`, and is not a reservation. */
megcoreMemoryOptions_t mc_options_of(const mc_region* region);

#endif
