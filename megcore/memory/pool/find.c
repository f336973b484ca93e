#include "megcore/memory/pool/find.h"

#include "hal/host/alloc.h"
#include "megcore/memory/pool/slab.h"

bool mc_range_find(mc_range* range, const char* address, mc_pool_entry* entry) {
  const size_t cell = mc_range_cell_at(range, address);
  const mc_slab* slab = cell < range->cell_count ? range->cells[cell].slab : NULL;
  if (slab != NULL) {
    const size_t index = mc_slab_index(slab, address);
    *entry = (mc_pool_entry){mc_slab_slot(slab, index), mc_slab_requested(slab, index), NULL};
  } else {
    const mc_block* block = mc_range_block_before(range, address);
    if (block == NULL) return false;
    *entry = (mc_pool_entry){block->address, block->requested, block->owner};
  }
  return (size_t)(address - entry->address) < entry->size;
}

mc_pool_finding mc_pool_find(mc_range* range, const void* address, mc_pool_entry* entry) {
  mc_pool* pool = range->pool;
  mc_lock(&pool->lock);
  const bool found = mc_range_find(range, address, entry);
  const bool is_awake = pool->state == MC_POOL_AWAKE;
  mc_unlock(&pool->lock);
  if (!found) return MC_FOUND_NOTHING;
  return is_awake ? MC_FOUND_LIVE : MC_FOUND_ASLEEP;
}

void mc_pool_set_owner(mc_range* range, const void* address, void* owner) {
  mc_lock(&range->pool->lock);
  mc_range_block_before(range, address)->owner = owner;
  mc_unlock(&range->pool->lock);
}

static uint64_t* identity_of(mc_range* range, const char* start) {
  mc_slab* slab = range->cells[mc_range_cell_at(range, start)].slab;
  if (slab == NULL) return &mc_range_block_before(range, start)->identity;
  if (slab->identities == NULL) slab->identities = mc_alloc(slab->count * sizeof(uint64_t));
  return slab->identities != NULL ? &slab->identities[mc_slab_index(slab, start)] : NULL;
}

uint64_t mc_pool_identity(mc_range* range, const void* address, _Atomic uint64_t* issued) {
  mc_lock(&range->pool->lock);
  mc_pool_entry entry;
  const bool found = range->pool->state == MC_POOL_AWAKE && mc_range_find(range, address, &entry);
  uint64_t* kept = found ? identity_of(range, entry.address) : NULL;
  if (kept != NULL && *kept == 0) *kept = ++*issued;
  const uint64_t identity = kept != NULL ? *kept : 0;
  mc_unlock(&range->pool->lock);
  return identity;
}
