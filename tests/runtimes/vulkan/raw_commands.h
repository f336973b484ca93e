// A command buffer of the program's own, for the queue that megcore uses.
#ifndef MEGCORE_TESTS_RUNTIMES_VULKAN_RAW_COMMANDS_H_
#define MEGCORE_TESTS_RUNTIMES_VULKAN_RAW_COMMANDS_H_

#include <megcore_vulkan.h>

#include <cstdlib>

class RawCommands {
 public:
  explicit RawCommands(megcoreDeviceHandle_t device) : device_(device) {
    check(megcoreGetVulkanContext(device, &context_));
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0,
                                          context_.queueFamily};
    check(vkCreateCommandPool(context_.device, &pool, nullptr, &pool_));
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             nullptr, pool_, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    check(vkAllocateCommandBuffers(context_.device, &one, &commands_));
    const VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    check(vkCreateFence(context_.device, &fence, nullptr, &fence_));
  }
  RawCommands(const RawCommands&) = delete;

  ~RawCommands() {
    vkDestroyFence(context_.device, fence_, nullptr);
    vkDestroyCommandPool(context_.device, pool_, nullptr);
  }

  VkCommandBuffer begin() {
    check(vkResetCommandPool(context_.device, pool_, 0));
    const VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                           VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    check(vkBeginCommandBuffer(commands_, &info));
    return commands_;
  }

  // Puts the transfers so far before what `stage` does next.
  void barrier(VkPipelineStageFlags stage) {
    const VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                 VK_ACCESS_TRANSFER_WRITE_BIT,
                                 VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    vkCmdPipelineBarrier(commands_, VK_PIPELINE_STAGE_TRANSFER_BIT, stage, 0, 1, &all, 0, nullptr,
                         0, nullptr);
  }

  // For a caller that knows that megcore is idle.
  void submitUnlocked() {
    check(vkEndCommandBuffer(commands_));
    VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO};
    info.commandBufferCount = 1;
    info.pCommandBuffers = &commands_;
    check(vkQueueSubmit(context_.queue, 1, &info, fence_));
  }

  void submit() {
    check(megcoreUseVulkanQueue(
        device_, [](VkQueue, void* self) { static_cast<RawCommands*>(self)->submitUnlocked(); },
        this));
  }

  void wait() {
    check(vkWaitForFences(context_.device, 1, &fence_, VK_TRUE, UINT64_MAX));
    check(vkResetFences(context_.device, 1, &fence_));
  }

 private:
  static void check(int code) {
    if (code == 0) return;
    fprintf(stderr, "a raw call failed with %d\n", code);
    abort();
  }

  megcoreDeviceHandle_t device_;
  megcoreVulkanContext_t context_ = {};
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  VkFence fence_ = VK_NULL_HANDLE;
};

#endif
