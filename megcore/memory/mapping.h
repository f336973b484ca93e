/* Reservations, and the physical memory mapped into them. A shareable or imported allocation is a
 * reservation with one mapping that lasts as long as it does. */
#pragma once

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

/* Fills in the kind, bounds, access and options, if the region is a reservation. */
void mc_mapping_describe(mc_region* region, const void* address, megcorePointerInfo_t* info);

/* Mappings beyond the first of their memory. */
extern MC_HIDDEN _Atomic size_t mc_alias_count;

/* Bytes under a name that all their mappings share. Any other memory's name is its address. */
typedef struct {
  uintptr_t name;
  size_t size;
} mc_shown;

/* As many of `size` bytes as lie in the mapping at `address`. */
mc_shown mc_mapping_shown(const void* address, size_t size);
/* Whether two ranges show the same memory at different addresses. With `may_coincide`, that does
 * not count if it is at the same offset of each. */
bool mc_mappings_overlap(const char* dst, size_t dst_size, const char* src, size_t src_size,
                         bool may_coincide);

void mc_mappings_at_fork(mc_fork_phase phase);
