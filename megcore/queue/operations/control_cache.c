/* A hint for the device's cache. */
#include "megcore/queue/operations/operations.h"

static bool is_heeded(const mc_device* device, const mc_command* command) {
  return device->slots.controlCache != NULL && command->dst_side == MC_SIDE_LOCAL;
}

static megcoreStatus_t control(const mc_device* device, void* stream, const mc_command* command) {
  if (mc_device_is_unusable(device)) return mc_fail_unusable(device->unusable);
  return device->slots.controlCache(device->native, stream, mc_place_memory(command->dst),
                                    command->size, command->variant);
}

static mc_placement plan(mc_queue* queue, const mc_command* command) {
  return is_heeded(queue->device, command) ? (mc_placement){true, MC_BY_CALLER}
                                           : (mc_placement){false, MC_AT_ONCE};
}

static megcoreStatus_t enqueue(mc_queue* queue, const mc_command* command) {
  return control(queue->device, queue->timeline.stream, command);
}

static megcoreStatus_t execute(mc_queue* queue, const mc_command* command, megcoreStatus_t so_far) {
  (void)so_far;
  return is_heeded(queue->device, command) ? control(queue->device, NULL, command) : megcoreSuccess;
}

const mc_operation mc_control_cache_operation = {
    {.kind = MC_LAUNCHES, .never_races = true, .dst_access = megcoreAccessRead},
    mc_visit_sides,
    NULL,
    plan,
    enqueue,
    execute};
