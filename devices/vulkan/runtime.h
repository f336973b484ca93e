/* The core's services, Vulkan's errors, and the instance with its devices. */
#ifndef MEGCORE_DEVICES_VULKAN_RUNTIME_H_
#define MEGCORE_DEVICES_VULKAN_RUNTIME_H_

#include <megcore_backend.h>
#include <vulkan/vulkan_core.h>

extern const megcoreBackendServices_t* mc_vk_core;

/* The status for what `call` returned. A failure sets the thread's error text. */
megcoreStatus_t mc_vk_check(VkResult result, const char* call);

megcoreStatus_t mc_vk_out_of_host_memory(void);

/* Creates the instance, which is never destroyed, and lists the devices that can be used. */
megcoreStatus_t mc_vk_count(int* count);

/* These two are for after a count that succeeded. */
VkInstance mc_vk_instance(void);
VkPhysicalDevice mc_vk_physical_device(int ordinal);

/* `physical` may be of any instance. Returns -1 if it is not one of those listed. */
int mc_vk_ordinal_of(VkPhysicalDevice physical);

static inline uint64_t mc_vk_min(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

static inline uint64_t mc_vk_max(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

#endif
