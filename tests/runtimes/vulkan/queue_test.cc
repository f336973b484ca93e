// Handles on one hardware queue, and a device that fails.
#include <atomic>
#include <chrono>
#include <thread>

#include "tests/runtimes/vulkan/fixture.h"

namespace {

TEST_F(Vulkan, AHeldHandleAndOneThatWaitsForItStopNoOther) {
  uint8_t* memory = deviceMemory(3);
  const auto held = newHandle(), follower = newHandle();
  Gate gate(held);
  megcoreEvent_t filled;
  OK(megcoreMemset(held, memory, 1, 3));
  OK(megcoreRecordEvent(held, &filled, 0));
  OK(megcoreWaitEvent(follower, filled));
  OK(megcoreMemset(follower, memory + 1, 2, 1));

  OK(megcoreMemset(computing, memory, 9, 3));
  EXPECT_EQ(download(memory, 3), Bytes(3, 9));
  EXPECT_EQ(megcoreSynchronizeEvent(filled, 0), megcoreNotReady);
  // Even another handle's host function may be what lets it go.
  const auto open = [](void* user, megcoreStatus_t) {
    return static_cast<Gate*>(user)->open(), megcoreSuccess;
  };
  OK(megcoreDispatch(computing, open, &gate));
  OK(megcoreSynchronize(follower));
  OK(megcoreSynchronize(computing));
  EXPECT_EQ(download(memory, 3), (Bytes{1, 2, 1}));
  OK(megcoreDestroyEvent(filled));
}

// The driver writes the byte meanwhile.
__attribute__((no_sanitize("thread"))) uint8_t peek(const volatile uint8_t* byte) {
  return *byte;
}

TEST_F(Vulkan, CommandsShareSubmissionsAndGoByThemselves) {
  uint8_t* memory = deviceMemory(400);
  uint8_t* pinned = pinnedMemory(400);
  const unsigned before = shim->count(SHIM_SUBMIT);
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < 100; ++i) OK(megcoreMemset(computing, memory + 4 * i, i, 400 - 4 * i));
  OK(megcoreMemcpy(computing, pinned, memory, 400, megcoreMemcpyDefault));
  while (peek(&pinned[399]) == 0) std::this_thread::yield();
  const auto periods = (std::chrono::steady_clock::now() - began) / std::chrono::microseconds(200);
  EXPECT_LE(shim->count(SHIM_SUBMIT) - before, 1 + periods);
  OK(megcoreSynchronize(computing));
  for (int i = 0; i < 400; ++i) EXPECT_EQ(pinned[i], i / 4);
}

TEST_F(Vulkan, AGraphIsOneCommandBufferThatIsRecordedOnce) {
  uint8_t* memory = deviceMemory(8);
  uint8_t* pinned = pinnedMemory(8);
  megcoreComputingHandle_t recorder;
  megcoreCommandList_t list;
  OK(megcoreBeginCommandList(&recorder, device));
  for (int i = 7; i > 0; --i)
    OK(megcoreMemcpy(recorder, memory + i, memory + i - 1, 1, megcoreMemcpyDefault));
  OK(megcoreMemset(recorder, memory, 5, 1));
  OK(megcoreMemcpy(recorder, pinned, memory, 8, megcoreMemcpyDefault));
  OK(megcoreEndCommandList(recorder, &list));
  OK(megcoreMakeGraph(list));
  OK(megcoreMemset(computing, memory, 0, 8));
  OK(megcoreSynchronize(computing));

  const unsigned submitted = shim->count(SHIM_SUBMIT), begun = shim->count(SHIM_BEGIN);
  for (int run = 0; run < 3; ++run) OK(megcoreRunCommandList(computing, list));
  OK(megcoreSynchronize(computing));
  EXPECT_EQ(shim->count(SHIM_SUBMIT) - submitted, 3U);
  EXPECT_EQ(shim->count(SHIM_BEGIN), begun);
  EXPECT_EQ(Bytes(pinned, pinned + 8), (Bytes{5, 5, 5, 0, 0, 0, 0, 0}));
  OK(megcoreDestroyCommandList(list));
}

// The shim's clock ticks every 4 ns, and wraps around between the two events.
TEST_F(Vulkan, TimesAllowForTheClocksPeriodAndWidth) {
  const auto nap = [](void*, megcoreStatus_t) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return megcoreSuccess;
  };
  megcoreEvent_t start, end;
  const auto began = std::chrono::steady_clock::now();
  OK(megcoreRecordEvent(computing, &start, megcoreEventTiming));
  OK(megcoreDispatch(computing, nap, nullptr));
  OK(megcoreRecordEvent(computing, &end, megcoreEventTiming));
  OK(megcoreSynchronize(computing));
  const std::chrono::nanoseconds outside = std::chrono::steady_clock::now() - began;
  int64_t nanoseconds = 0;
  OK(megcoreGetElapsedTime(start, end, &nanoseconds));
  EXPECT_GE(nanoseconds, 20000000);
  EXPECT_LE(nanoseconds, outside.count());
  OK(megcoreDestroyEvent(start));
  OK(megcoreDestroyEvent(end));
}

class Failure : public Vulkan {
 protected:
  void SetUp() override {
    if (getenv("VK_INSTANCE_LAYERS")) GTEST_SKIP() << "the layer takes a failed call for done";
    Vulkan::SetUp();
  }
};

TEST_F(Failure, ACommandThatCannotBeRecordedIsRefused) {
  uint8_t* memory = deviceMemory(4);
  shim->fail_once(SHIM_BEGIN, VK_ERROR_OUT_OF_HOST_MEMORY);
  EXPECT_TRUE(fails(megcoreMemset(computing, memory, 1, 4), megcoreErrorMemoryAllocation,
                    "out of host memory"));
  computing = newHandle();
  OK(megcoreMemset(computing, memory, 2, 4));
  EXPECT_EQ(download(memory, 4), Bytes(4, 2));
}

TEST_F(Failure, ASubmissionThatFailsLaterFailsOnlyItsHandle) {
  uint8_t* memory = deviceMemory(4);
  OK(megcoreMemset(computing, memory, 1, 4));
  OK(megcoreSynchronize(computing));
  const auto unlucky = newHandle();
  Gate gate(unlucky);
  OK(megcoreMemset(unlucky, memory, 2, 4));
  OK(megcoreDispatch(
      unlucky, [](void*, megcoreStatus_t) { return megcoreSuccess; }, nullptr));
  OK(megcoreMemset(unlucky, memory, 3, 4));
  shim->fail_once(SHIM_SUBMIT, VK_ERROR_OUT_OF_DEVICE_MEMORY);
  gate.open();
  EXPECT_TRUE(fails(megcoreSynchronize(unlucky), megcoreErrorMemoryAllocation, "device memory"));
  EXPECT_EQ(download(memory, 4), Bytes(4, 1));
}

TEST_F(Failure, AGpuThatIsFarBehindGetsItsCommandBuffersAgain) {
  uint8_t* memory = deviceMemory(4);
  const unsigned before = shim->count(SHIM_CREATE_POOL);
  std::vector<megcoreEvent_t> events(60);
  shim->lag(20);
  for (megcoreEvent_t& event : events) {
    OK(megcoreMemset(computing, memory, 1, 4));
    OK(megcoreRecordEvent(computing, &event, 0));
    OK(megcoreUseVulkanQueue(
        device, [](VkQueue queue, void*) { vkQueueWaitIdle(queue); }, nullptr));
  }
  shim->lag(0);
  EXPECT_EQ(shim->count(SHIM_CREATE_POOL) - before, 21U);
  for (megcoreEvent_t event : events) OK(megcoreDestroyEvent(event));
}

TEST_F(Failure, PollingEndsWhenAnotherHandleHasLostTheDevice) {
  uint8_t* memory = deviceMemory(8);
  megcoreEvent_t event;
  shim->lag(100);
  OK(megcoreMemset(computing, memory, 1, 4));
  OK(megcoreRecordEvent(computing, &event, 0));
  EXPECT_EQ(megcoreSynchronizeEvent(event, 0), megcoreNotReady);
  shim->fail_once(SHIM_SUBMIT, VK_ERROR_DEVICE_LOST);
  megcoreMemset(newHandle(), memory + 4, 2, 4);
  EXPECT_EQ(megcoreSynchronizeEvent(event, 0), megcoreErrorDeviceLost);
  shim->lag(0);
  OK(megcoreDestroyEvent(event));
}

// The driver tells of the loss once, in the call that is the parameter.
class LostDevice : public Failure, public testing::WithParamInterface<shim_call> {};

INSTANTIATE_TEST_SUITE_P(, LostDevice,
                         testing::Values(SHIM_SUBMIT, SHIM_WAIT, SHIM_READ_SEMAPHORE));

TEST_P(LostDevice, ReachesEveryHandleHangsNoneAndOpensAgain) {
  uint8_t* memory = deviceMemory(8);
  const auto held = newHandle(), follower = newHandle(), idle = newHandle();
  std::atomic<int> calls{0};
  const auto count = [](void* user, megcoreStatus_t) {
    return ++*static_cast<std::atomic<int>*>(user), megcoreSuccess;
  };
  Gate gate(held);
  megcoreEvent_t event;
  OK(megcoreMemset(held, memory, 1, 4));
  OK(megcoreDispatch(held, count, &calls));
  OK(megcoreRecordEvent(held, &event, megcoreEventTiming));
  OK(megcoreWaitEvent(follower, event));
  OK(megcoreDispatch(follower, count, &calls));

  shim->fail_once(GetParam(), VK_ERROR_DEVICE_LOST);
  megcoreMemset(computing, memory + 4, 2, 4);
  EXPECT_TRUE(fails(megcoreSynchronize(computing), megcoreErrorDeviceLost, "device is lost"));
  gate.open();
  EXPECT_EQ(megcoreSynchronizeEvent(event, -1), megcoreErrorDeviceLost);
  EXPECT_EQ(megcoreSynchronize(follower), megcoreErrorDeviceLost);
  EXPECT_EQ(megcoreSynchronize(held), megcoreErrorDeviceLost);
  EXPECT_EQ(calls, 2);
  uint8_t byte;
  EXPECT_EQ(megcoreMemcpy(idle, &byte, memory, 1, megcoreMemcpyDefault), megcoreErrorDeviceLost);
  EXPECT_EQ(megcoreSynchronize(idle), megcoreErrorDeviceLost);
  void* more;
  EXPECT_EQ(megcoreMalloc(device, &more, 4), megcoreErrorDeviceLost);
  OK(megcoreDestroyEvent(event));

  close();
  SetUp();
  memory = deviceMemory(4);
  OK(megcoreMemset(computing, memory, 3, 4));
  EXPECT_EQ(download(memory, 4), Bytes(4, 3));
}

}  // namespace
