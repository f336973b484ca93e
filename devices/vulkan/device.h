/* An open device: one VkDevice with one hardware queue. */
#ifndef MEGCORE_DEVICES_VULKAN_DEVICE_H_
#define MEGCORE_DEVICES_VULKAN_DEVICE_H_

#include <megcore_vulkan_table.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "devices/vulkan/runtime.h"

enum { MC_VK_MAX_ARGUMENT_BYTES = 256, MC_VK_SCRATCH_BYTES = 2048 };

typedef struct {
  VkPhysicalDeviceFeatures2 base;
  VkPhysicalDeviceVulkan11Features v11;
  VkPhysicalDeviceVulkan12Features v12;
  VkPhysicalDeviceVulkan13Features v13;
} mc_vk_features;

typedef struct {
  megcoreVulkanContext_t context;
  VkDevice handle; /* context.device */
  bool is_lent;
  VkPhysicalDevice listed; /* the same hardware in our instance, whose version is known */
  mc_vk_features enabled;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceVulkan11Properties properties11;
  uint32_t timestamp_bits;
  atomic_bool is_lost;

  /* memory.c */
  VkPhysicalDeviceMemoryProperties memory;
  uint32_t device_type, pinned_type;
  bool is_mapped; /* the host copies device memory itself */
  size_t max_allocation;
  pthread_mutex_t memory_lock; /* of the next three */
  uint32_t allocations;
  VkDeviceSize heap_use[VK_MAX_MEMORY_HEAPS];
  void* pinned; /* a tsearch tree, by address */
  /* Bytes that a command brings along. Commands never overlap, so they can all use this one. */
  struct mc_vk_allocation* scratch;

  /* module.c and strided.c */
  VkPipelineLayout layout;
  struct mc_vk_module* strided;

  /* Guards the hardware queue, all that follows, and the device's queues, events and graphs. */
  pthread_mutex_t lock;
  pthread_cond_t released; /* work that was behind a host function has gone on */
  VkSemaphore timeline;    /* counts the submissions that have finished */
  uint64_t submitted, finished;
  struct mc_vk_batch *oldest, *newest; /* submitted, and to be used again */
  size_t batches;                      /* in that list */
  struct mc_vk_queue* queues;
} mc_vk_device;

megcoreStatus_t mc_vk_open(int ordinal, const uint64_t* options, void** device,
                           megcoreBackendLimits_t* limits);
void mc_vk_close(void* device);
megcoreStatus_t mc_vk_describe(void* device, megcoreBackendProperties_t* properties);

/* See megcoreVulkanTable_t. */
const char* mc_vk_offer_context(const megcoreVulkanContext_t* context, int* ordinal);

static inline uint32_t mc_vk_argument_bytes(const mc_vk_device* device) {
  return mc_vk_min(device->properties.limits.maxPushConstantsSize, MC_VK_MAX_ARGUMENT_BYTES);
}

/* Drivers need not repeat that a device is lost, so results pass through here, which does. */
static inline VkResult mc_vk_watch(mc_vk_device* device, VkResult result) {
  if (result == VK_ERROR_DEVICE_LOST) device->is_lost = true;
  return device->is_lost ? VK_ERROR_DEVICE_LOST : result;
}

/* Fails if the device is known to be lost. */
static inline megcoreStatus_t mc_vk_check_alive(mc_vk_device* device) {
  return mc_vk_check(mc_vk_watch(device, VK_SUCCESS), "an earlier call");
}

#endif
