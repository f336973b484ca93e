/* Carrying out the commands for which mc_command_is_stream_operation holds. */
#ifndef MEGCORE_QUEUE_OPERATIONS_OPERATIONS_H_
#define MEGCORE_QUEUE_OPERATIONS_OPERATIONS_H_

#include "megcore/queue/queue.h"

static inline bool mc_host_reaches(const mc_device* device, mc_side side) {
  return side == MC_SIDE_PINNED || mc_device_is_host(device);
}

/* on_host.c */

/* Does the work on this thread, with the blocking slots at most. */
megcoreStatus_t mc_stream_execute(mc_queue* queue, const mc_command* command);

/* For a word that the host can address. Wakes the waits that run on the host. */
void mc_stream_store(void* word, uint64_t value);

/* on_backend.c */

/* For a backend's queue: whatever its slots do not take is queued as a fill or a callback, or else
 * blocks the caller. */
megcoreStatus_t mc_stream_submit(mc_queue* queue, const mc_command* command);

#endif
