/* Reservations, and the physical memory mapped into them. A shareable or imported allocation is a
 * reservation with one mapping that lasts as long as it does. */
#ifndef MEGCORE_MEMORY_MAPPING_H_
#define MEGCORE_MEMORY_MAPPING_H_

#include <megcore_special_memory.h>

#include "megcore/memory/physical.h"

/* `size` is whole pages. */
megcoreStatus_t mc_mapping_reserve(mc_device* device, size_t size, void** address);

/* A mapping is a user of its memory. The caller is one too. */
megcoreStatus_t mc_mapping_add(mc_physical* physical, void* address);
/* The same as a new allocation of the memory's requested size. */
megcoreStatus_t mc_mapping_add_whole(mc_physical* physical, void** address);
/* The same of new memory. */
megcoreStatus_t mc_mapping_allocate(mc_device* device, size_t size,
                                    const megcoreMemoryOptions_t* options, void** address);

megcoreStatus_t mc_mapping_protect(mc_device* device, void* address, bool writable);
/* Safe in a host function. */
megcoreStatus_t mc_mapping_end(mc_device* device, void* address);

/* The memory that is mapped at `address`, with a user added, and where its mapping starts. */
megcoreStatus_t mc_mapping_join(mc_device* device, const void* address, mc_physical** physical,
                                void** start);

/* Fills in the kind, bounds, access and options. False if the region is no reservation of ours. */
bool mc_mapping_describe(mc_region* region, const void* address, megcorePointerInfo_t* info);

/* Whether the address is in a reservation, or in a shareable or imported allocation. */
bool mc_mapping_covers(const void* address);

/* Whether a range that starts there may be used now. Succeeds for any other address. */
megcoreStatus_t mc_mapping_check(const void* address, size_t size, bool writes,
                                 const char* argument);

#endif
