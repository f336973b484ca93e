#include "devices/vulkan/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/vulkan/batch.h"
#include "devices/vulkan/memory.h"
#include "devices/vulkan/module.h"
#include "devices/vulkan/strided.h"

enum { MAX_FAMILIES = 32 };

static _Thread_local struct {
  const megcoreVulkanContext_t* context;
  int ordinal;
} offer;

static void link_features(mc_vk_features* features, bool has_v13) {
  features->base.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
  features->v11.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES;
  features->v12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES;
  features->v13.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES;
  features->base.pNext = &features->v11;
  features->v11.pNext = &features->v12;
  features->v12.pNext = has_v13 ? &features->v13 : NULL;
  features->v13.pNext = NULL;
}

static void copy_features(mc_vk_features* to, const VkPhysicalDeviceFeatures2* from) {
  *to = (mc_vk_features){.base = *from};
  link_features(to, false);
  bool has_v13 = false;
  for (const VkBaseInStructure* next = from->pNext; next != NULL; next = next->pNext) {
    if (next->sType == to->v11.sType) memcpy(&to->v11, next, sizeof to->v11);
    if (next->sType == to->v12.sType) memcpy(&to->v12, next, sizeof to->v12);
    if (next->sType == to->v13.sType) memcpy(&to->v13, next, sizeof to->v13);
    has_v13 |= next->sType == to->v13.sType;
  }
  link_features(to, has_v13);
}

/* Zeroed if there is no such family. */
static VkQueueFamilyProperties family_at(VkPhysicalDevice physical, uint32_t index) {
  VkQueueFamilyProperties families[MAX_FAMILIES];
  uint32_t count = MAX_FAMILIES;
  vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
  return index < count ? families[index] : (VkQueueFamilyProperties){0};
}

static bool can_compute(VkPhysicalDevice physical, uint32_t family) {
  return family_at(physical, family).queueFlags & VK_QUEUE_COMPUTE_BIT;
}

static const char* fault_of(const megcoreVulkanContext_t* context) {
  if (!context->instance || !context->physicalDevice || !context->device || !context->queue ||
      !context->features) {
    return "has a field that is null";
  }
  mc_vk_features features;
  copy_features(&features, context->features);
  if (!features.v12.timelineSemaphore || !features.v12.bufferDeviceAddress)
    return "needs timelineSemaphore and bufferDeviceAddress in VkPhysicalDeviceVulkan12Features";
  if (!can_compute(context->physicalDevice, context->queueFamily))
    return "has a queueFamily that cannot compute";
  if (mc_vk_ordinal_of(context->physicalDevice) < 0) return "is of a device that is not listed";
  return NULL;
}

const char* mc_vk_offer_context(const megcoreVulkanContext_t* context, int* ordinal) {
  const char* fault = context != NULL ? fault_of(context) : NULL;
  offer.context = fault == NULL ? context : NULL;
  if (offer.context != NULL) *ordinal = offer.ordinal = mc_vk_ordinal_of(context->physicalDevice);
  return fault;
}

/* Kernels may use all that the device has, but for what slows every access or serves debuggers. */
static void choose_features(mc_vk_device* self) {
  mc_vk_features* features = &self->enabled;
  link_features(features, self->properties.apiVersion >= VK_API_VERSION_1_3);
  vkGetPhysicalDeviceFeatures2(self->listed, &features->base);
  features->base.features.robustBufferAccess = VK_FALSE;
  features->v11.protectedMemory = VK_FALSE;
  features->v12.bufferDeviceAddressCaptureReplay = VK_FALSE;
  features->v12.bufferDeviceAddressMultiDevice = VK_FALSE;
  features->v13.robustImageAccess = VK_FALSE;
}

static megcoreStatus_t create_context(mc_vk_device* self) {
  uint32_t family = 0;
  while (family < MAX_FAMILIES && !can_compute(self->listed, family)) ++family;
  if (family == MAX_FAMILIES)
    return mc_vk_core->fail(megcoreErrorNoDevice, "the device has no queue that can compute");
  choose_features(self);
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &(float){0.5F}};
  const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                   .pNext = &self->enabled.base,
                                   .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queue};
  megcoreVulkanContext_t* context = &self->context;
  *context = (megcoreVulkanContext_t){mc_vk_instance(), self->listed, .queueFamily = family};
  const VkResult result = vkCreateDevice(self->listed, &info, NULL, &context->device);
  if (result == VK_SUCCESS) vkGetDeviceQueue(context->device, family, 0, &context->queue);
  return mc_vk_check(result, "vkCreateDevice");
}

static void read_properties(mc_vk_device* self) {
  VkPhysicalDeviceVulkan13Properties v13 = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES, .maxBufferSize = SIZE_MAX};
  VkPhysicalDeviceVulkan11Properties* v11 = &self->properties11;
  VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                     .pNext = v11};
  vkGetPhysicalDeviceProperties(self->listed, &self->properties);
  v11->sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES;
  v11->pNext = self->properties.apiVersion >= VK_API_VERSION_1_3 ? &v13 : NULL;
  vkGetPhysicalDeviceProperties2(self->listed, &all);
  v11->pNext = NULL;
  /* A limit may be just short of a power of two, and drivers round a buffer's size up. */
  self->max_allocation = mc_vk_min(v11->maxMemoryAllocationSize, v13.maxBufferSize) >> 16 << 16;
}

static void report_limits(const mc_vk_device* self, megcoreBackendLimits_t* limits) {
  static const char* const formats[] = {"spirv", NULL};
  const VkPhysicalDeviceLimits* own = &self->properties.limits;
  limits->flags = megcoreLimitOpaque | megcoreLimitConcurrent | megcoreLimitAnyRank;
  if (self->is_mapped) {
    /* The host side of a blocking call may then be pageable, which no command can reach. */
    limits->missing2DWays = limits->missingBatchWays = megcoreWayUpload | megcoreWayDownload;
  } else {
    limits->flags |= megcoreLimitPinnedOnly;
  }
  if (self->timestamp_bits == 0) limits->missingGroups |= megcoreGroupTiming;
  if (self->strided == NULL) {
    limits->missingGroups |= megcoreGroupStrided;
  } else if (self->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU) {
    /* A 2D copy is a command of the GPU's for each row, and the kernel is one for all. */
    limits->missing2DWays |= megcoreWayDeviceCopy | megcoreWayQueuedDeviceCopy;
  }
  limits->alignment = mc_vk_max(64, own->minStorageBufferOffsetAlignment);
  limits->maxAllocation = self->max_allocation;
  limits->fillPatterns = 1 | 2 | 4;
  if (limits->structSize > offsetof(megcoreBackendLimits_t, codeFormats))
    limits->codeFormats = formats;
}

megcoreStatus_t mc_vk_open(int ordinal, const uint64_t* options, void** device,
                           megcoreBackendLimits_t* limits) {
  (void)options;
  mc_vk_device* self = calloc(1, sizeof *self);
  if (self == NULL) return mc_vk_out_of_host_memory();
  self->listed = mc_vk_physical_device(ordinal);
  read_properties(self);
  self->is_lent = offer.context != NULL && offer.ordinal == ordinal;
  if (self->is_lent) {
    self->context = *offer.context;
    copy_features(&self->enabled, offer.context->features);
  }
  megcoreStatus_t status = self->is_lent ? megcoreSuccess : create_context(self);
  if (status != megcoreSuccess) {
    free(self);
    return status;
  }
  self->context.features = &self->enabled.base;
  self->handle = self->context.device;
  self->timestamp_bits = family_at(self->listed, self->context.queueFamily).timestampValidBits;
  pthread_mutex_init(&self->memory_lock, NULL);
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->released, NULL);

  status = mc_vk_start_batches(self);
  if (status == megcoreSuccess) status = mc_vk_start_memory(self);
  if (status == megcoreSuccess) status = mc_vk_start_modules(self);
  if (status == megcoreSuccess) status = mc_vk_start_strided(self);
  if (status != megcoreSuccess) {
    mc_vk_close(self);
    return status;
  }
  report_limits(self, limits);
  *device = self;
  return megcoreSuccess;
}

void mc_vk_close(void* device) {
  mc_vk_device* self = device;
  mc_vk_stop_batches(self);
  if (self->strided != NULL) mc_vk_unload_module(self, self->strided);
  vkDestroyPipelineLayout(self->handle, self->layout, NULL);
  if (self->scratch != NULL) mc_vk_free(self, self->scratch, MC_VK_SCRATCH_BYTES);
  if (!self->is_lent) vkDestroyDevice(self->handle, NULL);
  pthread_cond_destroy(&self->released);
  pthread_mutex_destroy(&self->lock);
  pthread_mutex_destroy(&self->memory_lock);
  free(self);
}

megcoreStatus_t mc_vk_describe(void* device, megcoreBackendProperties_t* properties) {
  mc_vk_device* self = device;
  snprintf(properties->name, sizeof properties->name, "%.127s", self->properties.deviceName);
  mc_vk_measure_memory(self, &properties->freeBytes, &properties->totalBytes);
  return megcoreSuccess;
}
