// megcore_vulkan.h: borrowing megcore's objects, and lending it the program's.
#include "tests/runtimes/vulkan/fixture.h"
#include "tests/runtimes/vulkan/raw_commands.h"

namespace {

TEST_F(Vulkan, TheProgramSubmitsToOurQueueWithOurBuffers) {
  uint8_t* memory = deviceMemory(64);
  uint8_t* pinned = pinnedMemory(64);
  *pinned = 1, pinned[8] = 7;
  megcoreVulkanBuffer_t base, dst, src;
  OK(megcoreGetVulkanBuffer(device, memory, &base));
  OK(megcoreGetVulkanBuffer(device, memory + 20, &dst));
  OK(megcoreGetVulkanBuffer(device, pinned + 8, &src));
  EXPECT_EQ(dst.address, base.address + 20);
  RawCommands raw(device);
  const VkBufferCopy region = {src.offset, dst.offset, 1};
  vkCmdCopyBuffer(raw.begin(), src.buffer, dst.buffer, 1, &region);
  raw.barrier(VK_PIPELINE_STAGE_ALL_COMMANDS_BIT);
  raw.submit();
  OK(megcoreMemcpy(computing, pinned, memory + 20, 1, megcoreMemcpyDefault));
  OK(megcoreSynchronize(computing));
  EXPECT_EQ(*pinned, 7);
  raw.wait();
}

megcoreStatus_t fill_with_ones(const megcoreKernelContext_t* context) {
  VkCommandBuffer commands;
  megcoreVulkanBuffer_t range;
  const megcoreStatus_t status = megcoreGetVulkanCommands(context, &commands, &range);
  if (status != megcoreSuccess) return status;
  vkCmdFillBuffer(commands, range.buffer, range.offset, context->ranges[0].sizeInBytes, 0x01010101);
  return megcoreSuccess;
}

TEST_F(Vulkan, AKernelsOwnCommandsRunInTheHandlesOrderAndInAGraph) {
  uint8_t* memory = deviceMemory(12);
  const megcoreRange_t range = {memory + 4, 8, megcoreAccessWrite};
  const megcoreKernel_t kernel = {sizeof kernel, fill_with_ones, nullptr, 0, &range, 1};
  const auto submit = [&](megcoreComputingHandle_t on) {
    OK(megcoreMemset(on, memory, 0, 12));
    OK(megcoreLaunchKernel(on, &kernel));
    OK(megcoreMemset(on, memory + 8, 2, 4));
  };
  const Bytes expected = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2};
  Gate gate(computing);
  submit(computing);
  gate.open();
  EXPECT_EQ(download(memory, 12), expected);

  megcoreComputingHandle_t recorder;
  megcoreCommandList_t list;
  OK(megcoreBeginCommandList(&recorder, device));
  submit(recorder);
  OK(megcoreEndCommandList(recorder, &list));
  OK(megcoreMakeGraph(list));
  for (int run = 0; run < 2; ++run) {
    OK(megcoreMemset(computing, memory, 9, 12));
    OK(megcoreRunCommandList(computing, list));
    EXPECT_EQ(download(memory, 12), expected);
  }
  OK(megcoreDestroyCommandList(list));
}

TEST_F(Vulkan, MistakenCallsAreRefused) {
  megcoreVulkanContext_t context;
  megcoreVulkanBuffer_t buffer;
  VkCommandBuffer commands;
  const megcoreKernelContext_t outside = {sizeof outside};
  EXPECT_TRUE(fails(megcoreGetVulkanCommands(&outside, &commands, nullptr),
                    megcoreErrorNotPermitted, "megcoreLaunchKernel"));
  EXPECT_TRUE(
      fails(megcoreGetVulkanContext(nullptr, &context), megcoreErrorInvalidArgument, "null"));
  EXPECT_EQ(megcoreGetVulkanBuffer(device, &context, &buffer), megcoreErrorInvalidArgument);
  megcoreDeviceHandle_t cpu;
  OK(megcoreOpenDevice(&cpu, "cpu"));
  EXPECT_NE(megcoreGetVulkanContext(cpu, &context), megcoreSuccess);
  OK(megcoreDestroyDeviceHandle(cpu));

  OK(megcoreGetVulkanContext(device, &context));
  const megcoreNativeQueue_t native = {context.device, context.queue};
  megcoreComputingHandle_t wrapped;
  EXPECT_TRUE(fails(megcoreCreateComputingHandleWithNativeQueue(&wrapped, device, 0, &native),
                    megcoreErrorInvalidArgument, "megcoreOpenVulkanDevice"));
}

// The program's own Vulkan 1.2, with no feature but the two that megcore needs.
class Lending : public Vulkan {
 protected:
  void SetUp() override {
    Vulkan::SetUp();
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO};
    application.apiVersion = VK_API_VERSION_1_2;
    const VkInstanceCreateInfo instance = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0,
                                           &application};
    ASSERT_EQ(vkCreateInstance(&instance, nullptr, &own.instance), VK_SUCCESS);
    uint32_t count = 0;
    ASSERT_EQ(vkEnumeratePhysicalDevices(own.instance, &count, nullptr), VK_SUCCESS);
    ASSERT_EQ(count, 1U);
    ASSERT_EQ(vkEnumeratePhysicalDevices(own.instance, &count, &own.physicalDevice), VK_SUCCESS);
    v12.timelineSemaphore = v12.bufferDeviceAddress = VK_TRUE;
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, 0, 1, &priority};
    const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features, 0, 1, &queue};
    ASSERT_EQ(vkCreateDevice(own.physicalDevice, &info, nullptr, &own.device), VK_SUCCESS);
    vkGetDeviceQueue(own.device, 0, 0, &own.queue);
    own.features = &features;
  }

  // The validation layer objects if megcore has destroyed these, or left anything in them.
  void TearDown() override {
    close();
    EXPECT_EQ(vkQueueWaitIdle(own.queue), VK_SUCCESS);
    vkDestroyDevice(own.device, nullptr);
    vkDestroyInstance(own.instance, nullptr);
  }

  VkPhysicalDeviceVulkan12Features v12 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceFeatures2 features = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v12};
  megcoreVulkanContext_t own = {};
};

TEST_F(Lending, WorkRunsOnTheProgramsDeviceWithinItsFeatures) {
  close();
  OK(megcoreOpenVulkanDevice(&device, &own));
  megcoreVulkanContext_t context = {};
  OK(megcoreGetVulkanContext(device, &context));
  EXPECT_TRUE(context.instance == own.instance && context.device == own.device &&
              context.queue == own.queue);
  megcoreSupport_t support;
  OK(megcoreGetFeatureSupport(device, megcoreFeatureStridedCopies, &support));
  EXPECT_EQ(support, megcoreSupportEmulated);

  computing = newHandle();
  uint8_t* memory = deviceMemory(12);
  OK(megcoreUpload(computing, memory, "\1\2\3\4\5\6", 6));
  const megcoreStridedCopy_t transpose = {
      sizeof transpose, memory + 6, memory, megcoreMemcpyDefault, 1, 2, {2, 3}, {1, 2}, {3, 1}};
  OK(megcoreCopyStrided(computing, &transpose));
  EXPECT_EQ(download(memory + 6, 6), (Bytes{1, 4, 2, 5, 3, 6}));

  close();
  OK(megcoreOpenDevice(&device, "vulkan"));
  OK(megcoreGetVulkanContext(device, &context));
  EXPECT_NE(context.device, own.device);
}

TEST_F(Lending, AContextThatCannotBeUsedIsRefused) {
  const auto refuses = [](const megcoreVulkanContext_t& context, const char* words) {
    megcoreDeviceHandle_t lent = nullptr;
    return fails(megcoreOpenVulkanDevice(&lent, &context), megcoreErrorInvalidArgument, words);
  };
  EXPECT_TRUE(refuses(own, "is open on"));
  close();
  EXPECT_TRUE(refuses({}, "null"));
  own.queueFamily = 9;
  EXPECT_TRUE(refuses(own, "queueFamily"));
  v12.bufferDeviceAddress = VK_FALSE;
  EXPECT_TRUE(refuses(own, "bufferDeviceAddress"));
}

}  // namespace
