// An allocation waits only for work that holds the memory it needs. Where one of these tests fails,
// it hangs.
#include <future>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "tests/unit/pool_fixture.h"

namespace {

// Holds up a handle's later work, as a long job would.
class Parked {
 public:
  Parked(const Scene& scene, Comp comp) : device_(scene.device), comp_(comp) {
    OK(megcoreMallocHost(device_, reinterpret_cast<void**>(&word_), sizeof *word_));
    *word_ = 0;
    OK(megcoreWaitValue(comp, word_, 1, megcoreWaitAtLeast));
  }
  Parked(const Parked&) = delete;
  Parked& operator=(const Parked&) = delete;
  ~Parked() {
    release();
    OK(megcoreSynchronize(comp_));
    OK(megcoreFree(device_, word_));
  }

  void release() const { __atomic_store_n(word_, 1, __ATOMIC_RELEASE); }

 private:
  megcoreDeviceHandle_t device_;
  Comp comp_;
  uint64_t* word_ = nullptr;
};

void keepBusyBriefly(Comp comp) {
  const auto nap = [](void*, megcoreStatus_t soFar) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    return soFar;
  };
  OK(megcoreDispatch(comp, nap, nullptr));
}

// In each test, `a` is the stranger.
class PoolWaits : public testing::TestWithParam<const char*> {
 protected:
  void limit(size_t bytes) const { OK(megcoreSetMemoryLimit(scene.device, bytes)); }
  void expectRoomFor(size_t size) const { OK(megcoreFreeAsync(scene.c, take(scene.c, size))); }
  bool freesBlock() const {
    const std::string spec = GetParam();
    return spec == "cuda" || spec.find("blocking_free") != std::string::npos;
  }

  const Scene scene{GetParam(), true};
};

INSTANTIATE_TEST_SUITE_P(, PoolWaits,
                         testing::Values("cpu", "sim", "sim,opaque", "sim,blocking_free", "cuda"));

TEST_P(PoolWaits, TakesWhicheverReleaseComesFirst) {
  limit(100 * kMiB);
  OK(megcoreFreeAsync(scene.c, take(scene.c, 100)));  // a page that is unused, but too little
  char* small = take(scene.a, 100000);
  char* large = take(scene.b, 80 * kMiB);
  const Parked stranger(scene, scene.a);
  Parked worker(scene, scene.b);
  OK(megcoreFreeAsync(scene.b, large));
  OK(megcoreFreeAsync(scene.a, small));
  auto waiting = std::async(std::launch::async, [&] { expectRoomFor(80 * kMiB); });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  worker.release();
}

TEST_P(PoolWaits, TakesWhatAnotherThreadFreesMeanwhile) {
  limit(100 * kMiB);
  char* held = take(scene.a, 40 * kMiB);
  char* live = take(scene.b, 40 * kMiB);
  const Parked stranger(scene, scene.a);
  OK(megcoreFreeAsync(scene.a, held));
  auto waiting = std::async(std::launch::async, [&] { expectRoomFor(40 * kMiB); });
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  OK(megcoreFreeAsync(scene.b, live));
}

TEST_P(PoolWaits, FailsAtOnceIfWhatIsHeldCannotSuffice) {
  limit(64 * kMiB);
  std::vector<char*> survivors;
  std::vector<char*> gaps;
  for (int i = 0; i < 30; ++i) {
    survivors.push_back(take(scene.c, kMiB));
    gaps.push_back(take(scene.c, kMiB));
  }
  char* small = take(scene.a, 100000);
  for (char* gap : gaps) OK(megcoreFreeAsync(scene.c, gap));
  const Parked stranger(scene, scene.a);
  OK(megcoreFreeAsync(scene.a, small));
  void* address = nullptr;
  EXPECT_EQ(megcoreMallocAsync(scene.c, &address, 30 * kMiB), megcoreErrorMemoryAllocation);
  for (char* survivor : survivors) OK(megcoreFreeAsync(scene.c, survivor));
}

TEST_P(PoolWaits, AHoleBetweenAStrangersBlocksStaysAvailable) {
  limit(100 * kMiB);
  OK(megcoreFreeAsync(scene.c, take(scene.c, 90 * kMiB)));
  char* before = take(scene.a, 2 * kMiB);
  char* hole = take(scene.c, 80 * kMiB);
  char* after = take(scene.a, 2 * kMiB);
  OK(megcoreFreeAsync(scene.c, hole));
  const Parked stranger(scene, scene.a);
  OK(megcoreFreeAsync(scene.a, before));
  OK(megcoreFreeAsync(scene.a, after));
  EXPECT_EQ(take(scene.c, 80 * kMiB), hole);
  OK(megcoreFreeAsync(scene.c, hole));
}

TEST_P(PoolWaits, ASlabsOtherSlotsStayAvailable) {
  limit(2 * kMiB);
  std::vector<char*> slots(2 * kMiB / 8192);
  for (char*& slot : slots) slot = take(scene.c, 8192);
  OK(megcoreFreeAsync(scene.c, slots[0]));
  const Parked stranger(scene, scene.a);
  OK(megcoreFreeAsync(scene.a, slots[1]));
  EXPECT_EQ(take(scene.c, 8192), slots[0]);
  EXPECT_EQ(take(scene.a, 8192), slots[1]);
  OK(megcoreFreeAsync(scene.a, std::exchange(slots[1], nullptr)));
  for (char* slot : slots) OK(megcoreFreeAsync(scene.c, slot));
}

TEST_P(PoolWaits, SlotsThatManyHandlesFreeReturnWithThem) {
  const Parked stranger(scene, scene.a);
  std::vector<Comp> handles(5);
  for (Comp& handle : handles) OK(megcoreCreateAsyncComputingHandle(&handle, scene.device, 0));
  for (int round = 0; round < 12; ++round) {
    std::vector<char*> slots(4000);
    for (char*& slot : slots) slot = take(scene.c, 256);
    std::list<Parked> busy;
    for (const Comp handle : handles) busy.emplace_back(scene, handle);
    for (size_t i = 0; i < slots.size(); ++i) OK(megcoreFreeAsync(handles[i % 5], slots[i]));
  }
  EXPECT_EQ(scene.stats().peakReservedBytes, 2 * kMiB);
  for (const Comp handle : handles) OK(megcoreDestroyComputingHandle(handle));
}

TEST_P(PoolWaits, AFreeInAHostFunctionWaitsForItsHandleAlone) {
  limit(100 * kMiB);
  const Parked stranger(scene, scene.a);
  std::pair<Comp, void*> block = {scene.b, take(scene.b, 80 * kMiB)};
  const auto release = [](void* user, megcoreStatus_t) {
    const auto* freed = static_cast<std::pair<Comp, void*>*>(user);
    return megcoreFreeAsync(freed->first, freed->second);
  };
  OK(megcoreDispatch(scene.b, release, &block));
  OK(megcoreSynchronize(scene.b));
  expectRoomFor(80 * kMiB);
}

TEST_P(PoolWaits, ABufferWaitsForTheOneReaderThatHasNotFinished) {
  limit(100 * kMiB);
  const Parked stranger(scene, scene.a);
  megcoreBuffer_t buffer = nullptr;
  void* address = nullptr;
  OK(megcoreCreateBuffer(&buffer, scene.b, 80 * kMiB, 0));
  OK(megcoreUseBuffer(scene.b, buffer, megcoreAccessRead, &address));
  OK(megcoreUseBuffer(scene.c, buffer, megcoreAccessRead, &address));
  OK(megcoreSynchronize(scene.c));
  keepBusyBriefly(scene.b);
  OK(megcoreDestroyBuffer(buffer));
  expectRoomFor(80 * kMiB);
}

// The rest go back to the backend, which must then not wait for the whole device.
TEST_P(PoolWaits, TheBackendsOwnMemoryWaitsForItsHandleAlone) {
  if (freesBlock()) GTEST_SKIP() << "the backend waits";
  limit(100 * kMiB);
  const Parked stranger(scene, scene.a);
  void* address = nullptr;
  OK(megcoreMalloc(scene.device, &address, kMiB));
  OK(megcoreFreeAsync(scene.a, address));
  OK(megcoreMalloc(scene.device, &address, 80 * kMiB));
  keepBusyBriefly(scene.b);
  OK(megcoreMemset(scene.b, address, 1, 64));
  OK(megcoreFreeAsync(scene.b, address));
  expectRoomFor(80 * kMiB);
}

TEST_P(PoolWaits, SoDoesThatOfADestroyedPool) {
  if (freesBlock()) GTEST_SKIP() << "the backend waits";
  const Parked stranger(scene, scene.a);
  megcorePool_t pool = nullptr;
  OK(megcoreCreatePool(&pool, scene.device));
  void* blocks[3] = {};
  for (size_t i = 0; i < 3; ++i)
    OK(megcoreMallocFromPool(scene.b, pool, &blocks[i], i < 2 ? 100 : kMiB));
  OK(megcoreDestroyPool(pool));
  keepBusyBriefly(scene.b);
  for (void* block : blocks) OK(megcoreFreeAsync(scene.b, block));
  OK(megcoreSynchronize(scene.b));
  EXPECT_EQ(scene.stats().reservedBytes, 0U);
}

TEST_P(PoolWaits, NeitherATrimNorTheNextAllocationWaits) {
  OK(megcoreFreeAsync(scene.c, take(scene.c, 100 * kMiB)));
  const Parked stranger(scene, scene.a);
  OK(megcoreTrimMemory(scene.device, 0));
  EXPECT_EQ(scene.stats().reservedBytes > 0, freesBlock());
  char* block = take(scene.c, 10 * kMiB);
  OK(megcoreMemset(scene.c, block, 1, 64));
  OK(megcoreSynchronize(scene.c));
  OK(megcoreFreeAsync(scene.c, block));
}

// A backend's queue learns of a free only when it is asked, so this holds on the CPU alone.
TEST(PoolWaitsOnTheCpu, ABlockDoesNotWaitForTheLaterFreeOfItsNeighbour) {
  const Scene scene("cpu", true);
  OK(megcoreSetMemoryLimit(scene.device, 100 * kMiB));
  char* early = take(scene.a, 80 * kMiB);
  char* late = take(scene.a, 2 * kMiB);
  keepBusyBriefly(scene.a);
  OK(megcoreFreeAsync(scene.a, early));
  const Parked later(scene, scene.a);
  OK(megcoreFreeAsync(scene.a, late));
  EXPECT_EQ(take(scene.c, 80 * kMiB), early);
  OK(megcoreFreeAsync(scene.c, early));
}

}  // namespace
