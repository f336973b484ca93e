// A driver call that waits holds up no unrelated call. A lock held across it would hang the test.
#include <array>

#include "tests/unit/cuda_fixture.h"

namespace {

TEST_F(Cuda, AFullStreamDoesNotStopTheHandleThatItWaitsFor) {
  const Gpu producer(0);
  const Gpu consumer(0);
  megcoreEvent_t event = nullptr;
  standin::pause(producer.stream(), true);
  EXPECT_OK(megcoreRecordEvent(producer.computing, &event, 0));
  whileStalledIn(
      "cuStreamWaitEvent", [&] { EXPECT_OK(megcoreWaitEvent(consumer.computing, event)); },
      [&] {
        EXPECT_EQ(megcoreSynchronizeEvent(event, 0), megcoreNotReady);
        standin::pause(producer.stream(), false);
        EXPECT_OK(megcoreSynchronize(producer.computing));
      });
  EXPECT_OK(megcoreDestroyEvent(event));
}

TEST_F(Cuda, ASlowRegistrationDoesNotStopAnotherBackends) {
  alignas(65536) static std::array<char, 65536> forGpu;
  alignas(65536) static std::array<char, 65536> forSim;
  const Gpu gpu(0);
  megcoreDeviceHandle_t sim = nullptr;
  EXPECT_OK(megcoreOpenDevice(&sim, "sim:0"));
  whileStalledIn(
      "cuMemHostRegister_v2",
      [&] { EXPECT_OK(megcoreRegisterHostMemory(gpu.device, forGpu.data(), forGpu.size(), 0)); },
      [&] {
        EXPECT_OK(megcoreRegisterHostMemory(sim, forSim.data(), forSim.size(), 0));
        EXPECT_OK(megcoreUnregisterHostMemory(sim, forSim.data()));
      });
  EXPECT_OK(megcoreUnregisterHostMemory(gpu.device, forGpu.data()));
  EXPECT_OK(megcoreDestroyDeviceHandle(sim));
}

}  // namespace
