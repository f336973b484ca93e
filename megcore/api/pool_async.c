/* megcoreMallocAsync and megcoreFreeAsync.
 *
 * A thread that uses the same handle as last time takes no reference to it. It checks under the
 * pool's lock that the handle is still open: slots, queues and pools are never freed, and a device
 * cannot close without taking that lock. */
#include "megcore/api/pool_async.h"
#include "megcore/diagnostics/check/check.h"

#include "megcore/memory/allocation.h"
#include "megcore/memory/pool/hit.h"

static MC_THREAD_LOCAL struct {
  megcoreComputingHandle_t handle;
  const mc_slot* slot;
  mc_queue* queue;
  mc_pool* pool;
} recent;

static void remember(const mc_call* call, megcoreComputingHandle_t handle) {
  if (call->queue->kind == megcoreComputingDispatcher || call->queue->inherited) return;
  recent.handle = handle;
  recent.slot = call->object;
  recent.queue = call->queue;
  recent.pool = call->device->account.default_pools[MC_REGION_DEVICE];
}

void mc_recent_handle_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD) recent.handle = NULL;
}

/* Returns with the pool's lock held, or null. */
static inline mc_pool* lock_recent(megcoreComputingHandle_t handle) {
  mc_pool* pool = recent.pool;
  if (handle != recent.handle || handle == NULL || mc_thread.in_callback != 0 || mc_observed() ||
      mc_device_is_barred(pool->device)) {
    return NULL;
  }
  mc_lock(&pool->lock);
  if (mc_table_is_open(recent.slot, handle)) return pool;
  mc_unlock(&pool->lock);
  return NULL;
}

static __attribute__((noinline)) megcoreStatus_t allocate_in_general(
    megcoreComputingHandle_t computing, void** address, size_t size, const void* caller) {
  mc_call call;
  if (mc_begin_computing(&call, "megcoreMallocAsync", computing, MC_ACTS) &&
      mc_require_stream(&call)) {
    remember(&call, computing);
    MC_OBSERVE(call(call.name, caller));
    call.status = mc_memory_allocate_on(call.queue, size, address);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreMallocAsync(megcoreComputingHandle_t computing, void** address,
                                   size_t sizeInBytes) {
  mc_pool* pool = address != NULL && !mc_faults_armed() ? lock_recent(computing) : NULL;
  if (pool != NULL) {
    mc_queue* queue = recent.queue;
    char* taken = mc_failure_any(&queue->failure) ? NULL : mc_pool_hit(pool, queue, sizeInBytes);
    mc_unlock(&pool->lock);
    if (taken != NULL) {
      *address = taken;
      return megcoreSuccess;
    }
  }
  return allocate_in_general(computing, address, sizeInBytes, __builtin_return_address(0));
}

static __attribute__((noinline)) megcoreStatus_t free_in_general(megcoreComputingHandle_t computing,
                                                                 void* address,
                                                                 const void* caller) {
  mc_call call;
  if (mc_begin_computing(&call, "megcoreFreeAsync", computing, MC_READS) &&
      mc_require_stream(&call)) {
    remember(&call, computing);
    MC_OBSERVE(call(call.name, caller));
    call.status = mc_free_for_user(call.device, call.queue, address);
  }
  return mc_end(&call);
}

/* With the lock held. Stamping an exposed queue writes to it, which needs the reference. */
static inline bool free_at_once(mc_pool* pool, mc_queue* queue, char* address) {
  mc_range* range = pool->heap.ranges;
  return range != NULL && !queue->exposed &&
         mc_pool_put(range, (mc_stamp){queue, queue->submitted}, address, NULL);
}

megcoreStatus_t megcoreFreeAsync(megcoreComputingHandle_t computing, void* address) {
  mc_pool* pool = lock_recent(computing);
  if (pool != NULL) {
    const bool is_freed = free_at_once(pool, recent.queue, address);
    mc_unlock(&pool->lock);
    if (is_freed) return megcoreSuccess;
  }
  return free_in_general(computing, address, __builtin_return_address(0));
}
