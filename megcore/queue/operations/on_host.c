/* Stream operations that a thread of the host does. */
#include <limits.h>

#include "hal/host/alloc.h"
#include "hal/host/reduce.h"
#include "megcore/base/error.h"
#include "megcore/diagnostics/fault/fault.h"
#include "megcore/queue/copy/transfer.h"
#include "megcore/queue/operations/evict_cache.h"
#include "megcore/queue/operations/operations.h"

enum {
  /* Two of these stay in a core's cache between the downloads and the upload. */
  CHUNK_BYTES = 256 << 10,
  /* Only our own stores wake a wait. For anyone else's it looks again, after this share of the time
   * that it has waited. */
  NAP_SHARE = 8,
  SHORTEST_NAP_NS = 10000,
  LONGEST_NAP_NS = 1000000,
};

static _Atomic uint32_t stores;
static _Atomic uint32_t sleepers;

static void wake_waits(void) {
  ++stores;
  if (sleepers != 0) mc_futex_wake(&stores, INT_MAX);
}

void mc_stream_store(void* word, uint64_t value) {
  atomic_store((_Atomic uint64_t*)word, value);
  wake_waits();
}

static megcoreStatus_t download(mc_queue* queue, void* host, mc_place place, size_t size) {
  const mc_command copy = {.op = MC_OP_COPY,
                           .dst_side = MC_SIDE_PAGEABLE,
                           .src_side = MC_SIDE_LOCAL,
                           .copy = {{host, NULL}, place, size}};
  return mc_transfer_copy(queue->device, &copy, &queue->lent.parallel);
}

static megcoreStatus_t upload(mc_queue* queue, mc_place place, void* host, size_t size) {
  const mc_command copy = {.op = MC_OP_COPY,
                           .dst_side = MC_SIDE_LOCAL,
                           .src_side = MC_SIDE_PAGEABLE,
                           .copy = {place, {host, NULL}, size}};
  return mc_transfer_copy(queue->device, &copy, &queue->lent.parallel);
}

static megcoreStatus_t write_value(mc_queue* queue, const mc_command* command) {
  uint64_t value = command->value.value;
  if (mc_host_reaches(queue->device, command->dst_side)) {
    mc_stream_store(command->value.word.address, value);
    return megcoreSuccess;
  }
  const megcoreStatus_t status = upload(queue, command->value.word, &value, sizeof value);
  wake_waits();
  return status;
}

/* megcoreNotReady while the wait must go on. */
static megcoreStatus_t look(mc_queue* queue, const mc_command* command) {
  const megcoreStatus_t barred = mc_queue_barred(queue);
  if (barred != megcoreSuccess) return mc_fail_barred(barred);
  if (mc_failure_any(&queue->failure)) return mc_failure_report(queue, MC_LATEST);
  uint64_t word = 0;
  if (mc_host_reaches(queue->device, command->dst_side)) {
    word = atomic_load((_Atomic uint64_t*)command->value.word.address);
  } else {
    const megcoreStatus_t status = download(queue, &word, command->value.word, sizeof word);
    if (status != megcoreSuccess) return status;
  }
  if (mc_condition_holds(command->value.condition, word, command->value.value)) {
    return megcoreSuccess;
  }
  return queue->device->is_lost ? mc_fail_lost() : megcoreNotReady;
}

static megcoreStatus_t wait_value(mc_queue* queue, const mc_command* command) {
  mc_spin spin = {.limit = queue->lent.spin_ns};
  for (const int64_t start = mc_now();;) {
    const uint32_t seen = stores;
    const megcoreStatus_t status = look(queue, command);
    if (status != megcoreNotReady) return status;
    if (mc_spin_again(&spin)) continue;
    spin.limit = 0;
    const int64_t now = mc_now();
    const size_t nap = mc_max((size_t)(now - start) / NAP_SHARE, SHORTEST_NAP_NS);
    ++sleepers;
    mc_futex_wait(&stores, seen, now + (int64_t)mc_min(nap, LONGEST_NAP_NS));
    --sleepers;
  }
}

/* Sets *bytes to where the host finds a chunk: in place if it is pinned, else in `buffer`. */
static megcoreStatus_t fetch(mc_queue* queue, mc_place place, mc_side side, size_t size,
                             char* buffer, char** bytes) {
  *bytes = side == MC_SIDE_PINNED ? place.address : buffer;
  return side == MC_SIDE_PINNED ? megcoreSuccess : download(queue, buffer, place, size);
}

static megcoreStatus_t reduce_chunk(mc_queue* queue, const mc_command* command, size_t offset,
                                    size_t size, char* buffers) {
  const mc_place dst = {command->reduce.dst.address + offset, command->reduce.dst.region};
  const mc_place src = {command->reduce.src.address + offset, command->reduce.src.region};
  char* to = NULL;
  char* from = NULL;
  megcoreStatus_t status = fetch(queue, dst, command->dst_side, size, buffers, &to);
  if (status != megcoreSuccess) return status;
  status = fetch(queue, src, command->src_side, size, buffers + size, &from);
  if (status != megcoreSuccess) return status;
  mc_host_reduce(to, from, size, command->reduce.type, command->reduce.reduction, NULL);
  return to == buffers ? upload(queue, dst, to, size) : megcoreSuccess;
}

static megcoreStatus_t reduce(mc_queue* queue, const mc_command* command) {
  const size_t size = command->reduce.size;
  if (mc_host_reaches(queue->device, command->dst_side) &&
      mc_host_reaches(queue->device, command->src_side)) {
    mc_host_reduce(command->reduce.dst.address, command->reduce.src.address, size,
                   command->reduce.type, command->reduce.reduction, &queue->lent.parallel);
    return megcoreSuccess;
  }
  char* buffers = mc_alloc_aligned(64, 2 * mc_min(size, CHUNK_BYTES));
  if (buffers == NULL) return mc_fail_host_memory();
  megcoreStatus_t status = megcoreSuccess;
  for (size_t done = 0; done < size && status == megcoreSuccess; done += CHUNK_BYTES) {
    status = reduce_chunk(queue, command, done, mc_min(size - done, CHUNK_BYTES), buffers);
  }
  mc_free(buffers);
  return status;
}

static megcoreStatus_t control_cache(const mc_device* device, const mc_command* command) {
  if (device->slots.controlCache == NULL || command->dst_side != MC_SIDE_LOCAL) {
    return megcoreSuccess;
  }
  if (mc_device_is_barred(device)) return mc_fail_barred(device->barred);
  return device->slots.controlCache(device->native, NULL, mc_place_memory(command->cache.range),
                                    command->cache.size, command->cache.action);
}

megcoreStatus_t mc_stream_execute(mc_queue* queue, const mc_command* command) {
  switch (command->op) {
    case MC_OP_WRITE_VALUE:
      return write_value(queue, command);
    case MC_OP_WAIT_VALUE:
      return wait_value(queue, command);
    case MC_OP_REDUCE:
      return reduce(queue, command);
    case MC_OP_CONTROL_CACHE:
      return control_cache(queue->device, command);
    default:
      return mc_eviction_execute(queue);
  }
}
