// Eight coroutines share two computing handles. Each takes one, submits a planned transpose and
// awaits it, and no thread blocks meanwhile. The argument or $MEGCORE_DEVICE names the device.
#include <megcore_cxx20.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <numeric>
#include <vector>

namespace {

using megcore::check;

constexpr size_t kHandles = 2;
constexpr size_t kRows = 48;
constexpr size_t kColumns = 80;
constexpr size_t kCount = kRows * kColumns;
constexpr size_t kBytes = kCount * sizeof(int);

// The least that a coroutine needs: it starts at once, and its result goes to a future.
struct Task {
  struct promise_type {
    std::promise<bool> result;
    Task get_return_object() { return {result.get_future()}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_value(bool value) { result.set_value(value); }
    void unhandled_exception() { result.set_exception(std::current_exception()); }
  };
  std::future<bool> result;
};

int* addressOf(megcoreComputingHandle_t computing, megcoreBuffer_t buffer) {
  void* address = nullptr;
  check(megcoreUseBuffer(computing, buffer, megcoreAccessReadWrite, &address));
  return static_cast<int*>(address);
}

bool isTransposed(const int* values, int first) {
  for (size_t i = 0; i < kCount; ++i) {
    if (values[i] != first + static_cast<int>(i % kRows * kColumns + i / kRows)) return false;
  }
  return true;
}

Task transpose(megcoreComputingPool_t pool, megcoreCopyPlan_t plan, int first) {
  const megcore::Lease stream = co_await megcore::acquire(pool);
  megcore::Buffer pinned;
  megcore::Buffer onDevice;
  check(megcoreCreateBuffer(pinned.out(), stream, kBytes, megcoreBufferPinned));
  check(megcoreCreateBuffer(onDevice.out(), stream, kBytes, 0));
  int* host = addressOf(stream, pinned);
  int* device = addressOf(stream, onDevice);
  std::iota(host, host + kCount, first);

  check(megcoreCopyPlanned(stream, plan, device, host));
  check(megcoreMemcpy(stream, host, device, kBytes, megcoreMemcpyDeviceToHost));
  co_await megcore::completion(stream);
  co_return isTransposed(host, first);
}

// A coroutine has its result before it gives its handle back, which it does on megcore's thread.
void waitForHandles(megcoreComputingPool_t pool) {
  megcoreComputingHandle_t handles[kHandles] = {};
  for (auto& handle : handles) check(megcoreAcquireComputingHandle(&handle, pool, -1));
  for (const auto& handle : handles) check(megcoreReleaseComputingHandle(handle));
}

}  // namespace

int main(int argc, char** argv) try {
  megcore::Device device;
  megcore::ComputingPool pool;
  megcore::CopyPlan plan;
  const megcoreStridedCopy_t layout = {.structSize = sizeof layout,
                                       .kind = megcoreMemcpyHostToDevice,
                                       .elementSize = sizeof(int),
                                       .rank = 2,
                                       .shape = {kRows, kColumns},
                                       .dstStrides = {sizeof(int), kRows * sizeof(int)},
                                       .srcStrides = {kColumns * sizeof(int), sizeof(int)}};
  check(megcoreOpenDevice(device.out(), argc > 1 ? argv[1] : nullptr));
  check(megcoreCreateComputingPool(pool.out(), device, kHandles, 0));
  check(megcorePlanCopy(device, &layout, plan.out(), nullptr));

  std::vector<Task> tasks;
  for (int i = 0; i < 8; ++i) tasks.push_back(transpose(pool, plan, 10000 * i));
  size_t right = 0;
  for (Task& task : tasks) right += task.result.get();
  waitForHandles(pool);
  std::printf("%zu of %zu transposes are right\n", right, tasks.size());
  return right == tasks.size() ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "coroutines: %s\n", error.what());
  return EXIT_FAILURE;
}
