/* What the Vulkan plugin shares with megcore_vulkan.h, which is the header to include. */
#ifndef MEGCORE_VULKAN_TABLE_H_
#define MEGCORE_VULKAN_TABLE_H_

#include <vulkan/vulkan_core.h>

#include "megcore_cdefs.h"

/* A logical device, and the one queue of it that all computing handles share. */
typedef struct {
  VkInstance instance; /* with an apiVersion of 1.2 or later */
  VkPhysicalDevice physicalDevice;
  VkDevice device;
  VkQueue queue;
  uint32_t queueFamily; /* one that can compute */
  /* Those that are enabled, with VkPhysicalDeviceVulkan12Features in the chain. The structs for
   * 1.1 and 1.3 are read too. timelineSemaphore and bufferDeviceAddress are required. */
  const VkPhysicalDeviceFeatures2* features;
} megcoreVulkanContext_t;

/* A byte of device or pinned memory. The buffer is for transfers, storage and device addresses. */
typedef struct {
  VkBuffer buffer;
  VkDeviceSize offset;
  VkDeviceAddress address; /* with the offset added */
} megcoreVulkanBuffer_t;

/* The extension "vulkan.interop". Its functions stand behind the calls of megcore_vulkan.h. */
typedef struct {
  size_t structSize;
  /* Makes this thread's next opens of its device use `context`, until it is called with null.
   * Returns null, or what is wrong with the context. */
  const char* (*offerContext)(const megcoreVulkanContext_t* context, int* ordinal);
  const megcoreVulkanContext_t* (*getContext)(void* device);
  megcoreVulkanBuffer_t (*getBuffer)(void* device, megcoreNativeMemory_t memory);
  void (*useQueue)(void* device, void (*function)(VkQueue queue, void* user), void* user);
  megcoreStatus_t (*getCommands)(VkCommandBuffer* commands, void** device);
} megcoreVulkanTable_t;

#endif /* MEGCORE_VULKAN_TABLE_H_ */
