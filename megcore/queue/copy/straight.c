/* Doing a strided copy by a route that goes straight from one side to the other. */
#include "megcore/queue/copy/route.h"
#include "megcore/queue/copy/transfer.h"

enum { WIDEST_UNIT = 16 };

static megcoreStatus_t begin_call(mc_device* device, const mc_copy_context* context) {
  return context->queue != NULL ? megcoreSuccess : mc_begin_blocking_call(device);
}

static megcoreStatus_t end_call(mc_device* device, const mc_copy_context* context, uint32_t slot,
                                megcoreStatus_t status) {
  if (context->queue == NULL) mc_end_blocking_call(device);
  if (status == megcoreErrorUnsupported) *context->without |= slot;
  return status;
}

static megcoreBackendCopy_t piece_at(const mc_job* job, ptrdiff_t dst, ptrdiff_t src, size_t size) {
  return (megcoreBackendCopy_t){mc_endpoint_at(job->dst, dst).memory,
                                mc_endpoint_at(job->src, src).memory, size,
                                mc_direction(&job->dst, &job->src)};
}

static megcoreStatus_t copy_piece(const mc_job* job, ptrdiff_t dst, ptrdiff_t src, size_t size,
                                  const mc_copy_context* context) {
  if (context->queue != NULL) {
    const megcoreBackendCopy_t piece = piece_at(job, dst, src, size);
    return mc_lower_enqueue(job->device, context->queue, &piece);
  }
  const mc_endpoint to = mc_endpoint_at(job->dst, dst);
  const mc_endpoint from = mc_endpoint_at(job->src, src);
  return mc_transfer_directly(job->device, &to, &from, size, context->parallel);
}

static megcoreStatus_t by_runs(const mc_job* job, const mc_copy_context* context) {
  const mc_layout* layout = &job->layout;
  mc_cursor at = {0};
  megcoreStatus_t status;
  do {
    status = copy_piece(job, at.dst, at.src, layout->run, context);
  } while (status == megcoreSuccess && mc_cursor_next(&at, layout->axes, layout->rank));
  return status;
}

static megcoreStatus_t copy_rectangle(const mc_job* job, mc_device* copier, const mc_cursor* at,
                                      size_t width, mc_axis rows, const mc_copy_context* context) {
  if (rows.count == 1) return copy_piece(job, at->dst, at->src, width, context);
  const megcoreBackendCopy2D_t copy = {piece_at(job, at->dst, at->src, width), rows.count,
                                       (size_t)rows.dst_stride, (size_t)rows.src_stride};
  const megcoreStatus_t status = begin_call(copier, context);
  if (status != megcoreSuccess) return status;
  return end_call(copier, context, MC_WITHOUT_2D,
                  copier->slots.copy2D(copier->native, context->queue, &copy));
}

/* The rectangles of one plane, which the limits may have cut both ways. */
static megcoreStatus_t copy_plane(const mc_job* job, mc_device* copier, const mc_route* route,
                                  const mc_cursor* plane, const mc_copy_context* context) {
  const mc_axis* axis = &job->layout.axes[route->axis];
  const size_t run = job->layout.run;
  megcoreStatus_t status = megcoreSuccess;
  for (size_t y = 0; y < axis->count && status == megcoreSuccess; y += route->height) {
    const mc_axis rows = {mc_min(route->height, axis->count - y), axis->dst_stride,
                          axis->src_stride};
    for (size_t x = 0; x < run && status == megcoreSuccess; x += route->width) {
      const mc_cursor at = {.dst = plane->dst + (ptrdiff_t)y * axis->dst_stride + (ptrdiff_t)x,
                            .src = plane->src + (ptrdiff_t)y * axis->src_stride + (ptrdiff_t)x};
      status = copy_rectangle(job, copier, &at, mc_min(route->width, run - x), rows, context);
    }
  }
  return status;
}

static megcoreStatus_t by_2d(const mc_job* job, mc_device* copier, const mc_route* route,
                             const mc_copy_context* context) {
  mc_layout planes = job->layout;
  planes.axes[route->axis].count = 1;
  mc_cursor at = {0};
  megcoreStatus_t status;
  do {
    status = copy_plane(job, copier, route, &at, context);
  } while (status == megcoreSuccess && mc_cursor_next(&at, planes.axes, planes.rank));
  return status;
}

megcoreStatus_t mc_straight_batch(mc_device* device, const megcoreBackendCopy_t* copies,
                                  size_t count, const mc_copy_context* context) {
  const megcoreStatus_t status = begin_call(device, context);
  if (status != megcoreSuccess) return status;
  return end_call(device, context, MC_WITHOUT_BATCH,
                  device->slots.copyBatch(device->native, context->queue, copies, count));
}

static megcoreStatus_t by_batches(const mc_job* job, mc_device* copier,
                                  const mc_copy_context* context) {
  const mc_layout* layout = &job->layout;
  size_t left = mc_layout_count(layout, 0);
  const size_t most = mc_min(left, mc_route_batch_size(copier));
  megcoreBackendCopy_t* copies = mc_alloc(most * sizeof *copies);
  if (copies == NULL) return mc_fail_host_memory();
  mc_cursor at = {0};
  megcoreStatus_t status = megcoreSuccess;
  for (size_t count = 0; left > 0 && status == megcoreSuccess; left -= count) {
    count = mc_min(left, most);
    for (size_t i = 0; i < count; ++i) {
      copies[i] = piece_at(job, at.dst, at.src, layout->run);
      mc_cursor_next(&at, layout->axes, layout->rank);
    }
    status = mc_straight_batch(copier, copies, count, context);
  }
  mc_free(copies);
  return status;
}

/* The axis along which the source is closest packed. Broadcasts do not count: caches serve them. */
static size_t find_cross_axis(const megcoreCopyAxis_t* axes, size_t rank) {
  size_t cross = 0;
  for (size_t i = 1; i < rank; ++i) {
    if (axes[i].srcStride != 0 &&
        mc_distance(axes[i].srcStride) < mc_distance(axes[cross].srcStride))
      cross = i;
  }
  return cross;
}

static void prepare_for_kernel(const mc_job* job, const mc_device* copier, const mc_cursor* at,
                               megcoreBackendDeepStrided_t* deep) {
  megcoreCopyAxis_t* axes = deep->axes;
  megcoreBackendStrided_t copy = {.dst = mc_endpoint_at(job->dst, at->dst).memory,
                                  .src = mc_endpoint_at(job->src, at->src).memory,
                                  .foreign = job->dst.foreign || job->src.foreign};
  const mc_piece_bits bits = mc_job_bits(job);
  const size_t all_bits = mc_position(copier, copy.dst) | mc_position(copier, copy.src) |
                          bits.sizes | bits.dst_strides | bits.src_strides | WIDEST_UNIT;
  const size_t unit = copy.unit = (size_t)1 << __builtin_ctzll(all_bits);
  copy.units = mc_job_bytes(job) / unit;
  axes[0] = (megcoreCopyAxis_t){job->layout.run / unit, (ptrdiff_t)unit, (ptrdiff_t)unit};
  copy.rank = job->layout.run > unit;
  for (const mc_axis* axis = job->layout.axes; axis < job->layout.axes + job->layout.rank; ++axis)
    axes[copy.rank++] = (megcoreCopyAxis_t){axis->count, axis->dst_stride, axis->src_stride};
  const size_t cross = find_cross_axis(axes, copy.rank);
  copy.transposes = cross != 0;
  if (cross > 1) {
    const megcoreCopyAxis_t moved = axes[cross];
    memmove(&axes[2], &axes[1], (cross - 1) * sizeof *axes);
    axes[1] = moved;
  }
  for (size_t i = 0; i < mc_min(copy.rank, MEGCORE_BACKEND_MAX_AXES); ++i) {
    copy.shape[i] = axes[i].size;
    copy.dstStrides[i] = axes[i].dstStride;
    copy.srcStrides[i] = axes[i].srcStride;
  }
  deep->copy = copy;
}

static megcoreStatus_t by_kernel(const mc_job* job, mc_device* copier,
                                 const mc_copy_context* context) {
  mc_layout rest;
  const mc_job part = mc_job_within_rank(job, mc_route_kernel_rank(copier), &rest);
  megcoreStatus_t status = begin_call(copier, context);
  if (status != megcoreSuccess) return status;
  mc_cursor at = {0};
  do {
    megcoreBackendDeepStrided_t deep;
    prepare_for_kernel(&part, copier, &at, &deep);
    status = copier->slots.copyStrided(copier->native, context->queue, &deep.copy);
  } while (status == megcoreSuccess && mc_cursor_next(&at, rest.axes, rest.rank));
  return end_call(copier, context, MC_WITHOUT_KERNEL, status);
}

megcoreStatus_t mc_straight_copy(const mc_job* job, const mc_route* route,
                                 const mc_copy_context* context) {
  mc_device* copier = mc_copying_device(job->device, &job->dst, &job->src);
  switch (route->kind) {
    case MC_ROUTE_2D:
      return by_2d(job, copier, route, context);
    case MC_ROUTE_BATCH:
      return by_batches(job, copier, context);
    case MC_ROUTE_KERNEL:
      return by_kernel(job, copier, context);
    default:
      MC_ASSERT(route->kind == MC_ROUTE_RUNS);
      return by_runs(job, context);
  }
}
