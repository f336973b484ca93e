/* An elementwise reduction. */
#include "hal/host/reduce.h"
#include "megcore/queue/copy/transfer.h"
#include "megcore/queue/operations/operations.h"

/* Two of these stay in a core's cache between the downloads and the upload. */
enum { CHUNK_BYTES = 256 << 10 };

static bool is_on_host(const mc_device* device, const mc_command* command) {
  return mc_host_reaches(device, command->dst_side) && mc_host_reaches(device, command->src_side);
}

static mc_placement plan(mc_queue* queue, const mc_command* command) {
  return (mc_placement){queue->device->slots.enqueueReduce != NULL &&
                            command->dst_side == MC_SIDE_LOCAL &&
                            command->src_side == MC_SIDE_LOCAL,
                        is_on_host(queue->device, command) ? MC_IN_CALLBACK : MC_BY_CALLER};
}

static megcoreStatus_t enqueue(mc_queue* queue, const mc_command* command) {
  const megcoreBackendReduce_t reduce = {mc_place_memory(command->dst),
                                         mc_place_memory(command->src), command->size,
                                         command->element_type, command->variant};
  return queue->device->slots.enqueueReduce(queue->device->native, queue->timeline.stream, &reduce);
}

/* A side that is pinned is used in place, and any other goes through its half of `buffers`. */
static megcoreStatus_t reduce_chunk(mc_device* device, const mc_command* command, size_t offset,
                                    size_t size, char* buffers) {
  const mc_place dst = {command->dst.address + offset, command->dst.region};
  const mc_place src = {command->src.address + offset, command->src.region};
  char* to = command->dst_side == MC_SIDE_PINNED ? dst.address : buffers;
  char* from = command->src_side == MC_SIDE_PINNED ? src.address : buffers + size;
  megcoreStatus_t status = to == buffers ? mc_download(device, to, dst, size) : megcoreSuccess;
  if (status == megcoreSuccess && from != src.address)
    status = mc_download(device, from, src, size);
  if (status != megcoreSuccess) return status;
  mc_host_reduce(to, from, size, command->element_type, command->variant, NULL);
  return to == buffers ? mc_upload(device, dst, to, size) : megcoreSuccess;
}

static megcoreStatus_t execute(mc_queue* queue, const mc_command* command, megcoreStatus_t so_far) {
  (void)so_far;
  const size_t size = command->size;
  if (is_on_host(queue->device, command)) {
    mc_host_reduce(command->dst.address, command->src.address, size, command->element_type,
                   command->variant, &queue->parallel);
    return megcoreSuccess;
  }
  char* buffers = mc_alloc_aligned(64, 2 * mc_min(size, CHUNK_BYTES));
  if (buffers == NULL) return mc_fail_host_memory();
  megcoreStatus_t status = megcoreSuccess;
  for (size_t done = 0; done < size && status == megcoreSuccess; done += CHUNK_BYTES) {
    status = reduce_chunk(queue->device, command, done, mc_min(size - done, CHUNK_BYTES), buffers);
  }
  mc_free(buffers);
  return status;
}

const mc_operation mc_reduce_operation = {
    {.kind = MC_LAUNCHES, .dst_access = megcoreAccessReadWrite, .src_access = megcoreAccessRead},
    mc_visit_sides,
    NULL,
    plan,
    enqueue,
    execute};
