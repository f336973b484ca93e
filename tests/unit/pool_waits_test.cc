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
  limit(66 * kMiB);
  void* address = nullptr;
  OK(megcoreMalloc(scene.device, &address, kMiB));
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
  OK(megcoreFreeAsync(scene.c, address));  // where frees block, the stranger holds this up too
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
  const Parked stranger(scene, scene.a);
  std::pair<Comp, void*> block = {scene.b, take(scene.b, 80 * kMiB)};
  const auto release = [](void* user, megcoreStatus_t) {
    const auto* freed = static_cast<std::pair<Comp, void*>*>(user);
    return megcoreFreeAsync(freed->first, freed->second);
  };
  OK(megcoreDispatch(scene.b, release, &block));
  OK(megcoreSynchronize(scene.b));
  EXPECT_EQ(scene.stats().liveBytes, 0U);
  const uint64_t calls = scene.stats().backendCalls;
  expectRoomFor(80 * kMiB);
  EXPECT_EQ(scene.stats().backendCalls, calls) << "it is safe once its handle has synchronized";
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

TEST_P(PoolWaits, ATrimCountsWhatIsOnItsWayBack) {
  std::vector<megcorePool_t> pools(4);
  for (megcorePool_t& pool : pools) {
    void* block = nullptr;
    OK(megcoreCreatePool(&pool, scene.device));
    OK(megcoreMallocFromPool(scene.c, pool, &block, 64 * kMiB));
    OK(megcoreFreeAsync(scene.c, block));
  }
  {
    const Parked stranger(scene, scene.a);
    for (int i = 0; i < 2; ++i) OK(megcoreTrimMemory(scene.device, 192 * kMiB));
  }
  size_t kept = 0;
  for (const megcorePool_t pool : pools) {
    megcoreMemoryStats_t stats = {};
    stats.structSize = sizeof stats;
    OK(megcoreGetPoolStats(pool, &stats));
    kept += stats.reservedBytes;
    OK(megcoreDestroyPool(pool));
  }
  EXPECT_EQ(kept, 192 * kMiB);
}

TEST(PoolWaitsWhereFreesBlock, ALooseFitComesBeforeATrade) {
  for (const char* spec : {"sim,blocking_free", "cuda"}) {
    const Scene scene(spec);
    OK(megcoreSetMemoryLimit(scene.device, 100 * kMiB));
    char* exact = take(scene.c, 30 * kMiB);
    char* between = take(scene.c, 2 * kMiB);
    char* loose = take(scene.c, 36 * kMiB);
    OK(megcoreFreeAsync(scene.c, exact));
    EXPECT_EQ(scene.trimmedTo(38 * kMiB), 38 * kMiB);
    void* filler = nullptr;
    OK(megcoreMalloc(scene.device, &filler, 60 * kMiB));
    OK(megcoreFreeAsync(scene.c, loose));
    const Parked stranger(scene, scene.a);
    EXPECT_EQ(take(scene.c, 30 * kMiB), loose);
    for (void* block : {filler, static_cast<void*>(between), static_cast<void*>(loose)}) {
      OK(megcoreFreeAsync(scene.c, block));
    }
  }
}

TEST(PoolWaitsWhereFreesBlock, NoPiecesAreTakenThatWouldHaveToGoBack) {
  const Scene scene("cuda");
  char* large = take(scene.b, 200 * kMiB);
  megcoreDeviceInfo_t info = {};
  info.structSize = sizeof info;
  OK(megcoreGetDeviceInfo(scene.device, &info));
  void* filler = nullptr;
  OK(megcoreMalloc(scene.device, &filler, info.freeBytes - 100 * kMiB));
  const Parked stranger(scene, scene.a);
  keepBusyBriefly(scene.b);
  OK(megcoreFreeAsync(scene.b, large));
  EXPECT_EQ(take(scene.c, 200 * kMiB), large);
  OK(megcoreFreeAsync(scene.c, large));
  OK(megcoreFreeAsync(scene.c, filler));
}

TEST(PoolWaitsOnTheCpu, WaitingComesBeforeALargeSegmentThatCannotSleep) {
  const Scene scene("cpu", true);
  OK(megcoreSetMemoryLimit(scene.device, 49 * kMiB));
  char* held = take(scene.b, 40 * kMiB);
  keepBusyBriefly(scene.b);
  OK(megcoreFreeAsync(scene.b, held));
  EXPECT_EQ(take(scene.c, 8 * kMiB + kMiB / 2), held);
  OK(megcoreFreeAsync(scene.c, held));
}

TEST(PoolWaitsOnTheCpu, AnInlineHostFunctionKeepsWhatItFreesUntilItReturns) {
  const Scene scene("cpu");
  struct Job {
    const Scene* scene;
    char* block;
    char* meanwhile;
  } job = {&scene, take(scene.a, kMiB), nullptr};
  const auto release = [](void* user, megcoreStatus_t) {
    Job* own = static_cast<Job*>(user);
    const megcoreStatus_t status = megcoreFreeAsync(own->scene->a, own->block);
    std::thread([own] { own->meanwhile = take(own->scene->b, kMiB); }).join();
    return status;
  };
  OK(megcoreDispatch(scene.a, release, &job));
  EXPECT_NE(job.meanwhile, job.block);
  OK(megcoreFreeAsync(scene.b, job.meanwhile));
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

TEST(PoolWaitsOnTheCpu, NorDoesASlabThatIsCutFromIt) {
  const Scene scene("cpu", true);
  std::vector<char*> slots(256);
  for (char*& slot : slots) slot = take(scene.a, 8192);
  const Parked earlier(scene, scene.a);
  for (size_t i = 0; i < 200; ++i) OK(megcoreFreeAsync(scene.a, slots[i]));
  megcoreEvent_t freed = nullptr;
  OK(megcoreRecordEvent(scene.a, &freed, 0));
  const Parked later(scene, scene.a);
  for (size_t i = 200; i < slots.size(); ++i) OK(megcoreFreeAsync(scene.a, slots[i]));
  earlier.release();
  OK(megcoreSynchronizeEvent(freed, -1));
  OK(megcoreDestroyEvent(freed));
  char* first = take(scene.c, 64);
  char* second = take(scene.c, 64);
  EXPECT_EQ(second, first + 64);
  for (char* block : {first, second}) OK(megcoreFreeAsync(scene.c, block));
}

}  // namespace
