// What runs on a CUDA handle after a fault of the device, or a failure on the host.
#include <atomic>
#include <thread>

#include "tests/unit/cuda_fixture.h"

namespace {

struct Report {
  std::atomic<bool> started{false};
  std::vector<megcoreStatus_t> seen;
};

megcoreStatus_t reportSlowly(void* user, megcoreStatus_t soFar) {
  auto* report = static_cast<Report*>(user);
  report->started = true;
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  report->seen.push_back(soFar);
  return megcoreSuccess;
}

TEST_F(Cuda, HostFunctionsRunAfterAFault) {
  const Gpu healthy(1);
  const Gpu gpu(0);
  Report report;
  megcoreEvent_t event = nullptr;
  standin::pause(gpu.stream(), true);
  standin::enqueueFault(gpu.stream(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_OK(megcoreDispatch(gpu.computing, reportSlowly, &report));
  EXPECT_OK(megcoreRecordEvent(gpu.computing, &event, 0));
  standin::pause(gpu.stream(), false);
  while (!report.started) std::this_thread::sleep_for(std::chrono::microseconds(100));

  // The driver fails this wait at once, while the function is still running.
  EXPECT_EQ(megcoreSynchronizeEvent(event, -1), megcoreErrorDeviceLost);
  EXPECT_EQ(report.seen.size(), 1U);
  EXPECT_OK(megcoreDestroyEvent(event));

  // From now on the driver takes neither callbacks nor events.
  EXPECT_OK(megcoreDispatch(gpu.computing, reportSlowly, &report));
  event = nullptr;
  EXPECT_OK(megcoreRecordEvent(gpu.computing, &event, 0));
  EXPECT_EQ(megcoreSynchronizeEvent(event, -1), megcoreErrorDeviceLost);
  EXPECT_OK(megcoreDestroyEvent(event));
  EXPECT_EQ(megcoreSynchronize(gpu.computing), megcoreErrorDeviceLost);
  void* memory = nullptr;
  EXPECT_EQ(megcoreMalloc(gpu.device, &memory, kSize), megcoreErrorDeviceLost);
  EXPECT_TRUE(lastErrorHas("CUDA_ERROR_ILLEGAL_ADDRESS (700)"));
  EXPECT_EQ(report.seen, std::vector<megcoreStatus_t>(2, megcoreErrorDeviceLost));
  EXPECT_OK(megcoreSynchronize(healthy.computing));
}

TEST_F(Cuda, AFaultEndsAValueWait) {
  const Gpu gpu(0);
  EXPECT_OK(megcoreWriteValue(gpu.computing, gpu.memory, 0));
  standin::pause(gpu.stream(), true);
  standin::enqueueFault(gpu.stream(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_OK(megcoreWaitValue(gpu.computing, gpu.memory, 1, megcoreWaitEqual));
  standin::pause(gpu.stream(), false);
  EXPECT_EQ(megcoreSynchronize(gpu.computing), megcoreErrorDeviceLost);
}

TEST_F(Cuda, AFailureSkipsWorkOnTheHostUnlessTheStreamMayAnnounceIt) {
  const auto fail = [](void*, megcoreStatus_t) { return megcoreErrorInternalError; };
  for (const bool announces : {true, false}) {
    const Gpu gpu(0);
    void* pinned = nullptr;
    EXPECT_OK(megcoreMallocHost(gpu.device, &pinned, 1));
    *static_cast<char*>(pinned) = 0;
    standin::pause(gpu.stream(), true);
    EXPECT_OK(megcoreDispatch(gpu.computing, fail, nullptr));
    EXPECT_OK(megcoreMemset(gpu.computing, pinned, 7, 1));
    if (announces) {
      EXPECT_OK(megcoreWriteValue(gpu.computing, gpu.memory, 1));
    }
    standin::pause(gpu.stream(), false);
    EXPECT_EQ(megcoreSynchronize(gpu.computing), megcoreErrorInternalError);
    EXPECT_EQ(*static_cast<char*>(pinned), announces ? 7 : 0);
    EXPECT_OK(megcoreFree(gpu.device, pinned));
  }
}

}  // namespace
