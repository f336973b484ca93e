/* Host memory that users have registered. It is kept apart from the index of regions, because it
 * may lie inside one, and may be registered for several devices. */
#pragma once

#include "megcore/memory/region/account.h"

/* As the public calls. The second may wait for the device's work. */
megcoreStatus_t mc_registration_add(mc_device* device, const void* address, size_t size,
                                    unsigned flags);
megcoreStatus_t mc_registration_remove(mc_device* device, const void* address);

/* The registration around `address` for this device, or for any if that is null. Takes no lock. Its
 * `identity` is as mc_memory_identity's, and never equal to one of those. */
mc_region* mc_registration_find(const mc_device* device, const void* address);

bool mc_registrations_meet(const void* address, size_t size);

extern MC_HIDDEN _Atomic size_t mc_read_only_registrations;
/* For a write by the host, as a handle of `device`: refuses memory that is registered read-only for
 * that device, and any registered memory that the process cannot write. */
megcoreStatus_t mc_registrations_check_write(const mc_device* device, const void* address,
                                             size_t size, const char* argument);

bool mc_registration_is_read_only(const mc_region* region);
/* Where the device's kernels find this byte of it, or null. */
void* mc_registration_device_address(const mc_region* region, const void* address);

void mc_registrations_at_fork(mc_fork_phase phase);
