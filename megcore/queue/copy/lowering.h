/* What the blocking and the queued path both need in order to fit a copy or fill to a backend. */
#pragma once

#include "megcore/queue/command.h"

/* One side of a copy. */
typedef struct {
  mc_device* device; /* null if the host can address it */
  const mc_device* pinned_for;
  megcoreNativeMemory_t memory;
  bool foreign; /* device memory that megcore did not allocate */
} mc_endpoint;

static inline mc_endpoint mc_endpoint_of(mc_device* device, mc_place place, mc_side side) {
  if (side == MC_SIDE_REMOTE) {
    return (mc_endpoint){.device = place.region->device, .memory = mc_place_memory(place)};
  }
  if (side == MC_SIDE_LOCAL && !device->is_host) {
    return (mc_endpoint){
        .device = device, .memory = mc_place_memory(place), .foreign = place.region == NULL};
  }
  return (mc_endpoint){.pinned_for = side == MC_SIDE_PINNED ? device : NULL,
                       .memory = mc_place_memory(place)};
}

/* Of a flat copy. A backend on host memory still does those that have no other device in them. */
static inline void mc_command_endpoints(mc_device* device, const mc_command* command,
                                        mc_endpoint* dst, mc_endpoint* src) {
  *dst = mc_endpoint_of(device, command->dst, command->dst_side);
  *src = mc_endpoint_of(device, command->src, command->src_side);
  if (dst->device != NULL || src->device != NULL) return;
  if (command->dst_side == MC_SIDE_LOCAL) dst->device = device;
  if (command->src_side == MC_SIDE_LOCAL) src->device = device;
}

static inline char* mc_host_address(mc_endpoint end) {
  return (char*)end.memory.allocation + end.memory.offset;
}

/* Whose slots do a copy for a handle of `device`. At least one side is a device's. */
static inline mc_device* mc_copying_device(mc_device* device, const mc_endpoint* dst,
                                           const mc_endpoint* src) {
  if (src->device == NULL) return dst->device;
  return dst->device == NULL || src->device == device ? src->device : dst->device;
}

static inline megcoreMemcpyKind_t mc_direction(const mc_endpoint* dst, const mc_endpoint* src) {
  if (dst->device == NULL) {
    return src->device == NULL ? megcoreMemcpyHostToHost : megcoreMemcpyDeviceToHost;
  }
  return src->device == NULL ? megcoreMemcpyHostToDevice : megcoreMemcpyDeviceToDevice;
}

/* The megcoreWay bit for a direction. */
static inline uint32_t mc_way(megcoreMemcpyKind_t kind, bool queued) {
  const uint32_t upload = queued ? megcoreWayQueuedUpload : megcoreWayUpload;
  return upload << (kind - megcoreMemcpyHostToDevice);
}

/* Around each blocking slot that copies or fills. */
static inline megcoreStatus_t mc_begin_blocking_call(mc_device* device) {
  if (mc_device_is_unusable(device)) return mc_fail_unusable(device->unusable);
  if (!mc_device_has(device, megcoreLimitConcurrent)) mc_lock(&device->blocking_lock);
  return megcoreSuccess;
}

static inline void mc_end_blocking_call(mc_device* device) {
  if (!mc_device_has(device, megcoreLimitConcurrent)) mc_unlock(&device->blocking_lock);
}

/* What alignment limits apply to: the address, or the offset where allocations are opaque. */
static inline size_t mc_position(const mc_device* device, megcoreNativeMemory_t memory) {
  const bool opaque = mc_device_has(device, megcoreLimitOpaque);
  return (opaque ? 0 : (uintptr_t)memory.allocation) + memory.offset;
}

static inline bool mc_fits_granularity(const mc_device* device, megcoreNativeMemory_t memory,
                                       size_t size) {
  return ((memory.offset | size) & (device->limits.copyGranularity - 1)) == 0;
}

static inline megcoreNativeMemory_t mc_advanced(megcoreNativeMemory_t memory, size_t bytes) {
  return (megcoreNativeMemory_t){memory.allocation, memory.offset + bytes};
}

static inline megcoreBackendCopy_t mc_copy_part(const megcoreBackendCopy_t* copy, size_t offset,
                                                size_t size) {
  return (megcoreBackendCopy_t){mc_advanced(copy->dst, offset), mc_advanced(copy->src, offset),
                                size, copy->kind};
}

static inline megcoreBackendFill_t mc_fill_part(const megcoreBackendFill_t* fill, size_t offset,
                                                size_t size) {
  megcoreBackendFill_t part = *fill;
  part.dst.offset += offset;
  part.size = size;
  return part;
}

/* Whether `device` can copy between its memory and that of `other`, which is itself or a peer.
 * Enables peer access the first time. */
bool mc_lower_reaches(mc_device* device, mc_device* other);

/* The bits that are set in any of the sizes, or of one side's strides, of a copy in pieces. */
typedef struct {
  size_t sizes;
  size_t dst_strides;
  size_t src_strides;
} mc_piece_bits;

bool mc_lower_fits_granularity(const mc_device* copier, const mc_endpoint* dst,
                               const mc_endpoint* src, mc_piece_bits bits);

/* Whether the copying device's copy slots take every piece as it is, leaving maxCopy aside. */
bool mc_lower_takes(mc_device* copier, const mc_endpoint* dst, const mc_endpoint* src,
                    mc_piece_bits bits, bool queued);

/* The most bytes, up to `limit`, at which a copy may be cut; 0 if there is no such size. */
size_t mc_lower_step(const mc_device* device, size_t limit, bool queued);

/* Splits the copy at maxCopy. */
megcoreStatus_t mc_lower_enqueue(const mc_device* device, void* queue,
                                 const megcoreBackendCopy_t* copy);

/* The command as a fill that the backend's slots take, if there is such a form. */
bool mc_lower_fill(const mc_device* device, const mc_command* command, megcoreBackendFill_t* fill);
