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
  return mc_transfer(job->device, &to, &from, size, context->parallel);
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

static size_t magnitude(ptrdiff_t stride) {
  return stride < 0 ? -(size_t)stride : (size_t)stride;
}

/* The axis along which the source is closest packed. Broadcasts do not count: caches serve them. */
static size_t find_cross_axis(const mc_axis* axes, size_t rank) {
  size_t cross = 0;
  for (size_t i = 1; i < rank; ++i) {
    if (axes[i].src_stride != 0 &&
        magnitude(axes[i].src_stride) < magnitude(axes[cross].src_stride)) {
      cross = i;
    }
  }
  return cross;
}

static megcoreBackendStrided_t prepare_for_kernel(const mc_job* job, const mc_device* copier) {
  const mc_piece_bits bits = mc_job_bits(job);
  const size_t all_bits = mc_position(copier, job->dst.memory) |
                          mc_position(copier, job->src.memory) | bits.sizes | bits.dst_strides |
                          bits.src_strides | WIDEST_UNIT;
  const size_t unit = (size_t)1 << __builtin_ctzll(all_bits);
  megcoreBackendStrided_t copy = {.dst = job->dst.memory,
                                  .src = job->src.memory,
                                  .unit = unit,
                                  .units = mc_job_bytes(job) / unit};
  mc_axis axes[MEGCORE_BACKEND_MAX_AXES] = {
      {job->layout.run / unit, (ptrdiff_t)unit, (ptrdiff_t)unit}};
  copy.rank = job->layout.run > unit;
  for (size_t i = 0; i < job->layout.rank; ++i) axes[copy.rank++] = job->layout.axes[i];
  const size_t cross = find_cross_axis(axes, copy.rank);
  copy.transposes = cross != 0;
  copy.foreign = job->dst.foreign || job->src.foreign;
  for (size_t i = 0; i < copy.rank; ++i) {
    size_t from = i;
    if (i >= 1 && i <= cross) from = i == 1 ? cross : i - 1;
    copy.shape[i] = axes[from].count;
    copy.dstStrides[i] = axes[from].dst_stride;
    copy.srcStrides[i] = axes[from].src_stride;
  }
  return copy;
}

static megcoreStatus_t by_kernel(const mc_job* job, mc_device* copier,
                                 const mc_copy_context* context) {
  const megcoreBackendStrided_t copy = prepare_for_kernel(job, copier);
  const megcoreStatus_t status = begin_call(copier, context);
  if (status != megcoreSuccess) return status;
  return end_call(copier, context, MC_WITHOUT_KERNEL,
                  copier->slots.copyStrided(copier->native, context->queue, &copy));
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
