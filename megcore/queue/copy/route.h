/* Choosing how a backend is to do a strided copy: the cheapest way that its limits allow. */
#pragma once

#include "megcore/queue/copy/job.h"

typedef enum {
  MC_ROUTE_HOST,
  /* Straight from one side to the other. Only these can be queued. */
  MC_ROUTE_RUNS,
  MC_ROUTE_2D,
  MC_ROUTE_BATCH,
  MC_ROUTE_KERNEL,
  /* Between host and device in tiles, which the host packs or unpacks in a pinned buffer. */
  MC_ROUTE_PACK,    /* the buffer is dense, and one of the ways above serves the device's side */
  MC_ROUTE_SCRATCH, /* a flat copy takes it to device memory, where the kernel does the rest */
  MC_ROUTE_SPAN,    /* it mirrors the device's side, gaps and all */
  /* From device memory to device memory in tiles, each a download and an upload. */
  MC_ROUTE_RELAY,
  MC_ROUTE_WIDE_RELAY, /* through a large pageable buffer, so that a transpose has long rows */
} mc_route_kind;

typedef struct {
  mc_route_kind kind;
  bool queued;
  double cost; /* a rough number of nanoseconds, less what every route spends */
  double calls;
  /* Of one 2D copy. */
  size_t axis;
  size_t width;
  size_t height;
} mc_route;

/* What a copy has to do without: each slot that has refused it, and memory that was short. */
enum {
  MC_WITHOUT_2D = 1 << 0,
  MC_WITHOUT_BATCH = 1 << 1,
  MC_WITHOUT_KERNEL = 1 << 2,
  MC_WITHOUT_SCRATCH = 1 << 3,
  MC_WITHOUT_WIDE_BUFFER = 1 << 4,
  MC_WITHOUT_PIPELINE = 1 << 5, /* pageable memory goes to the backend as it is, if that takes it */
};

/* With `may_queue`, the route may be one for a backend queue of the job's device. */
mc_route mc_route_choose(const mc_job* job, bool may_queue, uint32_t without);

/* Whether so many bytes, of a copy between the host and a device, had better pass through pinned
 * buffers on several threads. */
bool mc_route_wants_pipeline(const mc_endpoint* dst, const mc_endpoint* src, size_t bytes);

/* The cheapest route that goes straight. Between host and device there always is a blocking one. */
mc_route mc_route_straight(const mc_job* job, bool queued, uint32_t without);

/* Of a job that the strided kernel takes in one call. A run may need an axis too. */
static inline size_t mc_route_kernel_rank(const mc_device* device) {
  return (mc_device_has(device, megcoreLimitAnyRank) ? MEGCORE_MAX_TENSOR_RANK
                                                     : MEGCORE_BACKEND_MAX_AXES) -
         1;
}

/* Entries in one batch. */
size_t mc_route_batch_size(const mc_device* device);

/* A copy by a route that goes in tiles. Not to be moved once made. */
typedef struct {
  mc_route_kind kind;
  bool reversed; /* a download, whose tiles follow its source */
  mc_job job;
  mc_tiling tiling;
} mc_tiled_job;

enum { MC_WIDE_BUFFER_BYTES = 256 << 20 };

void mc_route_tile(const mc_job* job, mc_route_kind kind, mc_tiled_job* tiled);
mc_steps mc_route_steps(const mc_tiled_job* tiled, size_t index, mc_endpoint buffer);

/* What one attempt at a copy works with. */
typedef struct {
  void* queue;                       /* the backend's, for a queued route */
  const megcoreParallel_t* parallel; /* for the others */
  _Atomic uint32_t* without;         /* gathers what the next attempt must do without */
} mc_copy_context;

megcoreStatus_t mc_straight_copy(const mc_job* job, const mc_route* route,
                                 const mc_copy_context* context);

/* One call of the batch slot. */
megcoreStatus_t mc_straight_batch(mc_device* device, const megcoreBackendCopy_t* copies,
                                  size_t count, const mc_copy_context* context);
