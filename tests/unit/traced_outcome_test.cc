// A program that works untraced does the same with a timeline.
#include <vector>

#include "tests/unit/core_fixture.h"

namespace {

using Comp = megcoreComputingHandle_t;

// A device with a handle that waits for a word, as it would for a long job. A call that blocks for
// that handle never returns, and the test's time limit reports it.
class Parked {
 public:
  Parked(const char* spec, bool traced) {
    EXPECT_EQ(megcoreSetTraceFile(megcoreTraceTimeline, traced ? "/dev/null" : nullptr),
              megcoreSuccess);
    start(spec);
    EXPECT_EQ(megcoreWaitValue(waiter, word, 1, megcoreWaitAtLeast), megcoreSuccess);
  }

  ~Parked() {
    __atomic_store_n(word, 1, __ATOMIC_RELEASE);
    for (Comp each : {waiter, follower, writer}) megcoreDestroyComputingHandle(each);
    for (void* each : {memory, static_cast<void*>(word)}) megcoreFree(dev_, each);
    megcoreDestroyDeviceHandle(dev_);
    EXPECT_EQ(megcoreSetTraceFile(megcoreTraceTimeline, nullptr), megcoreSuccess);
  }

  Comp waiter = nullptr;
  Comp follower = nullptr;
  Comp writer = nullptr;
  void* memory = nullptr;
  uint64_t* word = nullptr;

 private:
  void start(const char* spec) {
    ASSERT_OK(megcoreOpenDevice(&dev_, spec));
    for (Comp* each : {&waiter, &follower, &writer}) {
      ASSERT_OK(megcoreCreateAsyncComputingHandle(each, dev_, 1));
    }
    ASSERT_OK(megcoreMalloc(dev_, &memory, 64));
    ASSERT_OK(megcoreMallocHost(dev_, reinterpret_cast<void**>(&word), sizeof *word));
    *word = 0;
  }

  megcoreDeviceHandle_t dev_ = nullptr;
};

void fillAndHandOver(const Parked& parked, int fills) {
  for (int i = 1; i <= fills; ++i) ASSERT_OK(megcoreMemset(parked.waiter, parked.memory, i, 64));
  megcoreEvent_t filled = nullptr;
  ASSERT_OK(megcoreRecordEvent(parked.waiter, &filled, 0));
  ASSERT_OK(megcoreWaitEvent(parked.follower, filled));
  ASSERT_OK(megcoreDestroyEvent(filled));
  ASSERT_OK(megcoreWriteValue(parked.writer, parked.word, 1));
  uint8_t last = 0;
  ASSERT_OK(megcoreMemcpy(parked.follower, &last, parked.memory, 1, megcoreMemcpyDeviceToHost));
  EXPECT_EQ(last, fills % 256);
}

using TracedOutcome = testing::TestWithParam<const char*>;

INSTANTIATE_TEST_SUITE_P(, TracedOutcome,
                         testing::Values("cpu", "sim", "sim,queues=off", "sim,event_budget=4096",
                                         "sim,event_budget=8", "sim,timing=off",
                                         "sim,timing=off,event_budget=8",
                                         "sim,host_functions=off,event_budget=8",
                                         "sim,timing=off,host_functions=off"));

// A host queue holds 4,096 small commands.
TEST_P(TracedOutcome, NothingBlocksBehindAValueWait) {
  for (const bool traced : {false, true}) {
    for (const int fills : {2100, 4000}) {
      SCOPED_TRACE(testing::Message() << fills << (traced ? " traced" : " untraced") << " fills");
      fillAndHandOver(Parked(GetParam(), traced), fills);
      if (HasFailure()) return;
    }
  }
}

// Each takes events, and with no host functions is refused when those run out.
TEST_P(TracedOutcome, AsManyValueWaitsAreTaken) {
  megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
  std::vector<megcoreStatus_t> statuses[2];
  for (const bool traced : {false, true}) {
    const Parked parked(GetParam(), traced);
    for (int i = 0; i < 8; ++i) {
      EXPECT_EQ(megcoreMemset(parked.waiter, parked.memory, i, 64), megcoreSuccess);
      statuses[traced].push_back(
          megcoreWaitValue(parked.waiter, parked.word, 1, megcoreWaitAtLeast));
    }
  }
  megcoreSetErrorHandler(nullptr, nullptr);
  EXPECT_EQ(statuses[true], statuses[false]);
}

}  // namespace
