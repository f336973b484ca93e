/* A flat copy. */
#include "megcore/queue/copy/transfer.h"
#include "megcore/queue/operations/operations.h"

static bool is_within_device(const mc_command* command) {
  return command->dst_side == MC_SIDE_LOCAL && command->src_side == MC_SIDE_LOCAL;
}

MC_OUT_OF_LINE mc_placement plan_within_limits(mc_device* device, const mc_command* command) {
  mc_endpoint dst, src;
  mc_command_endpoints(device, command, &dst, &src);
  if (mc_direction(&dst, &src) == megcoreMemcpyHostToHost)
    return (mc_placement){false, MC_IN_CALLBACK};
  return (mc_placement){
      mc_copying_device(device, &dst, &src) == device &&
          mc_lower_takes(device, &dst, &src, (mc_piece_bits){.sizes = command->size}, true),
      MC_BY_CALLER};
}

static mc_placement plan(mc_queue* queue, const mc_command* command) {
  if (queue->device->queues_any_copy && is_within_device(command))
    return (mc_placement){true, MC_BY_CALLER};
  return plan_within_limits(queue->device, command);
}

static megcoreStatus_t enqueue(mc_queue* queue, const mc_command* command) {
  const mc_device* device = queue->device;
  megcoreBackendCopy_t copy = {mc_place_memory(command->dst), mc_place_memory(command->src),
                               command->size, megcoreMemcpyDeviceToDevice};
  if (device->queues_any_copy && is_within_device(command)) {
    return device->slots.enqueueCopy(device->native, queue->timeline.stream, &copy);
  }
  if (command->src_side == MC_SIDE_PINNED) copy.kind = megcoreMemcpyHostToDevice;
  if (command->dst_side == MC_SIDE_PINNED) copy.kind = megcoreMemcpyDeviceToHost;
  return mc_lower_enqueue(device, queue->timeline.stream, &copy);
}

/* The CPU's small commands are counted in nanoseconds, so they skip limits that it lacks. */
static megcoreStatus_t execute(mc_queue* queue, const mc_command* command, megcoreStatus_t so_far) {
  (void)so_far;
  mc_device* device = queue->device;
  if (!device->is_plain || !is_within_device(command)) {
    mc_endpoint dst, src;
    mc_command_endpoints(device, command, &dst, &src);
    return mc_transfer(device, &dst, &src, command->size, &queue->parallel);
  }
  const megcoreBackendCopy_t copy = {{command->dst.address, 0},
                                     {command->src.address, 0},
                                     command->size,
                                     megcoreMemcpyDeviceToDevice};
  return device->slots.copy(device->native, &copy, &queue->parallel);
}

const mc_operation mc_copy_operation = {
    {.kind = MC_COPIES, .dst_access = megcoreAccessWrite, .src_access = megcoreAccessRead},
    mc_visit_sides,
    NULL,
    plan,
    enqueue,
    execute};
