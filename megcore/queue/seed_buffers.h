/* The pinned memory in which a backend's queue keeps seeds until its stream has read them. */
#pragma once

#include "megcore/queue/command.h"

typedef struct {
  mc_region* region; /* or null */
  size_t used;
  uint64_t until; /* the last command that reads it */
} mc_seed_buffer;

/* Zeroed, it has none. */
typedef struct {
  mc_light_lock lock;   /* outside order_lock, under which it is only tried */
  mc_seed_buffer own;   /* small, and kept until the queue stops */
  mc_seed_buffer spill; /* one of the device's staging buffers, for what does not fit there */
  size_t spills;
  uint64_t brake; /* work that must be over before many more are taken */
} mc_seed_buffers;

/* For a command that is planned as MC_FROM_SEED. Gives megcoreErrorUnsupported, with nothing
 * queued, if pinned memory is short. */
megcoreStatus_t mc_seed_buffers_submit(mc_queue* queue, const mc_command* command, mc_event* timer);

/* After a drain. Does nothing while another thread is submitting a seed. */
void mc_seed_buffers_trim(mc_queue* queue);
/* For a queue that has stopped. */
void mc_seed_buffers_drop(mc_queue* queue);
