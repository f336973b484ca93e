// What uploads, wide fills, batches, deep and pageable copies, and waits ask of a backend.
#include <megcore_sim.h>

#include <chrono>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/conformance/layouts.h"
#include "tests/unit/core_fixture.h"

namespace {

#define EXPECT_OK(call) EXPECT_EQ(call, megcoreSuccess) << megcoreGetLastError()

using Bytes = std::vector<uint8_t>;
constexpr size_t kMiB = 1 << 20;

Bytes numbered(size_t size) {
  Bytes bytes(size);
  uint8_t* const data = bytes.data();
  for (size_t i = 0; i < size; ++i) data[i] = static_cast<uint8_t>(i + (i >> 8) + (i >> 16));
  return bytes;
}

class Sim {
 public:
  explicit Sim(const std::string& spec) {
    EXPECT_OK(megcoreOpenDevice(&device, spec.c_str()));
    EXPECT_OK(megcoreCreateAsyncComputingHandle(&queue, device, 0));
  }
  Sim(const Sim&) = delete;
  Sim& operator=(const Sim&) = delete;
  ~Sim() {
    for (void* each : owned_) EXPECT_OK(megcoreFree(device, each));
    EXPECT_OK(megcoreDestroyComputingHandle(queue));
    EXPECT_OK(megcoreDestroyDeviceHandle(device));
    uint64_t violations = 0;
    EXPECT_OK(megcoreSimGetViolationCount(&violations));
    EXPECT_EQ(violations, 0U);
  }

  char* allocate(size_t size) {
    EXPECT_OK(megcoreMalloc(device, &owned_.emplace_back(), size));
    return static_cast<char*>(owned_.back());
  }

  Bytes read(const void* address, size_t size) const {
    Bytes bytes(size);
    EXPECT_OK(megcoreMemcpy(queue, bytes.data(), address, size, megcoreMemcpyDeviceToHost));
    return bytes;
  }

  uint64_t operator[](megcoreSimCounter_t counter) const {
    uint64_t value = 0;
    EXPECT_OK(megcoreSimGetCounter(device, counter, &value));
    return value;
  }

  megcoreDeviceHandle_t device = nullptr;
  megcoreComputingHandle_t queue = nullptr;

 private:
  std::vector<void*> owned_;
};

TEST(Upload, ThousandsShareTwoBuffersAndWaitForNothing) {
  Sim sim("sim");
  std::vector<uint32_t> expected(5000);
  std::iota(expected.begin(), expected.end(), 7);
  char* dst = sim.allocate(4 * expected.size());
  ASSERT_OK(megcoreSimPause(sim.queue));
  for (uint32_t i = 0, value = 7; i < expected.size(); ++i, ++value)
    ASSERT_OK(megcoreUpload(sim.queue, dst + size_t{4} * i, &value, 4));
  EXPECT_EQ(sim[megcoreSimQueuedCopies], expected.size());
  EXPECT_EQ(sim[megcoreSimPinnedAllocations], 2U);
  EXPECT_EQ(sim[megcoreSimHostWaits] + sim[megcoreSimRecords], 0U);
  ASSERT_OK(megcoreSimResume(sim.queue));
  const Bytes found = sim.read(dst, 4 * expected.size());
  EXPECT_EQ(memcmp(found.data(), expected.data(), found.size()), 0);
  ASSERT_OK(megcoreTrimMemory(sim.device, 0));
  EXPECT_EQ(sim[megcoreSimPinnedBytes], 64U << 10);
}

TEST(Upload, ManyHandlesPinLittleAndOnlyOnce) {
  Sim sim("sim");
  char* dst = sim.allocate(32);
  megcoreComputingHandle_t queues[32];
  for (auto& each : queues) ASSERT_OK(megcoreCreateAsyncComputingHandle(&each, sim.device, 0));
  for (int round = 0; round < 3; ++round) {
    for (size_t i = 0; i < 32; ++i) ASSERT_OK(megcoreUpload(queues[i], dst + i, "x", 1));
    for (auto& each : queues) ASSERT_OK(megcoreSynchronize(each));
  }
  EXPECT_EQ(sim[megcoreSimPinnedAllocations], 32U);
  EXPECT_EQ(sim[megcoreSimPinnedBytes], 2 * kMiB);
  for (auto& each : queues) ASSERT_OK(megcoreDestroyComputingHandle(each));
  EXPECT_EQ(sim[megcoreSimPinnedBytes], 0U);
}

TEST(Upload, ARepeatedStepPinsNothingNew) {
  Sim sim("sim,blocking_free");
  char* dst = sim.allocate(kMiB);
  const Bytes source(kMiB, 1);
  for (int step = 0; step < 3; ++step) {
    ASSERT_OK(megcoreSimPause(sim.queue));
    for (int i = 0; i < 20; ++i) ASSERT_OK(megcoreUpload(sim.queue, dst, source.data(), kMiB));
    ASSERT_OK(megcoreSimResume(sim.queue));
    ASSERT_OK(megcoreSynchronize(sim.queue));
    EXPECT_EQ(sim[megcoreSimPinnedAllocations], 20U);
  }
}

TEST(Upload, AWaitForAnEventFreesTheBuffersToo) {
  Sim sim("sim");
  char* dst = sim.allocate(kMiB);
  const Bytes source(kMiB, 1);
  ASSERT_OK(megcoreSimPause(sim.queue));
  for (int i = 0; i < 20; ++i) ASSERT_OK(megcoreUpload(sim.queue, dst, source.data(), kMiB));
  megcoreEvent_t event = nullptr;
  ASSERT_OK(megcoreRecordEvent(sim.queue, &event, 0));
  ASSERT_OK(megcoreSimResume(sim.queue));
  ASSERT_OK(megcoreSynchronizeEvent(event, -1));
  ASSERT_OK(megcoreDestroyEvent(event));
  ASSERT_OK(megcoreTrimMemory(sim.device, 0));
  EXPECT_LE(sim[megcoreSimPinnedBytes], kMiB);
}

TEST(Upload, AProducerThatIsFarAheadWaits) {
  Sim sim("sim");
  char* dst = sim.allocate(70 * kMiB);
  ASSERT_OK(megcoreSimPause(sim.queue));
  std::thread producer([&] {
    for (size_t i = 0; i < 70; ++i)
      EXPECT_OK(megcoreUpload(sim.queue, dst + i * kMiB, Bytes(kMiB, i).data(), kMiB));
  });
  while (sim[megcoreSimHostWaits] == 0 && sim[megcoreSimQueuedCopies] < 70)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(sim[megcoreSimPinnedBytes], 63 * kMiB);
  EXPECT_OK(megcoreSimResume(sim.queue));
  producer.join();
  for (size_t i = 0; i < 70; ++i) EXPECT_EQ(sim.read(dst + i * kMiB + i, 8), Bytes(8, i)) << i;
}

TEST(Upload, AGraphPinsLittleAndGivesItBack) {
  Sim sim("sim");
  char* dst = sim.allocate(200);
  megcoreComputingHandle_t recorder = nullptr;
  megcoreCommandList_t list = nullptr;
  ASSERT_OK(megcoreBeginCommandList(&recorder, sim.device));
  for (uint8_t i = 0; i < 200; ++i) ASSERT_OK(megcoreUpload(recorder, dst + i, &i, 1));
  ASSERT_OK(megcoreEndCommandList(recorder, &list));
  ASSERT_OK(megcoreMakeGraph(list));
  EXPECT_LE(sim[megcoreSimPinnedBytes], 32U << 10);
  const uint64_t before = sim[megcoreSimSubmissions];
  ASSERT_OK(megcoreRunCommandList(sim.queue, list));
  EXPECT_EQ(sim[megcoreSimSubmissions] - before, 1U);
  ASSERT_OK(megcoreDestroyCommandList(list));
  EXPECT_EQ(sim.read(dst, 200), numbered(200));
  ASSERT_OK(megcoreSynchronize(sim.queue));
  EXPECT_EQ(sim[megcoreSimPinnedBytes], 0U);
}

// Returns the calls that the fill took, none of which may wait.
uint64_t fillPixels(const char* spec) {
  constexpr size_t kPixels = 1000003;
  Sim sim(spec);
  char* dst = sim.allocate(3 * kPixels + 1) + 1;
  EXPECT_OK(megcoreFill(sim.queue, dst, "rgb", 3, 3 * kPixels));
  EXPECT_EQ(sim[megcoreSimHostWaits], 0U);
  const uint64_t calls = sim[megcoreSimQueuedCopies] + sim[megcoreSimStridedKernels];
  const Bytes found = sim.read(dst, 3 * kPixels);
  EXPECT_EQ(memcmp(found.data(), "rgb", 3), 0);
  EXPECT_EQ(memcmp(found.data(), found.data() + 3, found.size() - 3), 0);
  return calls;
}

TEST(WideFill, IsASeedThatTheDeviceRepeats) {
  EXPECT_EQ(fillPixels("sim"), 3U);
  EXPECT_EQ(fillPixels("sim,strided_kernel=off"), 9U);
  EXPECT_EQ(fillPixels("sim,refuse_pieces"), 9U);
}

TEST(WideFill, AShortPeriodGoesToTheBackendsFill) {
  Sim sim("sim,fill_patterns=3");
  char* dst = sim.allocate(600);
  ASSERT_OK(megcoreFill(sim.queue, dst, "aaa", 3, 600));
  ASSERT_OK(megcoreFill(sim.queue, dst, "ababab", 6, 600));
  EXPECT_EQ(sim[megcoreSimQueuedFills], 2U);
}

// Returns the kernel calls that it takes to reverse the order of 12 axes of 2.
uint64_t reverseBits(const char* spec) {
  constexpr size_t kRank = 12;
  constexpr size_t kSize = 1 << kRank;
  Sim sim(spec);
  char* src = sim.allocate(kSize);
  const Bytes source = numbered(kSize);
  EXPECT_OK(megcoreMemcpy(sim.queue, src, source.data(), kSize, megcoreMemcpyDefault));
  megcoreCopyAxis_t axes[kRank];
  Bytes expected(kSize);
  for (size_t i = 0; i < kRank; ++i) axes[i] = {2, 1 << i, 1 << (kRank - 1 - i)};
  for (size_t to = 0; to < kSize; ++to) {
    size_t from = 0;
    for (size_t i = 0; i < kRank; ++i) from |= (to >> i & 1) << (kRank - 1 - i);
    expected[to] = source[from];
  }
  megcoreStridedCopy_t copy = {sizeof copy, sim.allocate(kSize), src, megcoreMemcpyDefault, 1,
                               kRank};
  copy.axes = axes;
  EXPECT_OK(megcoreCopyStrided(sim.queue, &copy));
  EXPECT_EQ(sim.read(copy.dst, kSize), expected);
  return sim[megcoreSimStridedKernels];
}

TEST(DeepCopy, TakesACallForEachPositionOnTheAxesThatDoNotFit) {
  EXPECT_EQ(reverseBits("sim,any_rank"), 1U);
  EXPECT_EQ(reverseBits("sim"), 16U);
}

TEST(DeepCopy, AProgramThatFillsInTheArraysNeedNotSetAxes) {
  Sim sim("sim");
  megcoreStridedCopy_t copy;
  memset(&copy, 0xab, sizeof copy);
  copy.structSize = sizeof copy;
  copy.dst = sim.allocate(2);
  copy.src = "a-b";
  copy.kind = megcoreMemcpyDefault;
  copy.elementSize = copy.rank = 1;
  copy.dstStrides[0] = 1;
  copy.srcStrides[0] = 2;
  for (const size_t count : {2, 0}) {
    copy.shape[0] = count;
    ASSERT_OK(megcoreCopyStrided(sim.queue, &copy));
  }
  EXPECT_EQ(sim.read(copy.dst, 2), (Bytes{'a', 'b'}));
}

// Up and down again. Returns the backend's blocking copies.
uint64_t roundTrip(const char* spec, size_t size) {
  Sim sim(spec);
  char* memory = sim.allocate(size + 1) + 1;
  const Bytes source = numbered(size);
  EXPECT_OK(megcoreMemcpy(sim.queue, memory, source.data(), size, megcoreMemcpyHostToDevice));
  EXPECT_TRUE(sim.read(memory, size) == source);
  return sim[megcoreSimBlockingCopies];
}

TEST(Pageable, LargeCopiesGoThroughPinnedBuffersIfThatPays) {
  constexpr size_t kLarge = 5 * kMiB + 3;
  megcoreComputingInfo_t info = {sizeof info};
  const Sim all("cpu");
  ASSERT_OK(megcoreGetComputingInfo(all.queue, &info));
  EXPECT_EQ(roundTrip("sim,slow_pageable", kLarge), info.threads > 1 ? 12U : 2U);
  EXPECT_EQ(roundTrip("sim,slow_pageable", 3 * kMiB), 2U);
  EXPECT_EQ(roundTrip("sim,slow_pageable,pinned=off", kLarge), 2U);
  EXPECT_EQ(roundTrip("sim", kLarge), 2U);

  Sim sim("sim,slow_pageable");
  char* dst = sim.allocate(kLarge + 1);
  const Bytes source(kLarge);
  const megcoreCopyEntry_t entries[] = {{dst, source.data(), 1}, {dst + 1, source.data(), kLarge}};
  ASSERT_OK(megcoreCopyBatch(sim.queue, entries, 2, megcoreMemcpyHostToDevice));
  EXPECT_EQ(sim[megcoreSimBlockingCopies], info.threads > 1 ? 6U : 1U);
}

bool meet(const void* a, size_t aSize, const void* b, size_t bSize) {
  return a < static_cast<const char*>(b) + bSize && b < static_cast<const char*>(a) + aSize;
}

bool areIndependent(const std::vector<megcoreCopyEntry_t>& entries) {
  for (const megcoreCopyEntry_t& a : entries) {
    for (const megcoreCopyEntry_t& b : entries) {
      if (meet(a.dst, a.sizeInBytes, b.src, b.sizeInBytes) ||
          (&a != &b && meet(a.dst, a.sizeInBytes, b.dst, b.sizeInBytes)))
        return false;
    }
  }
  return true;
}

TEST(Batch, RefusesExactlyWhatOverlaps) {
  Sim sim("sim");
  char* const caches[] = {sim.allocate(64 * kMiB), sim.allocate(64 * kMiB)};
  layouts::Dice dice(1);
  size_t refusals = 0;
  for (int round = 0; round < 300; ++round) {
    std::vector<megcoreCopyEntry_t> entries(dice.among({2, 9, 40, 300}));
    const size_t unit = dice.among({1, 16});
    const size_t places = entries.size() * entries.size() * 32 / unit + 2;
    const auto place = [&] { return caches[dice.oneIn(8)] + dice.below(places) * unit; };
    for (megcoreCopyEntry_t& each : entries) {
      each = {place(), place(), 1 + dice.below(16)};
      if (each.dst == each.src) each.src = caches[0] + 63 * kMiB;
    }
    const bool isValid = areIndependent(entries);
    ASSERT_EQ(megcoreCopyBatch(sim.queue, entries.data(), entries.size(), megcoreMemcpyDefault),
              isValid ? megcoreSuccess : megcoreErrorInvalidArgument)
        << "round " << round << ": " << megcoreGetLastError();
    refusals += !isValid;
  }
  EXPECT_GT(refusals, 50U);
  EXPECT_LT(refusals, 250U);
}

TEST(Batch, AnEntryBesideGoodOnesIsStillChecked) {
  Sim sim("sim");
  char* src = sim.allocate(4096);
  void* blocks[2];
  for (void*& each : blocks) ASSERT_OK(megcoreMallocAsync(sim.queue, &each, 1000));
  ASSERT_OK(megcoreFreeAsync(sim.queue, blocks[1]));
  char* dst = static_cast<char*>(blocks[0]);
  const megcoreCopyEntry_t bad[] = {
      {dst + 993, src, 8}, {blocks[1], src, 8}, {dst + 8, src + 4089, 8}, {dst + 8, nullptr, 8}};
  for (const megcoreCopyEntry_t& each : bad) {
    const megcoreCopyEntry_t entries[] = {{dst, src, 8}, each};
    EXPECT_TRUE(failed(megcoreCopyBatch(sim.queue, entries, 2, megcoreMemcpyDeviceToDevice),
                       megcoreErrorInvalidArgument, {"entries[1]"}));
  }
  ASSERT_OK(megcoreFreeAsync(sim.queue, dst));
}

// Has `wait` block behind a paused queue until the backend has been asked to sleep.
template <class Wait>
void expectPollsAndThenASleep(Wait wait) {
  Sim sim("sim,spinning_waits");
  char* dst = sim.allocate(8);
  ASSERT_OK(megcoreSimPause(sim.queue));
  ASSERT_OK(megcoreMemset(sim.queue, dst, 1, 8));
  std::thread waiter([&] { wait(sim.queue); });
  while (sim[megcoreSimHostWaits] == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const uint64_t polls = sim[megcoreSimPolls];
  EXPECT_GT(polls, 1U);
  EXPECT_EQ(sim[megcoreSimRecords], 1U) << "only an event can sleep";
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(sim[megcoreSimPolls], polls);
  EXPECT_OK(megcoreSimResume(sim.queue));
  waiter.join();
}

TEST(Wait, ALongOneSpinsAndThenSleeps) {
  expectPollsAndThenASleep([](auto queue) { EXPECT_OK(megcoreSynchronize(queue)); });
  expectPollsAndThenASleep([](auto queue) {
    megcoreEvent_t event = nullptr;
    EXPECT_OK(megcoreRecordEvent(queue, &event, 0));
    EXPECT_OK(megcoreSynchronizeEvent(event, -1));
    EXPECT_OK(megcoreDestroyEvent(event));
  });
}

TEST(Wait, OneWithinTheSpinTimeNeedsNoEvent) {
  Sim sim("sim,spinning_waits");
  ASSERT_OK(megcoreSetSpinTime(sim.queue, 1000000000));
  ASSERT_OK(megcoreMemset(sim.queue, sim.allocate(8), 1, 8));
  ASSERT_OK(megcoreSynchronize(sim.queue));
  EXPECT_EQ(sim[megcoreSimRecords], 0U);
}

void follow(const Sim& waiter, const Sim& source) {
  megcoreEvent_t event = nullptr;
  ASSERT_OK(megcoreRecordEvent(source.queue, &event, 0));
  ASSERT_OK(megcoreWaitEvent(waiter.queue, event));
  ASSERT_OK(megcoreDestroyEvent(event));
}

TEST(PeerAccess, NeedsALink) {
  const Sim first("sim:0");
  const Sim second("sim:1");
  const Sim apart("sim:2,peers=off");
  const Sim opaque("sim:3,opaque");
  EXPECT_OK(megcoreEnablePeerAccess(first.device, second.device));
  EXPECT_OK(megcoreEnablePeerAccess(apart.device, apart.device));
  EXPECT_EQ(megcoreEnablePeerAccess(first.device, apart.device), megcoreErrorUnsupported);
  EXPECT_EQ(megcoreEnablePeerAccess(apart.device, first.device), megcoreErrorUnsupported);
  EXPECT_EQ(megcoreEnablePeerAccess(first.device, opaque.device), megcoreErrorUnsupported);
  EXPECT_EQ(megcoreEnablePeerAccess(first.device, nullptr), megcoreErrorInvalidDeviceHandle);
}

TEST(PeerWait, IsQueuedAndOutlivesTheOtherDevice) {
  Sim second("sim:1,peer_waits");
  char* dst = second.allocate(8);
  {
    Sim first("sim:0,peer_waits");
    ASSERT_OK(megcoreSimPause(first.queue));
    ASSERT_OK(megcoreMemset(first.queue, first.allocate(8), 1, 8));
    follow(second, first);
    ASSERT_OK(megcoreMemset(second.queue, dst, 2, 4));
    EXPECT_EQ(second[megcoreSimQueuedWaits], 1U);
    ASSERT_OK(megcoreSimResume(first.queue));
  }
  EXPECT_EQ(second.read(dst, 4), Bytes(4, 2));
}

TEST(PeerWait, PassesAFailureOn) {
  Sim first("sim:0,peer_waits");
  const Sim second("sim:1,peer_waits");
  const Sim third("sim:2,peer_waits");
  ASSERT_OK(megcoreSimPause(first.queue));
  ASSERT_OK(megcoreSimInjectFailure(first.queue, megcoreErrorBackend));
  ASSERT_OK(megcoreMemset(first.queue, first.allocate(8), 1, 8));
  follow(second, first);
  follow(third, second);
  ASSERT_OK(megcoreSimResume(first.queue));
  EXPECT_TRUE(failed(megcoreSynchronize(third.queue), megcoreErrorBackend, {"sim:0"}));
}

TEST(PeerWait, TwoThreadsMayWaitForEachOthersDevice) {
  Sim sims[] = {Sim("sim:0,peer_waits,seed=1"), Sim("sim:1,peer_waits,seed=2")};
  const auto run = [&](int own) {
    char* dst = sims[own].allocate(8);
    for (int round = 0; round < 1000; ++round) {
      EXPECT_OK(megcoreMemset(sims[own].queue, dst, round, 8));
      follow(sims[own], sims[1 - own]);
      if (round % 7 == 0) {
        EXPECT_EQ(sims[own].read(dst, 8), Bytes(8, round));
      }
    }
  };
  std::thread other(run, 1);
  run(0);
  other.join();
}

}  // namespace
