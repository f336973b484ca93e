/* Many queues on one hardware queue. Nothing that is submitted ever waits for the host: a queue is
 * a list of steps, and those behind a host function, or behind a wait for such a step, stay in the
 * list until it has returned. So one queue cannot stop another. A wait for a step that has left its
 * list costs nothing, since the hardware queue runs in order.
 *
 * The caller holds the device's lock. */
#ifndef MEGCORE_DEVICES_VULKAN_SCHEDULE_H_
#define MEGCORE_DEVICES_VULKAN_SCHEDULE_H_

#include "devices/vulkan/batch.h"
#include "hal/plugin/worker.h"

/* Has a batch, a step to wait for, or one of the two functions. With none, it marks a place. */
typedef struct mc_vk_step {
  struct mc_vk_step* next;
  mc_vk_batch* batch;
  struct mc_vk_step* awaited;
  megcoreBackendCallback_t callback;
  megcoreBackendNode_t node;
  void* user;
  megcoreBackendRun_t run;

  size_t holders; /* its list, an event, and the steps that wait for it */
  bool has_left;  /* its list, and so the next two are set */
  uint64_t serial;
  VkResult result;
} mc_vk_step;

typedef struct {
  mc_vk_step *first, *last;
} mc_vk_steps;

typedef struct {
  uint64_t number;
  mc_vk_steps steps;
} mc_vk_graph;

typedef struct mc_vk_queue {
  struct mc_vk_queue* next; /* of the device */
  mc_vk_device* device;
  size_t holders; /* whoever created it, and those who have imported it */
  mc_vk_steps steps;
  _Atomic(mc_vk_graph*) capture; /* takes new steps, if not null */
  uint64_t serial;               /* the latest submission that the queue's next step comes after */
  int64_t due;                   /* until then, new commands gather in one batch */
  VkResult result;               /* the first failure */

  /* Runs the host functions, and submits the commands that have gathered. */
  mc_worker* worker;
  mc_worker_job job;
  bool is_served; /* the worker has the job */
} mc_vk_queue;

void mc_vk_link(mc_vk_steps* steps, mc_vk_step* step);
/* Copies `like` to the end of `steps`. Returns null if there is no memory. */
mc_vk_step* mc_vk_append(mc_vk_steps* steps, mc_vk_step like);
void mc_vk_release(mc_vk_step* step);
/* Drops the steps, and leaves their batches alone. */
void mc_vk_clear(mc_vk_steps* steps);

/* A queue needs its worker before it takes a host function. */
megcoreStatus_t mc_vk_start_worker(mc_vk_queue* queue);

/* Takes as many steps as may go now. */
void mc_vk_advance(mc_vk_queue* queue);

/* Waits, without the lock, for all that came before a step that the caller holds. */
megcoreStatus_t mc_vk_await(mc_vk_device* device, const mc_vk_step* step);

#endif
