#include "megcore/memory/pool/pool.h"

#include "megcore/base/error.h"
#include "megcore/memory/pool/find.h"
#include "megcore/memory/pool/growth.h"
#include "megcore/memory/pool/hit.h"
#include "megcore/memory/pool/lifetime.h"
#include "megcore/memory/pool/reclaim.h"
#include "megcore/memory/pool/search.h"

enum { STAMPS_PER_POLL = 32 };

typedef struct {
  mc_demand demand;
  mc_queue* queue;
  size_t padded;
  char* address; /* the result */
} request;

megcoreStatus_t mc_fail_asleep(void) {
  return mc_fail(megcoreErrorNotPermitted, "the pool is asleep; call megcoreWakePool first");
}

bool mc_pool_promote(mc_pool* pool) {
  mc_heap* heap = &pool->heap;
  bool promoted = false;
  for (mc_lane** link = &heap->busy_lanes; *link != NULL;) {
    mc_lane* lane = *link;
    mc_hazard* oldest = lane->ring.newer;
    if (oldest == &lane->ring) {
      *link = lane->next_busy;
      lane->is_listed_busy = false;
    } else if (!mc_stamp_reached(mc_hazard_stamp(oldest))) {
      link = &lane->next_busy;
    } else {
      promoted = true;
      if (oldest->holder == MC_HAZARD_OF_BLOCK) {
        mc_heap_share(heap, MC_CONTAINER(oldest, mc_block, hazard));
      } else {
        mc_slab_share(heap, oldest);
      }
    }
  }
  return promoted;
}

bool mc_pool_poll(mc_pool* pool) {
  bool promoted = false;
  for (size_t skipped = 0, count = STAMPS_PER_POLL; count == STAMPS_PER_POLL; skipped += count) {
    mc_stamp stamps[STAMPS_PER_POLL];
    mc_lock(&pool->lock);
    if (skipped == 0) promoted = mc_pool_promote(pool);
    const mc_lane* lane = pool->heap.busy_lanes;
    for (size_t i = 0; i < skipped && lane != NULL; ++i) lane = lane->next_busy;
    for (count = 0; count < STAMPS_PER_POLL && lane != NULL; lane = lane->next_busy) {
      /* Asking about the newest also brings news of the older ones. */
      stamps[count++] = (mc_stamp){lane->queue, lane->ring.older->sequence};
    }
    mc_unlock(&pool->lock);
    if (count + skipped == 0) return promoted;
    for (size_t i = 0; i < count; ++i) mc_stamp_wait(stamps[i], 0);
  }
  mc_lock(&pool->lock);
  promoted |= mc_pool_promote(pool);
  mc_unlock(&pool->lock);
  return promoted;
}

static bool needs_slot(const request* wanted) {
  return wanted->padded <= wanted->demand.pool->max_slot;
}

static mc_search search_for(const request* wanted) {
  const bool needs_slab = needs_slot(wanted);
  return (mc_search){.queue = wanted->queue,
                     .size = needs_slab ? MC_SLAB_BYTES : wanted->padded,
                     .alignment = needs_slab ? MC_SLAB_BYTES : wanted->demand.pool->unit,
                     .is_exhaustive = wanted->demand.is_last_resort};
}

/* With the lock held: serves the request from a claimed block that is backed. */
static megcoreStatus_t use_claim(request* wanted, mc_claim claim) {
  mc_pool* pool = wanted->demand.pool;
  mc_heap* heap = &pool->heap;
  const size_t size = wanted->demand.size;
  char* address = NULL;
  if (!needs_slot(wanted)) {
    address = mc_block_make_live(claim.block, size);
  } else {
    mc_slab* slab = mc_slab_create(heap, claim.block, mc_slot_class(wanted->padded), claim.due);
    if (slab == NULL) {
      mc_heap_give(heap, claim.block, claim.due);
      return mc_fail_host_memory();
    }
    address = mc_slab_take(heap, slab, size);
  }
  wanted->address = mc_pool_note_allocation(pool, wanted->queue, address, size);
  return megcoreSuccess;
}

/* With the lock held: takes the best safe fit in any lane if it is backed, or the best that is. */
static bool take_from_any_lane(request* wanted, bool may_fit_loosely) {
  mc_pool* pool = wanted->demand.pool;
  mc_heap* heap = &pool->heap;
  if (pool->state != MC_POOL_AWAKE) return false;
  mc_pool_promote(pool);
  mc_slab* slab =
      needs_slot(wanted) ? mc_slab_find(heap, wanted->queue, mc_slot_class(wanted->padded)) : NULL;
  if (slab != NULL) {
    const size_t size = wanted->demand.size;
    wanted->address =
        mc_pool_note_allocation(pool, wanted->queue, mc_slab_take(heap, slab, size), size);
    return true;
  }
  mc_search search = search_for(wanted);
  search.must_be_backed = may_fit_loosely;
  const mc_site site = mc_heap_search(heap, &search);
  if (site.block == NULL || site.missing > 0) return false;
  const mc_claim claim = mc_claim_site(heap, site, search.size);
  return claim.block != NULL && use_claim(wanted, claim) == megcoreSuccess;
}

static megcoreStatus_t attempt_growth(mc_demand* demand) {
  request* wanted = MC_CONTAINER(demand, request, demand);
  mc_pool* pool = demand->pool;
  mc_lock(&pool->lock);
  const bool is_served = take_from_any_lane(wanted, false);
  mc_unlock(&pool->lock);
  if (is_served) return megcoreSuccess;

  const mc_search search = search_for(wanted);
  mc_claim claim;
  megcoreStatus_t status = mc_pool_grow(demand, &search, &claim);
  mc_lock(&pool->lock);
  if (status == megcoreSuccess) {
    status = use_claim(wanted, claim);
  } else if (status == megcoreErrorMemoryAllocation && take_from_any_lane(wanted, true)) {
    status = megcoreSuccess;
  }
  mc_unlock(&pool->lock);
  return status;
}

/* Entered with the lock held. */
static __attribute__((noinline)) megcoreStatus_t allocate_slowly(mc_pool* pool, mc_queue* queue,
                                                                 size_t size, size_t padded,
                                                                 void** address) {
  request wanted = {.demand = {.device = pool->device,
                               .kind = pool->kind,
                               .pool = pool,
                               .size = size,
                               .attempt = attempt_growth},
                    .queue = queue,
                    .padded = padded};
  const bool is_served = padded <= pool->largest && take_from_any_lane(&wanted, false);
  mc_unlock(&pool->lock);
  if (!is_served) {
    mc_releases_collect(pool->device);
    mc_pool_poll(pool);
    wanted.demand.is_too_large = padded > pool->largest;
    const megcoreStatus_t status = mc_demand_meet(&wanted.demand);
    if (status != megcoreSuccess) return status;
  }
  *address = wanted.address;
  return megcoreSuccess;
}

megcoreStatus_t mc_pool_allocate(mc_pool* pool, mc_queue* queue, size_t size, void** address) {
  mc_lock(&pool->lock);
  char* taken = mc_pool_hit(pool, queue, size);
  if (taken == NULL) return allocate_slowly(pool, queue, size, mc_pool_padded(pool, size), address);
  mc_unlock(&pool->lock);
  *address = taken;
  return megcoreSuccess;
}

static void retire(mc_retired* retired, const mc_region* region, void (*finish)(mc_retired*)) {
  *retired = mc_region_retired(region, finish);
  mc_retire(retired);
}

/* Unlocks. Memory that nobody can ask for any more goes back to the backend. */
static void end_return(mc_pool* pool) {
  mc_device* device = pool->device;
  const bool is_unwanted = pool->is_destroyed || device->handles == 0;
  mc_device_retain(device);
  mc_unlock(&pool->lock);
  if (is_unwanted) mc_pool_trim(pool, 0);
  mc_device_release(device);
}

static void return_block(mc_retired* retired) {
  mc_block* block = MC_CONTAINER(retired, mc_block, retired);
  mc_pool* pool = block->range->pool;
  mc_lock(&pool->lock);
  mc_heap_give(&pool->heap, block, mc_due_now(&pool->heap));
  end_return(pool);
}

static void return_slots(mc_retired* retired) {
  mc_slab* slab = MC_CONTAINER(retired, mc_slab, retired);
  const mc_range* range = slab->block->range;
  mc_pool* pool = range->pool;
  mc_lock(&pool->lock);
  const bool has_more = mc_slab_finish_retiring(&pool->heap, slab);
  end_return(pool);
  if (has_more) retire(retired, range->region, return_slots);
}

/* Unlocks. */
static megcoreStatus_t refuse_free(mc_range* range, const char* address) {
  mc_pool_entry entry;
  const bool found = mc_range_find(range, address, &entry);
  mc_unlock(&range->pool->lock);
  if (found && entry.owner != NULL) {
    return mc_fail(megcoreErrorInvalidArgument, "%p belongs to an arena, which frees it",
                   (const void*)address);
  }
  return mc_fail_bad_free(address, found ? entry.address : NULL);
}

megcoreStatus_t mc_pool_free(mc_range* range, mc_queue* queue, void* address, const void* owner) {
  mc_pool* pool = range->pool;
  mc_lock(&pool->lock);
  if (queue != NULL && !pool->is_destroyed &&
      mc_pool_put(range, mc_queue_stamp(queue), address, owner)) {
    mc_unlock(&pool->lock);
    return megcoreSuccess;
  }
  const mc_record record = mc_range_record(range, address, owner);
  if (record.size == 0) return refuse_free(range, address);
  mc_block* block = mc_pool_end_life(pool, queue, address, record);
  const bool slab_sets_out = block == NULL && mc_slab_retire(record.slab, record.index);
  mc_unlock(&pool->lock);
  if (block != NULL) retire(&block->retired, range->region, return_block);
  if (slab_sets_out) retire(&record.slab->retired, range->region, return_slots);
  return megcoreSuccess;
}
