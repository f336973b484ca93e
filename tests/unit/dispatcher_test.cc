// What a client's own CPU dispatcher, such as MegBrain's, needs of a handle.
#include <atomic>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "tests/unit/core_fixture.h"

namespace {

using Task = MegcoreCPUDispatcher::Task;

struct Probe final : MegcoreCPUDispatcher {
  static constexpr size_t kThreads = 3;

  void dispatch(Task&& task) override { onTask(std::move(task)); }
  void dispatch(MultiThreadingTask&& task, size_t count) override {
    onTask([task, count] {
      for (size_t index = 0; index < count; ++index) task(index, index % kThreads);
    });
  }
  void sync() override {
    ++syncs;
    onSync();
  }
  size_t nr_threads() override {
    ++threadQueries;
    return kThreads;
  }

  std::function<void(Task&&)> onTask = [](Task&& task) { task(); };
  std::function<void()> onSync = [] {};
  std::atomic<int> syncs{0};
  std::atomic<int> threadQueries{0};
};

class Dispatcher : public testing::Test {
 protected:
  void SetUp() override {
    megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
    ASSERT_OK(megcoreOpenDevice(&dev, "cpu"));
    ASSERT_OK(megcoreCreateComputingHandleWithCPUDispatcher(&comp, dev, probe));
  }

  void TearDown() override {
    probe->onSync = [] {};
    if (comp != nullptr) destroy();
    megcoreSetErrorHandler(nullptr, nullptr);
    ASSERT_OK(megcoreDestroyDeviceHandle(dev));
  }

  void destroy() { ASSERT_OK(megcoreDestroyComputingHandle(std::exchange(comp, nullptr))); }

  void throwOnce() const {
    probe->onSync = [pending = true]() mutable {
      if (std::exchange(pending, false)) throw std::domain_error("a kernel failed");
    };
  }

  megcoreStatus_t copy(char* to, const char* from) const {
    return megcoreMemcpy(comp, to, from, 1, megcoreMemcpyDeviceToDevice);
  }

  const std::shared_ptr<Probe> probe = std::make_shared<Probe>();
  megcoreDeviceHandle_t dev = nullptr;
  megcoreComputingHandle_t comp = nullptr;
};

// MegBrain's dispatcher refuses both calls while it records.
TEST_F(Dispatcher, CreatingAndDestroyingAHandleAskItNothing) {
  EXPECT_EQ(megcoreGetCPUDispatcher(comp), probe.get());
  EXPECT_EQ(probe.use_count(), 2);
  destroy();
  EXPECT_EQ(probe->threadQueries, 0);
  EXPECT_EQ(probe->syncs, 0);
  EXPECT_EQ(probe.use_count(), 1);
}

TEST_F(Dispatcher, DestroyingAHandleThatHasWorkedDoesNotSynchronize) {
  void* block = nullptr;
  megcoreEvent_t event = nullptr;
  ASSERT_OK(megcoreMallocAsync(comp, &block, 4096));
  ASSERT_OK(megcoreMemset(comp, block, 1, 4096));
  ASSERT_OK(megcoreFreeAsync(comp, block));
  ASSERT_OK(megcoreRecordEvent(comp, &event, 0));
  probe->syncs = 0;
  destroy();
  ASSERT_OK(megcoreSynchronizeEvent(event, 0));
  ASSERT_OK(megcoreDestroyEvent(event));
  EXPECT_EQ(probe->syncs, 0);
  EXPECT_EQ(probe.use_count(), 1);
}

TEST_F(Dispatcher, TheHandleStillKnowsItsThreads) {
  megcoreComputingInfo_t info = {sizeof info};
  ASSERT_OK(megcoreGetComputingInfo(comp, &info));
  EXPECT_EQ(info.threads, Probe::kThreads);
}

TEST_F(Dispatcher, DestroyingLeavesTheClientItsException) {
  throwOnce();
  destroy();
  EXPECT_THROW(probe->sync(), std::domain_error);
}

TEST_F(Dispatcher, ATaskMayDestroyTheHandle) {
  bool inTask = false;
  probe->onTask = [&](Task&& task) {
    inTask = true;
    std::thread(task).join();
    inTask = false;
  };
  probe->onSync = [&] { EXPECT_FALSE(inTask) << "this would wait for the task that calls it"; };
  probe->dispatch([&] { destroy(); });
  EXPECT_EQ(probe.use_count(), 1);
}

TEST_F(Dispatcher, ACopyComesAfterItsEarlierTasks) {
  char from = 0;
  char to = 0;
  probe->onSync = [&] { from = 7; };
  ASSERT_OK(copy(&to, &from));
  EXPECT_EQ(to, 7);
}

TEST_F(Dispatcher, AnExceptionFailsOnlyTheCopyThatMetIt) {
  const char from = 7;
  char to = 0;
  throwOnce();
  EXPECT_TRUE(failed(copy(&to, &from), megcoreErrorInternalError, {"a kernel failed"}));
  EXPECT_EQ(to, 0);
  EXPECT_EQ(copy(&to, &from), megcoreSuccess);
  EXPECT_EQ(to, 7);
  EXPECT_THROW(megcoreSynchronize(comp), std::domain_error);
  ASSERT_OK(megcoreSynchronize(comp));
}

TEST_F(Dispatcher, AnExceptionThatACopyMetWaitsForItsOwnThread) {
  const char from = 7;
  char to = 0;
  throwOnce();
  EXPECT_EQ(copy(&to, &from), megcoreErrorInternalError);
  std::thread([&] {
    EXPECT_EQ(copy(&to, &from), megcoreSuccess);
    EXPECT_NO_THROW(EXPECT_EQ(megcoreSynchronize(comp), megcoreSuccess));
  }).join();
  EXPECT_THROW(megcoreSynchronize(comp), std::domain_error);
}

TEST_F(Dispatcher, AnExceptionFromSynchronizingStaysOnItsThread) {
  const std::thread::id unlucky = std::this_thread::get_id();
  probe->onSync = [unlucky] {
    if (std::this_thread::get_id() == unlucky) throw std::domain_error("mine");
  };
  // The handler runs between the dispatcher's throw and ours.
  megcoreSetErrorHandler(
      [](megcoreStatus_t, const char*, void* handle) {
        static std::atomic<bool> isNested{false};
        if (isNested.exchange(true)) return;
        std::thread([handle] {
          const auto computing = static_cast<megcoreComputingHandle_t>(handle);
          EXPECT_NO_THROW(EXPECT_EQ(megcoreSynchronize(computing), megcoreSuccess));
        }).join();
        isNested = false;
      },
      comp);
  EXPECT_THROW(megcoreSynchronize(comp), std::domain_error);
}

TEST_F(Dispatcher, AnExceptionAfterATaskHasRunIsThrownOnceAndDoesNotStick) {
  probe->onTask = [this](Probe::Task&& task) {
    task();
    throwOnce();
  };
  EXPECT_EQ(megcoreDispatch(
                comp, [](void*, megcoreStatus_t) { return megcoreSuccess; }, nullptr),
            megcoreSuccess);
  EXPECT_THROW(megcoreSynchronize(comp), std::domain_error);
  char to = 'a';
  EXPECT_EQ(copy(&to, "b"), megcoreSuccess);
  EXPECT_EQ(to, 'b');
}

void count(void* runs) {
  ++*static_cast<int*>(runs);
}

// Each call that gives the dispatcher a task, which counts once in *runs.
using Submit = megcoreStatus_t (*)(megcoreComputingHandle_t computing, int* runs);

megcoreStatus_t hostFunction(megcoreComputingHandle_t computing, int* runs) {
  const auto run = [](void* user, megcoreStatus_t /*soFar*/) {
    count(user);
    return megcoreSuccess;
  };
  return megcoreDispatch(computing, run, runs);
}

megcoreStatus_t parallelJob(megcoreComputingHandle_t computing, int* runs) {
  const auto item = [](void* user, size_t index, size_t /*thread*/) {
    if (index == 4) count(user);
  };
  return megcoreDispatchParallel(computing, item, runs, 5);
}

megcoreStatus_t kernel(megcoreComputingHandle_t computing, int* runs) {
  const auto run = [](const megcoreKernelContext_t* context) {
    count(*static_cast<int* const*>(context->arguments));
    return megcoreSuccess;
  };
  const megcoreKernel_t launch = {sizeof launch, run, &runs, sizeof runs};
  return megcoreLaunchKernel(computing, &launch);
}

class RecordingDispatcher : public Dispatcher, public testing::WithParamInterface<Submit> {
 protected:
  void replay() const {
    // A task that points into a finished call's frame finds this.
    [] {
      volatile char junk[8192];
      for (volatile char& byte : junk) byte = 0x5a;
    }();
    for (const Task& task : tape) task();
  }

  std::vector<Task> tape;
  int runs = 0;
};

INSTANTIATE_TEST_SUITE_P(, RecordingDispatcher, testing::Values(hostFunction, parallelJob, kernel));

TEST_P(RecordingDispatcher, ATaskThatItHoldsBackIsRefusedAndNeverRuns) {
  probe->onTask = [&](Task&& task) { tape.push_back(std::move(task)); };
  ASSERT_NE(GetParam()(comp, &runs), megcoreSuccess);
  replay();
  EXPECT_EQ(runs, 0);

  // Nor does the old task stand in for a later one.
  probe->onTask = [&](Task&& task) {
    replay();
    EXPECT_EQ(runs, 0);
    task();
  };
  ASSERT_OK(GetParam()(comp, &runs));
  ASSERT_OK(megcoreSynchronize(comp));
  destroy();
  replay();
  EXPECT_EQ(runs, 1);
}

TEST_P(RecordingDispatcher, ATaskThatItRunsAndKeepsRunsOnce) {
  probe->onTask = [&](Task&& task) {
    task();
    tape.push_back(std::move(task));
  };
  ASSERT_OK(GetParam()(comp, &runs));
  replay();
  destroy();
  replay();
  EXPECT_EQ(runs, 1);
}

}  // namespace
