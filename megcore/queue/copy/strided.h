/* Strided copies that are complete on return, whatever the backend's limits. */
#ifndef MEGCORE_QUEUE_COPY_STRIDED_H_
#define MEGCORE_QUEUE_COPY_STRIDED_H_

#include "megcore/device/device.h"
#include "megcore/queue/command.h"

/* `device` is that of the queue which the command was validated for. */
megcoreStatus_t mc_strided_copy(mc_device* device, const mc_command* command,
                                const megcoreParallel_t* parallel);

#endif
