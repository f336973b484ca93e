// Fills one buffer in two submissions, with a barrier between them only if the argument is
// "ordered". Without it the validation layer must object, which shows that it is watching.
#include <cstring>

#include "tests/runtimes/vulkan/raw_commands.h"

int main(int argc, char** argv) {
  megcoreDeviceHandle_t device;
  void* memory;
  megcoreVulkanBuffer_t buffer;
  if (argc != 2 || megcoreOpenDevice(&device, "vulkan") || megcoreMalloc(device, &memory, 64) ||
      megcoreGetVulkanBuffer(device, memory, &buffer)) {
    return 2;
  }
  {
    RawCommands first(device), second(device);
    vkCmdFillBuffer(first.begin(), buffer.buffer, buffer.offset, 64, 1);
    VkCommandBuffer commands = second.begin();
    if (strcmp(argv[1], "ordered") == 0) second.barrier(VK_PIPELINE_STAGE_TRANSFER_BIT);
    vkCmdFillBuffer(commands, buffer.buffer, buffer.offset, 64, 2);
    first.submit();
    second.submit();
    first.wait();
    second.wait();
  }
  return megcoreFree(device, memory) || megcoreDestroyDeviceHandle(device);
}
