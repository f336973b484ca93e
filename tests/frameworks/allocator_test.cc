// The logic of the CUDA allocator on the stand-in driver, called in the order that PyTorch calls
// it.
#include "integrations/torch/allocator/allocator.h"

#include <algorithm>
#include <thread>

#include "tests/frameworks/allocator_support.h"

namespace megcore::pytorch::pools {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kSize = 4 * kMiB;
constexpr PoolId kPool = {1, 0};
constexpr PoolId kOtherPool = {0, 1};

Stream newStream(int ordinal) {
  cuda::setDevice(ordinal);
  return {ordinal, cuda::newStream()};
}

void copy(void* dst, void* src, Stream on) {
  EXPECT_EQ(cuMemcpyAsync(CUdeviceptr(dst), CUdeviceptr(src), 64, CUstream(on.native)),
            CUDA_SUCCESS);
}

void follow(Stream waiter, Stream source) {
  CUevent event = nullptr;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  cuThreadExchangeStreamCaptureMode(&mode);
  EXPECT_EQ(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), CUDA_SUCCESS);
  cuThreadExchangeStreamCaptureMode(&mode);
  EXPECT_EQ(cuEventRecord(event, CUstream(source.native)), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamWaitEvent(CUstream(waiter.native), event, 0), CUDA_SUCCESS);
}

void beginCapture(Stream on) {
  EXPECT_EQ(cuStreamBeginCapture_v2(CUstream(on.native), CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_SUCCESS);
}

CUgraph endCapture(Stream on) {
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(CUstream(on.native), &graph), CUDA_SUCCESS)
      << cuda_standin::takeRefusals();
  return graph;
}

Allocator& allocator() {
  static auto* const made = new Allocator(kCudaVendor);
  return *made;
}

// As torch.cuda.CUDAGraph.
class Graph {
 public:
  template <typename Work>
  Graph(Stream on, PoolId pool, Work work) : stream_(on), pool_(pool) {
    allocator().emptyCache();
    allocator().beginRoute(on, pool, [](void* asked) { return kCudaVendor.captureOf(asked) != 0; });
    beginCapture(on);
    work();
    CUgraph graph = endCapture(on);
    allocator().endRoute(on.ordinal, pool);
    EXPECT_EQ(cuGraphInstantiateWithFlags(&instance_, graph, 0), CUDA_SUCCESS);
    EXPECT_EQ(cuGraphDestroy(graph), CUDA_SUCCESS);
  }

  ~Graph() {
    allocator().releasePool(stream_.ordinal, pool_);
    EXPECT_EQ(cuGraphExecDestroy(instance_), CUDA_SUCCESS);
  }

  void replay(Stream on) const {
    EXPECT_EQ(cuGraphLaunch(instance_, CUstream(on.native)), CUDA_SUCCESS);
  }

 private:
  Stream stream_;
  PoolId pool_;
  CUgraphExec instance_ = nullptr;
};

class CudaAllocator : public testing::Test {
 protected:
  void TearDown() override {
    for (const auto& entry : ours.streams().openDevices()) {
      const int ordinal = entry.first;
      EXPECT_TRUE(eventually([&] {
        ours.emptyCache();
        return ours.stats(ordinal).reservedBytes == 0;
      })) << "device "
          << ordinal;
      EXPECT_EQ(ours.stats(ordinal).liveBytes, 0U);
    }
    EXPECT_EQ(cuda_standin::takeViolations(), "");
    EXPECT_EQ(cuda_standin::takeRefusals(), "");
  }

  void* take(Stream on, size_t size = kSize) { return ours.allocate(size, on); }

  void drop(std::initializer_list<void*> addresses) {
    for (void* address : addresses) EXPECT_TRUE(ours.free(address));
  }

  // The stand-in runs work late, which would hold freed memory back by itself.
  void letIdleStreamsCatchUp() {
    for (int naps = 0; naps < 30; ++naps) {
      usleep(1000);
      ours.stats(0);
    }
  }

  // The first round makes the pool ask whether a stream is idle.
  void unmapWhatSeemsIdle() {
    for (int round = 0; round < 2; ++round) {
      letIdleStreamsCatchUp();
      megcoreTrimMemory(ours.streams().device(0), 0);
    }
  }

  // As torch.cuda.use_mem_pool.
  template <typename Work>
  void inPool(PoolId pool, Work work) {
    const auto thread = std::this_thread::get_id();
    ours.beginRoute(main, pool, [=](void*) { return std::this_thread::get_id() == thread; });
    work();
    ours.endRoute(0, pool);
    ours.releasePool(0, pool);
  }

  // `user` has a write to a tensor of `main` queued, behind `blocker`, when that tensor is freed.
  void expectNoReuseUnder(Stream user, Stream blocker) {
    cuda::setDevice(0);
    void* tensor = take(main);
    cuda::setDevice(user.ordinal);
    cuda::pause(blocker.native, true);
    if (!(user == blocker)) follow(user, blocker);
    cuda::fill(tensor, 1, user.native);
    ours.recordStream(tensor, user);
    cuda::setDevice(0);
    drop({tensor});
    letIdleStreamsCatchUp();
    void* next = take(main);
    EXPECT_NE(next, tensor);
    cuda::fill(next, 2, main.native);
    EXPECT_EQ(cuda::read(next, main.native), 2);
    cuda::pause(blocker.native, false);
    ours.streams().synchronizeKnown();
    EXPECT_EQ(cuda::read(next, main.native), 2);
    EXPECT_EQ(ours.stats(0).liveBytes, kSize);
    drop({next});
  }

  std::vector<SnapshotItem> items(megcoreSnapshotKind_t kind, int ordinal = 0) {
    Snapshot all = ours.snapshot().at(ordinal);
    const auto differs = [&](const SnapshotItem& item) { return item.kind != kind; };
    all.erase(std::remove_if(all.begin(), all.end(), differs), all.end());
    return all;
  }

  PoolId poolOf(void* address) {
    for (const SnapshotItem& segment : items(megcoreSnapshotSegment)) {
      if (uintptr_t(address) - uintptr_t(segment.address) < segment.sizeInBytes) {
        return segment.poolId;
      }
    }
    return {99, 99};
  }

  Allocator& ours = allocator();
  const Stream side = newStream(0);
  const Stream main = newStream(0);
};

TEST_F(CudaAllocator, KeepsStatisticsWithoutStartingOtherDevices) {
  drop({take(main, 3 * kSize)});
  void* tensor = take(main);
  EXPECT_GE(ours.stats(0).peakLiveBytes, 3 * kSize);
  ours.resetPeaks(0);
  EXPECT_EQ(ours.stats(0).peakLiveBytes, kSize);
  ours.resetPeaks(4);
  EXPECT_EQ(ours.stats(4).liveBytes, 0U);
  EXPECT_EQ(ours.snapshot().count(4), 0U);
  EXPECT_EQ(cuda_standin::contextStarts(4), 0U);
  EXPECT_EQ(ours.free(tensor)->size, kSize);
  EXPECT_FALSE(ours.free(tensor));
  EXPECT_EQ(take(main, 0), nullptr);
}

TEST_F(CudaAllocator, TheLargestAllocationFitsUnderALimit) {
  EXPECT_GT(ours.largestAllocation(0), size_t{15} << 30);
  ours.setFraction(0, 1.0 / 256);
  EXPECT_EQ(ours.fraction(0), 1.0 / 256);
  void* result = nullptr;
  const Graph graph(side, kPool, [&] {
    drop({take(side, 40 * kMiB)});
    cuda::fill(result = take(side), 1, side.native);
  });
  const size_t largest = ours.largestAllocation(0);
  EXPECT_EQ(largest, 24 * kMiB);
  drop({take(main, largest), result});
  ours.setFraction(0, 1);
}

TEST_F(CudaAllocator, TellsObserversOfAFailureAndGoesOn) {
  static std::vector<size_t> seen;
  ours.observeFailures([](int, size_t size, size_t limit, size_t) {
    allocator().snapshot();  // which is what observers are for
    seen = {size, limit};
  });
  EXPECT_TRUE(throws("CUDA out of memory.", [&] { take(main, size_t{17} << 30); }));
  EXPECT_EQ(seen, (std::vector{size_t{17} << 30, size_t{16} << 30}));
  drop({take(main)});
}

TEST_F(CudaAllocator, APeerReachesPresentAndFutureMemory) {
  const Stream owner = newStream(2);
  const Stream reader = newStream(3);
  void* earlier = take(owner);
  EXPECT_NE(cuMemsetD8Async(CUdeviceptr(earlier), 1, 1, CUstream(reader.native)), CUDA_SUCCESS);
  EXPECT_NE(cuda_standin::takeViolations(), "");
  ours.enablePeerAccess(3, 2);
  ours.enablePeerAccess(3, 2);
  void* later = take(owner, 100 * kMiB);
  for (void* address : {earlier, static_cast<void*>(static_cast<char*>(later) + 99 * kMiB)}) {
    cuda::fill(address, 5, reader.native);
    EXPECT_EQ(cuda::read(address, reader.native), 5);
  }
  EXPECT_TRUE(throws("no peer access", [&] { ours.enablePeerAccess(0, 2); }));
  drop({earlier, later});
}

TEST_F(CudaAllocator, RecordsAStreamOfTheSameDevice) {
  expectNoReuseUnder(side, side);
}

TEST_F(CudaAllocator, RecordsAnotherDevicesStreamThatHasNotAllocated) {
  ours.enablePeerAccess(1, 0);
  const Stream foreign = newStream(1);
  expectNoReuseUnder(foreign, foreign);
}

TEST_F(CudaAllocator, RecordsAnotherDevicesStreamThatHasAllocated) {
  ours.enablePeerAccess(1, 0);
  const Stream foreign = newStream(1);
  drop({take(foreign)});
  expectNoReuseUnder(foreign, foreign);
}

TEST_F(CudaAllocator, RecordsAnotherDevicesDefaultStream) {
  ours.enablePeerAccess(1, 0);
  expectNoReuseUnder({1, nullptr}, newStream(1));
}

// As with FSDP's gradients. The reader has never allocated.
TEST_F(CudaAllocator, CoversTheStreamThatIsCurrentAtTheFree) {
  const Stream reader = newStream(0);
  void* kept = take(main);
  void* gradient = take(side);
  cuda::fill(gradient, 3, side.native);
  EXPECT_EQ(cuda::read(gradient, side.native), 3);
  cuda::pause(reader.native, true);
  copy(kept, gradient, reader);
  ours.free(gradient, [&](int) { return reader; });
  unmapWhatSeemsIdle();
  void* next = take(main);
  cuda::fill(next, 4, main.native);
  EXPECT_EQ(cuda::read(next, main.native), 4);
  cuda::pause(reader.native, false);
  EXPECT_EQ(cuda::read(kept, reader.native), 3);
  drop({kept, next});
}

TEST_F(CudaAllocator, TheCurrentStreamDelaysNoReuseIfItIsTheTensorsOwnOrCaptures) {
  void* tensor = take(main);
  cuda::pause(main.native, true);
  cuda::fill(tensor, 1, main.native);
  ours.free(tensor, [&](int) { return main; });
  EXPECT_EQ(take(main), tensor);
  cuda::pause(main.native, false);
  const Stream branch = newStream(0);
  const Graph graph(side, kPool, [&] {
    ours.free(tensor, [&](int) { return side; });
    EXPECT_EQ(ours.stats(0).liveBytes, 0U);
    void* temporary = take(side);
    ours.free(temporary, [&](int) { return branch; });
    EXPECT_EQ(take(side), temporary);
    drop({temporary});
  });
}

TEST_F(CudaAllocator, RefusesAStreamOfAnotherDeviceThanItsNameSays) {
  void* tensor = take(main);
  EXPECT_TRUE(throws("another device", [&] { ours.recordStream(tensor, Stream{1, side.native}); }));
  drop({tensor});
}

TEST_F(CudaAllocator, HoldsWhatAnotherDevicesCaptureHasRecorded) {
  const Stream foreign = newStream(1);
  void* tensor = take(main);
  ours.recordStream(tensor, foreign);
  const Graph graph(foreign, kPool, [&] { drop({tensor}); });
  EXPECT_EQ(ours.stats(0).liveBytes, kSize);
}

TEST_F(CudaAllocator, AGraphReusesItsTemporariesAndNobodyElseDoes) {
  void* input = take(main);
  void* temporary = nullptr;
  void* output = nullptr;
  const Graph graph(side, kPool, [&] {
    copy(temporary = take(side), input, side);
    copy(output = take(side), temporary, side);
    drop({temporary});
    EXPECT_EQ(take(side), temporary);
    drop({temporary});
    ours.emptyCache();
    EXPECT_GT(ours.largestAllocation(0), 0U);
    EXPECT_EQ(poolOf(output), kPool);
  });
  ours.emptyCache();
  void* bystander = take(side);
  cuda::fill(bystander, 9, side.native);
  for (int value : {1, 2}) {
    cuda::fill(input, value, main.native);
    graph.replay(main);
    EXPECT_EQ(cuda::read(output, main.native), value);
  }
  EXPECT_EQ(cuda::read(bystander, side.native), 9);
  EXPECT_EQ(poolOf(bystander), kDefaultPool);
  drop({input, output, bystander});
}

TEST_F(CudaAllocator, GraphsShareAPool) {
  void* temporaries[2] = {};
  const auto work = [&](void*& temporary) {
    cuda::fill(temporary = take(side), 1, side.native);
    drop({temporary});
  };
  const Graph first(side, kPool, [&] { work(temporaries[0]); });
  const Graph second(side, kPool, [&] { work(temporaries[1]); });
  EXPECT_EQ(temporaries[0], temporaries[1]);
  EXPECT_EQ(ours.poolUsers(0, kPool), 2);
}

TEST_F(CudaAllocator, AResultOutlivesItsGraphAndItsLastReader) {
  void* output = nullptr;
  Graph(side, kPool, [&] { cuda::fill(output = take(side), 3, side.native); }).replay(main);
  EXPECT_EQ(cuda::read(output, main.native), 3);
  ours.emptyCache();
  EXPECT_EQ(poolOf(output), kPool);
  void* kept = take(main);
  cuda::pause(main.native, true);
  copy(kept, output, main);
  drop({output});
  unmapWhatSeemsIdle();
  cuda::pause(main.native, false);
  EXPECT_EQ(cuda::read(kept, main.native), 3);
  drop({kept});
}

TEST_F(CudaAllocator, AGraphDoesNotReuseWhatAnotherBranchHasRecorded) {
  const Stream branch = newStream(0);
  void* outside = take(main);
  const Graph graph(side, kPool, [&] {
    void* shared = take(side);
    follow(branch, side);
    copy(shared, outside, branch);
    ours.recordStream(shared, branch);
    ours.recordStream(outside, branch);
    drop({shared, outside});
    void* next = take(side);
    EXPECT_NE(next, shared);
    drop({next});
    follow(side, branch);
  });
  ours.emptyCache();
  void* later = take(main);
  EXPECT_NE(later, outside);
  graph.replay(main);
  drop({later});
}

TEST_F(CudaAllocator, OtherStreamsAllocateAndPoolsEndBesideACapture) {
  ours.retainPool(0, kOtherPool);
  inPool(kOtherPool, [&] { drop({take(main)}); });
  const Graph graph(side, kPool, [&] {
    std::thread([&] {
      void* tensor = take(main, 30 * kMiB);
      EXPECT_EQ(poolOf(tensor), kDefaultPool);
      drop({tensor});
    }).join();
    ours.releasePool(0, kOtherPool);
  });
}

TEST_F(CudaAllocator, ACaptureThatPyTorchDidNotBeginKeepsItsMemoryToo) {
  beginCapture(side);
  void* temporary = take(side);
  cuda::fill(temporary, 1, side.native);
  drop({temporary});
  CUgraph graph = endCapture(side);
  void* later = take(side);
  EXPECT_NE(later, temporary);
  drop({later});
  EXPECT_EQ(cuGraphDestroy(graph), CUDA_SUCCESS);
}

TEST_F(CudaAllocator, RefusesToAllocateInTheBodyOfAConditionalNode) {
  const Stream body = newStream(0);
  const Graph graph(side, kPool, [&] {
    ours.beginRoute(side, kPool, [](void*) { return true; });
    beginCapture(body);
    EXPECT_TRUE(throws("conditional node", [&] { take(body); }));
    endCapture(body);
    ours.endRoute(0, kPool);
    ours.releasePool(0, kPool);
  });
}

TEST_F(CudaAllocator, AMemPoolServesItsThreadAndTheInnermostWins) {
  ours.retainPool(0, kOtherPool);
  void* tensors[4] = {};
  inPool(kOtherPool, [&] {
    tensors[0] = take(main);
    std::thread([&] { tensors[1] = take(main); }).join();
    EXPECT_EQ(ours.poolUsers(0, kOtherPool), 2);
  });
  const Graph graph(side, kPool, [&] {
    inPool(kOtherPool, [&] { tensors[2] = take(side); });
    tensors[3] = take(side);
  });
  const PoolId expected[] = {kOtherPool, kDefaultPool, kOtherPool, kPool};
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(poolOf(tensors[i]), expected[i]) << i;
  for (void* tensor : tensors) drop({tensor});
  ours.releasePool(0, kOtherPool);
  EXPECT_TRUE(throws("has released it", [&] { ours.releasePool(0, kOtherPool); }));
  EXPECT_TRUE(throws("no allocations", [&] { ours.endRoute(0, kOtherPool); }));
}

// What torch.compile's graph trees do: inputs are made in the pool outside the capture, all
// tensors are freed and then used by address, and a checkpoint revives them for the next capture.
TEST_F(CudaAllocator, ACheckpointRevivesItsBlocksWithTheirContents) {
  const Graph keeper(side, kPool, [] {});
  void* input = nullptr;
  void* output = nullptr;
  inPool(kPool, [&] { input = take(side); });
  const Graph parent(side, kPool, [&] { copy(output = take(side), input, side); });
  drop({input});
  const Allocator::Checkpoint state = ours.checkpoint(0, kPool);
  drop({output});
  EXPECT_TRUE(ours.liveAddresses(0, kPool).empty());
  EXPECT_EQ(items(megcoreSnapshotPendingBlock).size(), 2U);

  void* stale = nullptr;
  const Graph sibling(side, kPool, [&] { cuda::fill(stale = take(side), 8, side.native); });
  EXPECT_EQ(ours.restore(state), std::vector{stale});
  EXPECT_EQ(ours.liveAddresses(0, kPool), std::unordered_set{output});

  void* result = nullptr;
  const Graph child(side, kPool, [&] {
    cuda::fill(result = take(side), 0, side.native);
    copy(result, output, side);
  });
  cuda::fill(input, 6, main.native);
  parent.replay(main);
  child.replay(main);
  EXPECT_EQ(cuda::read(result, main.native), 6);
  drop({output, result});
}

TEST_F(CudaAllocator, ACheckpointDoesNotUnmapAWarmUpsResultUnderItsReader) {
  const Graph keeper(side, kPool, [] {});
  const Allocator::Checkpoint state = ours.checkpoint(0, kPool);
  void* kept = take(main);
  void* result = nullptr;
  inPool(kPool, [&] { cuda::fill(result = take(side), 5, side.native); });
  follow(main, side);
  cuda::pause(main.native, true);
  copy(kept, result, main);
  EXPECT_EQ(ours.restore(state), std::vector{result});
  unmapWhatSeemsIdle();
  cuda::pause(main.native, false);
  EXPECT_EQ(cuda::read(kept, main.native), 5);
  drop({kept});
}

TEST_F(CudaAllocator, ASnapshotsBlocksFillItsSegments) {
  void* small = take(main, 100);
  void* large = take(main);
  const char* next = nullptr;
  const char* end = nullptr;
  size_t reserved = 0;
  std::map<void*, size_t> live;
  const Snapshot snapshot = ours.snapshot().at(0);
  for (const SnapshotItem& item : snapshot) {
    if (item.kind == megcoreSnapshotSegment) {
      EXPECT_EQ(next, end);
      next = static_cast<char*>(item.address);
      end = next + item.sizeInBytes;
      reserved += item.sizeInBytes;
      continue;
    }
    EXPECT_EQ(item.address, next);
    next += item.sizeInBytes;
    if (item.kind == megcoreSnapshotLiveBlock) live[item.address] = item.requestedBytes;
  }
  EXPECT_EQ(next, end);
  EXPECT_EQ(reserved, ours.stats(0).reservedBytes);
  EXPECT_EQ(live, (std::map<void*, size_t>{{small, 100}, {large, kSize}}));
  drop({small, large});
}

TEST_F(CudaAllocator, TheHistoryHasEachCallsStackAndStream) {
  int calls = 0;
  const auto trace = [&] { return std::make_shared<int>(++calls); };
  const auto traces = [&](megcoreSnapshotKind_t kind, int ordinal = 0) {
    std::vector<int> found;
    for (const SnapshotItem& item : items(kind, ordinal)) {
      found.push_back(item.trace ? *static_cast<int*>(item.trace.get()) : 0);
    }
    return found;
  };
  ours.history().configure({SIZE_MAX, trace, trace}, false);
  drop({take(main)});
  drop({take(main)});
  void* tensor = take(side);
  EXPECT_TRUE(throws("out of device memory", [&] { take(main, size_t{17} << 30); }));
  drop({take(newStream(5))});
  ours.history().configure({SIZE_MAX, trace, trace}, false);
  EXPECT_EQ(traces(megcoreSnapshotAllocation), (std::vector{1, 3, 5}));
  EXPECT_EQ(traces(megcoreSnapshotFree), (std::vector{2, 4}));
  EXPECT_EQ(traces(megcoreSnapshotLiveBlock), std::vector{5});
  EXPECT_EQ(traces(megcoreSnapshotOutOfMemory), std::vector{6});
  EXPECT_EQ(traces(megcoreSnapshotAllocation, 5), std::vector{7});
  EXPECT_EQ(items(megcoreSnapshotAllocation).back().stream, side.native);
  EXPECT_FALSE(items(megcoreSnapshotGrowth).empty());
  ours.history().configure({}, false);
  EXPECT_TRUE(items(megcoreSnapshotAllocation).empty());
  drop({tensor});
}

TEST_F(CudaAllocator, ThreadsAllocateRecordAndTakeSnapshotsAtOnce) {
  ours.history().configure({50, {}, {}}, false);
  std::vector<std::thread> threads;
  for (int value = 1; value <= 3; ++value) {
    threads.emplace_back([&, value] {
      const Stream own = newStream(0);
      for (int round = 0; round < 10; ++round) {
        inPool({2, value}, [&] {
          void* tensor = take(own, 1000 * value);
          cuda::fill(tensor, value, own.native);
          ours.recordStream(tensor, side);
          ours.snapshot();
          EXPECT_EQ(cuda::read(tensor, own.native), value);
          drop({tensor});
        });
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  ours.history().configure({}, false);
}

}  // namespace
}  // namespace megcore::pytorch::pools
