#include "megcore/queue/copy/strided.h"

#include "hal/host/alloc.h"
#include "hal/host/strided_plan.h"
#include "megcore/base/error.h"
#include "megcore/base/numbers.h"
#include "megcore/queue/copy/chunks.h"
#include "megcore/queue/copy/straight.h"

/* What the lanes of one copy share. */
typedef struct {
  mc_tiled_job tiled;
  _Atomic uint32_t* without;
} tiled_work;

static void copy_on_host(const mc_job* job, const megcoreParallel_t* parallel) {
  mc_planned_copy_strided(mc_machine_strided_plan(), mc_host_address(job->dst),
                          mc_host_address(job->src), &job->layout, parallel);
}

static megcoreStatus_t copy_straight(const mc_job* job, const mc_means* means) {
  const mc_route route = mc_route_straight(job, *means->without);
  return mc_straight_copy(job, &route, means);
}

static mc_endpoint pinned_endpoint(const mc_region* buffer) {
  return (mc_endpoint){.pinned_for = buffer->device, .memory = {buffer->base, 0}};
}

static megcoreStatus_t copy_through_scratch(const mc_job* step, const mc_means* means) {
  mc_device* device = mc_doer(step->device, &step->dst, &step->src);
  mc_region* scratch = NULL;
  megcoreStatus_t status = mc_staging_take(device, MC_REGION_DEVICE, &scratch);
  if (status != megcoreSuccess) {
    *means->without |= MC_WITHOUT_SCRATCH;
    return status;
  }
  const mc_steps halves = mc_job_through(
      step, (mc_endpoint){.device = device, .memory = {scratch->allocation, 0}}, MC_FORM_DENSE);
  status = copy_straight(&halves.fill, means);
  if (status == megcoreSuccess) status = copy_straight(&halves.drain, means);
  mc_staging_give(scratch);
  return status;
}

/* Reads the granules, changes our bytes in them, and writes them back. */
static megcoreStatus_t upload_span(const mc_steps* steps, const mc_means* means) {
  mc_device* device = steps->drain.dst.device;
  const mc_job read = mc_job_reversed(&steps->drain);
  mc_lock(&device->edge_lock);
  megcoreStatus_t status = copy_straight(&read, means);
  if (status == megcoreSuccess) {
    copy_on_host(&steps->fill, NULL);
    status = copy_straight(&steps->drain, means);
  }
  mc_unlock(&device->edge_lock);
  return status;
}

static megcoreStatus_t pack(const mc_tiled_job* tiled, const mc_steps* steps,
                            const mc_means* means) {
  const bool upload = !tiled->reversed;
  if (upload && tiled->kind == MC_ROUTE_SPAN) return upload_span(steps, means);
  if (upload) copy_on_host(&steps->fill, means->parallel);
  const mc_job* crossing = upload ? &steps->drain : &steps->fill;
  const megcoreStatus_t status = tiled->kind == MC_ROUTE_SCRATCH
                                     ? copy_through_scratch(crossing, means)
                                     : copy_straight(crossing, means);
  if (!upload && status == megcoreSuccess) copy_on_host(&steps->drain, means->parallel);
  return status;
}

static megcoreStatus_t pack_tile(const void* user, size_t index,
                                 const megcoreParallel_t* parallel) {
  const tiled_work* work = user;
  mc_region* buffer = NULL;
  megcoreStatus_t status = mc_staging_take(work->tiled.job.dst.device, MC_REGION_PINNED, &buffer);
  if (status != megcoreSuccess) return status;
  const mc_steps steps = mc_route_steps(&work->tiled, index, pinned_endpoint(buffer));
  status = pack(&work->tiled, &steps, &(mc_means){.parallel = parallel, .without = work->without});
  mc_staging_give(buffer);
  return status;
}

static megcoreStatus_t copy_in_lanes(const mc_job* job, mc_route_kind kind,
                                     mc_chunk_function function, const mc_means* means) {
  tiled_work work = {.without = means->without};
  mc_route_tile(job, kind, &work.tiled);
  return mc_lanes_run(means->parallel, work.tiled.tiling.count, function, &work);
}

static megcoreStatus_t copy_unless_relayed(const mc_job* job, const mc_route* route,
                                           const mc_means* means) {
  return route->kind >= MC_ROUTE_PACK ? copy_in_lanes(job, route->kind, pack_tile, means)
                                      : mc_straight_copy(job, route, means);
}

static megcoreStatus_t relay(const mc_tiled_job* tiled, size_t index, mc_endpoint buffer,
                             const mc_means* means) {
  const mc_steps steps = mc_route_steps(tiled, index, buffer);
  const mc_route down = mc_route_choose(&steps.fill, false, *means->without);
  const megcoreStatus_t status = copy_unless_relayed(&steps.fill, &down, means);
  if (status != megcoreSuccess) return status;
  const mc_route up = mc_route_choose(&steps.drain, false, *means->without);
  return copy_unless_relayed(&steps.drain, &up, means);
}

static megcoreStatus_t relay_tile(const void* user, size_t index,
                                  const megcoreParallel_t* parallel) {
  const tiled_work* work = user;
  mc_region* buffer = NULL;
  megcoreStatus_t status = mc_staging_take(work->tiled.job.src.device, MC_REGION_PINNED, &buffer);
  if (status != megcoreSuccess) return status;
  status = relay(&work->tiled, index, pinned_endpoint(buffer),
                 &(mc_means){.parallel = parallel, .without = work->without});
  mc_staging_give(buffer);
  return status;
}

static megcoreStatus_t relay_widely(const mc_job* job, const mc_means* means) {
  enum { CACHE_LINE = 64 };
  void* buffer = mc_alloc_aligned(CACHE_LINE, mc_min(mc_job_bytes(job), MC_WIDE_BUFFER_BYTES));
  if (buffer == NULL) {
    *means->without |= MC_WITHOUT_WIDE_BUFFER;
    return mc_fail_host_memory();
  }
  mc_tiled_job tiled;
  mc_route_tile(job, MC_ROUTE_WIDE_RELAY, &tiled);
  megcoreStatus_t status = megcoreSuccess;
  for (size_t i = 0; i < tiled.tiling.count && status == megcoreSuccess; ++i) {
    status = relay(&tiled, i, (mc_endpoint){.memory = {buffer, 0}}, means);
  }
  mc_free(buffer);
  return status;
}

static megcoreStatus_t attempt(const mc_job* job, const mc_means* means) {
  const mc_route route = mc_route_choose(job, false, *means->without);
  switch (route.kind) {
    case MC_ROUTE_HOST:
      copy_on_host(job, means->parallel);
      return megcoreSuccess;
    case MC_ROUTE_RELAY:
      return copy_in_lanes(job, route.kind, relay_tile, means);
    case MC_ROUTE_WIDE_RELAY:
      return relay_widely(job, means);
    default:
      return copy_unless_relayed(job, &route, means);
  }
}

/* The source does not change, so an attempt that lacked something can simply be done again. */
megcoreStatus_t mc_strided_copy(mc_device* device, const mc_command* command,
                                const megcoreParallel_t* parallel) {
  /* Choosing a route would take longer than a small copy on the CPU. */
  if (mc_device_is_host(device) && command->dst_side != MC_SIDE_REMOTE &&
      command->src_side != MC_SIDE_REMOTE) {
    mc_planned_copy_strided(mc_machine_strided_plan(), command->copy.dst.address,
                            command->copy.src.address, command->payload, parallel);
    return megcoreSuccess;
  }
  const mc_job job = mc_job_of(device, command);
  _Atomic uint32_t without = 0;
  for (;;) {
    const uint32_t before = without;
    const megcoreStatus_t status =
        attempt(&job, &(mc_means){.parallel = parallel, .without = &without});
    if (status == megcoreSuccess || without == before) return status;
  }
}
