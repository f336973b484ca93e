/* Command buffers, and the hardware queue. A barrier follows each command, so they all run one
 * after another, in the order of submission. The caller holds the device's lock. */
#ifndef MEGCORE_DEVICES_VULKAN_BATCH_H_
#define MEGCORE_DEVICES_VULKAN_BATCH_H_

#include "devices/vulkan/device.h"

/* With a pool of its own, a batch can be recorded while others are. */
typedef struct mc_vk_batch {
  struct mc_vk_batch* next;
  VkCommandPool pool;
  VkCommandBuffer commands;
  bool is_open;    /* it takes more of them */
  bool is_reused;  /* a graph owns it, and submits it any number of times */
  uint64_t serial; /* the timeline's value once it has run */
} mc_vk_batch;

/* These two need no lock. */
megcoreStatus_t mc_vk_start_batches(mc_vk_device* device);
void mc_vk_stop_batches(mc_vk_device* device);

megcoreStatus_t mc_vk_open_batch(mc_vk_device* device, bool is_reused, mc_vk_batch** batch);
/* Adds the last barrier, which also shows the host what was written. */
VkResult mc_vk_close_batch(mc_vk_batch* batch);
void mc_vk_destroy_batch(mc_vk_device* device, mc_vk_batch* batch);

/* What is recorded next sees all that came before it on the hardware queue. */
void mc_vk_barrier(VkCommandBuffer commands);

/* Closes the batch, and on success leaves its serial in device->submitted. Either way, a batch that
 * is not reused is no longer the caller's. */
VkResult mc_vk_submit(mc_vk_device* device, mc_vk_batch* batch);

/* Both give VK_SUCCESS once the submissions up to `serial` have finished. The first gives
 * VK_NOT_READY until then, and the second releases the lock meanwhile. */
VkResult mc_vk_poll(mc_vk_device* device, uint64_t serial);
VkResult mc_vk_wait(mc_vk_device* device, uint64_t serial);

#endif
