/* Getting a pool's memory from the backend, and giving it back. */
#include "hal/host/text.h"
#include "megcore/memory/pool/reclaim.h"
#include "megcore/memory/pool/slab.h"
#include "megcore/memory/region/backing.h"

enum { RUNS_PER_BATCH = 32 };

static void count_call(mc_pool* pool) {
  mc_assert_held(&pool->device->account->growth_lock);
  ++pool->backend_calls;
  if (pool->kind == MC_REGION_DEVICE) ++pool->device->account->backend_calls;
}

static void charge(mc_pool* pool, mc_region* region, size_t bytes) {
  mc_meter_add(&pool->reserved, bytes);
  mc_backing_charge(region, bytes);
}

static size_t offset_in(const mc_range* range, mc_span span) {
  return (size_t)(span.begin - range->base);
}

/* For pages that are no longer marked as backed. */
static void release_pages(mc_range* range, mc_span pages) {
  count_call(range->pool);
  mc_backing_decommit(range->region, offset_in(range, pages), mc_span_size(pages));
  range->pool->reserved.now -= mc_span_size(pages);
  mc_backing_uncharge(range->region, mc_span_size(pages));
}

static void mark(mc_range* range, mc_span pages, bool backed) {
  mc_lock(&range->pool->lock);
  mc_range_mark(range, pages, backed);
  mc_unlock(&range->pool->lock);
}

void mc_pool_unback(mc_range* range, mc_span pages) {
  mark(range, pages, false);
  release_pages(range, pages);
}

typedef struct {
  size_t wanted;
  size_t found;
  size_t count;
  struct {
    mc_range* range;
    mc_span pages;
  } runs[RUNS_PER_BATCH];
} harvest;

static bool wants_more(const harvest* batch) {
  return batch->found < batch->wanted && batch->count < RUNS_PER_BATCH;
}

/* From the end, since blocks are cut from the start. */
static void harvest_span(harvest* batch, mc_range* range, mc_span span) {
  const mc_span pages = mc_range_pages_within(range, span);
  const size_t page = range->pool->page;
  while (range->region->is_reservation && wants_more(batch)) {
    mc_span last = {0};
    MC_FOR_EACH_RUN(run, range, pages, true) last = run;
    if (last.begin == NULL) return;
    const size_t size = mc_round_up(mc_min(mc_span_size(last), batch->wanted - batch->found), page);
    last.begin = last.end - size;
    mc_range_mark(range, last, false);
    batch->runs[batch->count].range = range;
    batch->runs[batch->count++].pages = last;
    batch->found += size;
  }
}

/* The largest blocks first, since best fit comes to them last. */
static void harvest_lane(harvest* batch, const mc_lane* lane, size_t page) {
  for (const mc_block* first = mc_bins_below(&lane->bins, MC_BINS);
       first != NULL && first->bin >= mc_bin_of(page) && wants_more(batch);
       first = mc_bins_below(&lane->bins, first->bin)) {
    for (const mc_block* each = first; each != NULL && wants_more(batch);
         each = mc_block_at(each->link.next)) {
      const mc_span all = mc_block_span(each);
      if (mc_last_use_exists(&each->last_use)) {
        harvest_span(batch, each->range, (mc_span){each->busy.end, all.end});
        harvest_span(batch, each->range, (mc_span){all.begin, each->busy.begin});
      } else {
        harvest_span(batch, each->range, all);
      }
    }
  }
}

static size_t shed_pages(mc_pool* pool, size_t bytes) {
  harvest batch = {.wanted = bytes};
  do {
    batch.count = 0;
    mc_lock(&pool->lock);
    for (const mc_lane* lane = &pool->heap.shared; lane != NULL;
         lane = mc_next_lane(&pool->heap, lane)) {
      harvest_lane(&batch, lane, pool->page);
    }
    mc_unlock(&pool->lock);
    for (size_t i = 0; i < batch.count; ++i)
      release_pages(batch.runs[i].range, batch.runs[i].pages);
  } while (batch.count == RUNS_PER_BATCH);
  return batch.found;
}

static bool is_unused(const mc_range* range) {
  const mc_block* block = range->first;
  return block->state == MC_BLOCK_FREE && block->after == NULL &&
         !mc_last_use_exists(&block->last_use);
}

/* Removes unused ranges: those that hold no memory, or else segments worth `bytes`. */
static size_t shed_ranges(mc_pool* pool, size_t bytes, bool bare_ones) {
  mc_range* removed = NULL;
  size_t found = 0;
  mc_lock(&pool->lock);
  for (mc_range** link = &pool->heap.ranges; *link != NULL && found < bytes;) {
    mc_range* range = *link;
    if (is_unused(range) &&
        (bare_ones ? range->region->charged == 0 : !range->region->is_reservation)) {
      mc_heap_remove_range(&pool->heap, link);
      found += range->region->charged;
      range->next = removed;
      removed = range;
    } else {
      link = &range->next;
    }
  }
  if (bare_ones && pool->heap.ranges == NULL) mc_heap_drop_records(&pool->heap);
  mc_unlock(&pool->lock);
  pool->reserved.now -= found;
  for (mc_range* range = removed; range != NULL; range = removed) {
    removed = range->next;
    count_call(pool);
    mc_regions_remove(range->region);
    mc_release_now(range->region);
    mc_range_destroy(range);
  }
  return found;
}

size_t mc_pool_shed(mc_pool* pool, size_t bytes) {
  mc_assert_held(&pool->device->account->growth_lock);
  if (bytes == 0 || pool->holds_ranges) return 0;
  mc_lock(&pool->lock);
  mc_pool_promote(pool);
  mc_slabs_dissolve_empty(&pool->heap);
  mc_unlock(&pool->lock);
  const size_t found = shed_ranges(pool, bytes, false);
  return found < bytes && pool->page != 0 ? found + shed_pages(pool, bytes - found) : found;
}

void mc_pool_shed_addresses(mc_pool* pool) {
  shed_ranges(pool, SIZE_MAX, true);
}

/* Sheds what the policy and the limits ask for before the pool may take `bytes` more. `unclaimed`
 * bytes are about to be used, and the heap does not count them yet. */
static megcoreStatus_t make_room(mc_demand* demand, size_t bytes, size_t unclaimed) {
  mc_pool* pool = demand->pool;
  mc_lock(&pool->lock);
  const size_t peak = mc_max(pool->heap.peak_used, pool->heap.used + unclaimed);
  mc_unlock(&pool->lock);
  const size_t budget = mc_policy_budget(peak, pool->traded, pool->page != 0);
  pool->traded += mc_pool_shed(pool, mc_excess(pool->reserved.now, bytes, budget));
  mc_pool_shed(pool, mc_excess(pool->reserved.now, bytes, pool->limit));
  demand->is_at_pool_limit = mc_excess(pool->reserved.now, bytes, pool->limit) > 0;
  if (demand->is_at_pool_limit) {
    return mc_fail(megcoreErrorMemoryAllocation, "%s more would pass the pool's limit",
                   mc_format_size(bytes).text);
  }
  return mc_demand_fit_limit(demand, bytes);
}

megcoreStatus_t mc_pool_back(mc_demand* demand, mc_range* range, mc_span span) {
  const size_t missing = mc_range_missing(range, span);
  if (missing == 0) return megcoreSuccess;
  megcoreStatus_t status = make_room(demand, missing, 0);
  if (status != megcoreSuccess) return status;
  mc_span pages = mc_range_pages_around(range, span);
  MC_FOR_EACH_RUN(run, range, pages, false) {
    count_call(range->pool);
    status = mc_backing_commit(range->region, offset_in(range, run), mc_span_size(run));
    if (status != megcoreSuccess) {
      pages.end = run.begin;
      break;
    }
    charge(range->pool, range->region, mc_span_size(run));
  }
  if (status == megcoreSuccess) {
    mark(range, pages, true);
  } else {
    MC_FOR_EACH_RUN(run, range, pages, false) release_pages(range, run);
  }
  return status;
}

/* Asks for less and less, for a process whose address space is limited. */
static megcoreStatus_t reserve_addresses(mc_pool* pool, size_t size, mc_region** region) {
  size_t total = 0;
  for (const mc_range* range = pool->heap.ranges; range != NULL; range = range->next) {
    total += range->region->size;
  }
  /* Twice the capacity leaves room for holes. */
  const size_t capacity = mc_min(mc_device_capacity(pool->device), MC_FIRST_RESERVATION);
  size_t wanted = mc_min(mc_max(total, mc_min(2 * capacity, MC_FIRST_RESERVATION)), MC_MAX_POOLED);
  for (;; wanted /= 8) {
    count_call(pool);
    const megcoreStatus_t status =
        mc_backing_reserve(pool->device, mc_round_up(mc_max(wanted, size), pool->page), region);
    if (status != megcoreErrorMemoryAllocation || wanted <= size) return status;
  }
}

static megcoreStatus_t allocate_segment(mc_demand* demand, size_t size, mc_region** region) {
  mc_pool* pool = demand->pool;
  const size_t rounded =
      demand->is_last_resort ? size : mc_min(mc_round_up(size, MC_SEGMENT_BYTES), pool->largest);
  const megcoreStatus_t status = make_room(demand, rounded, size);
  if (status != megcoreSuccess) return status;
  count_call(pool);
  return mc_backing_create(pool->device, pool->kind, rounded, region);
}

mc_claim mc_claim_fit(mc_heap* heap, mc_fit fit, size_t size) {
  const mc_block* source = fit.block;
  mc_assert_held(&source->range->pool->lock);
  const bool is_busy = mc_last_use_exists(&source->last_use) && fit.address < source->busy.end &&
                       fit.address + size > source->busy.begin;
  const mc_due due = is_busy ? mc_last_use_due(&source->last_use) : mc_due_now(heap);
  return (mc_claim){mc_heap_carve(heap, fit.block, fit.address, size), due};
}

static megcoreStatus_t claim_in_new_range(mc_demand* demand, size_t size, bool with_pages,
                                          mc_claim* claim) {
  mc_pool* pool = demand->pool;
  mc_region* region = NULL;
  const megcoreStatus_t status =
      with_pages ? reserve_addresses(pool, size, &region) : allocate_segment(demand, size, &region);
  if (status != megcoreSuccess) return status;
  mc_range* range = mc_range_create(region, with_pages ? pool->page : 0);
  bool is_added = range != NULL && mc_range_cover(range, range->base);
  if (is_added) {
    range->pool = pool;
    region->range = range;
    if (!with_pages) mc_range_mark(range, (mc_span){range->base, range->end}, true);
    /* Other threads can allocate from it as soon as it is added, so it must be found by then. */
    mc_regions_insert(region);
    mc_lock(&pool->lock);
    is_added = mc_heap_add_range(&pool->heap, range);
    if (is_added) *claim = mc_claim_fit(&pool->heap, (mc_fit){range->first, range->base, 0}, size);
    mc_unlock(&pool->lock);
    if (!is_added) mc_regions_remove(region);
  }
  mc_device_retain(pool->device);
  if (!is_added) {
    if (range != NULL) mc_range_destroy(range);
    mc_release_now(region);
    return mc_fail_host_memory();
  }
  if (!with_pages) charge(pool, region, region->size);
  return claim->block != NULL ? megcoreSuccess : mc_fail_host_memory();
}

static megcoreStatus_t claim_anywhere(mc_demand* demand, const mc_search* search, mc_claim* claim) {
  mc_pool* pool = demand->pool;
  mc_lock(&pool->lock);
  const bool is_awake = pool->state == MC_POOL_AWAKE;
  mc_slabs_dissolve_empty(&pool->heap);
  const mc_fit fit = is_awake ? mc_heap_search(&pool->heap, search) : (mc_fit){0};
  if (fit.block != NULL) *claim = mc_claim_fit(&pool->heap, fit, search->size);
  mc_unlock(&pool->lock);
  if (!is_awake) return mc_fail_asleep();
  if (fit.block == NULL) return claim_in_new_range(demand, search->size, pool->page != 0, claim);
  return claim->block != NULL ? megcoreSuccess : mc_fail_host_memory();
}

megcoreStatus_t mc_pool_grow(mc_demand* demand, const mc_search* search, mc_claim* claim) {
  mc_pool* pool = demand->pool;
  *claim = (mc_claim){0};
  megcoreStatus_t status = claim_anywhere(demand, search, claim);
  if (status == megcoreSuccess) {
    status = mc_pool_back(demand, claim->block->range, mc_block_span(claim->block));
    if (status == megcoreSuccess) return status;
    mc_lock(&pool->lock);
    mc_heap_give(&pool->heap, claim->block, claim->due);
    mc_unlock(&pool->lock);
  }
  /* There may be room for the request itself, though not for whole pages. */
  if (status == megcoreErrorMemoryAllocation && demand->is_last_resort && pool->page != 0) {
    status = claim_in_new_range(demand, search->size, false, claim);
  }
  return status;
}
