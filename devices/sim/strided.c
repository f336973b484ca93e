/* 2D copies, batches and the strided kernel, and the rules for each. */
#include "hal/host/strided.h"

#include <stdlib.h>

#include "devices/sim/device.h"
#include "hal/host/alloc.h"

enum { WIDEST_UNIT = 16, WIDE_STRIDE = 1 << 20 };

/* A megcoreBackendStrided_t that holds all of its axes. */
typedef struct {
  megcoreNativeMemory_t dst;
  megcoreNativeMemory_t src;
  size_t unit;
  size_t units;
  size_t rank;
  size_t shape[MEGCORE_MAX_TENSOR_RANK];
  ptrdiff_t dstStrides[MEGCORE_MAX_TENSOR_RANK];
  ptrdiff_t srcStrides[MEGCORE_MAX_TENSOR_RANK];
} sim_layout;

/* A checked copy. All three slots come down to these. */
typedef struct {
  mc_engine* engine;
  mc_engine_range ranges[2]; /* the extents of the destination and the source */
  size_t src_first;          /* from the start of its extent */
  sim_layout layout;
} task;

/* One call of a slot. */
typedef struct {
  sim_device* device;
  const char* slot;
  mc_engine_stream* stream; /* null if it blocks */
  int result;
} call;

/* Also gives how far into the extent `first` lies. */
static sim_extent measure(megcoreNativeMemory_t first, const sim_layout* layout,
                          const ptrdiff_t* strides, bool on_host, size_t* before) {
  sim_extent side = {.memory = first, .extent = layout->unit, .on_host = on_host};
  *before = 0;
  for (size_t i = 0; i < layout->rank; ++i) {
    const size_t stride = strides[i] < 0 ? -(size_t)strides[i] : (size_t)strides[i];
    side.extent += stride * (layout->shape[i] - 1);
    if (strides[i] < 0) *before += stride * (layout->shape[i] - 1);
    /* An axis that only counts the units of a piece. */
    if (i > 0 || stride != layout->unit) side.stride_bits |= stride;
  }
  const bool in_units = layout->rank > 0 && strides[0] == (ptrdiff_t)layout->unit;
  side.bits = side.stride_bits | layout->unit * (in_units ? layout->shape[0] : 1);
  side.memory.offset -= *before;
  return side;
}

/* An axis to take one step at a time, or the rank for none. All that is resolved takes RAM, so the
 * gaps of a wide axis are left out. */
static size_t axis_to_split(const sim_layout* layout) {
  for (size_t i = 0; i < layout->rank; ++i) {
    if (labs(layout->dstStrides[i]) > WIDE_STRIDE || labs(layout->srcStrides[i]) > WIDE_STRIDE)
      return i;
  }
  return layout->rank;
}

static char* resolve(mc_engine* engine, const char* first, const sim_layout* layout,
                     const ptrdiff_t* strides) {
  size_t before = 0;
  const size_t extent = measure((megcoreNativeMemory_t){0}, layout, strides, false, &before).extent;
  char* bytes = mc_engine_resolve(engine, first - before, extent);
  return bytes != NULL ? bytes + before : NULL;
}

static int run_part(mc_engine* engine, const char* dst, const char* src, sim_layout layout) {
  const size_t axis = axis_to_split(&layout);
  if (axis == layout.rank) {
    char* to = resolve(engine, dst, &layout, layout.dstStrides);
    const char* from = resolve(engine, src, &layout, layout.srcStrides);
    if (to == NULL || from == NULL) return MC_ENGINE_FAULT;
    mc_host_copy_strided(to, from, layout.unit, layout.rank, layout.shape, layout.dstStrides,
                         layout.srcStrides, NULL);
    return MC_ENGINE_OK;
  }
  sim_layout rest = layout;
  const size_t last = --rest.rank;
  rest.shape[axis] = layout.shape[last];
  rest.dstStrides[axis] = layout.dstStrides[last];
  rest.srcStrides[axis] = layout.srcStrides[last];
  int result = MC_ENGINE_OK;
  for (ptrdiff_t i = 0; i < (ptrdiff_t)layout.shape[axis] && result == MC_ENGINE_OK; ++i) {
    result = run_part(engine, dst + i * layout.dstStrides[axis], src + i * layout.srcStrides[axis],
                      rest);
  }
  return result;
}

static int run(const task* work) {
  return run_part(work->engine, work->ranges[0].address,
                  (const char*)work->ranges[1].address + work->src_first, work->layout);
}

static int run_queued(void* user, int failure) {
  return failure == MC_ENGINE_OK ? run(user) : MC_ENGINE_OK;
}

static megcoreStatus_t start(call* self, const task* work) {
  self->device->counters[megcoreSimCopiedBytes] += work->layout.unit * work->layout.units;
  const bool flat = work->layout.rank == 0;
  void* dst = (void*)work->ranges[0].address;
  if (self->stream == NULL) {
    self->result =
        flat ? mc_engine_copy(work->engine, dst, work->ranges[1].address, work->layout.unit)
             : run(work);
    return megcoreSuccess;
  }
  if (flat) {
    return mc_sim_submitted(
        mc_engine_enqueue_copy(self->stream, dst, work->ranges[1].address, work->layout.unit));
  }
  task* kept = mc_alloc(sizeof *kept);
  if (kept == NULL) return mc_sim_no_host_memory();
  *kept = *work;
  const mc_engine_repeatable queued = {.function = run_queued,
                                       .release = mc_free,
                                       .user = kept,
                                       .ranges = work->ranges,
                                       .range_count = 2};
  const int result = mc_engine_enqueue_repeatable(self->stream, &queued);
  if (result != MC_ENGINE_OK) mc_free(kept);
  return mc_sim_submitted(result);
}

/* The kernel may reach peers, and has no need of queuedAlignment. */
static megcoreStatus_t check_and_start(call* self, const sim_layout* layout,
                                       megcoreMemcpyKind_t kind, bool is_kernel) {
  sim_device* device = self->device;
  task work = {.engine = device->engine, .layout = *layout};
  size_t dst_first = 0;
  const sim_extent sides[] = {measure(layout->dst, layout, layout->dstStrides,
                                      kind == megcoreMemcpyDeviceToHost, &dst_first),
                              measure(layout->src, layout, layout->srcStrides,
                                      kind == megcoreMemcpyHostToDevice, &work.src_first)};
  bool on_peer = false;
  for (int i = 0; i < 2; ++i) {
    char* address = NULL;
    const char* broken = mc_sim_check_extent(device, sides[i], self->stream != NULL && !is_kernel,
                                             &address, &on_peer);
    if (broken == NULL && on_peer && !is_kernel) broken = "is on a peer";
    if (broken == NULL && dst_first != 0) broken = "has a negative stride";
    if (broken != NULL) {
      return mc_sim_violation(device, "%s: the %s %s", self->slot,
                              i == 0 ? "destination" : "source", broken);
    }
    work.ranges[i] =
        (mc_engine_range){address, sides[i].extent, i == 0 ? MC_ENGINE_WRITES : MC_ENGINE_READS};
  }
  device->counters[megcoreSimPeerCopies] += on_peer;
  return start(self, &work);
}

/* Follow with `finish`, whatever the status. */
static megcoreStatus_t begin(call* self, void* queue, uint32_t group, megcoreSimCounter_t counter) {
  if (queue == NULL) mc_sim_begin_blocking(self->device);
  megcoreStatus_t status = mc_sim_admit(self->device, self->slot, group);
  if (status == megcoreSuccess && queue != NULL) {
    status = mc_sim_use_queue(self->device, self->slot, queue, &self->stream);
  }
  if (status != megcoreSuccess) return status;
  if (self->device->settings.refuses_pieces) {
    return mc_sim_services->fail(megcoreErrorUnsupported, "%s: refuse_pieces is on", self->slot);
  }
  self->device->counters[counter] += 1;
  return megcoreSuccess;
}

static megcoreStatus_t finish(const call* self, const void* queue, megcoreStatus_t status) {
  return queue == NULL ? mc_sim_end_blocking(self->device, status, self->result) : status;
}

static bool exceeds(size_t value, size_t limit) {
  return limit != 0 && value > limit;
}

static const char* check_way(const call* self, size_t size, megcoreMemcpyKind_t kind,
                             uint32_t missing) {
  const bool queued = self->stream != NULL;
  const char* broken = mc_sim_check_request(self->device, size, kind, queued);
  if (broken != NULL) return broken;
  const uint32_t upload = queued ? megcoreWayQueuedUpload : megcoreWayUpload;
  return missing & upload << (kind - megcoreMemcpyHostToDevice) ? "this way is missing" : NULL;
}

static megcoreStatus_t start_2d(call* self, const megcoreBackendCopy2D_t* copy) {
  const megcoreBackendLimits_t* limits = &self->device->settings.limits;
  const megcoreBackendCopy_t* row = &copy->first;
  const char* broken = check_way(self, row->size * copy->height, row->kind, limits->missing2DWays);
  if (copy->height < 2 || row->size > copy->dstPitch || row->size > copy->srcPitch) {
    broken = "a single row, or a width above a pitch";
  } else if (exceeds(row->size, limits->maxWidth) || exceeds(copy->height, limits->maxHeight) ||
             exceeds(copy->dstPitch, limits->maxPitch) ||
             exceeds(copy->srcPitch, limits->maxPitch)) {
    broken = "past maxWidth, maxHeight or maxPitch";
  }
  if (broken != NULL) return mc_sim_violation(self->device, "copy2D: %s", broken);
  const sim_layout layout = {.dst = row->dst,
                             .src = row->src,
                             .unit = 1,
                             .units = row->size * copy->height,
                             .rank = 2,
                             .shape = {row->size, copy->height},
                             .dstStrides = {1, (ptrdiff_t)copy->dstPitch},
                             .srcStrides = {1, (ptrdiff_t)copy->srcPitch}};
  return check_and_start(self, &layout, row->kind, false);
}

static megcoreStatus_t copy_2d(void* device, void* queue, const megcoreBackendCopy2D_t* copy) {
  call self = {.device = device, .slot = "copy2D"};
  const megcoreStatus_t status = begin(&self, queue, megcoreGroupCopy2D, megcoreSim2DCopies);
  return finish(&self, queue, status == megcoreSuccess ? start_2d(&self, copy) : status);
}

/* Last entry first, since the core may count on no order. */
static megcoreStatus_t start_batch(call* self, const megcoreBackendCopy_t* copies, size_t count) {
  const megcoreBackendLimits_t* limits = &self->device->settings.limits;
  if (count == 0 || exceeds(count, limits->maxBatch)) {
    return mc_sim_violation(self->device, "copyBatch of %zu entries: empty, or past maxBatch",
                            count);
  }
  /* As with CUDA's batches. */
  if (self->stream != NULL && mc_engine_capture_of(self->stream).status != MC_ENGINE_STATUS_NONE) {
    return mc_sim_submitted(MC_ENGINE_CAPTURE_UNSUPPORTED);
  }
  megcoreStatus_t status = megcoreSuccess;
  while (count-- > 0 && status == megcoreSuccess && self->result == MC_ENGINE_OK) {
    const megcoreBackendCopy_t* copy = &copies[count];
    const char* broken = copy->kind == copies->kind
                             ? check_way(self, copy->size, copy->kind, limits->missingBatchWays)
                             : "the directions differ";
    if (broken != NULL)
      return mc_sim_violation(self->device, "copyBatch, entry %zu: %s", count, broken);
    const sim_layout layout = {.dst = copy->dst, .src = copy->src, .unit = copy->size, .units = 1};
    status = check_and_start(self, &layout, copy->kind, false);
  }
  return status;
}

static megcoreStatus_t copy_batch(void* device, void* queue, const megcoreBackendCopy_t* copies,
                                  size_t count) {
  call self = {.device = device, .slot = "copyBatch"};
  const megcoreStatus_t status = begin(&self, queue, megcoreGroupBatch, megcoreSimBatches);
  return finish(&self, queue,
                status == megcoreSuccess ? start_batch(&self, copies, count) : status);
}

static bool read_layout(const sim_device* device, const megcoreBackendStrided_t* copy,
                        sim_layout* layout) {
  const size_t most = sim_has_limit(device, megcoreLimitAnyRank) ? MEGCORE_MAX_TENSOR_RANK
                                                                 : MEGCORE_BACKEND_MAX_AXES;
  if (copy->rank < 1 + (copy->transposes != 0) || copy->rank > most) return false;
  *layout = (sim_layout){copy->dst, copy->src, copy->unit, copy->units, .rank = copy->rank};
  for (size_t i = 0; i < copy->rank; ++i) {
    const megcoreCopyAxis_t axis = megcoreBackendGetAxis(copy, i);
    layout->shape[i] = axis.size;
    layout->dstStrides[i] = axis.dstStride;
    layout->srcStrides[i] = axis.srcStride;
  }
  return true;
}

static bool is_well_formed(const sim_device* device, const sim_layout* copy) {
  const uintptr_t addressed = sim_has_limit(device, megcoreLimitOpaque) ? 0 : UINTPTR_MAX;
  size_t bits = (((uintptr_t)copy->dst.allocation & addressed) + copy->dst.offset) |
                (((uintptr_t)copy->src.allocation & addressed) + copy->src.offset);
  size_t units = 1;
  for (size_t i = 0; i < copy->rank; ++i) {
    bits |= (size_t)(copy->dstStrides[i] | copy->srcStrides[i]);
    units *= copy->shape[i];
    if (copy->dstStrides[i] < copy->dstStrides[0]) return false;
  }
  return copy->unit != 0 && WIDEST_UNIT % copy->unit == 0 && bits % copy->unit == 0 && units != 0 &&
         units == copy->units;
}

static megcoreStatus_t copy_strided(void* device, void* queue,
                                    const megcoreBackendStrided_t* copy) {
  call self = {.device = device, .slot = "copyStrided"};
  megcoreStatus_t status = begin(&self, queue, megcoreGroupStrided, megcoreSimStridedKernels);
  if (status == megcoreSuccess) {
    sim_layout layout;
    status = read_layout(device, copy, &layout) && is_well_formed(device, &layout)
                 ? check_and_start(&self, &layout, megcoreMemcpyDeviceToDevice, true)
                 : mc_sim_violation(device, "copyStrided: the unit, rank, count or order is wrong");
  }
  return finish(&self, queue, status);
}

void mc_sim_add_strided_slots(megcoreBackend_t* table) {
  table->copy2D = copy_2d;
  table->copyBatch = copy_batch;
  table->copyStrided = copy_strided;
}
