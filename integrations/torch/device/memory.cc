#include "memory.h"

#include <ATen/core/CachingHostAllocator.h>
#include <pthread.h>

#include <algorithm>
#include <map>
#include <utility>

// Python's own, declared here so that the adapter compiles without Python's headers.
extern "C" {
int PyGILState_Check();
void* PyEval_SaveThread();
void PyEval_RestoreThread(void* state);
}

namespace megcore::pytorch {
namespace {

struct Block {
  size_t size;
  Device* device;
  Stream* stream;               // on which it was allocated; null if it is pinned
  std::vector<Stream*> others;  // that have used it
};

using Blocks = std::map<const void*, Block>;

// Never destroyed: tensors are still freed while the process exits.
Blocks& blocks = *new Blocks;
std::mutex blocksLock;

// A child cannot use its parent's devices, and has nothing of theirs to free.
const int forkHandlers = pthread_atfork([] { blocksLock.lock(); }, [] { blocksLock.unlock(); },
                                        [] {
                                          blocks.clear();
                                          blocksLock.unlock();
                                        });

// The caller holds the lock.
Block* blockAround(const void* address) {
  const auto next = blocks.upper_bound(address);
  if (next == blocks.begin()) return nullptr;
  auto& [start, block] = *std::prev(next);
  return address < static_cast<const char*>(start) + block.size ? &block : nullptr;
}

void tellProfiler(void* address, int64_t change, Device& device) {
  if (!c10::memoryProfilingEnabled()) return;
  megcoreMemoryStats_t stats{};
  stats.structSize = sizeof stats;
  megcoreGetMemoryStats(device.handle(), &stats);
  c10::reportMemoryUsageToProfiler(address, change, stats.liveBytes, stats.reservedBytes,
                                   device.id());
}

void freeBlock(void* address, const Block& block) {
  if (block.stream != nullptr && block.others.empty()) {
    block.stream->tryRun([&](auto handle) { return megcoreFreeAsync(handle, address); });
    return;
  }
  for (Stream* other : block.others) {
    if (other->device() != block.device->handle()) other->waitQuietly();
  }
  // This holds the memory back for every stream of its own device, and does not wait.
  megcoreFree(block.device->handle(), address);
}

void releaseBlock(void* address) {
  std::unique_lock guard(blocksLock);
  const Blocks::node_type node = blocks.extract(address);
  guard.unlock();
  if (node.empty()) return;
  const Block& block = node.mapped();
  freeBlock(address, block);
  if (block.stream) tellProfiler(address, -static_cast<int64_t>(block.size), *block.device);
}

c10::DataPtr adopt(void* address, Block block) {
  const c10::Device place = block.stream ? block.device->id() : c10::Device(c10::kCPU);
  const std::lock_guard guard(blocksLock);
  if (address != nullptr) blocks.emplace(address, std::move(block));
  return {address, address, releaseBlock, place};
}

// PyTorch keeps the GIL while it empties a cache, and the queued work may need Python.
void waitWithoutGil(const std::vector<Stream*>& streams) {
  void* python = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  for (Stream* stream : streams) stream->waitQuietly();
  if (python != nullptr) PyEval_RestoreThread(python);
}

// Programs call this while they handle an error, and a lost device must not hinder the others.
void trimEveryDevice() {
  for (c10::DeviceIndex i = 0; i < deviceCount(); ++i) {
    waitWithoutGil(deviceAt(i).usedStreams());
    require(megcoreTrimMemory(deviceAt(i).handle(), 0));
  }
}

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    Device& device = deviceAt(-1);
    Stream& stream = device.currentStream();
    void* address = nullptr;
    stream.run([&](auto handle) { return megcoreMallocAsync(handle, &address, size); });
    if (address != nullptr) tellProfiler(address, static_cast<int64_t>(size), device);
    return adopt(address, {size, &device, &stream, {}});
  }

  c10::DeleterFnPtr raw_deleter() const override { return releaseBlock; }

  void copy_data(void* dst, const void* src, size_t size) const override {
    Stream& stream = deviceAt(-1).currentStream();
    recordUse(src, stream);
    stream.run([&](auto handle) {
      return megcoreMemcpy(handle, dst, src, size, megcoreMemcpyDeviceToDevice);
    });
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override { trimEveryDevice(); }

  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    recordUse(data.get(), streamOf(stream));
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const Device& device = deviceAt(index);
    const std::lock_guard guard(lock_);
    return toDeviceStats(memoryStats(device.handle()), atReset_[device.id().index()]);
  }

  void resetAccumulatedStats(c10::DeviceIndex index) override {
    const Device& device = deviceAt(index);
    const std::lock_guard guard(lock_);
    atReset_[device.id().index()] = memoryStats(device.handle());
  }

  void resetPeakStats(c10::DeviceIndex index) override {
    require(megcoreResetMemoryPeaks(deviceAt(index).handle()));
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const megcoreDeviceInfo_t info = deviceInfo(deviceAt(index).handle());
    return {info.freeBytes, info.totalBytes};
  }

 private:
  std::mutex lock_;
  std::array<megcoreMemoryStats_t, kMaxDevices> atReset_{};
};

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    Device& device = deviceAt(-1);
    void* address = nullptr;
    require(megcoreMallocHost(device.handle(), &address, size));
    return adopt(address, {size, &device, nullptr, {}});
  }

  c10::DeleterFnPtr raw_deleter() const override { return releaseBlock; }

  void copy_data(void* dst, const void* src, size_t size) const override {
    default_copy_data(dst, src, size);
  }

  bool record_event(void* address, void*, c10::Stream stream) override {
    recordUse(address, streamOf(stream));
    return devicePinning(address) != nullptr;
  }

  void empty_cache() override { trimEveryDevice(); }

  // PyTorch has no call that asks a device other than CUDA for these.
  at::HostStats get_stats() override { refuseStats(); }
  void reset_accumulated_stats() override { refuseStats(); }
  void reset_peak_stats() override { refuseStats(); }

 private:
  [[noreturn]] static void refuseStats() {
    fail(megcoreErrorUnsupported, "megcore.Device.memory_stats has the figures of pinned memory");
  }
};

Device* ownerOf(const void* address, bool isPinned) {
  const std::lock_guard guard(blocksLock);
  const Block* block = blockAround(address);
  return block != nullptr && (block->stream == nullptr) == isPinned ? block->device : nullptr;
}

}  // namespace

c10::Allocator* deviceAllocator() {
  static auto* const allocator = new DeviceAllocator;
  return allocator;
}

c10::Allocator* pinnedAllocator() {
  static auto* const allocator = new PinnedAllocator;
  return allocator;
}

REGISTER_ALLOCATOR(kType, deviceAllocator())
REGISTER_HOST_ALLOCATOR(kType, static_cast<at::HostAllocator*>(pinnedAllocator()))

void recordUse(const void* address, Stream& stream) {
  const std::lock_guard guard(blocksLock);
  Block* block = blockAround(address);
  if (block == nullptr || block->stream == &stream) return;
  if (std::count(block->others.begin(), block->others.end(), &stream) == 0) {
    block->others.push_back(&stream);
  }
}

Device* deviceHolding(const void* address) {
  return ownerOf(address, false);
}

Device* devicePinning(const void* address) {
  return ownerOf(address, true);
}

void freeAllMemory() {
  std::unique_lock guard(blocksLock);
  const Blocks left = std::exchange(blocks, {});
  guard.unlock();
  for (const auto& [address, block] : left) freeBlock(const_cast<void*>(address), block);
}

}  // namespace megcore::pytorch
