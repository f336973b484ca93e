/* Doing a batch of flat copies in as few backend calls as the device allows. */
#ifndef MEGCORE_QUEUE_COPY_BATCH_H_
#define MEGCORE_QUEUE_COPY_BATCH_H_

#include "megcore/queue/copy/enqueue.h"

/* Never empty, and independent of the others in its command. */
typedef struct {
  mc_place dst;
  mc_place src;
  size_t size;
  mc_side dst_side;
  mc_side src_side;
} mc_batch_entry;

/* In one command: under half of the host queue's ring, which is the most that it can take. */
enum { MC_BATCH_ENTRIES = 2048 };

static inline size_t mc_batch_count(const mc_command* command) {
  return command->payload_size / sizeof(mc_batch_entry);
}

/* Complete on return. */
megcoreStatus_t mc_batch_copy(mc_device* device, const mc_command* command,
                              const megcoreParallel_t* parallel);

/* The queue takes a batch only if it takes every entry. */
mc_venue mc_batch_venue(mc_device* device, const mc_command* command);
megcoreStatus_t mc_batch_enqueue(mc_device* device, void* backend_queue, const mc_command* command);

#endif
