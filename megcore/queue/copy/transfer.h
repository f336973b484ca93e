/* Copies and fills that are complete on return, whatever the backend's limits. */
#ifndef MEGCORE_QUEUE_COPY_TRANSFER_H_
#define MEGCORE_QUEUE_COPY_TRANSFER_H_

#include "megcore/queue/copy/lowering.h"

/* `device` is that of the queue which the work was validated for. */
megcoreStatus_t mc_transfer(mc_device* device, const mc_endpoint* dst, const mc_endpoint* src,
                            size_t size, const megcoreParallel_t* parallel);
megcoreStatus_t mc_transfer_copy(mc_device* device, const mc_command* command,
                                 const megcoreParallel_t* parallel);
megcoreStatus_t mc_transfer_fill(mc_device* device, const mc_command* command,
                                 const megcoreParallel_t* parallel);

#endif
