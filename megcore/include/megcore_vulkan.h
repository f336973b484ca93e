/* Mixing megcore with Vulkan calls. Header-only, and valid as C11 and C++14. The Vulkan objects
 * that these calls give are borrowed, and last as long as the device handle or the allocation. */
#ifndef MEGCORE_VULKAN_H_
#define MEGCORE_VULKAN_H_

#include <stdio.h>

#include "megcore.h"
#include "megcore_vulkan_table.h"

/* Not for users. Finds the plugin's table, or fails with `refusal` unless the caller's arguments
 * are `valid`. */
static inline megcoreStatus_t megcoreDetailGetVulkan(megcoreDeviceHandle_t device, int valid,
                                                     const char* refusal,
                                                     const megcoreVulkanTable_t** table,
                                                     void** opened) {
  megcoreExtension_t extension = {NULL, NULL, NULL};
  const megcoreStatus_t status =
      valid ? megcoreGetExtension("vulkan.interop", device, NULL, &extension)
            : megcoreSetLastError(megcoreErrorInvalidArgument, refusal);
  *table = (const megcoreVulkanTable_t*)extension.table;
  *opened = extension.device;
  return status;
}

/* The instance, the device and the queue that megcore uses. Submit to that queue only inside
 * megcoreUseVulkanQueue. */
static inline megcoreStatus_t megcoreGetVulkanContext(megcoreDeviceHandle_t device,
                                                      megcoreVulkanContext_t* context) {
  const megcoreVulkanTable_t* table;
  void* opened;
  const megcoreStatus_t status = megcoreDetailGetVulkan(
      device, device && context, "megcoreGetVulkanContext: an argument is null", &table, &opened);
  if (table) *context = *table->getContext(opened);
  return status;
}

/* Opens a device on the caller's own instance, device and queue. They must outlive its handles,
 * events, modules and memory; `context` itself need not. Refused while the same hardware is open on
 * another VkDevice or queue. */
static inline megcoreStatus_t megcoreOpenVulkanDevice(megcoreDeviceHandle_t* device,
                                                      const megcoreVulkanContext_t* context) {
  const megcoreVulkanTable_t* table;
  void* opened;
  megcoreStatus_t status = megcoreDetailGetVulkan(
      NULL, device && context, "megcoreOpenVulkanDevice: an argument is null", &table, &opened);
  if (!table) return status;
  char text[192];
  int ordinal = 0;
  const char* fault = table->offerContext(context, &ordinal);
  if (!fault) {
    megcoreDeviceHandle_t handle = NULL;
    snprintf(text, sizeof text, "vulkan:%d", ordinal);
    status = megcoreOpenDevice(&handle, text);
    table->offerContext(NULL, NULL);
    if (status != megcoreSuccess) return status;
    megcoreVulkanContext_t actual = *context;
    megcoreGetVulkanContext(handle, &actual);
    if (actual.device == context->device && actual.queue == context->queue) {
      *device = handle;
      return megcoreSuccess;
    }
    megcoreDestroyDeviceHandle(handle);
    fault = "is not the one that the device is open on; release its handles and memory first";
  }
  snprintf(text, sizeof text, "megcoreOpenVulkanDevice: the context %s", fault);
  return megcoreSetLastError(megcoreErrorInvalidArgument, text);
}

/* Calls `function` while no other thread uses the device's VkQueue, as Vulkan requires of whoever
 * submits to it or waits for it. The function must make no megcore call, and must not throw. */
static inline megcoreStatus_t megcoreUseVulkanQueue(megcoreDeviceHandle_t device,
                                                    void (*function)(VkQueue queue, void* user),
                                                    void* user) {
  const megcoreVulkanTable_t* table;
  void* opened;
  const megcoreStatus_t status = megcoreDetailGetVulkan(
      device, device && function, "megcoreUseVulkanQueue: an argument is null", &table, &opened);
  if (table) table->useQueue(opened, function, user);
  return status;
}

/* The buffer behind an address of device or pinned memory. */
static inline megcoreStatus_t megcoreGetVulkanBuffer(megcoreDeviceHandle_t device,
                                                     const void* address,
                                                     megcoreVulkanBuffer_t* buffer) {
  const megcoreVulkanTable_t* table;
  void* opened;
  megcoreStatus_t status = megcoreDetailGetVulkan(
      device, device && buffer, "megcoreGetVulkanBuffer: an argument is null", &table, &opened);
  if (!table) return status;
  megcoreNativeMemory_t native;
  status = megcoreGetNativeMemory(device, address, &native);
  if (status == megcoreSuccess) *buffer = table->getBuffer(opened, native);
  return status;
}

/* For the function of a megcoreLaunchKernel. Gives a command buffer to record into until the
 * function returns, whose commands then run in the handle's order, with barriers before and after
 * them. `buffers` gets an entry for each of the kernel's ranges, which is zero for an empty one. */
static inline megcoreStatus_t megcoreGetVulkanCommands(const megcoreKernelContext_t* context,
                                                       VkCommandBuffer* commands,
                                                       megcoreVulkanBuffer_t* buffers) {
  const megcoreVulkanTable_t* table;
  void* opened;
  megcoreStatus_t status =
      megcoreDetailGetVulkan(NULL, context && commands && (buffers || !context->rangeCount),
                             "megcoreGetVulkanCommands: an argument is null", &table, &opened);
  if (!table) return status;
  status = table->getCommands(commands, &opened);
  for (size_t i = 0; status == megcoreSuccess && i < context->rangeCount; ++i)
    buffers[i] = table->getBuffer(opened, context->ranges[i].native);
  return status;
}

#endif /* MEGCORE_VULKAN_H_ */
