#include "megcore/queue/copy/seed.h"

#include "megcore/memory/region/account.h"
#include "megcore/queue/copy/pattern.h"
#include "megcore/queue/copy/route.h"

/* Crosses a link in about the time of a call, and stays in the cache of a kernel that repeats it.
 */
enum { SEED_BYTES = 16 << 10, WIDEST_UNIT = 16 };

static size_t measure(mc_device* device, const mc_command* command) {
  const mc_endpoint dst = mc_endpoint_of(device, command->dst, command->dst_side);
  const size_t alignment = mc_max(device->limits.queuedAlignment, device->limits.copyGranularity);
  const size_t unit = mc_fill_period(command, mc_max(alignment, WIDEST_UNIT));
  const size_t size = mc_min(command->size, mc_divide_up(SEED_BYTES, unit) * unit);
  const mc_piece_bits bits = {.sizes = command->size};
  const bool fits =
      dst.device != NULL && size <= MC_STAGING_BYTES &&
      mc_lower_takes(device, &dst, &(mc_endpoint){.pinned_for = device}, bits, true) &&
      (size == command->size || mc_lower_takes(device, &dst, &dst, bits, true));
  return fits ? size : 0;
}

/* Repeats the seed by the strided kernel. Returns the bytes that are then done. */
static size_t broadcast(mc_queue* queue, mc_endpoint dst, size_t seed, size_t size,
                        megcoreStatus_t* status) {
  const size_t rows = size / seed - 1;
  if (rows < 2) return seed;
  const mc_job job = {queue->device,
                      mc_endpoint_at(dst, (ptrdiff_t)seed),
                      dst,
                      {seed, 1, .axes = {{rows, (ptrdiff_t)seed, 0}}}};
  _Atomic uint32_t without = MC_WITHOUT_BATCH;
  const mc_route route = mc_route_straight(&job, true, without);
  if (route.kind != MC_ROUTE_KERNEL) return seed;
  *status =
      mc_straight_copy(&job, &route, &(mc_copy_context){queue->timeline.stream, NULL, &without});
  if (*status != megcoreErrorUnsupported) return (rows + 1) * seed;
  *status = megcoreSuccess;
  return seed;
}

static megcoreStatus_t enqueue(mc_queue* queue, const mc_command* command) {
  mc_device* device = queue->device;
  const mc_endpoint dst = mc_endpoint_of(device, command->dst, command->dst_side);
  const mc_endpoint src = mc_endpoint_of(device, command->src, MC_SIDE_PINNED);
  const size_t seed = command->payload_size;
  megcoreBackendCopy_t copy = {dst.memory, src.memory, seed, megcoreMemcpyHostToDevice};
  if (!mc_lower_takes(device, &dst, &src, (mc_piece_bits){.sizes = seed}, true))
    return mc_fail(megcoreErrorUnsupported, "its pinned memory is too loosely aligned for a queue");
  megcoreStatus_t status = mc_lower_enqueue(device, queue->timeline.stream, &copy);
  if (status != megcoreSuccess || seed == command->size) return status;
  size_t done = broadcast(queue, dst, seed, command->size, &status);
  for (; done < command->size && status == megcoreSuccess; done += copy.size) {
    copy = (megcoreBackendCopy_t){mc_advanced(dst.memory, done), dst.memory,
                                  mc_min(done, command->size - done), megcoreMemcpyDeviceToDevice};
    status = mc_lower_enqueue(device, queue->timeline.stream, &copy);
  }
  return status;
}

/* `dst` and `size`. The seed is at `src`, and `payload_size` is its size. It goes straight to a
 * stream, so nothing stores or observes it. */
static const mc_operation seeded_operation = {{.kind = MC_FILLS, .dst_access = megcoreAccessWrite},
                                              mc_visit_sides,
                                              NULL,
                                              mc_plan_stream,
                                              enqueue,
                                              NULL};

static mc_command plant(const mc_command* command, size_t size, char* pinned) {
  mc_fill_host(pinned, command, size, NULL);
  return (mc_command){
      &seeded_operation,   .dst_side = command->dst_side, .payload_size = (uint32_t)size,
      .dst = command->dst, .size = command->size,         .src.address = pinned};
}

const mc_seeding mc_fill_seeding = {measure, plant};
