// For tests of pools: a device with three handles, which must end with nothing reserved.
#ifndef MEGCORE_TESTS_UNIT_POOL_FIXTURE_H_
#define MEGCORE_TESTS_UNIT_POOL_FIXTURE_H_

#include <gtest/gtest.h>
#include <megcore.h>
#include <megcore_sim.h>

#include <chrono>
#include <thread>

#define OK(call) EXPECT_EQ(call, megcoreSuccess) << megcoreGetLastError()

using Comp = megcoreComputingHandle_t;
constexpr size_t kMiB = 1 << 20;

struct Scene {
  explicit Scene(const char* spec, bool isAsync = false) {
    OK(megcoreOpenDevice(&device, spec));
    for (Comp* handle : {&a, &b, &c}) {
      OK(isAsync ? megcoreCreateAsyncComputingHandle(handle, device, 0)
                 : megcoreCreateComputingHandle(handle, device, 0));
    }
  }
  Scene(const Scene&) = delete;
  Scene& operator=(const Scene&) = delete;
  ~Scene() {
    for (const Comp handle : {a, b, c}) OK(megcoreSynchronize(handle));
    EXPECT_EQ(trimmedTo(0), 0U);
    for (const Comp handle : {a, b, c}) OK(megcoreDestroyComputingHandle(handle));
    OK(megcoreDestroyDeviceHandle(device));
    uint64_t violations = 0;
    OK(megcoreSimGetViolationCount(&violations));
    EXPECT_EQ(violations, 0U);
  }

  uint64_t count(megcoreSimCounter_t counter) const {
    uint64_t value = 0;
    OK(megcoreSimGetCounter(device, counter, &value));
    return value;
  }

  megcoreMemoryStats_t stats() const {
    megcoreMemoryStats_t stats = {};
    stats.structSize = sizeof stats;
    OK(megcoreGetMemoryStats(device, &stats));
    return stats;
  }

  // What is reserved after a trim. A backend whose free blocks gets the memory a little later.
  size_t trimmedTo(size_t expected) const {
    OK(megcoreTrimMemory(device, 0));
    const auto held = [this] { return stats().reservedBytes + stats().pinnedReservedBytes; };
    for (int naps = 0; naps < 5000 && held() > expected; ++naps) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return held();
  }

  megcoreDeviceHandle_t device = nullptr;
  Comp a = nullptr;
  Comp b = nullptr;
  Comp c = nullptr;
};

inline char* take(Comp computing, size_t size) {
  void* address = nullptr;
  OK(megcoreMallocAsync(computing, &address, size));
  return static_cast<char*>(address);
}

inline void useAndFree(Comp computing, char* block) {
  OK(megcoreMemset(computing, block, 1, 1));
  OK(megcoreFreeAsync(computing, block));
}

inline void follow(Comp waiter, Comp other) {
  megcoreEvent_t event = nullptr;
  OK(megcoreRecordEvent(other, &event, 0));
  OK(megcoreWaitEvent(waiter, event));
  OK(megcoreDestroyEvent(event));
}

#endif
