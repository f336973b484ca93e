/* The buffer with which a device's last-level cache is emptied. */
#ifndef MEGCORE_QUEUE_OPERATIONS_EVICT_CACHE_H_
#define MEGCORE_QUEUE_OPERATIONS_EVICT_CACHE_H_

#include "megcore/queue/command.h"

/* Makes the buffer if need be, and gives the fill that goes over it. May wait for memory. */
megcoreStatus_t mc_eviction_prepare(struct mc_device* device, mc_command* fill);

/* Evicts on this thread. */
megcoreStatus_t mc_eviction_execute(struct mc_queue* queue);

/* For a device whose last handle has gone. */
void mc_eviction_drop(struct mc_device* device);

#endif
