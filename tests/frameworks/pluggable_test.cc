// The pluggable allocators on the stand-in runtimes, called as the frameworks call them.
#include <gtest/gtest.h>
#include <megcore.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <string>
#include <thread>
#include <vector>

#include "integrations/torch/megcore_pluggable.h"
#include "tests/frameworks/allocator_support.h"
#include "tests/runtimes/acl/standin.h"

namespace {

constexpr size_t kSize = size_t{4} << 20;
constexpr int kDevice = 1;

// The adapter's functions, and what a framework itself does with the runtime.
struct Vendor {
  const char* backend;
  void* (*alloc)(size_t, int, void*);
  void (*free)(void*, size_t, int, void*);
  void (*recordStream)(void*, void*);
  void (*emptyCache)();
  void (*setFraction)(double, int);

  void (*setDevice)(int);
  void* (*newStream)();
  void (*fill)(void* address, int value, void* stream);
  int (*read)(void* address, void* stream);
  void (*pause)(void* stream, bool paused);
  void (*keepBusy)(void* stream);
  void (*capture)(void* stream, bool capturing);
  size_t (*calls)(const char* function);
  const char* recordEvent;
};

const Vendor kCuda = {
    "cuda",
    megcoreTorchCudaAlloc,
    megcoreTorchCudaFree,
    megcoreTorchCudaRecordStream,
    megcoreTorchCudaEmptyCache,
    megcoreTorchCudaSetFraction,
    cuda::setDevice,
    cuda::newStream,
    cuda::fill,
    cuda::read,
    cuda::pause,
    [](void* stream) {
      EXPECT_EQ(cuLaunchHostFunc(
                    CUstream(stream), [](void*) {}, nullptr),
                CUDA_SUCCESS);
    },
    [](void* stream, bool capturing) { cuda_standin::capture(CUstream(stream), capturing); },
    [](const char* function) { return cuda_standin::calls(function); },
    "cuEventRecord"};

const Vendor kNpu = {
    "atlas",
    megcoreTorchNpuAlloc,
    megcoreTorchNpuFree,
    [](void* address, void*) { megcoreTorchNpuRecordStream(address); },
    [] { megcoreTorchNpuEmptyCache(true); },
    megcoreTorchNpuSetFraction,
    [](int device) {
      static const aclError started = aclInit(nullptr);
      EXPECT_EQ(started, ACL_SUCCESS);
      EXPECT_EQ(aclrtSetDevice(device), ACL_SUCCESS);
    },
    []() -> void* {
      aclrtStream stream = nullptr;
      EXPECT_EQ(aclrtCreateStream(&stream), ACL_SUCCESS);
      return stream;
    },
    [](void* address, int value, void* stream) {
      EXPECT_EQ(aclrtMemsetAsync(address, 64, value, 64, stream), ACL_SUCCESS);
    },
    [](void* address, void* stream) -> int {
      unsigned char byte = 0;
      EXPECT_EQ(aclrtSynchronizeStream(stream), ACL_SUCCESS);
      EXPECT_EQ(aclrtMemcpy(&byte, 1, address, 1, ACL_MEMCPY_DEVICE_TO_HOST), ACL_SUCCESS);
      return byte;
    },
    aclStandInPause,
    [](void* stream) {
      void* own = nullptr;
      EXPECT_EQ(aclrtMalloc(&own, 64, ACL_MEM_MALLOC_NORMAL_ONLY), ACL_SUCCESS);
      EXPECT_EQ(aclrtMemsetAsync(own, 64, 0, 64, stream), ACL_SUCCESS);
    },
    [](void* stream, bool capturing) {
      aclmdlRI graph = nullptr;
      if (capturing) {
        EXPECT_EQ(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL), ACL_SUCCESS);
      } else {
        EXPECT_EQ(aclmdlRICaptureEnd(stream, &graph), ACL_SUCCESS);
        EXPECT_EQ(aclmdlRIDestroy(graph), ACL_SUCCESS);
      }
    },
    aclStandInCalls,
    "aclrtRecordEvent"};

// The setting is read until it is right, so this test comes first.
TEST(TaskQueue, IsRefused) {
  unsetenv("TASK_QUEUE_ENABLE");
  EXPECT_TRUE(throws("TASK_QUEUE_ENABLE=0", [] { megcoreTorchNpuAlloc(1, 0, nullptr); }));
}

// Nothing undoes a call of the hook, so these come next.
class PairAlone : public testing::TestWithParam<const Vendor*> {
 protected:
  void SetUp() override {
    setenv("TASK_QUEUE_ENABLE", "0", 1);
    vendor.setDevice(kDevice);
    stream = vendor.newStream();
    other = vendor.newStream();
    const std::string spec = vendor.backend + (":" + std::to_string(kDevice));
    ASSERT_EQ(megcoreOpenDevice(&device, spec.c_str()), megcoreSuccess);
  }

  void TearDown() override {
    vendor.emptyCache();
    EXPECT_EQ(stats().liveBytes, 0U);
    EXPECT_TRUE(eventually([&] { return stats().reservedBytes == 0; }));
    EXPECT_EQ(megcoreDestroyDeviceHandle(device), megcoreSuccess);
    EXPECT_EQ(cuda_standin::takeViolations(), "");
  }

  megcoreMemoryStats_t stats() const {
    megcoreMemoryStats_t result = {sizeof result};
    EXPECT_EQ(megcoreGetMemoryStats(device, &result), megcoreSuccess);
    return result;
  }

  void* alloc(void* on) const { return vendor.alloc(kSize, kDevice, on); }
  void free(void* address, void* on) const { vendor.free(address, kSize, kDevice, on); }

  // Frees a tensor that has a write queued behind the paused stream. Enough tensors follow to make
  // the allocator wait for that, and then reuse the memory.
  void expectNoReuseUntil(void* address, int pausedDevice, void* paused) const {
    free(address, stream);
    std::atomic<bool> isResumed{false};
    std::thread resume([&] {
      usleep(50000);
      vendor.setDevice(pausedDevice);
      isResumed = true;
      vendor.pause(paused, false);
    });
    bool isReused = false;
    for (int i = 0; i < 40 && !isReused; ++i) {
      void* next = alloc(stream);
      isReused = next == address;
      EXPECT_TRUE(!isReused || isResumed);
      if (isHookSet) vendor.recordStream(next, stream);
      free(next, stream);
    }
    resume.join();
    EXPECT_TRUE(isReused);
  }

  const Vendor& vendor = *GetParam();
  megcoreDeviceHandle_t device = nullptr;
  void* stream = nullptr;
  void* other = nullptr;
  bool isHookSet = false;
};

class Pluggable : public PairAlone {
 protected:
  void SetUp() override {
    PairAlone::SetUp();
    vendor.recordStream(nullptr, nullptr);
    isHookSet = true;
  }
};

TEST_P(PairAlone, MemoryIsNotReusedUnderAStreamThatItWasNeverToldOf) {
  void* address = alloc(stream);
  vendor.pause(other, true);
  vendor.fill(address, 1, other);
  expectNoReuseUntil(address, kDevice, other);
}

TEST_P(PairAlone, WhatIsHeldStaysSmallAndServesBeforeMemoryRunsOut) {
  megcoreResetMemoryPeaks(device);
  for (int i = 0; i < 40; ++i) free(alloc(stream), stream);
  EXPECT_EQ(stats().peakLiveBytes, size_t{64} << 20);
  vendor.emptyCache();
  EXPECT_EQ(megcoreSetMemoryLimit(device, 2 * kSize), megcoreSuccess);
  for (int i = 0; i < 5; ++i) free(alloc(stream), stream);
  EXPECT_EQ(megcoreSetMemoryLimit(device, 0), megcoreSuccess);
}

TEST_P(PairAlone, TinyTensorsAreNotHeldByTheMillion) {
  for (int i = 0; i < 4100; ++i) vendor.free(vendor.alloc(4, kDevice, stream), 4, kDevice, stream);
  EXPECT_EQ(stats().liveAllocations, 4U);
}

TEST_P(Pluggable, GivesUsableMemoryOfTheNamedDevice) {
  for (void* on : {stream, static_cast<void*>(nullptr)}) {
    void* address = alloc(on);
    EXPECT_EQ(stats().liveBytes, kSize);
    vendor.fill(address, 7, on);
    EXPECT_EQ(vendor.read(address, on), 7);
    free(address, on);
  }
  EXPECT_EQ(vendor.alloc(0, kDevice, stream), nullptr);
  vendor.free(nullptr, 0, kDevice, stream);
}

TEST_P(Pluggable, OnlyTheSameStreamReusesMemoryThatIsStillBusy) {
  free(alloc(other), other);
  void* address = alloc(stream);
  vendor.pause(stream, true);
  vendor.fill(address, 1, stream);
  free(address, stream);

  const uint64_t backendCalls = stats().backendCalls;
  const size_t events = vendor.calls(vendor.recordEvent);
  EXPECT_EQ(alloc(stream), address);
  free(address, stream);
  EXPECT_EQ(vendor.calls(vendor.recordEvent), events);
  EXPECT_EQ(stats().backendCalls, backendCalls);

  void* elsewhere = alloc(other);
  EXPECT_NE(elsewhere, address);
  free(elsewhere, other);
  vendor.pause(stream, false);
}

TEST_P(Pluggable, ARecordedStreamFinishesBeforeTheMemoryIsReused) {
  void* address = alloc(stream);
  vendor.pause(other, true);
  vendor.fill(address, 1, other);
  vendor.recordStream(address, other);
  expectNoReuseUntil(address, kDevice, other);
}

TEST_P(Pluggable, SoDoesTheStreamThatAllocatedLast) {
  void* gradient = alloc(other);
  void* result = alloc(stream);
  vendor.pause(stream, true);
  vendor.fill(gradient, 1, stream);
  free(gradient, other);
  void* next = alloc(other);
  EXPECT_NE(next, gradient);
  vendor.pause(stream, false);
  free(next, other);
  free(result, stream);
}

// The hook does not say whose stream it is. Device 0 never allocates on CUDA.
TEST_P(Pluggable, SoDoesAStreamOfAnotherDevice) {
  if (&vendor == &kNpu) vendor.free(vendor.alloc(1, 0, nullptr), 1, 0, nullptr);
  for (bool isDefault : {false, true}) {
    vendor.emptyCache();
    void* address = alloc(stream);
    vendor.setDevice(0);
    void* foreign = vendor.newStream();
    vendor.pause(foreign, true);
    vendor.keepBusy(foreign);
    vendor.recordStream(address, isDefault ? nullptr : foreign);
    vendor.setDevice(kDevice);
    expectNoReuseUntil(address, 0, foreign);
  }
}

TEST_P(Pluggable, RefusesToAllocateDuringACaptureAndFreesWithoutDisturbingIt) {
  void* plain = alloc(stream);
  void* recorded = alloc(stream);
  vendor.recordStream(recorded, other);
  vendor.capture(stream, true);
  const size_t events = vendor.calls(vendor.recordEvent);
  EXPECT_TRUE(throws("graph capture", [&] { alloc(stream); }));
  free(plain, stream);
  free(recorded, stream);
  vendor.emptyCache();
  EXPECT_EQ(vendor.calls(vendor.recordEvent), events);
  EXPECT_EQ(stats().liveBytes, 2 * kSize);
  vendor.capture(stream, false);
  EXPECT_TRUE(throws("graph capture", megcoreTorchRefuseCapture));
}

TEST_P(Pluggable, ThrowsWhenOutOfMemoryAndGoesOn) {
  vendor.setFraction(0.01, kDevice);
  const size_t limit = stats().limitBytes;
  EXPECT_GT(limit, kSize);
  const auto exceed = [&] { vendor.alloc(limit + 1, kDevice, stream); };
  EXPECT_TRUE(throws(&vendor == &kNpu ? "NPU out of memory." : "CUDA out of memory.", exceed));
  EXPECT_TRUE(throws("out of device memory", exceed));
  free(alloc(stream), stream);
  EXPECT_TRUE(throws("fraction", [&] { vendor.setFraction(NAN, kDevice); }));
  EXPECT_TRUE(throws("99", [&] { vendor.alloc(kSize, 99, nullptr); }));
  vendor.setFraction(1, kDevice);
}

TEST_P(Pluggable, ThreadsAllocateOnTheirOwnStreamsAndOthersFree) {
  std::vector<void*> streams = {stream, other, vendor.newStream()};
  std::vector<void*> kept(streams.size());
  std::vector<std::thread> threads;
  threads.reserve(streams.size());
  for (size_t i = 0; i < streams.size(); ++i) {
    threads.emplace_back([&, i] {
      vendor.setDevice(kDevice);
      for (int round = 0; round < 20; ++round) {
        free(kept[i], streams[i]);
        kept[i] = alloc(streams[i]);
        vendor.fill(kept[i], static_cast<int>(i), streams[i]);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (size_t i = 0; i < streams.size(); ++i) {
    EXPECT_EQ(vendor.read(kept[i], streams[i]), static_cast<int>(i));
    std::thread([&] { free(kept[i], streams[i]); }).join();
  }
}

INSTANTIATE_TEST_SUITE_P(, PairAlone, testing::Values(&kCuda, &kNpu),
                         [](const auto& test) { return std::string(test.param->backend); });
INSTANTIATE_TEST_SUITE_P(, Pluggable, testing::Values(&kCuda, &kNpu),
                         [](const auto& test) { return std::string(test.param->backend); });

}  // namespace
