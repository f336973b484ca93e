/* Putting a copy or fill on a backend's queue. */
#ifndef MEGCORE_QUEUE_COPY_ENQUEUE_H_
#define MEGCORE_QUEUE_COPY_ENQUEUE_H_

#include "megcore/queue/copy/route.h"

/* Who does a command that is submitted to a backend's queue. */
typedef enum {
  MC_VENUE_QUEUE,
  MC_VENUE_CALLBACK, /* it touches only host memory */
  MC_VENUE_CALLER,   /* the device's limits keep it off the queue */
} mc_venue;

typedef union {
  megcoreBackendCopy_t copy;
  megcoreBackendFill_t fill;
  mc_route route;
} mc_queued_transfer;

/* The command has no pageable side. */
mc_venue mc_enqueue_plan(mc_device* device, const mc_command* command, mc_queued_transfer* plan);

/* After megcoreErrorUnsupported, the caller can still do the whole command by blocking. */
megcoreStatus_t mc_enqueue(mc_device* device, void* backend_queue, const mc_command* command,
                           const mc_queued_transfer* plan);

#endif
