/* The calls that take a pool's handle. */
#include "megcore/api/pool.h"

#include <megcore_graph.h>

#include "megcore/memory/region/backing.h"
#include "megcore/queue/graph/capture.h"
#include "megcore/queue/graph/memory.h"

typedef struct {
  mc_slot slot;
  mc_pool* pool;
} pool_handle;

static void finalize(void* object) {
  mc_pool* pool = ((pool_handle*)object)->pool;
  mc_device* device = pool->device;
  if (pool != mc_default_pool(device)) {
    if (pool->holders > 0) mc_captures_forget(device, pool);
    mc_pool_destroy(pool);
  }
  mc_device_drop_handle(device);
}

static mc_table_storage storage;
static mc_table pools = {"pool",  megcoreErrorInvalidArgument, 0xb1000000,
                         65536,   sizeof(pool_handle),         finalize,
                         &storage};

MC_INLINE mc_pool* begin_pool(mc_call* call, const char* name, megcorePool_t handle,
                              mc_call_kind kind) {
  if (!mc_begin(call, name, &pools, handle)) return NULL;
  mc_pool* pool = ((pool_handle*)call->object)->pool;
  call->device = pool->device;
  return mc_permit(call, kind) ? pool : NULL;
}

static megcoreStatus_t open_pool(mc_device* device, bool is_new, megcorePool_t* opened) {
  if (opened == NULL) return mc_fail_null("pool");
  megcoreStatus_t status = megcoreSuccess;
  pool_handle* handle = mc_table_create(&pools, &status);
  if (handle == NULL) return status;
  handle->pool = mc_default_pool(device);
  if (is_new) status = mc_pool_create(device, &handle->pool);
  if (status != megcoreSuccess) {
    mc_table_discard(handle);
    return status;
  }
  mc_device_add_handle(device);
  *opened = mc_table_publish(handle);
  if (is_new) handle->pool->handle = *opened;
  MC_OBSERVE(handle(&handle->slot, *opened, device));
  return megcoreSuccess;
}

megcoreStatus_t megcoreCreatePool(megcorePool_t* pool, megcoreDeviceHandle_t device) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    call.status = open_pool(call.device, true, pool);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreOpenDefaultPool(megcorePool_t* pool, megcoreDeviceHandle_t device) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    call.status = open_pool(call.device, false, pool);
  }
  return mc_end(&call);
}

/* Its live allocations stay valid, and nobody could wake them later. */
static megcoreStatus_t wake_if_live(mc_pool* pool) {
  if (mc_device_is_unusable(pool->device) || pool == mc_default_pool(pool->device))
    return megcoreSuccess;
  mc_lock(&pool->lock);
  const bool must_wake = pool->state != MC_POOL_AWAKE && pool->live > 0;
  mc_unlock(&pool->lock);
  if (!must_wake) return megcoreSuccess;
  const megcoreStatus_t status =
      mc_thread.in_host_function != 0 ? mc_fail_in_host_function() : mc_pool_wake(pool);
  if (status == megcoreSuccess) return status;
  return mc_fail(status, "the pool sleeps with live allocations, and cannot be woken: %s",
                 mc_message());
}

megcoreStatus_t megcoreDestroyPool(megcorePool_t pool) {
  if (pool == NULL) return megcoreSuccess;
  mc_call call;
  mc_pool* ours = begin_pool(&call, __func__, pool, MC_READS);
  if (ours != NULL) call.status = wake_if_live(ours);
  if (call.status == megcoreSuccess) call.status = mc_table_close(call.object);
  return mc_end(&call);
}

megcoreStatus_t mc_allocate_from(mc_queue* queue, megcorePool_t handle, size_t size,
                                 void** address) {
  pool_handle* held = mc_table_acquire(&pools, handle);
  if (held == NULL) return pools.invalid;
  const megcoreStatus_t status = held->pool->device == queue->device
                                     ? mc_queue_allocate(queue, held->pool, size, address)
                                     : mc_invalid("the pool is on %s", held->pool->device->name);
  mc_table_release(held);
  return status;
}

megcoreStatus_t megcoreMallocFromPool(megcoreComputingHandle_t computing, megcorePool_t pool,
                                      void** address, size_t sizeInBytes) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ALLOCATES)) {
    call.status = mc_allocate_from(call.queue, pool, sizeInBytes, address);
  }
  return mc_end(&call);
}

static megcoreStatus_t set_graph_pool(mc_queue* queue, mc_pool* pool) {
  if (pool->device != queue->device) return mc_invalid("the pool is on %s", pool->device->name);
  if (pool == mc_default_pool(pool->device))
    return mc_invalid("the default pool cannot serve graphs; use one of megcoreCreatePool's");
  mc_branch* branch = NULL;
  megcoreStatus_t status = mc_queue_branch(queue, &branch);
  if (status != megcoreSuccess) return status;
  if (branch == NULL) return mc_invalid("the handle is neither capturing nor recording");
  status = mc_graph_set_pool(branch->graph, pool);
  mc_branch_release(branch);
  return status;
}

megcoreStatus_t megcoreSetGraphPool(megcoreComputingHandle_t computing, megcorePool_t pool) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    pool_handle* held = mc_table_acquire(&pools, pool);
    call.status = held != NULL ? set_graph_pool(call.queue, held->pool) : pools.invalid;
    if (held != NULL) mc_table_release(held);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreSetPoolLimit(megcorePool_t pool, size_t bytes) {
  mc_call call;
  mc_pool* ours = begin_pool(&call, __func__, pool, MC_ACTS);
  if (ours != NULL) {
    ours->limit = bytes;
    if (bytes != 0) mc_pool_trim(ours, bytes);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreTrimPool(megcorePool_t pool, size_t keepBytes) {
  mc_call call;
  mc_pool* ours = begin_pool(&call, __func__, pool, MC_ACTS);
  if (ours != NULL) {
    mc_releases_catch_up(call.device);
    mc_pool_trim(ours, keepBytes);
  }
  return mc_end(&call);
}

/* Lets the figures include the frees that have finished. */
static bool prepare_stats(mc_call* call) {
  const megcoreStatus_t unusable = call->device->unusable;
  if (unusable != megcoreSuccess) {
    call->status = mc_fail_unusable(unusable);
  } else if (mc_thread.in_callback == 0) {
    mc_releases_catch_up(call->device);
  }
  return unusable == megcoreSuccess;
}

static megcoreStatus_t write_stats(megcoreMemoryStats_t ours, megcoreMemoryStats_t* theirs) {
  return mc_struct_write(&ours, sizeof ours,
                         MC_SIZE_THROUGH(megcoreMemoryStats_t, peakPinnedReservedBytes), theirs,
                         "stats");
}

megcoreStatus_t megcoreGetPoolStats(megcorePool_t pool, megcoreMemoryStats_t* stats) {
  mc_call call;
  mc_pool* ours = begin_pool(&call, __func__, pool, MC_READS);
  if (ours != NULL && prepare_stats(&call)) call.status = write_stats(mc_pool_stats(ours), stats);
  return mc_end(&call);
}

megcoreStatus_t megcoreSleepPool(megcorePool_t pool, unsigned flags) {
  mc_call call;
  mc_pool* ours = begin_pool(&call, __func__, pool, MC_ACTS);
  if (ours != NULL && flags & ~(unsigned)megcoreSleepKeepContents) {
    call.status = mc_fail_flags(flags, "megcoreSleepKeepContents");
  } else if (ours != NULL) {
    call.status = mc_pool_sleep(ours, flags & megcoreSleepKeepContents);
    if (call.status == megcoreSuccess) MC_OBSERVE(device_wait());
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreWakePool(megcorePool_t pool) {
  mc_call call;
  mc_pool* ours = begin_pool(&call, __func__, pool, MC_ACTS);
  if (ours != NULL) call.status = mc_pool_wake(ours);
  return mc_end(&call);
}

megcoreStatus_t megcoreSetMemoryLimit(megcoreDeviceHandle_t device, size_t bytes) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    call.device->account->limit = bytes;
    if (bytes != 0) mc_pools_trim(call.device, MC_REGION_DEVICE, bytes);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreTrimMemory(megcoreDeviceHandle_t device, size_t keepBytes) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    mc_releases_catch_up(call.device);
    mc_pools_trim(call.device, MC_REGION_DEVICE, keepBytes);
    mc_pools_trim(call.device, MC_REGION_PINNED, keepBytes);
    if (keepBytes == 0) mc_staging_trim(call.device);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetMemoryStats(megcoreDeviceHandle_t device, megcoreMemoryStats_t* stats) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS) && prepare_stats(&call)) {
    call.status = write_stats(mc_pools_stats(call.device), stats);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreResetMemoryPeaks(megcoreDeviceHandle_t device) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) mc_pools_reset_peaks(call.device);
  return mc_end(&call);
}

megcoreStatus_t megcoreSetOutOfMemoryHook(megcoreDeviceHandle_t device,
                                          megcoreOutOfMemoryHook_t hook, void* user) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    mc_account* account = call.device->account;
    mc_lock(&account->default_pools[MC_REGION_DEVICE]->lock);
    account->hook = hook;
    account->hook_user = user;
    mc_unlock(&account->default_pools[MC_REGION_DEVICE]->lock);
  }
  return mc_end(&call);
}
