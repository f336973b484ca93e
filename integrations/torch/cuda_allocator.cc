// PyTorch's CUDA allocator on megcore's pools, for PyTorch 2.10 to 2.14. It only translates:
// allocator/ has the logic. Compile both against the installation that loads them.
#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>

#include "allocator/allocator.h"
#include "c10_support.h"
#include "cuda_snapshot.h"

// Where the releases' signatures differ, each form is defined without `override`.
#pragma GCC diagnostic ignored "-Woverloaded-virtual"
#ifdef __clang__
#pragma clang diagnostic ignored "-Winconsistent-missing-override"
#endif

namespace megcore::pytorch::pools {
namespace {

using c10::DeviceIndex;

Allocator& logic() {
  static auto* const allocator = new Allocator(kCudaVendor);
  return *allocator;
}

[[noreturn]] void refuse(const char* what, const char* remedy) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "megcore's CUDA allocator cannot ", what, "; ", remedy);
}

constexpr char kUseNative[] = "leave out use_cuda_allocator() to get PyTorch's own allocator";

// A thread may still free tensors after PyTorch's record of its streams has been destroyed.
thread_local bool isThreadEnding = false;

Stream currentStream(DeviceIndex device) {
  const Stream stream = {device, c10::cuda::getCurrentCUDAStream(device).stream()};
  // Made after that record, and so destroyed before it.
  thread_local const auto notice = c10::make_scope_exit([] { isThreadEnding = true; });
  return stream;
}

std::optional<Stream> streamOfFree(int ordinal) {
  if (isThreadEnding) return std::nullopt;
  return currentStream(static_cast<DeviceIndex>(ordinal));
}

// To PyTorch's profiler and its stream sanitizer. A free has a negative size.
void report(void* address, int64_t size, int ordinal) {
  if (const auto* python = c10::impl::GPUTrace::get_trace()) {
    const auto number = reinterpret_cast<uintptr_t>(address);
    size > 0 ? (*python)->trace_gpu_memory_allocation(c10::kCUDA, number)
             : (*python)->trace_gpu_memory_deallocation(c10::kCUDA, number);
  }
  if (!c10::memoryProfilingEnabled()) return;
  const megcoreMemoryStats_t stats = logic().stats(ordinal);
  c10::reportMemoryUsageToProfiler(address, size, stats.liveBytes, stats.reservedBytes,
                                   {c10::kCUDA, static_cast<DeviceIndex>(ordinal)});
}

void* take(size_t size, Stream stream) {
  void* address = logic().allocate(size, stream);
  if (address != nullptr) report(address, static_cast<int64_t>(size), stream.ordinal);
  return address;
}

void giveBack(void* address) {
  if (address == nullptr) return;
  const auto freed = logic().free(address, streamOfFree);
  TORCH_CHECK(freed, "megcore's CUDA allocator has no allocation at ", address);
  report(address, -static_cast<int64_t>(freed->size), freed->ordinal);
}

c10::DataPtr own(void* address, DeviceIndex device) {
  return {address, address, giveBack, {c10::kCUDA, device}};
}

struct PoolState final : caching::AllocatorState {
  Allocator::Checkpoint checkpoint;
};

class CudaAllocator final : public caching::CUDAAllocator {
 public:
  explicit CudaAllocator(CUDAAllocator& former) : former_(former) {}

  std::string name() override { return "megcore"; }
  bool initialized() override { return isInitialized_; }

  void init(int deviceCount) override {
    former_.init(deviceCount);
    isInitialized_ = true;
  }

  // Allocating and freeing.

  c10::DataPtr allocate(size_t size) override {
    const DeviceIndex device = c10::cuda::current_device();
    return own(take(size, currentStream(device)), device);
  }

  void* raw_alloc(size_t size) override {
    return take(size, currentStream(c10::cuda::current_device()));
  }

  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    return take(size, {c10::cuda::current_device(), stream});
  }

  void raw_delete(void* address) override { giveBack(address); }
  c10::DeleterFnPtr raw_deleter() const override { return giveBack; }

  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    logic().recordStream(data.get(), Stream{stream.device_index(), stream.stream()});
  }

  void copy_data(void* dst, const void* src, size_t size) const override {
    C10_CUDA_CHECK(cudaMemcpy(dst, src, size, cudaMemcpyDeviceToDevice));
  }

  // A pool's destructor names its pool, and must not wait. Its release has done the rest.
  void emptyCache(PoolId pool) override {
    if (pool == kDefaultPool) logic().emptyCache();
  }

  // Limits and statistics.

  void setMemoryFraction(double fraction, DeviceIndex device) override {
    logic().setFraction(device, fraction);
  }

  double getMemoryFraction(DeviceIndex device) override { return logic().fraction(device); }

  void cacheInfo(DeviceIndex device, size_t* largest) override {
    *largest = std::max(*largest, logic().largestAllocation(device));
  }

  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    const megcoreMemoryStats_t now = stats(device);
    const Guard guard(lock_);
    return toDeviceStats(now, atReset_[device]);
  }

  void resetAccumulatedStats(DeviceIndex device) override {
    const megcoreMemoryStats_t now = stats(device);
    const Guard guard(lock_);
    atReset_[device] = now;
  }

  void resetPeakStats(DeviceIndex device) override { logic().resetPeaks(existing(device)); }

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    logic().observeFailures(std::move(observer));
  }

  // Only an option of PyTorch's own allocator rejects allocations, so there is nothing to tell.
  void attachOomRejectionObserver(std::function<void(int64_t, size_t, size_t, size_t)>) {}

  // Snapshots.

  caching::SnapshotInfo snapshot(PoolId pool) { return snapshot(pool, true); }

  caching::SnapshotInfo snapshot(PoolId pool, bool withHistory) {
    std::unique_lock<std::mutex> guard(lock_);
    SnapshotConverter converter(withHistory, skippedActions_);
    guard.unlock();
    return converter.convert(logic().snapshot(), pool);
  }

  bool isHistoryEnabled() override { return logic().history().isOn(); }

  void recordHistory(bool isOn, caching::CreateContextFn takeTrace, size_t maxEntries,
                     caching::RecordContext when, bool clears) {
    recordHistory(isOn, takeTrace, maxEntries, when, clears, {});
  }

  void recordHistory(bool isOn, caching::CreateContextFn takeTrace, size_t maxEntries,
                     caching::RecordContext when, bool clears,
                     const std::vector<std::string>& skippedActions) {
    History::Settings settings;
    settings.maxEntries = isOn ? std::max<size_t>(maxEntries, 1) : 0;
    if (when >= caching::RecordContext::STATE) settings.traceAllocation = takeTrace;
    if (when >= caching::RecordContext::ALL) settings.traceFree = takeTrace;
    logic().history().configure(std::move(settings), clears);
    const Guard guard(lock_);
    skippedActions_ = skippedActions;
  }

  // Other GPUs.

  void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override {
    logic().enablePeerAccess(device, peer);
  }

  // Without a link, only the peer form reaches mapped pages.
  cudaError_t memcpyAsync(void* dst, int dstDevice, const void* src, int srcDevice, size_t size,
                          cudaStream_t stream, bool areLinked) override {
    return dstDevice == srcDevice || areLinked
               ? cudaMemcpyAsync(dst, src, size, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(dst, dstDevice, src, srcDevice, size, stream);
  }

  // Graphs and private pools.

  void beginAllocateToPool(DeviceIndex device, PoolId pool,
                           std::function<bool(cudaStream_t)> filter) override {
    logic().beginRoute(currentStream(device), pool, [filter = std::move(filter)](void* stream) {
      return filter(static_cast<cudaStream_t>(stream));
    });
  }

  void endAllocateToPool(DeviceIndex device, PoolId pool) override {
    logic().endRoute(device, pool);
  }

  void createOrIncrefPool(DeviceIndex device, PoolId pool, CUDAAllocator* source) {
    if (source != nullptr && source != this) {
      refuse("fill a MemPool from another allocator", kUseNative);
    }
    logic().retainPool(device, pool);
  }

  void createOrIncrefPool(DeviceIndex device, PoolId pool, std::shared_ptr<CUDAAllocator> source) {
    createOrIncrefPool(device, pool, source.get());
  }

  void releasePool(DeviceIndex device, PoolId pool) override { logic().releasePool(device, pool); }

  int getPoolUseCount(DeviceIndex device, PoolId pool) override {
    return logic().poolUsers(device, pool);
  }

  // megcore takes every pool's unused memory before it fails.
  void setUseOnOOM(DeviceIndex, PoolId) {}
  void setUseOnOOM(DeviceIndex, PoolId, bool) {}

  // The constructor that this fails has retained the pool.
  void setNoSplit(DeviceIndex device, PoolId pool) override {
    logic().releasePool(device, pool);
    refuse("keep a pool's segments whole", "create the MemPool without no_split");
  }

  bool checkPoolLiveAllocations(DeviceIndex device, PoolId pool,
                                const std::unordered_set<void*>& expected) override {
    return logic().liveAddresses(device, pool) == expected;
  }

  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                              PoolId pool) override {
    const auto state = std::make_shared<PoolState>();
    state->checkpoint = logic().checkpoint(device, pool);
    return state;
  }

  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override {
    const auto* ours = dynamic_cast<const PoolState*>(state.get());
    TORCH_CHECK(ours && ours->checkpoint.ordinal == device, "not a checkpoint of this device");
    caching::CheckpointDelta delta;
    delta.ptrs_freed = logic().restore(ours->checkpoint);
    for (const BlockPtr& block : ours->checkpoint.blocks) {
      delta.dataptrs_allocd.push_back(own(block->address, device));
    }
    return delta;
  }

  // Other processes. The memory that one has sent is not ours to manage.

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return former_.getIpcDevPtr(std::move(handle));
  }

  // What cannot work.

  caching::ShareableHandle shareIpcHandle(void*) override {
    refuse("send a CUDA tensor to another process, since a pool's pages cannot be exported",
           "send tensor.cpu(), or leave out use_cuda_allocator() in the sending process");
  }

  void* getBaseAllocation(void*, size_t*) override {
    refuse("name the cudaMalloc allocation of a tensor, since pools are made of pages", kUseNative);
  }

  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker) override {
    refuse("announce its segments, as NCCL needs in order to register them",
           "unset TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK and do not call "
           "register_mem_pool, or use PyTorch's own allocator");
  }

  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override {
    refuse("list segments by stream, since streams share them", "use memory_snapshot()");
  }

  c10::DataPtr allocateWithAddress(size_t, void*) {
    refuse("allocate at a given address", kUseNative);
  }

  bool isEnabled() const override { return true; }

  void enable(bool caches) override {
    if (!caches) refuse("turn its cache off", kUseNative);
  }

 private:
  static int existing(DeviceIndex device) {
    TORCH_CHECK(device >= 0 && device < c10::cuda::device_count(), "there is no CUDA device ",
                int{device});
    return device;
  }

  static megcoreMemoryStats_t stats(DeviceIndex device) { return logic().stats(existing(device)); }

  CUDAAllocator& former_;
  std::atomic<bool> isInitialized_{false};
  std::mutex lock_;
  std::map<int, megcoreMemoryStats_t> atReset_;
  std::vector<std::string> skippedActions_;
};

}  // namespace
}  // namespace megcore::pytorch::pools

// Call it before anything uses CUDA, and while no other thread uses PyTorch. A second call does
// nothing.
extern "C" MEGCORE_API megcoreStatus_t megcoreTorchUseCudaAllocator() {
  using namespace megcore::pytorch::pools;
  caching::CUDAAllocator* former = caching::get();
  if (former->name() == "megcore") return megcoreSuccess;
  if (former->initialized()) {
    return megcoreSetLastError(megcoreErrorNotPermitted,
                               "PyTorch's CUDA allocator is in use already; call "
                               "use_cuda_allocator() before anything uses CUDA");
  }
  auto* const allocator = new CudaAllocator(*former);
  caching::allocator.store(allocator);
  // torch.accelerator asks this table.
  c10::SetAllocator(c10::kCUDA, allocator);
  return megcoreSuccess;
}
