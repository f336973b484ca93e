/* Doing a strided copy by a route that goes straight from one side to the other. */
#ifndef MEGCORE_QUEUE_COPY_STRAIGHT_H_
#define MEGCORE_QUEUE_COPY_STRAIGHT_H_

#include "megcore/queue/copy/route.h"

/* What one attempt at a copy works with. */
typedef struct {
  void* queue;                       /* the backend's, for a queued route */
  const megcoreParallel_t* parallel; /* for the others */
  _Atomic uint32_t* without;         /* gathers what the next attempt must do without */
} mc_means;

megcoreStatus_t mc_straight_copy(const mc_job* job, const mc_route* route, const mc_means* means);

/* One call of the batch slot. */
megcoreStatus_t mc_straight_batch(mc_device* device, const megcoreBackendCopy_t* copies,
                                  size_t count, const mc_means* means);

#endif
