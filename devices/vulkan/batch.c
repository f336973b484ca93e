#include "devices/vulkan/batch.h"

#include <stdlib.h>

enum { SPARE_BATCHES = 16 };

megcoreStatus_t mc_vk_start_batches(mc_vk_device* device) {
  const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0};
  VkSemaphore timeline;
  const VkResult result = vkCreateSemaphore(device->handle, &info, NULL, &timeline);
  if (result == VK_SUCCESS) device->timeline = timeline;
  return mc_vk_check(result, "vkCreateSemaphore");
}

static mc_vk_batch* take_oldest(mc_vk_device* device) {
  mc_vk_batch* batch = device->oldest;
  device->oldest = batch->next;
  --device->batches;
  return batch;
}

void mc_vk_stop_batches(mc_vk_device* device) {
  while (device->oldest != NULL) mc_vk_destroy_batch(device, take_oldest(device));
  vkDestroySemaphore(device->handle, device->timeline, NULL);
}

/* Returns null if none has finished. */
static mc_vk_batch* take_finished(mc_vk_device* device) {
  while (device->oldest != NULL && mc_vk_poll(device, device->oldest->serial) == VK_SUCCESS) {
    mc_vk_batch* batch = take_oldest(device);
    /* Those that are still in flight are not spare, however many they are. */
    const bool is_surplus =
        device->batches >= SPARE_BATCHES && device->oldest->serial <= device->finished;
    if (!is_surplus && vkResetCommandPool(device->handle, batch->pool, 0) == VK_SUCCESS)
      return batch;
    mc_vk_destroy_batch(device, batch);
  }
  return NULL;
}

static VkResult create_commands(mc_vk_device* device, mc_vk_batch* batch) {
  const VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                        .queueFamilyIndex = device->context.queueFamily};
  VkCommandPool pool;
  const VkResult result = vkCreateCommandPool(device->handle, &info, NULL, &pool);
  if (result != VK_SUCCESS) return result;
  batch->pool = pool;
  const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, NULL,
                                           pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  return vkAllocateCommandBuffers(device->handle, &one, &batch->commands);
}

megcoreStatus_t mc_vk_open_batch(mc_vk_device* device, bool is_reused, mc_vk_batch** batch) {
  mc_vk_batch* self = take_finished(device);
  if (self == NULL) self = calloc(1, sizeof *self);
  if (self == NULL) return mc_vk_out_of_host_memory();
  VkResult result = self->pool != VK_NULL_HANDLE ? VK_SUCCESS : create_commands(device, self);
  const VkCommandBufferBeginInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
      .flags = is_reused ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                         : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  if (result == VK_SUCCESS) result = vkBeginCommandBuffer(self->commands, &info);
  if (result == VK_SUCCESS) {
    *self =
        (mc_vk_batch){NULL, self->pool, self->commands, .is_open = true, .is_reused = is_reused};
    *batch = self;
  } else {
    mc_vk_destroy_batch(device, self);
  }
  return mc_vk_check(result, "beginning a command buffer");
}

static void make_visible(VkCommandBuffer commands, VkPipelineStageFlags to) {
  const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                   VK_ACCESS_MEMORY_WRITE_BIT,
                                   VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, to, 0, 1, &barrier, 0, NULL, 0,
                       NULL);
}

void mc_vk_barrier(VkCommandBuffer commands) {
  make_visible(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
}

VkResult mc_vk_close_batch(mc_vk_batch* batch) {
  if (!batch->is_open) return VK_SUCCESS;
  batch->is_open = false;
  make_visible(batch->commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT);
  return vkEndCommandBuffer(batch->commands);
}

void mc_vk_destroy_batch(mc_vk_device* device, mc_vk_batch* batch) {
  vkDestroyCommandPool(device->handle, batch->pool, NULL);
  free(batch);
}

VkResult mc_vk_submit(mc_vk_device* device, mc_vk_batch* batch) {
  const uint64_t serial = device->submitted + 1;
  const VkTimelineSemaphoreSubmitInfo values = {
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &serial};
  const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .pNext = &values,
                             .commandBufferCount = 1,
                             .pCommandBuffers = &batch->commands,
                             .signalSemaphoreCount = 1,
                             .pSignalSemaphores = &device->timeline};
  VkResult result = mc_vk_watch(device, mc_vk_close_batch(batch));
  if (result == VK_SUCCESS) result = vkQueueSubmit(device->context.queue, 1, &info, VK_NULL_HANDLE);
  if (result == VK_SUCCESS) device->submitted = serial;
  if (!batch->is_reused) {
    batch->serial = device->submitted;
    *(device->oldest == NULL ? &device->oldest : &device->newest->next) = batch;
    device->newest = batch;
    ++device->batches;
  }
  return mc_vk_watch(device, result);
}

VkResult mc_vk_poll(mc_vk_device* device, uint64_t serial) {
  VkResult result = VK_SUCCESS;
  if (serial > device->finished) {
    uint64_t value = 0;
    result = vkGetSemaphoreCounterValue(device->handle, device->timeline, &value);
    /* Some drivers tell of a lost device by a value that was never submitted. */
    if (result == VK_SUCCESS && value > device->submitted) result = VK_ERROR_DEVICE_LOST;
    if (result == VK_SUCCESS) device->finished = mc_vk_max(device->finished, value);
    if (result == VK_SUCCESS && value < serial) result = VK_NOT_READY;
  }
  return mc_vk_watch(device, result);
}

VkResult mc_vk_wait(mc_vk_device* device, uint64_t serial) {
  VkResult result = VK_SUCCESS;
  if (serial > device->finished) {
    const VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                      .semaphoreCount = 1,
                                      .pSemaphores = &device->timeline,
                                      .pValues = &serial};
    pthread_mutex_unlock(&device->lock);
    result = vkWaitSemaphores(device->handle, &info, UINT64_MAX);
    pthread_mutex_lock(&device->lock);
    /* A wait may succeed because the device is lost, so the value is read too. */
    if (result == VK_SUCCESS) result = mc_vk_poll(device, serial);
    if (result == VK_NOT_READY) result = VK_ERROR_DEVICE_LOST;
    /* Vulkan counts the work as over then, too. */
    if (result == VK_ERROR_DEVICE_LOST) device->finished = mc_vk_max(device->finished, serial);
  }
  return mc_vk_watch(device, result);
}
