/* From any address in a pool's range to the live allocation around it. */
#ifndef MEGCORE_MEMORY_POOL_FIND_H_
#define MEGCORE_MEMORY_POOL_FIND_H_

#include "megcore/memory/pool/pool.h"

typedef struct {
  char* address;
  size_t size;
  void* owner;
} mc_pool_entry;

typedef enum { MC_FOUND_NOTHING, MC_FOUND_LIVE, MC_FOUND_ASLEEP } mc_pool_finding;

/* The live allocation that contains `address`. */
mc_pool_finding mc_pool_find(mc_range* range, const void* address, mc_pool_entry* entry);

/* From now on only `owner` may free this live allocation, which is larger than MC_MAX_SLOT. */
void mc_pool_set_owner(mc_range* range, const void* address, void* owner);

/* See mc_memory_identity. New numbers are drawn from `issued`. */
uint64_t mc_pool_identity(mc_range* range, const void* address, _Atomic uint64_t* issued);

/* Unlike the others, with the pool's lock held. */
bool mc_range_find(mc_range* range, const char* address, mc_pool_entry* entry);

#endif
