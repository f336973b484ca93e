/* Making, emptying and measuring a device's pools. */
#include "hal/host/poison.h"
#include "megcore/memory/pool/pool.h"
#include "megcore/memory/pool/quarantine.h"
#include "megcore/memory/pool/red_zones.h"
#include "megcore/memory/pool/shed.h"

static mc_pool* add_pool(mc_device* device, mc_region_kind kind) {
  mc_pool* pool = mc_alloc(sizeof *pool);
  if (pool == NULL) return NULL;
  pool->device = device;
  pool->kind = kind;
  pool->next = device->account->pools;
  device->account->pools = pool;
  return pool;
}

static void forget_growth(mc_pool* pool) {
  pool->traded = pool->taken_back = 0;
  pool->is_pressed = false;
}

/* For a pool with no memory. */
static void start_afresh(mc_pool* pool) {
  mc_lock(&pool->lock);
  const mc_device* device = pool->device;
  const megcoreBackendLimits_t* limits = &device->limits;
  const bool on_device = pool->kind == MC_REGION_DEVICE;
  pool->unit = mc_max((size_t)1 << MC_UNIT_SHIFT, limits->queuedAlignment);
  if (on_device)
    pool->unit = mc_max(pool->unit, mc_max(limits->alignment, limits->copyGranularity));
  /* Kernels may touch a device's tail padding, so that could not be poisoned. */
  pool->has_red_zones =
      mc_device_is_host_cpu(device) && limits->tailPadding == 0 && mc_poison_is_wanted();
  pool->padding = pool->has_red_zones ? MC_RED_ZONE : on_device ? limits->tailPadding : 0;
  pool->largest = mc_round_down(mc_min(on_device ? limits->maxAllocation : SIZE_MAX, MC_MAX_POOLED),
                                pool->unit);
  pool->max_slot = pool->largest >= MC_SLAB_BYTES ? MC_MAX_SLOT : 0;
  pool->page =
      on_device && mc_device_has_pages(device) ? mc_max(limits->pageSize, MC_SLAB_BYTES) : 0;
  pool->largest_piece = pool->page;
  pool->heap.has_pages = pool->page != 0;
  pool->is_destroyed = pool->is_spare = false;
  device->account->other_allocations += pool->allocations;
  device->account->other_frees += pool->frees;
  pool->peak_live = pool->heap.peak_used = 0;
  forget_growth(pool);
  pool->allocations = pool->frees = pool->allocations_for_graphs = 0;
  pool->handle = NULL;
  pool->limit = 0;
  pool->backend_calls = 0;
  pool->failures = 0;
  pool->reserved.peak = pool->reserved.now;
  mc_unlock(&pool->lock);
}

megcoreStatus_t mc_pools_open(mc_device* device) {
  mc_account* account = device->account;
  for (mc_region_kind kind = MC_REGION_DEVICE; kind <= MC_REGION_PINNED; ++kind) {
    if (account->default_pools[kind] == NULL) account->default_pools[kind] = add_pool(device, kind);
    if (account->default_pools[kind] == NULL) return mc_fail_host_memory();
    start_afresh(account->default_pools[kind]);
    account->live[kind].peak = 0;
    account->reserved[kind].peak = account->reserved[kind].now;
  }
  for (mc_pool* pool = account->pools; pool != NULL; pool = pool->next) {
    pool->allocations = pool->frees = 0;
  }
  account->limit = 0;
  account->capacity = 0;
  account->backend_calls = 0;
  account->failures = 0;
  account->other_allocations = 0;
  account->other_frees = 0;
  account->hook = NULL;
  return megcoreSuccess;
}

void mc_pools_close(mc_device* device) {
  mc_quarantines_empty(device);
  mc_pool* pool = mc_default_pool(device);
  mc_lock(&pool->lock);
  mc_pool_set_state(pool, MC_POOL_AWAKE);
  mc_unlock(&pool->lock);
}

megcoreStatus_t mc_pool_create(mc_device* device, mc_pool** created) {
  mc_lock(&device->account->growth_lock);
  mc_pool* pool = MC_CONTAINER(mc_list_pop(&device->account->spare_pools), mc_pool, spare);
  if (pool == NULL) pool = add_pool(device, MC_REGION_DEVICE);
  if (pool != NULL) start_afresh(pool);
  mc_unlock(&device->account->growth_lock);
  *created = pool;
  return pool != NULL ? megcoreSuccess : mc_fail_host_memory();
}

static void finish_draining(mc_retired* drain) {
  mc_pool* pool = MC_CONTAINER(drain, mc_pool, drain);
  mc_lock(&pool->lock);
  pool->is_draining = false;
  mc_unlock(&pool->lock);
  mc_pool_trim(pool, 0);
  mc_device_release(pool->device);
}

void mc_pool_destroy(mc_pool* pool) {
  if (mc_device_is_unusable(pool->device)) return;
  mc_lock(&pool->lock);
  if ((pool->awaits_holders = pool->holders > 0)) {
    mc_unlock(&pool->lock);
    return;
  }
  pool->is_destroyed = pool->is_draining = true;
  const bool is_empty = pool->heap.ranges == NULL;
  if (pool->live == 0) mc_pool_set_state(pool, MC_POOL_AWAKE);
  mc_unlock(&pool->lock);
  if (mc_thread.in_host_function == 0) mc_pool_trim(pool, 0);
  /* What is left may have been freed on queues that are still busy. */
  mc_device_retain(pool->device);
  pool->drain = (mc_retired){.device = pool->device, .finish = finish_draining};
  (is_empty && mc_thread.in_host_function == 0 ? finish_draining : mc_retire)(&pool->drain);
}

megcoreStatus_t mc_pool_hold(mc_pool* pool) {
  mc_lock(&pool->device->account->growth_lock);
  mc_lock(&pool->lock);
  const bool is_awake = pool->state == MC_POOL_AWAKE;
  /* A graph would take one for a temporary once it had freed it, and its next run would not find
   * it. */
  const bool serves_others =
      pool->holders == 0 && pool->live > 0 && pool->allocations != pool->allocations_for_graphs;
  if (is_awake && !serves_others) {
    ++pool->holders;
    mc_device_retain(pool->device);
    for (const mc_range* range = pool->heap.ranges; range != NULL; range = range->next)
      mc_red_zones_drop(range);
    pool->has_red_zones = false;
  }
  mc_unlock(&pool->lock);
  mc_unlock(&pool->device->account->growth_lock);
  if (!is_awake) return mc_fail_asleep();
  return serves_others ? mc_fail(megcoreErrorNotPermitted,
                                 "the pool has served calls outside any graph, and has live "
                                 "allocations; free them first, or use another pool")
                       : megcoreSuccess;
}

void mc_pool_let_go(mc_pool* pool) {
  mc_lock(&pool->lock);
  const bool is_last = --pool->holders == 0 && pool->awaits_holders;
  pool->allocations_for_graphs = pool->allocations;
  mc_unlock(&pool->lock);
  if (is_last) mc_pool_destroy(pool);
  mc_device_release(pool->device);
}

static size_t held_by(const mc_pool* pool, bool whole_device) {
  if (!whole_device) return pool->reserved.now;
  const mc_account* account = pool->device->account;
  const size_t leaving = account->releases.leaving[pool->kind];
  const size_t reserved = account->reserved[pool->kind].now;
  return reserved - mc_min(reserved, leaving);
}

/* Sheds until the pool, or its whole device, is down to `keep`. */
static void trim(mc_pool* pool, bool whole_device, size_t keep) {
  if (keep == 0 || held_by(pool, whole_device) > keep) mc_quarantine_empty(pool);
  mc_pool_poll(pool);
  mc_lock(&pool->device->account->growth_lock);
  const size_t before = held_by(pool, whole_device);
  /* With nothing to keep, the empty slabs of a sleeping pool go too. */
  if (keep == 0 || before > keep) mc_pool_shed(pool, keep == 0 ? SIZE_MAX : before - keep);
  mc_unlock(&pool->device->account->growth_lock);
  mc_reaper_await(pool->device);
  mc_lock(&pool->device->account->growth_lock);
  mc_pool_shed_addresses(pool);
  /* The past no longer entitles it to grow back. */
  mc_lock(&pool->lock);
  pool->heap.peak_used = mc_min(pool->heap.peak_used, mc_max(pool->reserved.now, pool->heap.used));
  if (pool->is_destroyed && !pool->is_draining && !pool->is_spare && pool->heap.ranges == NULL) {
    mc_pool_set_state(pool, MC_POOL_AWAKE);
    mc_list_prepend(&pool->device->account->spare_pools, &pool->spare);
    pool->is_spare = true;
  }
  mc_unlock(&pool->lock);
  if (pool->reserved.now == 0) forget_growth(pool);
  mc_unlock(&pool->device->account->growth_lock);
}

void mc_pool_trim(mc_pool* pool, size_t keep) {
  trim(pool, false, keep);
}

void mc_pools_trim(mc_device* device, mc_region_kind kind, size_t keep) {
  for (mc_pool* pool = device->account->pools; pool != NULL; pool = pool->next) {
    if (pool->kind == kind) trim(pool, true, keep);
  }
}

void mc_pools_drop_caches(mc_device* device) {
  mc_run_deferred();
  mc_pools_trim(device, MC_REGION_DEVICE, 0);
  mc_pools_trim(device, MC_REGION_PINNED, 0);
}

static void hold_for_fork(mc_account* account, mc_fork_phase phase) {
  if (phase == MC_FORK_BEFORE) mc_fork_lock(&account->growth_lock, phase);
  for (mc_pool* pool = account->pools; pool != NULL; pool = pool->next) {
    /* The thread that was changing its state stayed behind, and was between two steps. */
    if (phase == MC_FORK_CHILD && pool->state == MC_POOL_FALLING_ASLEEP)
      mc_pool_set_state(pool, MC_POOL_AWAKE);
    if (phase == MC_FORK_CHILD && pool->state == MC_POOL_WAKING)
      mc_pool_set_state(pool, MC_POOL_ASLEEP);
    mc_fork_lock(&pool->lock, phase);
  }
  mc_fork_lock(&account->releases.lock, phase);
  if (phase == MC_FORK_CHILD) {
    mc_release_list* list = &account->releases;
    account->suspensions = 0;
    list->in_progress = list->reaping = list->leaving[0] = list->leaving[1] = 0;
  }
  if (phase != MC_FORK_BEFORE) mc_fork_lock(&account->growth_lock, phase);
}

void mc_pools_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD) ++mc_memory_changes;
  for (mc_device* device = mc_devices(); device != NULL; device = device->next) {
    if (device->survives_fork) hold_for_fork(device->account, phase);
  }
}

megcoreMemoryStats_t mc_pool_stats(mc_pool* pool) {
  mc_lock(&pool->lock);
  mc_pool_promote(pool);
  const megcoreMemoryStats_t stats = {.liveBytes = pool->live,
                                      .reservedBytes = pool->reserved.now,
                                      .peakLiveBytes = pool->peak_live,
                                      .peakReservedBytes = pool->reserved.peak,
                                      .limitBytes = pool->limit,
                                      .largestFreeBytes = mc_heap_largest_free(&pool->heap),
                                      .liveAllocations = pool->allocations - pool->frees,
                                      .allocations = pool->allocations,
                                      .failures = pool->failures,
                                      .backendCalls = pool->backend_calls};
  mc_unlock(&pool->lock);
  return stats;
}

megcoreMemoryStats_t mc_pools_stats(mc_device* device) {
  const mc_account* account = device->account;
  const uint64_t other_frees = account->other_frees;
  megcoreMemoryStats_t all = {.liveBytes = mc_live_now(&account->live[MC_REGION_DEVICE]),
                              .reservedBytes = account->reserved[MC_REGION_DEVICE].now,
                              .peakLiveBytes = account->live[MC_REGION_DEVICE].peak,
                              .peakReservedBytes = account->reserved[MC_REGION_DEVICE].peak,
                              .limitBytes = account->limit,
                              .allocations = account->other_allocations,
                              .failures = account->failures,
                              .backendCalls = account->backend_calls,
                              .pinnedLiveBytes = mc_live_now(&account->live[MC_REGION_PINNED]),
                              .pinnedReservedBytes = account->reserved[MC_REGION_PINNED].now,
                              .peakPinnedLiveBytes = account->live[MC_REGION_PINNED].peak,
                              .peakPinnedReservedBytes = account->reserved[MC_REGION_PINNED].peak};
  all.liveAllocations = all.allocations - other_frees;
  for (mc_pool* pool = account->pools; pool != NULL; pool = pool->next) {
    if (pool->kind != MC_REGION_DEVICE) continue;
    const megcoreMemoryStats_t own = mc_pool_stats(pool);
    all.largestFreeBytes = mc_max(all.largestFreeBytes, own.largestFreeBytes);
    all.liveAllocations += own.liveAllocations;
    all.allocations += own.allocations;
  }
  return all;
}

void mc_pools_reset_peaks(mc_device* device) {
  mc_lock(&device->account->growth_lock);
  for (mc_pool* pool = device->account->pools; pool != NULL; pool = pool->next) {
    mc_lock(&pool->lock);
    pool->peak_live = pool->live;
    pool->reserved.peak = pool->reserved.now;
    device->account->live[pool->kind].peak = mc_live_now(&device->account->live[pool->kind]);
    device->account->reserved[pool->kind].peak = device->account->reserved[pool->kind].now;
    mc_unlock(&pool->lock);
  }
  mc_unlock(&device->account->growth_lock);
}
