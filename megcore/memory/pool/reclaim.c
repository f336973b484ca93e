#include "megcore/memory/pool/reclaim.h"

#include <stdio.h>

#include "hal/host/text.h"
#include "megcore/memory/region/backing.h"

enum {
  /* Each round sheds twice as much as the one before, so this is enough for any device. */
  MAX_SHEDDING_ROUNDS = 48,
  /* How long to poll several queues for whichever moves first, before waiting for just one. A
   * queue that has run out of events can tell only those who wait. */
  POLLING_NS = 2000000000,
};

static MC_THREAD_LOCAL bool in_hook;

size_t mc_device_capacity(mc_device* device) {
  if (device->account->capacity == 0) {
    megcoreBackendProperties_t properties;
    if (mc_device_describe(device, &properties) != megcoreSuccess) return SIZE_MAX;
    /* The host has swap as well, and lets a process ask for more than it touches. */
    const bool is_bound = properties.totalBytes != 0 && !device->is_cpu;
    device->account->capacity = is_bound ? properties.totalBytes : SIZE_MAX;
  }
  return device->account->capacity;
}

static bool can_help(const mc_demand* demand, const mc_pool* pool) {
  return demand->is_at_pool_limit ? pool == demand->pool : pool->kind == demand->kind;
}

/* Other pools first: the one that asks is the one in use. */
static size_t shed_any(const mc_demand* demand, size_t bytes) {
  mc_assert_held(&demand->device->account->growth_lock);
  size_t found = 0;
  for (mc_pool* pool = demand->device->account->pools; pool && found < bytes; pool = pool->next) {
    if (pool != demand->pool && can_help(demand, pool)) found += mc_pool_shed(pool, bytes - found);
  }
  if (demand->pool != NULL && found < bytes) found += mc_pool_shed(demand->pool, bytes - found);
  return found;
}

static size_t over_device_limit(const mc_demand* demand, size_t bytes) {
  const mc_account* account = demand->device->account;
  if (demand->kind != MC_REGION_DEVICE) return 0;
  return mc_excess(account->reserved[MC_REGION_DEVICE].now, bytes, account->limit);
}

megcoreStatus_t mc_demand_fit_limit(mc_demand* demand, size_t bytes) {
  shed_any(demand, over_device_limit(demand, bytes));
  if (over_device_limit(demand, bytes) == 0) return megcoreSuccess;
  return mc_fail(megcoreErrorMemoryAllocation, "%s more would pass the device's limit",
                 mc_format_size(bytes).text);
}

/* Whether the live allocations alone leave no room, so that neither shedding nor waiting helps. */
static megcoreStatus_t check_hope(const mc_demand* demand) {
  mc_device* device = demand->device;
  if (demand->is_too_large) {
    const size_t largest = demand->pool ? demand->pool->largest : device->limits.maxAllocation;
    return mc_fail(megcoreErrorMemoryAllocation, "one allocation has at most %s",
                   mc_format_size(largest).text);
  }
  if (demand->kind != MC_REGION_DEVICE) return megcoreSuccess;
  const char* bound = NULL;
  if (demand->pool != NULL && demand->pool->limit != 0 && !demand->is_live_already) {
    mc_lock(&demand->pool->lock);
    if (mc_excess(demand->pool->live, demand->size, demand->pool->limit)) bound = "pool's limit";
    mc_unlock(&demand->pool->lock);
  }
  /* A pool that sleeps has live allocations with no memory behind them. */
  size_t live = mc_live_now(&device->account->live[MC_REGION_DEVICE]);
  live -= mc_min(live, device->account->asleep);
  if (mc_excess(live, demand->size, device->account->limit) > 0) bound = "device's limit";
  /* A single call costs little, so for megcoreMalloc the vendor has the last word. */
  if (demand->pool != NULL && mc_excess(live, demand->size, mc_device_capacity(device)) > 0) {
    bound = "device's capacity";
  }
  if (bound == NULL) return megcoreSuccess;
  return mc_fail(megcoreErrorMemoryAllocation, "with what is live, that passes the %s", bound);
}

static megcoreStatus_t attempt_and_shed(mc_demand* demand) {
  mc_mutex* lock = &demand->device->account->growth_lock;
  mc_lock(lock);
  megcoreStatus_t status = megcoreSuccess;
  size_t bytes = demand->size;
  for (int round = 0; round < MAX_SHEDDING_ROUNDS; ++round) {
    demand->is_at_pool_limit = false;
    status = demand->attempt(demand);
    if (status != megcoreErrorMemoryAllocation || shed_any(demand, bytes) == 0) break;
    bytes = mc_min(bytes, MC_MAX_POOLED) * 2;
  }
  mc_unlock(lock);
  return status;
}

/* The freed memory that queued work still holds. */
typedef struct {
  size_t items;
  size_t sources; /* lanes, and chains of releases */
  mc_stamp stamp; /* the oldest of one lane, if there is any */
} backlog;

static backlog survey(const mc_demand* demand) {
  const mc_release_list* releases = &demand->device->account->releases;
  const size_t near = releases->chains[demand->kind][false].length;
  const size_t far = releases->chains[demand->kind][true].length;
  const size_t under_way = releases->in_progress;
  backlog found = {.items = near + far + under_way,
                   .sources = (size_t)(near > 0) + (far > 0) + (under_way > 0)};
  for (mc_pool* pool = demand->device->account->pools; pool != NULL; pool = pool->next) {
    if (!can_help(demand, pool)) continue;
    mc_lock(&pool->lock);
    found.items += pool->heap.last_uses;
    for (const mc_lane* lane = &pool->heap.shared; (lane = mc_next_lane(&pool->heap, lane));) {
      found.stamp = mc_last_use_stamp(mc_last_use_at(lane->last_uses.first));
      ++found.sources;
    }
    mc_unlock(&pool->lock);
  }
  return found;
}

static bool poll_all(const mc_demand* demand, uint64_t releases_seen) {
  mc_releases_collect(demand->device);
  bool moved = demand->device->account->releases.finished != releases_seen;
  for (mc_pool* pool = demand->device->account->pools; pool != NULL; pool = pool->next) {
    if (can_help(demand, pool)) moved |= mc_pool_poll(pool);
  }
  return moved;
}

/* Waits until some of the backlog has become free. False if there is none. One queue may be held up
 * for good while another has what is needed, so with several it polls. */
static bool await_backlog(const mc_demand* demand, uint64_t releases_seen) {
  mc_run_deferred();
  const int64_t deadline = mc_now() + POLLING_NS;
  for (int64_t nap = 0; !poll_all(demand, releases_seen); mc_nap(&nap, deadline)) {
    const backlog found = survey(demand);
    if (mc_device_is_unusable(demand->device)) return false;
    if (found.sources == 0) return demand->device->account->releases.finished != releases_seen;
    if (found.sources > 1 && mc_now() < deadline) continue;
    if (found.stamp.timeline != NULL) return mc_stamp_wait(found.stamp, MC_FOREVER);
    return mc_releases_await(demand->device, demand->kind, releases_seen);
  }
  return true;
}

/* Another thread may have taken in the last of the backlog before we looked. */
static bool has_spare(const mc_demand* demand) {
  mc_lock(&demand->device->account->growth_lock);
  const size_t found = shed_any(demand, demand->size);
  mc_unlock(&demand->device->account->growth_lock);
  return found > 0;
}

static megcoreStatus_t attempt_patiently(mc_demand* demand) {
  demand->is_last_resort = false;
  /* Bounded by what is pending now, so that other threads' frees cannot keep us here for ever. */
  for (size_t waits = 0, most = 1; waits < most; ++waits) {
    const uint64_t releases_seen = demand->device->account->releases.finished;
    megcoreStatus_t status = check_hope(demand);
    if (status != megcoreSuccess) return status;
    status = attempt_and_shed(demand);
    if (status != megcoreErrorMemoryAllocation) return status;
    if (demand->kind == MC_REGION_DEVICE && demand->size > mc_device_capacity(demand->device)) {
      return status;
    }
    if (waits == 0) {
      const bool has_dropped = mc_staging_trim(demand->device);
      most += 2 * survey(demand).items + 2;
      if (has_dropped) continue;
    }
    if (await_backlog(demand, releases_seen)) continue;
    if (demand->pool == NULL && !has_spare(demand)) return status;
    break;
  }
  if (mc_device_is_unusable(demand->device)) return mc_fail_unusable(demand->device->unusable);
  demand->is_last_resort = true;
  return attempt_and_shed(demand);
}

static bool ask_hook(const mc_demand* demand) {
  mc_account* account = demand->device->account;
  mc_mutex* lock = &account->default_pools[MC_REGION_DEVICE]->lock;
  mc_lock(lock);
  const megcoreOutOfMemoryHook_t hook = account->hook;
  void* user = account->hook_user;
  mc_unlock(lock);
  if (hook == NULL || in_hook || demand->kind != MC_REGION_DEVICE) return false;
  /* The hook's own calls may overwrite the thread's text. */
  char cause[MC_MESSAGE_SIZE];
  snprintf(cause, sizeof cause, "%s", mc_message());
  in_hook = true;
  ++mc_thread.in_callback;
  const bool retry = hook(user, demand->size) != 0;
  --mc_thread.in_callback;
  in_hook = false;
  if (!retry) mc_set_message("%s", cause);
  return retry;
}

static mc_size_text format_bound(size_t bytes, const char* otherwise) {
  mc_size_text result = mc_format_size(bytes);
  if (bytes == 0) snprintf(result.text, sizeof result.text, "%s", otherwise);
  return result;
}

static megcoreStatus_t fail_exhausted(const mc_demand* demand) {
  mc_device* device = demand->device;
  const bool pinned = demand->kind == MC_REGION_PINNED;
  if (!pinned) ++device->account->failures;
  if (demand->pool != NULL) ++demand->pool->failures;
  const megcoreMemoryStats_t all = mc_pools_stats(device);
  if (pinned) {
    return mc_fail(megcoreErrorMemoryAllocation,
                   "out of pinned host memory: requested %s; live %s, reserved %s (%s)",
                   mc_format_size(demand->size).text, mc_format_size(all.pinnedLiveBytes).text,
                   mc_format_size(all.pinnedReservedBytes).text, mc_message());
  }
  char cause[MC_MESSAGE_SIZE / 2];
  snprintf(cause, sizeof cause, "%s", mc_message());
  megcoreBackendProperties_t properties;
  mc_device_describe(device, &properties);
  MC_OBSERVE_MEMORY(out_of_memory(device, demand->size, properties.freeBytes));
  mc_set_message(
      "out of device memory: requested %s; live %s, reserved %s, largest free %s, limit %s, "
      "capacity %s",
      mc_format_size(demand->size).text, mc_format_size(all.liveBytes).text,
      mc_format_size(all.reservedBytes).text, mc_format_size(all.largestFreeBytes).text,
      format_bound(all.limitBytes, "none").text,
      format_bound(properties.totalBytes, "unknown").text);
  if (properties.freeBytes != 0) {
    mc_set_message("%s with %s free", mc_message(), mc_format_size(properties.freeBytes).text);
  }
  if (demand->pool != NULL && demand->pool->limit != 0) {
    const megcoreMemoryStats_t own = mc_pool_stats(demand->pool);
    mc_set_message("%s; in this pool live %s, reserved %s, limit %s", mc_message(),
                   mc_format_size(own.liveBytes).text, mc_format_size(own.reservedBytes).text,
                   mc_format_size(own.limitBytes).text);
  }
  return mc_fail(megcoreErrorMemoryAllocation, "%s (%s)", mc_message(), cause);
}

megcoreStatus_t mc_demand_meet(mc_demand* demand) {
  const mc_live_meter* live = &demand->device->account->live[demand->kind];
  megcoreStatus_t status = attempt_patiently(demand);
  for (bool has_freed = true; status == megcoreErrorMemoryAllocation && has_freed;) {
    const size_t live_before = mc_live_now(live);
    if (!ask_hook(demand)) break;
    has_freed = mc_live_now(live) < live_before;
    status = attempt_patiently(demand);
  }
  return status == megcoreErrorMemoryAllocation ? fail_exhausted(demand) : status;
}
