// Completion callbacks, and the pools of computing handles that are built on them.
#include <unistd.h>

#include <ctime>
#include <set>

#include "tests/conformance/child.h"
#include "tests/conformance/composing.h"
#include "tests/conformance/idle.h"

namespace conformance {
namespace {

SUITE_ON_EACH_KIND(Callbacks);
using HeldCallbacks = Fixture;
using Pool = megcoreComputingPool_t;
using Body = std::function<void(megcoreStatus_t)>;

constexpr auto kInvalid = megcoreErrorInvalidArgument;
constexpr size_t kSize = 4096;

// Counts the callback once `body` has returned.
void after(megcoreEvent_t event, Count& done, const Body& body) {
  const auto call = [](void* user, megcoreStatus_t status) {
    const std::unique_ptr<Body> owned(static_cast<Body*>(user));
    (*owned)(status);
  };
  EXPECT_OK(megcoreAddEventCallback(event, call, new Body([&done, body](megcoreStatus_t status) {
                                      body(status);
                                      ++done;
                                    })));
}

void expectSuccess(megcoreStatus_t status) {
  EXPECT_OK(status);
}

TEST_P(Callbacks, RunInOrderOnAnotherThreadAndMaySubmit) {
  uint8_t* memory = deviceMemory(kSize);
  uint8_t* pinned = pinnedMemory(Bytes(kSize));
  const std::thread::id caller = std::this_thread::get_id();
  Count done{0};
  const Gate gate(comp, Hold::kBriefly);
  EXPECT_OK(megcoreMemset(comp, pinned, 1, kSize));
  for (int i = 0; i < 40; ++i) {
    onHost(comp, [] {});
    megcoreEvent_t event = disown(record(comp));
    after(event, done, [&, i](megcoreStatus_t status) {
      EXPECT_OK(status);
      EXPECT_TRUE(done == i && pinned[0] == 1 && std::this_thread::get_id() != caller);
    });
    EXPECT_OK(megcoreDestroyEvent(event));
  }
  awaitCount(done, 40);
  after(nullptr, done, [&](megcoreStatus_t) {
    EXPECT_OK(megcoreMemset(comp, memory, 2, kSize));
    after(record(comp), done, expectSuccess);
  });
  awaitCount(done, 42);
  EXPECT_BYTES(download(comp, memory, kSize), Bytes(kSize, 2));
}

TEST_P(Callbacks, TellOfAFailureAndOutliveTheHandle) {
  Count done{0};
  Comp failing = newHandle();
  megcoreEvent_t good = record(failing);
  EXPECT_OK(megcoreSynchronizeEvent(good, -1));
  injectFailure(failing);
  megcoreEvent_t bad = record(failing);
  const auto expectFailure = [](megcoreStatus_t status) {
    EXPECT_MENTIONS(megcoreGetLastError(), kInjectedText);
    EXPECT_STATUS(kInjected, status);
  };
  after(bad, done, expectFailure);
  EXPECT_OK(megcoreDestroyComputingHandle(disown(failing)));
  after(bad, done, expectFailure);
  after(good, done, expectSuccess);
  awaitCount(done, 3);
}

TEST_P(Callbacks, BadRequestsAreRefused) {
  const auto never = [](void* /*user*/, megcoreStatus_t /*status*/) { ADD_FAILURE(); };
  megcoreEvent_t event = record(comp);
  EXPECT_STATUS(kInvalid, megcoreAddEventCallback(event, nullptr, nullptr));
  onHost(comp, [&] {
    EXPECT_STATUS(megcoreErrorNotPermitted, megcoreAddEventCallback(event, never, nullptr));
    EXPECT_STATUS(megcoreErrorNotPermitted, megcoreAddEventCallback(nullptr, never, nullptr));
  });
  EXPECT_OK(megcoreSynchronize(comp));
  EXPECT_OK(megcoreDestroyEvent(disown(event)));
  EXPECT_STATUS(megcoreErrorInvalidEvent, megcoreAddEventCallback(event, never, nullptr));
}

TEST_F(HeldCallbacks, AStuckEventHoldsUpNoOtherAndCostsLittle) {
  NEEDS_HOLDING(comp);
  Comp other = newHandle();
  Count stuck{0};
  Count done{0};
  Gate first(comp, Hold::kUntilOpened);
  megcoreEvent_t early = record(comp);
  Gate second(comp, Hold::kUntilOpened);
  after(record(comp), stuck, expectSuccess);
  after(record(other), done, expectSuccess);
  awaitCount(done, 1);
  after(early, done, expectSuccess);
  first.open();
  awaitCount(done, 2);
  EXPECT_LT(coreShare(0.2), 0.2);
  EXPECT_EQ(stuck, 0);
  second.open();
  awaitCount(stuck, 1);
}

class ComputingPools : public Fixture {
 protected:
  void create(size_t capacity) { EXPECT_OK(megcoreCreateComputingPool(&pool, dev, capacity, 0)); }

  Comp acquire() {
    Comp lent = nullptr;
    EXPECT_OK(megcoreAcquireComputingHandle(&lent, pool, -1));
    return lent;
  }

  struct Answer {
    Count given{0};
    megcoreStatus_t status = megcoreNotReady;
    Comp computing = nullptr;
  };

  void request(Answer& answer) {
    const auto take = [](void* user, megcoreStatus_t status, Comp computing) {
      auto* into = static_cast<Answer*>(user);
      into->status = status;
      into->computing = computing;
      ++into->given;
    };
    EXPECT_OK(megcoreAcquireComputingHandleAsync(pool, take, &answer));
  }

  void TearDown() override {
    if (pool != nullptr) EXPECT_OK(megcoreDestroyComputingPool(pool));
    Fixture::TearDown();
  }

  Pool pool = nullptr;
};

TEST_F(ComputingPools, LendUpToTheirCapacityAndKeepAttachments) {
  EXPECT_STATUS(kInvalid, megcoreCreateComputingPool(&pool, dev, 0, 0));
  EXPECT_STATUS(kInvalid,
                megcoreCreateComputingPool(&pool, dev, MEGCORE_MAX_POOLED_HANDLES + 1, 0));
  create(2);
  Comp first = acquire();
  Comp second = acquire();
  Comp third = nullptr;
  void* attached = nullptr;
  EXPECT_NE(first, second);
  EXPECT_STATUS(megcoreNotReady, megcoreAcquireComputingHandle(&third, pool, 0));
  EXPECT_STATUS(megcoreNotReady, megcoreAcquireComputingHandle(&third, pool, 200000));
  EXPECT_STATUS(kInvalid, megcoreAcquireComputingHandle(&third, pool, -2));
  EXPECT_STATUS(kInvalid, megcoreDestroyComputingHandle(first));
  EXPECT_STATUS(kInvalid, megcoreReleaseComputingHandle(comp));
  EXPECT_OK(megcoreAttach(first, "cache", this, nullptr, nullptr));
  EXPECT_OK(megcoreReleaseComputingHandle(first));
  EXPECT_STATUS(kInvalid, megcoreReleaseComputingHandle(first));
  EXPECT_OK(megcoreAcquireComputingHandle(&third, pool, 0));
  EXPECT_OK(megcoreGetAttachment(third, "cache", &attached));
  EXPECT_EQ(attached, this);
  EXPECT_OK(megcoreReleaseComputingHandle(second));
  EXPECT_OK(megcoreReleaseComputingHandle(third));
}

TEST_F(ComputingPools, LendOnlyDrainedHandlesOldestRequestFirst) {
  NEEDS_HOLDING(comp);
  create(1);
  Comp lent = acquire();
  Gate gate(lent, Hold::kUntilOpened);
  EXPECT_OK(megcoreReleaseComputingHandle(lent));
  EXPECT_STATUS(megcoreNotReady, megcoreAcquireComputingHandle(&lent, pool, 1000000));
  Answer answers[3];
  for (Answer& answer : answers) request(answer);
  Count done{0};
  after(nullptr, done, [&](megcoreStatus_t) {
    Comp none = nullptr;
    EXPECT_STATUS(megcoreErrorNotPermitted, megcoreAcquireComputingHandle(&none, pool, -1));
    EXPECT_STATUS(megcoreNotReady, megcoreAcquireComputingHandle(&none, pool, 0));
  });
  awaitCount(done, 1);
  EXPECT_EQ(answers[0].given, 0);
  gate.open();
  for (Answer& answer : answers) {
    awaitCount(answer.given, 1);
    EXPECT_TRUE(gate.passed());
    onHost(answer.computing, [&] { EXPECT_OK(megcoreReleaseComputingHandle(answer.computing)); });
  }
  EXPECT_OK(megcoreReleaseComputingHandle(acquire()));
}

TEST_F(ComputingPools, ReplaceAHandleThatFails) {
  create(1);
  Comp failed = acquire();
  injectFailure(failed);
  EXPECT_OK(megcoreReleaseComputingHandle(failed));
  Comp fresh = acquire();
  EXPECT_OK(megcoreSynchronize(fresh));
  EXPECT_STATUS(megcoreErrorInvalidComputingHandle, megcoreSynchronize(failed));
  EXPECT_OK(megcoreReleaseComputingHandle(fresh));
}

TEST_F(ComputingPools, DestroyingOneFinishesReturnedWorkAndLeavesLoansAlone) {
  create(2);
  Comp kept = acquire();
  Comp returned = acquire();
  const Gate gate(returned, Hold::kBriefly);
  EXPECT_OK(megcoreReleaseComputingHandle(returned));
  EXPECT_OK(megcoreDestroyComputingPool(pool));
  EXPECT_TRUE(gate.passed());
  EXPECT_STATUS(kInvalid, megcoreAcquireComputingHandle(&returned, pool, 0));
  EXPECT_OK(megcoreSynchronize(kept));

  create(1);
  Comp only = acquire();
  Answer unserved;
  request(unserved);
  std::thread waiter([destroyed = pool] {
    Comp none = nullptr;
    EXPECT_STATUS(kInvalid, megcoreAcquireComputingHandle(&none, destroyed, -1));
  });
  EXPECT_OK(megcoreDestroyComputingPool(std::exchange(pool, nullptr)));
  waiter.join();
  awaitCount(unserved.given, 1);
  EXPECT_TRUE(unserved.status == kInvalid && unserved.computing == nullptr);
  for (Comp lent : {kept, only}) {
    EXPECT_OK(megcoreReleaseComputingHandle(lent));
    EXPECT_STATUS(megcoreErrorInvalidComputingHandle, megcoreSynchronize(lent));
  }
}

TEST_F(ComputingPools, NeverLendOneHandleToTwoThreads) {
  create(2);
  std::mutex mutex;
  std::set<Comp> busy;
  const auto borrow = [&] {
    for (int round = 0; round < 25; ++round) {
      Comp lent = acquire();
      {
        const std::lock_guard<std::mutex> lock(mutex);
        EXPECT_TRUE(busy.insert(lent).second);
      }
      onHost(lent, [&, lent] {
        const std::lock_guard<std::mutex> lock(mutex);
        busy.erase(lent);
      });
      EXPECT_OK(megcoreReleaseComputingHandle(lent));
    }
  };
  std::thread threads[] = {std::thread(borrow), std::thread(borrow), std::thread(borrow)};
  for (std::thread& thread : threads) thread.join();
  EXPECT_OK(megcoreDestroyComputingPool(std::exchange(pool, nullptr)));
  EXPECT_TRUE(busy.empty());
}

// In a child process: a callback and the release of a buffer, both behind a lent handle's work.
struct Pending {
  Dev dev = nullptr;
  Pool pool = nullptr;
  Comp lent = nullptr;
  Buffer buffer = nullptr;
  std::unique_ptr<Gate> gate;
  Count calls{0};
  uint8_t bytes[64] = {};

  explicit Pending(const char* spec) {
    megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
    Dev cpu = nullptr;
    megcoreEvent_t event = nullptr;
    REQUIRE_OK(megcoreOpenDevice(&cpu, "cpu"));
    REQUIRE_OK(megcoreOpenDevice(&dev, spec));
    REQUIRE_OK(megcoreCreateComputingPool(&pool, dev, 1, 0));
    REQUIRE_OK(megcoreAcquireComputingHandle(&lent, pool, -1));
    REQUIRE_OK(megcoreAdoptBuffer(&buffer, cpu, bytes, sizeof bytes, countCall, &calls));
    REQUIRE_OK(megcoreUseBuffer(lent, buffer, megcoreAccessRead, nullptr));
    // A vendor's own exit handler may wait for its streams.
    const bool ours = Fixture::infoOf(lent).kind == megcoreComputingHostQueue;
    gate = std::make_unique<Gate>(lent, ours ? Hold::kUntilOpened : Hold::kBriefly);
    REQUIRE_OK(megcoreRecordEvent(lent, &event, 0));
    const auto count = [](void* user, megcoreStatus_t /*status*/) { countCall(user); };
    REQUIRE_OK(megcoreAddEventCallback(event, count, &calls));
  }

  void release() const {
    REQUIRE_OK(megcoreDestroyBuffer(buffer));
    REQUIRE_OK(megcoreReleaseComputingHandle(lent));
    REQUIRE_OK(megcoreDestroyComputingPool(pool));
  }

  void finish() const {
    release();
    awaitCount(calls, 2);
  }
};

TEST(Fork, CallbacksStayWithTheParentAndRestartInTheChild) {
  if (threadedHarness() != nullptr) {
    GTEST_SKIP() << threadedHarness() << " cannot start a thread after such a fork";
  }
  const auto scenario = [] {
    const auto child = [](void* user) {
      const Pending& inherited = *static_cast<Pending*>(user);
      const int before = inherited.calls;
      Comp none = nullptr;
      REQUIRE(megcoreAcquireComputingHandle(&none, inherited.pool, -1) == megcoreErrorForked);
      Pending fresh("cpu");
      fresh.gate->open();
      fresh.finish();
      REQUIRE(inherited.calls == before);
      inherited.release();
    };
    Pending pending(settings().spec.c_str());
    waitUntilOtherThreadsSleep();
    REQUIRE(runInFork(child, &pending).empty());
    pending.gate->open();
    pending.finish();
  };
  EXPECT_EQ(runInChild(scenario), "");
}

TEST(Exit, WaitsForNoCallbackAndLeavesNoneHanging) {
  static Pending* pending = nullptr;
  const auto scenario = [] {
    const auto late = [] {
      pending->gate->open();
      awaitCount(pending->calls, 1);
      pending->release();
      _exit(0);
    };
    REQUIRE(atexit(late) == 0);
    pending = new Pending(settings().spec.c_str());
    exit(3);
  };
  EXPECT_EQ(runInChild(scenario), "");
}

}  // namespace
}  // namespace conformance
