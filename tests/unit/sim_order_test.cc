// Failures and frees that must follow waits through several queues of sim.
#include <gtest/gtest.h>
#include <megcore_sim.h>

#include <string>

#define OK(call) ASSERT_EQ(call, megcoreSuccess) << megcoreGetLastError()

namespace {

using Comp = megcoreComputingHandle_t;
constexpr size_t kSize = 1 << 20;

void order(Comp first, Comp second, int times = 1) {
  megcoreEvent_t event = nullptr;
  OK(megcoreRecordEvent(first, &event, 0));
  while (times-- > 0) OK(megcoreWaitEvent(second, event));
  OK(megcoreDestroyEvent(event));
}

TEST(SimOrder, AFailurePassesThroughHandlesThatWaitForEachOtherFarAhead) {
  for (int seed = 0; seed < 8; ++seed) {
    megcoreDeviceHandle_t device = nullptr;
    Comp handles[3] = {};
    auto& [source, middle, last] = handles;
    void* memory = nullptr;
    OK(megcoreOpenDevice(&device, ("sim,seed=" + std::to_string(seed)).c_str()));
    for (Comp& each : handles) OK(megcoreCreateComputingHandle(&each, device));
    OK(megcoreMalloc(device, &memory, 8));
    OK(megcoreSimInjectFailure(source, megcoreErrorBackend));
    OK(megcoreMemset(source, memory, 1, 8));
    order(source, middle);
    order(middle, last);
    order(last, middle, 300);
    for (Comp each : {last, middle, source})
      EXPECT_EQ(megcoreSynchronize(each), megcoreErrorBackend);
    for (Comp each : handles) OK(megcoreDestroyComputingHandle(each));
    OK(megcoreFree(device, memory));
    OK(megcoreDestroyDeviceHandle(device));
  }
}

TEST(SimOrder, TheCpusMemoryWaitsForADeviceThatItIsRegisteredFor) {
  megcoreDeviceHandle_t sim = nullptr, cpu = nullptr;
  Comp onSim = nullptr, onCpu = nullptr;
  megcorePool_t pool = nullptr;
  void *host = nullptr, *next = nullptr;
  OK(megcoreOpenDevice(&sim, "sim"));
  OK(megcoreOpenDevice(&cpu, "cpu"));
  OK(megcoreCreateComputingHandle(&onSim, sim));
  OK(megcoreCreateComputingHandle(&onCpu, cpu));
  OK(megcoreCreatePool(&pool, cpu));
  OK(megcoreMallocFromPool(onCpu, pool, &host, kSize));
  OK(megcoreRegisterHostMemory(sim, host, kSize, 0));
  OK(megcoreSimPause(onSim));
  OK(megcoreMemset(onSim, host, 7, kSize));

  EXPECT_EQ(megcoreSleepPool(pool, megcoreSleepKeepContents), megcoreErrorNotPermitted);
  OK(megcoreFree(cpu, host));
  OK(megcoreMallocFromPool(onCpu, pool, &next, kSize));
  EXPECT_NE(next, host);

  OK(megcoreSimResume(onSim));
  OK(megcoreUnregisterHostMemory(sim, host));
  OK(megcoreFree(cpu, next));
  OK(megcoreDestroyPool(pool));
  for (Comp each : {onSim, onCpu}) OK(megcoreDestroyComputingHandle(each));
  for (auto* each : {sim, cpu}) OK(megcoreDestroyDeviceHandle(each));
}

}  // namespace
