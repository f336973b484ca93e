/* Device and pinned memory. Each allocation is one VkDeviceMemory with one buffer over it. */
#ifndef MEGCORE_DEVICES_VULKAN_MEMORY_H_
#define MEGCORE_DEVICES_VULKAN_MEMORY_H_

#include "devices/vulkan/device.h"

typedef struct mc_vk_allocation {
  VkBuffer buffer;
  VkDeviceMemory memory;
  VkDeviceAddress address;
  char* host;        /* null unless it is mapped */
  VkDeviceSize size; /* of `memory` */
  uint32_t heap;
} mc_vk_allocation;

/* Chooses the memory types, and allocates the scratch buffer. */
megcoreStatus_t mc_vk_start_memory(mc_vk_device* device);
void mc_vk_measure_memory(mc_vk_device* device, size_t* free_bytes, size_t* total_bytes);

megcoreStatus_t mc_vk_allocate(void* device, size_t size, void** allocation);
void mc_vk_free(void* device, void* allocation, size_t size);
megcoreStatus_t mc_vk_allocate_host(void* device, size_t size, void** address, void** token);
void mc_vk_free_host(void* device, void* address, size_t size, void* token);

/* Of device memory. That of an empty range gives zeroes. */
static inline megcoreVulkanBuffer_t mc_vk_buffer_of(megcoreNativeMemory_t memory) {
  const mc_vk_allocation* self = memory.allocation;
  if (self == NULL) return (megcoreVulkanBuffer_t){0};
  return (megcoreVulkanBuffer_t){self->buffer, memory.offset, self->address + memory.offset};
}

/* The same for memory that may be pinned. */
megcoreVulkanBuffer_t mc_vk_find_buffer(void* device, megcoreNativeMemory_t memory);

#endif
