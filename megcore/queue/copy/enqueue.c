#include "megcore/queue/copy/enqueue.h"

#include "megcore/base/numbers.h"
#include "megcore/queue/copy/batch.h"
#include "megcore/queue/copy/straight.h"

static size_t fill_step(const mc_device* device, const megcoreBackendFill_t* fill) {
  return mc_round_down(mc_lower_step(device, SIZE_MAX, true), fill->patternSize);
}

static mc_venue plan_fill(const mc_device* device, const mc_command* command,
                          megcoreBackendFill_t* fill) {
  if (command->dst_side == MC_SIDE_PINNED) return MC_VENUE_CALLBACK;
  const bool fits = device->slots.enqueueFill != NULL && mc_lower_fill(device, command, fill) &&
                    (mc_position(device, fill->dst) & (device->limits.queuedAlignment - 1)) == 0 &&
                    fill_step(device, fill) > 0;
  return fits ? MC_VENUE_QUEUE : MC_VENUE_CALLER;
}

static mc_venue plan_copy(mc_device* device, const mc_command* command,
                          megcoreBackendCopy_t* copy) {
  mc_endpoint dst;
  mc_endpoint src;
  mc_lower_endpoints(device, command, &dst, &src);
  *copy =
      (megcoreBackendCopy_t){dst.memory, src.memory, command->copy.size, mc_direction(&dst, &src)};
  if (copy->kind == megcoreMemcpyHostToHost) return MC_VENUE_CALLBACK;
  const bool fits = mc_doer(device, &dst, &src) == device &&
                    mc_lower_takes(device, &dst, &src, (mc_piece_bits){.sizes = copy->size}, true);
  return fits ? MC_VENUE_QUEUE : MC_VENUE_CALLER;
}

static mc_venue plan_strided(mc_device* device, const mc_command* command, mc_route* route) {
  const mc_job job = mc_job_of(device, command);
  *route = mc_route_choose(&job, true, 0);
  if (route->kind == MC_ROUTE_HOST) return MC_VENUE_CALLBACK;
  return route->queued ? MC_VENUE_QUEUE : MC_VENUE_CALLER;
}

mc_venue mc_enqueue_plan(mc_device* device, const mc_command* command, mc_queued_transfer* plan) {
  switch (command->op) {
    case MC_OP_COPY:
      return plan_copy(device, command, &plan->copy);
    case MC_OP_COPY_STRIDED:
      return plan_strided(device, command, &plan->route);
    case MC_OP_COPY_BATCH:
      return mc_batch_venue(device, command);
    default:
      return plan_fill(device, command, &plan->fill);
  }
}

static megcoreStatus_t enqueue_fill(const mc_device* device, void* queue,
                                    const megcoreBackendFill_t* fill) {
  const size_t step = fill_step(device, fill);
  megcoreStatus_t status = megcoreSuccess;
  for (size_t done = 0, size = 0; done < fill->size && status == megcoreSuccess; done += size) {
    size = mc_min(fill->size - done, step);
    const megcoreBackendFill_t part = mc_fill_part(fill, done, size);
    status = device->slots.enqueueFill(device->native, queue, &part);
  }
  return status;
}

/* If a slot refuses, tries what else can be queued. */
static megcoreStatus_t enqueue_strided(mc_device* device, void* queue, const mc_command* command,
                                       mc_route route) {
  const mc_job job = mc_job_of(device, command);
  _Atomic uint32_t without = 0;
  for (;;) {
    const uint32_t before = without;
    const megcoreStatus_t status =
        mc_straight_copy(&job, &route, &(mc_means){.queue = queue, .without = &without});
    if (without == before) return status;
    route = mc_route_choose(&job, true, without);
    if (!route.queued) return status;
  }
}

megcoreStatus_t mc_enqueue(mc_device* device, void* backend_queue, const mc_command* command,
                           const mc_queued_transfer* plan) {
  switch (command->op) {
    case MC_OP_COPY:
      return mc_lower_enqueue(device, backend_queue, &plan->copy);
    case MC_OP_COPY_STRIDED:
      return enqueue_strided(device, backend_queue, command, plan->route);
    case MC_OP_COPY_BATCH:
      return mc_batch_enqueue(device, backend_queue, command);
    default:
      return enqueue_fill(device, backend_queue, &plan->fill);
  }
}
