/* A strided copy. */
#include "hal/host/strided_plan.h"
#include "megcore/queue/copy/route.h"
#include "megcore/queue/copy/transfer.h"
#include "megcore/queue/operations/operations.h"

static megcoreStatus_t visit_memory(const mc_command* command, mc_memory_visitor visit,
                                    void* context) {
  const mc_layout* layout = command->payload;
  mc_touch src = {command->src.address, layout->run, megcoreAccessRead, command->src_side, layout};
  mc_touch dst = {command->dst.address, layout->run, megcoreAccessWrite, command->dst_side, layout};
  for (const mc_axis* axis = layout->axes; axis < layout->axes + layout->rank; ++axis) {
    const ptrdiff_t reach = (ptrdiff_t)(axis->count - 1) * axis->src_stride;
    if (reach < 0) src.address += reach;
    src.size += (size_t)(reach < 0 ? -reach : reach);
    dst.size += (axis->count - 1) * (size_t)axis->dst_stride;
  }
  const megcoreStatus_t status = visit(context, &src);
  return status == megcoreSuccess ? visit(context, &dst) : status;
}

static mc_placement plan(mc_queue* queue, const mc_command* command) {
  const mc_job job = mc_job_of(queue->device, command);
  const mc_route route = mc_route_choose(&job, true, 0);
  return (mc_placement){route.queued, route.kind == MC_ROUTE_HOST ? MC_IN_CALLBACK : MC_BY_CALLER};
}

/* If a slot refuses, tries what else can be queued. */
static megcoreStatus_t enqueue(mc_queue* queue, const mc_command* command) {
  const mc_job job = mc_job_of(queue->device, command);
  for (_Atomic uint32_t without = 0;;) {
    const uint32_t before = without;
    const mc_route route = mc_route_choose(&job, true, before);
    if (!route.queued) return megcoreErrorUnsupported;
    const megcoreStatus_t status = mc_straight_copy(
        &job, &route, &(mc_copy_context){.queue = queue->timeline.stream, .without = &without});
    if (without == before) return status;
  }
}

static megcoreStatus_t execute(mc_queue* queue, const mc_command* command, megcoreStatus_t so_far) {
  (void)so_far;
  /* Choosing a route would take longer than a small copy on the CPU. */
  if (queue->device->is_host && command->dst_side != MC_SIDE_REMOTE &&
      command->src_side != MC_SIDE_REMOTE) {
    mc_planned_copy_strided(mc_machine_strided_plan(), command->dst.address, command->src.address,
                            command->payload, &queue->parallel);
    return megcoreSuccess;
  }
  const mc_job job = mc_job_of(queue->device, command);
  return mc_copy_job(&job, &queue->parallel);
}

const mc_operation mc_strided_copy_operation = {
    {.kind = MC_COPIES}, visit_memory, NULL, plan, enqueue, execute};
