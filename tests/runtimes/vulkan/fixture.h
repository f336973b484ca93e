// An open device on the shim, with one computing handle.
#ifndef MEGCORE_TESTS_RUNTIMES_VULKAN_FIXTURE_H_
#define MEGCORE_TESTS_RUNTIMES_VULKAN_FIXTURE_H_

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <megcore_vulkan.h>

#include <cstring>
#include <future>
#include <vector>

#include "tests/runtimes/vulkan/shim.h"

#define OK(call) EXPECT_EQ(call, megcoreSuccess) << megcoreGetLastError()

inline testing::AssertionResult fails(megcoreStatus_t got, megcoreStatus_t wanted,
                                      const char* words) {
  if (got == wanted && strstr(megcoreGetLastError(), words)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << megcoreGetErrorName(got) << ": " << megcoreGetLastError();
}

// Holds back a handle's later work until it is opened.
class Gate {
 public:
  explicit Gate(megcoreComputingHandle_t computing) {
    const auto wait = [](void* user, megcoreStatus_t) {
      const std::unique_ptr<std::future<void>> opened(static_cast<std::future<void>*>(user));
      opened->wait();
      return megcoreSuccess;
    };
    OK(megcoreDispatch(computing, wait, new std::future<void>(opened_.get_future())));
  }
  void open() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
};

class Vulkan : public testing::Test {
 protected:
  using Bytes = std::vector<uint8_t>;

  void SetUp() override {
    megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
    void* driver = dlopen("tests/runtimes/vulkan/libshim.so", RTLD_NOW);
    ASSERT_NE(driver, nullptr) << dlerror();
    shim = static_cast<const shim_controls*>(dlsym(driver, "shim"));
    ASSERT_EQ(megcoreOpenDevice(&device, "vulkan"), megcoreSuccess) << megcoreGetLastError();
    computing = newHandle();
  }

  void TearDown() override { close(); }

  void close() {
    for (auto handle : std::exchange(handles_, {})) megcoreDestroyComputingHandle(handle);
    for (void* memory : std::exchange(memory_, {})) OK(megcoreFree(device, memory));
    if (device == nullptr) return;
    OK(megcoreDestroyDeviceHandle(std::exchange(device, nullptr)));
  }

  megcoreComputingHandle_t newHandle() {
    OK(megcoreCreateAsyncComputingHandle(&handles_.emplace_back(), device, 0));
    return handles_.back();
  }

  uint8_t* deviceMemory(size_t size) {
    OK(megcoreMalloc(device, &memory_.emplace_back(), size));
    return static_cast<uint8_t*>(memory_.back());
  }

  uint8_t* pinnedMemory(size_t size) {
    OK(megcoreMallocHost(device, &memory_.emplace_back(), size));
    return static_cast<uint8_t*>(memset(memory_.back(), 0, size));
  }

  template <typename Item = uint8_t>
  std::vector<Item> download(const void* memory, size_t count) {
    std::vector<Item> items(count);
    OK(megcoreMemcpy(computing, items.data(), memory, count * sizeof(Item), megcoreMemcpyDefault));
    return items;
  }

  const shim_controls* shim = nullptr;
  megcoreDeviceHandle_t device = nullptr;
  megcoreComputingHandle_t computing = nullptr;

 private:
  std::vector<megcoreComputingHandle_t> handles_;
  std::vector<void*> memory_;
};

#endif
