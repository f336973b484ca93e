// What only the simulator's controls, or a look from inside, can show about pools.
#include <megcore_sim.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "hal/host/alloc.h"
#include "tests/unit/core_fixture.h"
#include "tests/unit/pool_fixture.h"

namespace {

TEST(Pool, AVisitorGetsTheLayoutWithItsPoolsAndThenTheHistory) {
  using Items = std::vector<megcoreSnapshotItem_t>;
  const Scene sim("sim");
  megcorePool_t pool = nullptr;
  void* block = nullptr;
  OK(megcoreCreatePool(&pool, sim.device));
  OK(megcoreRecordMemoryHistory(sim.device, 1));
  OK(megcoreMallocFromPool(sim.a, pool, &block, kMiB + 1));
  const auto keep = [](void* user, const megcoreSnapshotItem_t* item) {
    if (item->kind != megcoreSnapshotUnusedBlock) static_cast<Items*>(user)->push_back(*item);
  };
  Items items;
  OK(megcoreVisitMemorySnapshot(sim.device, keep, &items));
  EXPECT_EQ(megcoreVisitMemorySnapshot(sim.device, nullptr, nullptr), megcoreErrorInvalidArgument);
  OK(megcoreFreeAsync(sim.a, block));
  OK(megcoreDestroyPool(pool));
  ASSERT_EQ(items.size(), 3U);
  EXPECT_EQ(items[0].pool, pool);
  EXPECT_EQ(items[1].requestedBytes, kMiB + 1);
  EXPECT_EQ(items[2].kind, megcoreSnapshotAllocation);
  EXPECT_EQ(items[2].address, block);
}

TEST(Pool, AHitMakesNoCallEvenOnABusyHandle) {
  const Scene sim("sim");
  OK(megcoreSimPause(sim.a));
  for (const size_t size : {size_t{100}, 3 * kMiB}) {
    char* block = take(sim.a, size);
    useAndFree(sim.a, block);
    const uint64_t calls = sim.count(megcoreSimCalls);
    for (int i = 0; i < 100; ++i) {
      EXPECT_EQ(take(sim.a, size), block);
      OK(megcoreFreeAsync(sim.a, block));
    }
    EXPECT_EQ(sim.count(megcoreSimCalls), calls);
  }
  OK(megcoreSimResume(sim.a));
}

TEST(Pool, AnEventPassesMemoryOnBeforeTheWorkHasRun) {
  for (const size_t size : {size_t{8192}, 4 * kMiB}) {
    const Scene sim("sim");
    OK(megcoreSimPause(sim.a));
    char* block = take(sim.a, size);
    useAndFree(sim.a, block);
    follow(sim.b, sim.a);
    follow(sim.c, sim.b);
    const uint64_t calls = sim.count(megcoreSimCalls);
    EXPECT_EQ(take(sim.c, size), block);
    EXPECT_EQ(sim.count(megcoreSimCalls), calls);
    useAndFree(sim.c, block);
    OK(megcoreSimResume(sim.a));
  }
}

TEST(Pool, TheSafePartOfAMergedBlockStaysAvailable) {
  const Scene sim("sim,memory=16MiB");
  char* early = take(sim.a, 8 * kMiB);
  char* late = take(sim.a, 8 * kMiB);
  useAndFree(sim.a, early);
  OK(megcoreSynchronize(sim.a));
  OK(megcoreSimPause(sim.a));
  useAndFree(sim.a, late);
  EXPECT_EQ(sim.stats().largestFreeBytes, 16 * kMiB);
  EXPECT_EQ(take(sim.b, 8 * kMiB), early);
  OK(megcoreFreeAsync(sim.b, early));
  OK(megcoreTrimMemory(sim.device, 0));
  EXPECT_EQ(sim.count(megcoreSimDeviceBytes), 8 * kMiB);
  OK(megcoreSimResume(sim.a));
}

TEST(Pool, APausedHandleDoesNotHoldUpReclaimingFromAnother) {
  const Scene sim("sim,memory=16MiB");
  char* first = take(sim.a, 8 * kMiB);
  char* second = take(sim.b, 8 * kMiB);
  useAndFree(sim.b, second);
  OK(megcoreSimPause(sim.a));
  useAndFree(sim.a, first);
  EXPECT_EQ(take(sim.c, 8 * kMiB), second);
  OK(megcoreFreeAsync(sim.c, second));
  OK(megcoreSimResume(sim.a));
}

TEST(Pool, TrimmingStagingBuffersDoesNotWaitForAPausedHandle) {
  const Scene scene("sim,blocking_free,pinned_only");
  char* block = take(scene.a, 64);
  const char pageable[64] = {};
  OK(megcoreMemcpy(scene.a, block, pageable, sizeof pageable, megcoreMemcpyHostToDevice));
  OK(megcoreSimPause(scene.b));
  useAndFree(scene.b, block);
  OK(megcoreTrimMemory(scene.device, 0));
  OK(megcoreSimResume(scene.b));
  OK(megcoreSynchronize(scene.b));
}

TEST(Pool, PinnedMemoryThatWaitsForTheCpuDoesNotHoldUpDeviceMemory) {
  const Scene sim("sim,memory=16MiB");
  const Scene other("sim:1,host_memory");
  char* busy = take(other.a, 1);
  OK(megcoreSimPause(other.a));
  useAndFree(other.a, busy);
  void* memory = nullptr;
  OK(megcoreMallocHost(sim.device, &memory, kMiB));
  OK(megcoreFree(sim.device, memory));
  for (int i = 0; i < 2; ++i) {
    OK(megcoreMalloc(sim.device, &memory, 12 * kMiB));
    OK(megcoreMemset(sim.a, memory, 0, 64));
    OK(megcoreFree(sim.device, memory));
  }
  OK(megcoreSimResume(other.a));
  OK(megcoreSynchronize(other.a));
}

TEST(Pool, CpuMemoryWaitsForOtherQueuesThatTakeHostMemory) {
  const Scene cpu("cpu");
  const Scene other("sim,host_memory");
  void* memory = nullptr;
  OK(megcoreMalloc(cpu.device, &memory, 4 * kMiB));
  OK(megcoreSimPause(other.a));
  OK(megcoreMemset(other.a, memory, 1, 64));
  OK(megcoreFree(cpu.device, memory));
  EXPECT_EQ(cpu.stats().reservedBytes, 4 * kMiB);
  OK(megcoreSimResume(other.a));
  OK(megcoreSynchronize(other.a));
}

// With every handle paused nothing finishes, so the model knows exactly what is safe.
TEST(Pool, NeverHandsOutWhatUnorderedWorkUses) {
  struct Use {
    char* end;
    int handle;  // -1 while it is live
    int tick;
  };
  for (const char* spec : {"sim,tail_padding=32", "sim,pages=off,alignment=1024"}) {
    const Scene sim(spec);
    const Comp handles[] = {sim.a, sim.b, sim.c};
    int clocks[3][3] = {};
    std::multimap<char*, Use> uses;
    std::vector<std::pair<std::multimap<char*, Use>::iterator, int>> live;
    std::minstd_rand random(5);
    const auto order = [&](int waiter, int other) {
      follow(handles[waiter], handles[other]);
      for (int i = 0; i < 3; ++i) clocks[waiter][i] = std::max(clocks[waiter][i], clocks[other][i]);
    };
    for (const Comp handle : handles) OK(megcoreSimPause(handle));
    for (int step = 0; step < 1500 || !live.empty(); ++step) {
      const int chosen = static_cast<int>(random() % 3);
      if (step < 1500 && live.size() < random() % 40) {
        const size_t size = 1 + random() % (random() % 2 == 0 ? 600 : 900000);
        char* block = take(handles[chosen], size);
        for (auto use = uses.begin(); use != uses.lower_bound(block + size + 32); ++use) {
          if (use->second.end <= block) continue;
          ASSERT_TRUE(use->second.handle >= 0 &&
                      clocks[chosen][use->second.handle] >= use->second.tick)
              << spec << ", step " << step;
        }
        live.emplace_back(uses.emplace(block, Use{block + size, -1, 0}), chosen);
      } else if (!live.empty()) {
        std::swap(live[random() % live.size()], live.back());
        const auto [use, owner] = live.back();
        live.pop_back();
        const int freer = random() % 4 == 0 ? chosen : owner;
        if (freer != owner) order(freer, owner);
        useAndFree(handles[freer], use->first);
        use->second = {use->second.end, freer, ++clocks[freer][freer]};
      }
    }
    for (const Comp handle : handles) OK(megcoreSimResume(handle));
  }
}

TEST(Pool, ManyFreesAcrossHandlesStayWithinTheEventBudget) {
  const Scene sim("sim,event_budget=4,memory=8MiB");
  for (int i = 0; i < 3000; ++i) {
    const Comp handle = i % 2 == 0 ? sim.a : sim.b;
    useAndFree(handle, take(handle, i % 100 < 2 ? 5 * kMiB : 20000));
    ASSERT_LE(sim.count(megcoreSimEvents), 4U);
  }
}

TEST(Pool, CopiesAreCheckedAgainstTheBlock) {
  const Scene sim("sim");
  megcorePool_t pool = nullptr;
  OK(megcoreOpenDefaultPool(&pool, sim.device));
  for (const size_t size : {size_t{1000}, 9 * kMiB + 1}) {
    char* block = take(sim.a, size);
    OK(megcoreMemset(sim.a, block + size - 10, 0, 10));
    EXPECT_TRUE(failed(megcoreMemset(sim.a, block + size - 10, 0, 11), megcoreErrorInvalidArgument,
                       {"runs past"}));
    OK(megcoreSleepPool(pool, 0));
    EXPECT_TRUE(failed(megcoreMemset(sim.a, block, 0, 1), megcoreErrorNotPermitted, {"asleep"}));
    OK(megcoreWakePool(pool));
    OK(megcoreFreeAsync(sim.a, block));
    EXPECT_TRUE(failed(megcoreMemset(sim.a, block, 0, 1), megcoreErrorInvalidArgument, {"freed"}));
  }
  OK(megcoreDestroyPool(pool));
}

TEST(Pool, CachesGoWithTheLastHandleAndAllocationsStay) {
  megcoreDeviceHandle_t device = nullptr;
  Comp handle = nullptr;
  OK(megcoreOpenDevice(&device, "sim,memory=64MiB"));
  OK(megcoreCreateComputingHandle(&handle, device, 0));
  char* kept = take(handle, kMiB);
  useAndFree(handle, take(handle, 30 * kMiB));
  OK(megcoreDestroyComputingHandle(handle));
  EXPECT_TRUE(failed(megcoreFreeAsync(handle, kept), megcoreErrorInvalidComputingHandle, {}));
  OK(megcoreDestroyDeviceHandle(device));
  {
    const Scene again("sim");
    EXPECT_EQ(again.count(megcoreSimDeviceBytes), 2 * kMiB);
    OK(megcoreFree(again.device, kept));
  }
  // Other options would conflict if anything still held the device.
  const Scene afresh("sim,memory=32MiB");
  EXPECT_EQ(afresh.stats().peakReservedBytes, 0U);
}

std::atomic<long> allocationsLeft;
bool failsFromThenOn;

// Each call succeeds or reports host memory, whichever allocation fails.
void exercise(const Scene& sim) {
  const auto works = [](megcoreStatus_t status) {
    EXPECT_TRUE(status == megcoreSuccess || status == megcoreErrorMemoryAllocation)
        << megcoreGetLastError();
    return status == megcoreSuccess;
  };
  megcorePool_t pool = nullptr;
  works(megcoreRecordMemoryHistory(sim.device, 8));
  if (!works(megcoreCreatePool(&pool, sim.device))) return;
  void* blocks[4] = {};
  works(megcoreMallocFromPool(sim.a, pool, &blocks[0], 100));
  works(megcoreMallocFromPool(sim.a, pool, &blocks[1], 3 * kMiB));
  works(megcoreMallocHost(sim.device, &blocks[2], 100));
  works(megcoreMalloc(sim.device, &blocks[3], 100));
  megcoreArena_t arena = nullptr;
  if (works(megcoreCreateArena(&arena, sim.a, 0))) {
    const size_t size = 100;
    void* piece = nullptr;
    works(megcorePackArena(arena, &piece, &size, 1));
    works(megcoreGetWorkspace(arena, &piece, kMiB));
    OK(megcoreDestroyArena(arena));
  }
  works(megcoreWriteMemorySnapshot(sim.device, "/dev/null"));
  OK(megcoreFreeAsync(sim.a, blocks[1]));
  if (works(megcoreSleepPool(pool, 0))) works(megcoreWakePool(pool));
  if (blocks[3] != nullptr) works(megcoreMemset(sim.a, blocks[3], 0, 100));
  OK(megcoreFreeAsync(sim.a, blocks[0]));
  OK(megcoreFree(sim.device, blocks[2]));
  OK(megcoreFree(sim.device, blocks[3]));
  OK(megcoreDestroyPool(pool));
}

TEST(Pool, SurvivesTheFailureOfAnyHostAllocation) {
  megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
  for (const char* spec : {"sim,memory=64MiB", "sim,opaque"}) {
    for (const bool lasting : {false, true}) {
      failsFromThenOn = lasting;
      long turn = 0;
      for (bool hasFailed = true; hasFailed; ++turn) {
        const Scene sim(spec);
        allocationsLeft = turn;
        mc_alloc_set_hook(
            [] { return failsFromThenOn ? allocationsLeft-- <= 0 : allocationsLeft-- == 0; });
        exercise(sim);
        mc_alloc_set_hook(nullptr);
        hasFailed = allocationsLeft < 0;
      }
      EXPECT_GT(turn, 20);
    }
  }
  megcoreSetErrorHandler(nullptr, nullptr);
}

TEST(Pool, TheCpuPoolWorksInTheChildOfABusyProcess) {
  const Scene cpu("cpu");
  char* inherited = take(cpu.a, 3 * kMiB);
  inherited[0] = 'p';
  // Once warm, the thread takes the pool's lock and no other, which a sanitizer's fork could not
  // bear.
  std::atomic<int> rounds{0};
  std::thread churn([&] {
    while (rounds++ >= 0) megcoreFreeAsync(cpu.a, take(cpu.a, 50000));
  });
  while (rounds < 3) std::this_thread::yield();
  for (int i = 0; i < 5; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      void* own = nullptr;
      const bool sawParent = inherited[0] == 'p';
      inherited[0] = 'c';
      const bool works = megcoreFreeAsync(cpu.a, inherited) == megcoreSuccess &&
                         megcoreTrimMemory(cpu.device, 0) == megcoreSuccess &&
                         megcoreMallocAsync(cpu.a, &own, 9 * kMiB) == megcoreSuccess;
      if (works) memset(own, 'c', 64);
      _exit(sawParent && works ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  rounds = -100;
  churn.join();
  EXPECT_EQ(inherited[0], 'p');
  OK(megcoreFreeAsync(cpu.a, inherited));
}

}  // namespace
