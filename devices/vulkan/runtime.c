#include "devices/vulkan/runtime.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

enum { MAX_DEVICES = 64 };

const megcoreBackendServices_t* mc_vk_core;

static struct {
  pthread_once_t once;
  VkResult result;
  VkInstance instance;
  uint32_t found;
  int count;
  VkPhysicalDevice usable[MAX_DEVICES];
} runtime = {.once = PTHREAD_ONCE_INIT};

static const struct {
  VkResult result;
  megcoreStatus_t status;
  const char* text;
} errors[] = {
    {VK_ERROR_OUT_OF_HOST_MEMORY, megcoreErrorMemoryAllocation, "out of host memory"},
    {VK_ERROR_OUT_OF_DEVICE_MEMORY, megcoreErrorMemoryAllocation, "out of device memory"},
    {VK_ERROR_MEMORY_MAP_FAILED, megcoreErrorMemoryAllocation, "the memory cannot be mapped"},
    {VK_ERROR_TOO_MANY_OBJECTS, megcoreErrorResourceLimit, "too many objects"},
    {VK_ERROR_INCOMPATIBLE_DRIVER, megcoreErrorNoDevice, "no Vulkan driver is installed"},
    {VK_ERROR_INITIALIZATION_FAILED, megcoreErrorNoDevice, "the driver could not start a device"},
    {VK_ERROR_LAYER_NOT_PRESENT, megcoreErrorNoDevice, "a layer that was asked for is missing"},
    {VK_ERROR_DEVICE_LOST, megcoreErrorDeviceLost,
     "the device is lost; release its handles and memory, and open it again"},
};

megcoreStatus_t mc_vk_check(VkResult result, const char* call) {
  if (result == VK_SUCCESS) return megcoreSuccess;
  for (size_t i = 0; i < sizeof errors / sizeof *errors; ++i) {
    if (errors[i].result == result)
      return mc_vk_core->fail(errors[i].status, "%s returned %d: %s", call, result, errors[i].text);
  }
  return mc_vk_core->fail(megcoreErrorBackend, "%s returned %d", call, result);
}

megcoreStatus_t mc_vk_out_of_host_memory(void) {
  return mc_vk_core->fail(megcoreErrorMemoryAllocation, "out of host memory");
}

static bool is_usable(VkPhysicalDevice physical, VkPhysicalDeviceType type) {
  VkPhysicalDeviceProperties properties;
  vkGetPhysicalDeviceProperties(physical, &properties);
  if (properties.deviceType != type || properties.apiVersion < VK_API_VERSION_1_2) return false;
  VkPhysicalDeviceVulkan12Features v12 = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceFeatures2 features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                        .pNext = &v12};
  vkGetPhysicalDeviceFeatures2(physical, &features);
  return v12.timelineSemaphore && v12.bufferDeviceAddress;
}

static void start(void) {
  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pEngineName = "megcore",
                                         .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &application};
  runtime.result = vkCreateInstance(&info, NULL, &runtime.instance);
  if (runtime.result != VK_SUCCESS) return;

  VkPhysicalDevice all[MAX_DEVICES];
  runtime.found = MAX_DEVICES;
  if (vkEnumeratePhysicalDevices(runtime.instance, &runtime.found, all) < 0) runtime.found = 0;
  /* Ordinal 0 is then the device that most programs want. */
  static const VkPhysicalDeviceType best_first[] = {
      VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
      VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER,
      VK_PHYSICAL_DEVICE_TYPE_CPU};
  for (size_t type = 0; type < sizeof best_first / sizeof *best_first; ++type) {
    for (uint32_t i = 0; i < runtime.found; ++i) {
      if (is_usable(all[i], best_first[type])) runtime.usable[runtime.count++] = all[i];
    }
  }
}

megcoreStatus_t mc_vk_count(int* count) {
  pthread_once(&runtime.once, start);
  *count = runtime.count;
  if (runtime.count > 0) return megcoreSuccess;
  if (runtime.result != VK_SUCCESS) return mc_vk_check(runtime.result, "vkCreateInstance");
  return mc_vk_core->fail(megcoreErrorNoDevice,
                          "the drivers have %u devices, and none with Vulkan 1.2, "
                          "timelineSemaphore and bufferDeviceAddress",
                          runtime.found);
}

VkInstance mc_vk_instance(void) {
  return runtime.instance;
}

VkPhysicalDevice mc_vk_physical_device(int ordinal) {
  return runtime.usable[ordinal];
}

static VkPhysicalDeviceIDProperties identity(VkPhysicalDevice physical) {
  VkPhysicalDeviceIDProperties id = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 properties = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                            .pNext = &id};
  vkGetPhysicalDeviceProperties2(physical, &properties);
  return id;
}

int mc_vk_ordinal_of(VkPhysicalDevice physical) {
  pthread_once(&runtime.once, start);
  const VkPhysicalDeviceIDProperties wanted = identity(physical);
  for (int i = 0; i < runtime.count; ++i) {
    const VkPhysicalDeviceIDProperties id = identity(runtime.usable[i]);
    if (memcmp(id.deviceUUID, wanted.deviceUUID, VK_UUID_SIZE) == 0 &&
        memcmp(id.driverUUID, wanted.driverUUID, VK_UUID_SIZE) == 0) {
      return i;
    }
  }
  return -1;
}
