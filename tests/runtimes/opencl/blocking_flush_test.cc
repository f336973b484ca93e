// Threads on a runtime whose clFlush blocks, which Oclgrind cannot show. Needs two devices.
#include "tests/runtimes/opencl/blocking_flush.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <gtest/gtest.h>
#include <megcore_opencl.h>
#include <unistd.h>

#include <thread>
#include <vector>

#define ASSERT_OK(call) ASSERT_EQ((call), megcoreSuccess) << megcoreGetLastError()
#define EXPECT_OK(call) EXPECT_EQ((call), megcoreSuccess) << megcoreGetLastError()

namespace {

constexpr unsigned kHangSeconds = 100;

class TwoHandles : public testing::Test {
 protected:
  void open(const char* spec, megcoreSupport_t hostFunctions) {
    alarm(kHangSeconds);
    ASSERT_OK(megcoreOpenDevice(&device, spec));
    ASSERT_OK(megcoreCreateComputingHandle(&first, device));
    ASSERT_OK(megcoreCreateComputingHandle(&second, device));
    megcoreSupport_t support = megcoreSupportAbsent;
    ASSERT_OK(megcoreGetFeatureSupport(device, megcoreFeatureHostFunctions, &support));
    ASSERT_EQ(support, hostFunctions);
  }

  void TearDown() override {
    for (megcoreEvent_t event : events) EXPECT_OK(megcoreDestroyEvent(event));
    EXPECT_OK(megcoreDestroyComputingHandle(first));
    EXPECT_OK(megcoreDestroyComputingHandle(second));
    EXPECT_OK(megcoreDestroyDeviceHandle(device));
    alarm(0);
  }

  megcoreEvent_t record(megcoreComputingHandle_t on) {
    EXPECT_OK(megcoreRecordEvent(on, &events.emplace_back(), 0));
    return events.back();
  }

  // Holds the handle's queue from the OpenCL side until release().
  void hold(megcoreComputingHandle_t on) {
    cl_context context = nullptr;
    cl_command_queue queue = nullptr;
    EXPECT_OK(megcoreGetOpenCLContext(device, &context, nullptr));
    EXPECT_OK(megcoreGetOpenCLQueue(on, &queue));
    gate = clCreateUserEvent(context, nullptr);
    EXPECT_EQ(clEnqueueBarrierWithWaitList(queue, 1, &gate, nullptr), CL_SUCCESS);
  }

  void release() {
    EXPECT_EQ(clSetUserEventStatus(gate, CL_COMPLETE), CL_SUCCESS);
    clReleaseEvent(gate);
  }

  void shareBetweenThreads();
  void passWork(megcoreComputingHandle_t from, megcoreComputingHandle_t to, int round);

  megcoreDeviceHandle_t device = nullptr;
  megcoreComputingHandle_t first = nullptr;
  megcoreComputingHandle_t second = nullptr;
  std::vector<megcoreEvent_t> events;
  cl_event gate = nullptr;
};

// The plugin finds out when it opens the device.
class FlushBlocks : public TwoHandles {
  void SetUp() override {
    mc_set_flush_blocks(true);
    open("opencl:0", megcoreSupportEmulated);
  }
};

// It does not find out, as with a driver whose flush waits only under load.
class FlushBlocksLater : public TwoHandles {
  void SetUp() override {
    mc_set_flush_blocks(false);
    open("opencl:1", megcoreSupportNative);
    mc_set_flush_blocks(true);
  }
};

struct Parcel {
  megcoreDeviceHandle_t device;
  void* memory;
  int* pinned;
  int seen;
};

megcoreStatus_t readAndFree(void* user, megcoreStatus_t /*soFar*/) {
  auto* parcel = static_cast<Parcel*>(user);
  parcel->seen = *parcel->pinned;
  return megcoreFree(parcel->device, parcel->memory);
}

// Reaches each slot that the core calls under a lock.
void TwoHandles::passWork(megcoreComputingHandle_t from, megcoreComputingHandle_t to, int round) {
  Parcel parcel{device, nullptr, nullptr, -1};
  ASSERT_OK(megcoreMalloc(device, &parcel.memory, sizeof round));
  ASSERT_OK(megcoreMallocHost(device, reinterpret_cast<void**>(&parcel.pinned), sizeof round));
  megcoreEvent_t filled = nullptr;
  megcoreEvent_t done = nullptr;
  EXPECT_OK(megcoreFill(from, parcel.memory, &round, sizeof round, sizeof round));
  EXPECT_OK(megcoreRecordEvent(from, &filled, round % 2 != 0 ? megcoreEventTiming : 0));
  EXPECT_OK(megcoreWaitEvent(to, filled));
  EXPECT_OK(megcoreMemcpy(to, parcel.pinned, parcel.memory, sizeof round, megcoreMemcpyDefault));
  EXPECT_OK(megcoreDispatch(to, readAndFree, &parcel));
  EXPECT_OK(megcoreRecordEvent(to, &done, 0));
  EXPECT_OK(megcoreSynchronizeEvent(done, -1));
  EXPECT_EQ(parcel.seen, round);
  EXPECT_OK(megcoreDestroyEvent(filled));
  EXPECT_OK(megcoreDestroyEvent(done));
  EXPECT_OK(megcoreFree(device, parcel.pinned));
}

void TwoHandles::shareBetweenThreads() {
  const auto work = [this](megcoreComputingHandle_t from, megcoreComputingHandle_t to) {
    for (int round = 0; round < 100; ++round) passWork(from, to, round);
  };
  std::thread threads[] = {std::thread(work, first, second), std::thread(work, second, first),
                           std::thread(work, first, second), std::thread(work, first, first)};
  for (std::thread& thread : threads) thread.join();
}

TEST_F(FlushBlocks, ThreadsShareHandles) {
  shareBetweenThreads();
}

TEST_F(FlushBlocksLater, ThreadsShareHandles) {
  shareBetweenThreads();
}

void awaitBlockedFlush() {
  while (mc_blocked_flushes() == 0) std::this_thread::yield();
}

TEST_F(FlushBlocks, ABlockedRecordHoldsUpNoEarlierEvent) {
  const auto nothing = [](const megcoreKernelContext_t*) { return megcoreSuccess; };
  const megcoreKernel_t kernel{sizeof kernel, nothing};
  EXPECT_OK(megcoreLaunchKernel(first, &kernel));
  megcoreEvent_t earlier = record(first);
  hold(first);
  std::thread recorder([this] { record(first); });
  awaitBlockedFlush();
  EXPECT_OK(megcoreWaitEvent(second, earlier));
  EXPECT_OK(megcoreSynchronizeEvent(earlier, 0));
  EXPECT_EQ(mc_blocked_flushes(), 1);
  release();
  recorder.join();
}

// If this blocked, it would do so with the other handle's marks locked.
TEST_F(FlushBlocks, AHeldHandleTakesAWaitWithoutBlocking) {
  cl_command_queue exposed = nullptr;  // so that megcore cannot take the handle for idle
  EXPECT_OK(megcoreGetOpenCLQueue(first, &exposed));
  megcoreEvent_t event = record(first);
  hold(second);
  EXPECT_OK(megcoreWaitEvent(second, event));
  release();
  EXPECT_OK(megcoreSynchronize(second));
}

TEST_F(FlushBlocksLater, AHostFunctionRunsWhileItsSubmitterIsInTheFlush) {
  bool ran = false;
  const auto function = [](void* flag, megcoreStatus_t soFar) {
    awaitBlockedFlush();
    *static_cast<bool*>(flag) = true;
    return soFar;
  };
  EXPECT_OK(megcoreDispatch(first, function, &ran));
  EXPECT_OK(megcoreSynchronize(first));
  EXPECT_TRUE(ran);
}

}  // namespace
