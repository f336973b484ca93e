/* Checking allocation options against a device, and allocating with them. */
#pragma once

#include "megcore/memory/region/account.h"

/* Null gives the defaults. What the device lacks is refused. */
megcoreStatus_t mc_options_read(const mc_device* device, const megcoreMemoryOptions_t* theirs,
                                megcoreMemoryOptions_t* options);

/* The unit of physical memory. */
static inline size_t mc_options_granularity(const mc_device* device,
                                            const megcoreMemoryOptions_t* options) {
  return mc_max(device->limits.pageSize, options->pageSize);
}

/* For options that mc_options_read has passed, and that are not shareable. */
megcoreStatus_t mc_options_allocate(mc_device* device, size_t size,
                                    const megcoreMemoryOptions_t* options, void** address);
