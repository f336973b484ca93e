/* Host memory that users have registered. It is kept apart from the index of regions, because it
 * may lie inside one, and may be registered for several devices. */
#ifndef MEGCORE_MEMORY_REGISTRATION_H_
#define MEGCORE_MEMORY_REGISTRATION_H_

#include "megcore/memory/region/region.h"

extern _Atomic size_t mc_registration_count;
mc_region* mc_registration_search(const struct mc_device* device, const void* address);

/* The registration around `address` for this device, or for any if that is null. */
static inline mc_region* mc_registration_find(const struct mc_device* device, const void* address) {
  if (atomic_load_explicit(&mc_registration_count, memory_order_relaxed) == 0) return NULL;
  return mc_registration_search(device, address);
}

/* As mc_memory_identity, and never equal to one of those. */
uint64_t mc_registration_identity(const struct mc_device* device, const void* address);

bool mc_registration_is_read_only(const mc_region* region);
/* Where the device's kernels find this byte of it, or null. */
void* mc_registration_device_address(const mc_region* region, const void* address);

#endif
