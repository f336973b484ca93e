// A driver call that waits holds up no unrelated call. A lock held across it would hang the test.
#include <gtest/gtest.h>
#include <megcore_cuda.h>

#include <array>
#include <functional>
#include <thread>

#include "tests/runtimes/cuda/api.h"

#define EXPECT_OK(call) EXPECT_EQ((call), megcoreSuccess) << megcoreGetLastError()

namespace {

namespace standin = cuda_standin;

class CudaStalls : public testing::Test {
 protected:
  void SetUp() override { EXPECT_OK(megcoreOpenDevice(&gpu, "cuda:0")); }

  void TearDown() override {
    EXPECT_OK(megcoreDestroyDeviceHandle(gpu));
    EXPECT_EQ(standin::takeViolations(), "");
  }

  megcoreDeviceHandle_t gpu = nullptr;
};

void whileStalledIn(const char* symbol, const std::function<void()>& slow,
                    const std::function<void()>& meanwhile) {
  standin::hold(symbol);
  std::thread thread(slow);
  standin::awaitHeld(symbol);
  meanwhile();
  standin::resume(symbol);
  thread.join();
}

TEST_F(CudaStalls, AFullStreamDoesNotStopTheHandleThatItWaitsFor) {
  megcoreComputingHandle_t producer = nullptr;
  megcoreComputingHandle_t consumer = nullptr;
  cudaStream_t stream = nullptr;
  megcoreEvent_t event = nullptr;
  EXPECT_OK(megcoreCreateComputingHandle(&producer, gpu));
  EXPECT_OK(megcoreCreateComputingHandle(&consumer, gpu));
  EXPECT_OK(megcoreGetCUDAStream(producer, &stream));
  standin::pause(stream, true);
  EXPECT_OK(megcoreRecordEvent(producer, &event, 0));
  whileStalledIn(
      "cuStreamWaitEvent", [&] { EXPECT_OK(megcoreWaitEvent(consumer, event)); },
      [&] {
        EXPECT_EQ(megcoreSynchronizeEvent(event, 0), megcoreNotReady);
        standin::pause(stream, false);
        EXPECT_OK(megcoreSynchronize(producer));
      });
  EXPECT_OK(megcoreSynchronize(consumer));
  EXPECT_OK(megcoreDestroyEvent(event));
  for (auto handle : {producer, consumer}) EXPECT_OK(megcoreDestroyComputingHandle(handle));
}

TEST_F(CudaStalls, ASlowRegistrationDoesNotStopAnotherBackends) {
  alignas(65536) static std::array<char, 65536> forGpu;
  alignas(65536) static std::array<char, 65536> forSim;
  megcoreDeviceHandle_t sim = nullptr;
  EXPECT_OK(megcoreOpenDevice(&sim, "sim:0"));
  whileStalledIn(
      "cuMemHostRegister_v2",
      [&] { EXPECT_OK(megcoreRegisterHostMemory(gpu, forGpu.data(), forGpu.size(), 0)); },
      [&] {
        EXPECT_OK(megcoreRegisterHostMemory(sim, forSim.data(), forSim.size(), 0));
        EXPECT_OK(megcoreUnregisterHostMemory(sim, forSim.data()));
      });
  EXPECT_OK(megcoreUnregisterHostMemory(gpu, forGpu.data()));
  EXPECT_OK(megcoreDestroyDeviceHandle(sim));
}

}  // namespace
