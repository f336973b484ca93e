#include "megcore/queue/operations/evict_cache.h"

#include <string.h>

#include "hal/host/alloc.h"
#include "hal/host/cache.h"
#include "megcore/base/error.h"
#include "megcore/memory/allocation.h"
#include "megcore/queue/copy/transfer.h"
#include "megcore/queue/queue.h"

enum {
  /* A CPU's inner caches hold lines of their own, and its last level tries to keep old lines when
   * it sees a scan. */
  CPU_CACHE_MULTIPLE = 3,
  /* For the virtual machines that hide their caches. */
  ASSUMED_CPU_CACHE = 64 << 20,
  /* Not 0, which some memory systems do not store. */
  FILLER = 0x5a,
};

typedef struct mc_eviction {
  mc_place buffer;
  size_t size;
} mc_eviction;

static bool is_cpu(const mc_device* device) {
  return device->slots.platform == megcorePlatformCPU && mc_device_is_host(device);
}

static megcoreStatus_t choose_size(mc_device* device, size_t* size) {
  megcoreBackendProperties_t properties;
  const megcoreStatus_t status = mc_device_describe(device, &properties);
  if (status != megcoreSuccess) return status;
  *size = properties.cacheBytes;
  if (is_cpu(device)) *size = CPU_CACHE_MULTIPLE * (*size != 0 ? *size : ASSUMED_CPU_CACHE);
  if (*size != 0) return megcoreSuccess;
  return mc_fail(megcoreErrorUnsupported,
                 "cache eviction needs the size of the cache, which this device does not tell; "
                 "fill a large buffer of your own");
}

static void destroy(mc_device* device, mc_eviction* eviction) {
  if (eviction->buffer.address != NULL) mc_memory_free(device, NULL, eviction->buffer.address);
  mc_free(eviction);
}

static megcoreStatus_t make_buffer(mc_device* device, mc_eviction* eviction) {
  megcoreStatus_t status = choose_size(device, &eviction->size);
  if (status != megcoreSuccess) return status;
  void* address = NULL;
  status = mc_memory_allocate(device, MC_REGION_DEVICE, eviction->size, &address);
  if (status != megcoreSuccess) {
    return mc_fail(status, "no buffer to evict the cache with: %s", mc_message());
  }
  /* Pages that were never written are all one page to the cache. */
  if (is_cpu(device)) memset(address, FILLER, eviction->size);
  mc_side side;
  eviction->buffer.address = address;
  return mc_place_find(device, address, eviction->size, MC_EXPECT_OWN, "buffer", &eviction->buffer,
                       &side);
}

/* Threads that come at once each make one, and the first to finish is kept. */
static megcoreStatus_t install(mc_device* device) {
  mc_eviction* made = mc_alloc(sizeof *made);
  if (made == NULL) return mc_fail_host_memory();
  const megcoreStatus_t status = make_buffer(device, made);
  mc_eviction* none = NULL;
  if (status != megcoreSuccess || !atomic_compare_exchange_strong(&device->eviction, &none, made)) {
    destroy(device, made);
  }
  return status;
}

megcoreStatus_t mc_eviction_prepare(mc_device* device, mc_command* fill) {
  const megcoreStatus_t status = device->eviction != NULL ? megcoreSuccess : install(device);
  if (status != megcoreSuccess) return status;
  const mc_eviction* eviction = device->eviction;
  *fill = (mc_command){.op = MC_OP_FILL,
                       .dst_side = MC_SIDE_LOCAL,
                       .pattern_size = 1,
                       .fill = {.dst = eviction->buffer, .size = eviction->size}};
  memset(fill->fill.pattern, FILLER, sizeof fill->fill.pattern);
  return megcoreSuccess;
}

static void sweep(void* user, size_t index, size_t thread) {
  (void)index, (void)thread;
  const mc_command* fill = user;
  mc_host_sweep(fill->fill.dst.address, fill->fill.size);
}

/* The CPU reads instead of filling: a large fill goes around its caches, and would leave lines for
 * the timed work to write back. Each thread reads it all, since they need not share a cache. */
megcoreStatus_t mc_eviction_execute(mc_queue* queue) {
  mc_command fill;
  const megcoreStatus_t status = mc_eviction_prepare(queue->device, &fill);
  if (status != megcoreSuccess) return status;
  const megcoreParallel_t* parallel = &queue->lent.parallel;
  if (!is_cpu(queue->device)) return mc_transfer_fill(queue->device, &fill, parallel);
  parallel->run(parallel, sweep, &fill, mc_min(queue->threads, parallel->threads));
  return megcoreSuccess;
}

void mc_eviction_drop(mc_device* device) {
  mc_eviction* eviction = atomic_exchange(&device->eviction, NULL);
  if (eviction != NULL) destroy(device, eviction);
}
