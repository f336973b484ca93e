/* A kernel: the user's function, which works on the host or launches on the vendor's stream. */
#include "megcore/memory/registration.h"
#include "megcore/queue/operations/operations.h"

static const megcoreRange_t* declared(const mc_command* command, size_t index) {
  return (const megcoreRange_t*)((const char*)command->payload +
                                 mc_kernel_declared_at(command->count)) +
         index;
}

/* Its ranges, which may be pinned, all count as local. */
static megcoreStatus_t visit_memory(const mc_command* command, mc_memory_visitor visit,
                                    void* context) {
  megcoreStatus_t status = megcoreSuccess;
  for (size_t i = 0; i < command->count && status == megcoreSuccess; ++i) {
    const megcoreRange_t* range = declared(command, i);
    if (range->sizeInBytes == 0) continue;
    status = visit(context, &(mc_touch){range->address, range->sizeInBytes, range->access,
                                        MC_SIDE_LOCAL, NULL});
  }
  return status;
}

static megcoreStatus_t resolve_range(mc_device* device, const megcoreRange_t* range,
                                     megcoreResolvedRange_t* resolved) {
  *resolved = (megcoreResolvedRange_t){.sizeInBytes = range->sizeInBytes};
  megcoreStatus_t status = mc_check_access(range->access);
  if (status != megcoreSuccess || range->sizeInBytes == 0) return status;
  mc_place place;
  mc_side side;
  status = mc_place_find(device, range->address, range->sizeInBytes,
                         MC_EXPECT_OWN | (range->access & megcoreAccessWrite ? MC_TO_WRITE : 0),
                         "address", &place, &side);
  if (status != megcoreSuccess) return status;
  resolved->native = mc_place_memory(place);
  if (side == MC_SIDE_LOCAL && device->slots.resolve != NULL) {
    resolved->address = device->slots.resolve(device->native, resolved->native, range->sizeInBytes);
  } else if (side == MC_SIDE_PINNED && place.region != NULL && place.region->ops != NULL) {
    resolved->address = mc_registration_device_address(place.region, place.address);
  } else if (side != MC_SIDE_LOCAL || !mc_device_has(device, megcoreLimitOpaque)) {
    resolved->address = place.address;
  }
  return megcoreSuccess;
}

static megcoreStatus_t resolve(mc_device* device, mc_command* command) {
  for (size_t i = 0; i < command->count; ++i) {
    const megcoreStatus_t status =
        resolve_range(device, declared(command, i), (megcoreResolvedRange_t*)command->payload + i);
    if (status != megcoreSuccess) return mc_fail(status, "ranges[%zu]: %s", i, mc_message());
  }
  return megcoreSuccess;
}

static mc_placement plan(mc_queue* queue, const mc_command* command) {
  (void)command;
  return queue->device->slots.enter != NULL ? (mc_placement){true, MC_NOWHERE}
                                            : (mc_placement){false, MC_IN_CALLBACK};
}

typedef struct {
  mc_queue* queue;
  const mc_command* command;
} launch;

static megcoreStatus_t run_entered(void* user) {
  const launch* inside = user;
  mc_queue_run(inside->queue, inside->command, inside->queue->timeline.submitted + 1, false, NULL);
  return megcoreSuccess;
}

static megcoreStatus_t enqueue(mc_queue* queue, const mc_command* command) {
  return queue->device->slots.enter(queue->device->native, queue->timeline.stream, run_entered,
                                    &(launch){queue, command});
}

static megcoreStatus_t execute(mc_queue* queue, const mc_command* command, megcoreStatus_t so_far) {
  (void)so_far;
  const megcoreKernelContext_t context = {
      .structSize = sizeof context,
      .backend = queue->device->slots.name,
      .ordinal = queue->device->ordinal,
      .onHost = queue->device->slots.enter == NULL,
      .native = queue->native,
      .arguments = command->argument_bytes > 0
                       ? (const char*)command->payload + mc_kernel_arguments_at(command->count)
                       : NULL,
      .argumentBytes = command->argument_bytes,
      .ranges = command->payload,
      .rangeCount = command->count};
  const uint32_t failures = mc_thread.failures;
  mc_enter_host_function();
  const megcoreStatus_t status = command->kernel_function(&context);
  mc_leave_host_function();
  return mc_callback_status(status, "a kernel", failures);
}

const mc_operation mc_kernel_operation = {
    {.kind = MC_LAUNCHES, .runs_user_code = true}, visit_memory, resolve, plan, enqueue, execute};
