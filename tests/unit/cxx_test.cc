// C++14 as it is written for MegEngine's megcore.
#include <megcore.h>

// Before any other header, so that only <megcore.h> can have supplied these.
namespace supplied {
using Size = std::size_t;
using Share = std::shared_ptr<int>;
using Pair = std::pair<uint32_t, std::decay<int>::type>;
static_assert(std::is_same<megdnn::thin_function<void()>, std::function<void()>>::value, "");
static_assert(EXIT_FAILURE != 0, "");
}  // namespace supplied

// MegDNN declares the alias too.
namespace megdnn {
template <typename Signature>
using thin_function = ::std::function<Signature>;
}  // namespace megdnn

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using megcore::AsyncErrorInfo;

static_assert(__cplusplus == 201402L, "MegEngine is built as C++14");
static_assert(std::is_same<megcoreDeviceHandle_t, struct megcoreDeviceContext*>::value, "");
static_assert(std::is_same<megcoreComputingHandle_t, struct megcoreComputingContext*>::value, "");
static_assert(std::is_same<MegcoreCPUDispatcher, megcore::CPUDispatcher>::value, "");
static_assert(sizeof(MegcoreCPUDispatcher) == sizeof(void*), "it has no data members");
static_assert(std::has_virtual_destructor<MegcoreCPUDispatcher>::value, "");
static_assert(std::integral_constant<megcorePlatform_t, megcorePlatformAtlas>::value == 8, "");
static_assert(megcorePlatformCPU == 1 && megcorePlatformCUDA == 4 && megcorePlatformROCM == 6 &&
                  megcorePlatformCambricon == 7,
              "");
static_assert(megcoreSuccess == 0 && megcoreErrorMemoryAllocation == 1 &&
                  megcoreErrorInvalidArgument == 2 && megcoreErrorInvalidDeviceHandle == 3 &&
                  megcoreErrorInvalidComputingHandle == 4 && megcoreErrorInternalError == 5,
              "");
static_assert(megcoreMemcpyHostToDevice == 1 && megcoreMemcpyDeviceToHost == 2 &&
                  megcoreMemcpyDeviceToDevice == 3,
              "");
static_assert(sizeof(AsyncErrorInfo) == 264 && offsetof(AsyncErrorInfo, tracker_ptr) == 8 &&
                  offsetof(AsyncErrorInfo, msg) == 16 && offsetof(AsyncErrorInfo, msg_args) == 244,
              "");
constexpr AsyncErrorInfo kBraced = {1, nullptr, "index %d", {7, 0, 0, 0}};
static_assert(kBraced.nr_error == 1 && kBraced.msg[0] == 'i' && kBraced.msg_args[0] == 7, "");

// Keeps its tasks until sync(), as a busy worker thread might.
class DeferringDispatcher final : public MegcoreCPUDispatcher {
 public:
  void dispatch(Task&& task) override { tasks_.push_back(std::move(task)); }

  void dispatch(MultiThreadingTask&& task, size_t parallelism) override {
    for (size_t index = 0; index < parallelism; ++index) {
      tasks_.emplace_back([task, index] { task(index, index % 2); });
    }
  }

  void sync() override {
    std::vector<Task> tasks;
    tasks.swap(tasks_);
    for (const Task& task : tasks) task();
  }

  size_t nr_threads() override { return 2; }

 private:
  std::vector<Task> tasks_;
};

struct ClientError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throwClientError() {
  throw ClientError("the operator failed");
}

// The text of the ClientError that `body` throws, or "".
std::string thrownBy(const std::function<void()>& body) {
  try {
    body();
  } catch (const ClientError& error) {
    return error.what();
  }
  return "";
}

bool mentions(const std::string& text, const char* part) {
  return text.find(part) != std::string::npos;
}

// Like MegDNN, these tests mostly ignore statuses: the handler turns a failure into an exception.
class Cxx : public testing::Test {
 protected:
  void SetUp() override {
    megcoreSetErrorHandler(
        [](megcoreStatus_t, const char* message, void*) { throw ClientError(message); }, nullptr);
    megcoreCreateDeviceHandle(&dev, megcorePlatformCPU);
  }

  void TearDown() override {
    if (comp != nullptr) megcoreDestroyComputingHandle(comp);
    megcoreDestroyDeviceHandle(dev);
    megcoreSetErrorHandler(nullptr, nullptr);
  }

  std::shared_ptr<DeferringDispatcher> useOwnDispatcher() {
    auto dispatcher = std::make_shared<DeferringDispatcher>();
    megcoreCreateComputingHandleWithCPUDispatcher(&comp, dev, dispatcher);
    return dispatcher;
  }

  megcoreDeviceHandle_t dev = nullptr;
  megcoreComputingHandle_t comp = nullptr;
};

TEST_F(Cxx, DefaultArguments) {
  megcoreCreateComputingHandle(&comp, dev);
  megcoreDeviceHandle_t owner = nullptr;
  megcorePlatform_t platform = megcorePlatformCUDA;
  int id = 0;
  unsigned deviceFlags = 1;
  unsigned computingFlags = 1;
  megcoreGetDeviceHandle(comp, &owner);
  megcoreGetPlatform(owner, &platform);
  megcoreGetDeviceID(owner, &id);
  megcoreGetDeviceFlags(owner, &deviceFlags);
  megcoreGetComputingFlags(comp, &computingFlags);
  EXPECT_EQ(owner, dev);
  EXPECT_EQ(platform, megcorePlatformCPU);
  EXPECT_EQ(id, -1);
  EXPECT_EQ(deviceFlags + computingFlags, 0U);
}

TEST_F(Cxx, ARoundTripThroughDeviceMemory) {
  megcoreCreateComputingHandle(&comp, dev);
  megcoreActivate(dev);
  void* first = nullptr;
  void* second = nullptr;
  megcoreMalloc(dev, &first, 6);
  megcoreMalloc(dev, &second, 6);
  char text[6] = "";
  megcoreMemcpy(comp, first, "hello", 6, megcoreMemcpyHostToDevice);
  megcoreMemset(comp, first, 'j', 1);
  megcoreMemcpy(comp, second, first, 6, megcoreMemcpyDeviceToDevice);
  megcoreMemcpy(comp, text, second, 6, megcoreMemcpyDeviceToHost);
  megcoreSynchronize(comp);
  megcoreFree(dev, first);
  megcoreFree(dev, second);
  megcoreDeactivate(dev);
  EXPECT_STREQ(text, "jello");
  EXPECT_STREQ(megcoreGetErrorName(megcoreErrorInternalError), "megcoreErrorInternalError");
}

TEST_F(Cxx, TheInlineDispatcherRunsTasksInTheCaller) {
  megcoreCreateComputingHandle(&comp, dev);
  MegcoreCPUDispatcher* dispatcher = megcoreGetCPUDispatcher(comp);
  EXPECT_EQ(megcoreGetCPUDispatcher(comp), dispatcher);
  EXPECT_EQ(dispatcher->nr_threads(), 1U);
  std::string order;
  dispatcher->dispatch(
      [&](size_t index, size_t thread) { order += std::to_string(index * 10 + thread) + " "; }, 3);
  EXPECT_EQ(order, "0 10 20 ");

  // Operators call megcore from inside their tasks.
  dispatcher->dispatch([&] { megcoreMemset(comp, &order[0], '9', 1); });
  EXPECT_EQ(order, "9 10 20 ");
  EXPECT_EQ(thrownBy([&] { dispatcher->dispatch(throwClientError); }), "the operator failed");
  EXPECT_EQ(megcoreSynchronize(comp), megcoreSuccess);
}

TEST_F(Cxx, TheHandleHoldsAShareOfTheClientsDispatcher) {
  auto dispatcher = std::make_shared<DeferringDispatcher>();
  megcoreCreateComputingHandleWithCPUDispatcher(&comp, dev, dispatcher, 6);
  unsigned flags = 0;
  megcoreGetComputingFlags(comp, &flags);
  EXPECT_EQ(flags, 6U);
  EXPECT_EQ(megcoreGetCPUDispatcher(comp), dispatcher.get());

  const std::weak_ptr<DeferringDispatcher> watch = dispatcher;
  dispatcher.reset();
  int runs = 0;
  megcoreGetCPUDispatcher(comp)->dispatch([&] { ++runs; });
  EXPECT_EQ(runs, 0);
  megcoreSynchronize(comp);
  EXPECT_EQ(runs, 1);
  megcoreGetCPUDispatcher(comp)->dispatch([&] { ++runs; });
  megcoreDestroyComputingHandle(std::exchange(comp, nullptr));
  EXPECT_EQ(runs, 1) << "destroying has run the client's own task";
  EXPECT_TRUE(watch.expired());
}

TEST_F(Cxx, AParallelJobGoesThroughTheClientsDispatcher) {
  useOwnDispatcher();
  std::string threads = "????";
  const auto note = [](void* user, size_t index, size_t thread) {
    static_cast<char*>(user)[index] = static_cast<char>('0' + thread);
  };
  megcoreDispatchParallel(comp, note, &threads[0], threads.size());
  EXPECT_EQ(threads, "0101");
}

TEST_F(Cxx, AClientTasksExceptionReachesWhoeverSynchronizes) {
  megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
  useOwnDispatcher()->dispatch(throwClientError);
  EXPECT_EQ(thrownBy([&] { megcoreSynchronize(comp); }), "the operator failed");
  EXPECT_EQ(megcoreSynchronize(comp), megcoreSuccess);
}

TEST_F(Cxx, WithAThrowingHandlerEachExceptionIsStillReported) {
  useOwnDispatcher()->dispatch(throwClientError);
  EXPECT_TRUE(mentions(thrownBy([&] { megcoreSynchronize(comp); }), "the operator failed"));
  EXPECT_EQ(megcoreSynchronize(comp), megcoreSuccess);
  megcoreGetCPUDispatcher(comp)->dispatch([] { throw ClientError("a second failure"); });
  EXPECT_TRUE(mentions(thrownBy([&] { megcoreSynchronize(comp); }), "a second failure"));
}

TEST_F(Cxx, SynchronizingABadHandleThrowsThatCallsOwnError) {
  EXPECT_TRUE(mentions(thrownBy([] { megcoreSynchronize(nullptr); }), "megcoreSynchronize"));
}

TEST_F(Cxx, AnExceptionThatACopyMeetsKeepsItsTypeForSynchronize) {
  useOwnDispatcher()->dispatch([] { throw std::domain_error("the operator failed"); });
  char cell = 'a';
  EXPECT_TRUE(mentions(thrownBy([&] { megcoreMemset(comp, &cell, 'b', 1); }), "operator failed"));
  EXPECT_EQ(cell, 'a');
  EXPECT_THROW(megcoreSynchronize(comp), std::domain_error);
  megcoreMemset(comp, &cell, 'b', 1);
  EXPECT_EQ(cell, 'b');
}

TEST_F(Cxx, AnAsynchronousHandlesDispatcherQueuesInOrder) {
  megcoreCreateAsyncComputingHandle(&comp, dev, 2);
  MegcoreCPUDispatcher* dispatcher = megcoreGetCPUDispatcher(comp);
  EXPECT_EQ(megcoreGetCPUDispatcher(comp), dispatcher);
  const size_t threads = dispatcher->nr_threads();
  std::vector<char> cells(100);
  std::thread::id worker;
  const auto captured = std::make_shared<char>(2);
  std::mutex hold;
  {
    const std::lock_guard<std::mutex> held(hold);
    dispatcher->dispatch([&] {
      const std::lock_guard<std::mutex> wait(hold);
      worker = std::this_thread::get_id();
    });
    megcoreMemset(comp, cells.data(), 5, cells.size());
    dispatcher->dispatch(
        [&cells, threads, captured](size_t index, size_t thread) {
          if (thread < threads) cells[index] = static_cast<char>(cells[index] + *captured);
        },
        cells.size());
    EXPECT_EQ(cells[0], 0);
  }
  dispatcher->sync();
  EXPECT_EQ(std::count(cells.begin(), cells.end(), 7), 100);
  EXPECT_TRUE(worker != std::this_thread::get_id());
  EXPECT_EQ(captured.use_count(), 1);
}

TEST_F(Cxx, AQueuedTasksExceptionIsThrownOnceAndFailsTheHandle) {
  megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
  for (const bool parallel : {false, true}) {
    megcoreCreateAsyncComputingHandle(&comp, dev, 0);
    MegcoreCPUDispatcher* dispatcher = megcoreGetCPUDispatcher(comp);
    if (parallel) {
      dispatcher->dispatch([](size_t, size_t) { throwClientError(); }, 10);
    } else {
      dispatcher->dispatch(throwClientError);
    }
    const auto runs = std::make_shared<int>(0);
    dispatcher->dispatch([runs] { ++*runs; });
    dispatcher->dispatch([runs](size_t, size_t) { ++*runs; }, 1);
    EXPECT_EQ(thrownBy([&] { dispatcher->sync(); }), "the operator failed");
    EXPECT_EQ(megcoreSynchronize(comp), megcoreErrorInternalError);
    EXPECT_TRUE(mentions(megcoreGetLastError(), "the operator failed"));
    EXPECT_TRUE(*runs == 0 && runs.use_count() == 1);
    megcoreDestroyComputingHandle(std::exchange(comp, nullptr));
  }
}

TEST_F(Cxx, AThrowingHandlerStandsInForMegDnnsErrors) {
  megcoreDeviceHandle_t other = nullptr;
  const auto dispatcher = std::make_shared<DeferringDispatcher>();
  const std::function<void()> mistakes[] = {
      [&] { megcoreCreateDeviceHandle(&other, megcorePlatformROCM); },
      [&] { megcoreCreateDeviceHandle(&other, static_cast<megcorePlatform_t>(3)); },
      [&] { megcoreCreateDeviceHandle(&other, megcorePlatformCPU, 1); },
      [&] { megcoreDestroyDeviceHandle(nullptr); },
      [&] { megcoreDestroyComputingHandle(nullptr); },
      [&] { megcoreSynchronize(nullptr); },
      [&] { megcoreGetCPUDispatcher(nullptr); },
      [&] { megcoreCreateComputingHandleWithCPUDispatcher(&comp, dev, nullptr); },
      [&] { megcoreCreateComputingHandleWithCPUDispatcher(&comp, nullptr, dispatcher); },
      [&] {
        void* address = nullptr;
        megcoreMalloc(dev, &address, SIZE_MAX / 2);
      }};
  for (const auto& mistake : mistakes) {
    EXPECT_TRUE(mentions(thrownBy(mistake), "megcore")) << "mistake " << &mistake - mistakes;
  }
  EXPECT_TRUE(other == nullptr && comp == nullptr);
  EXPECT_EQ(dispatcher.use_count(), 1);
}

// The rest are faults of MegEngine's megcore. Those of one vendor are tested with its backend.

TEST_F(Cxx, CopiesAndFillsDoNotOvertakeTheDispatchersTasks) {
  const auto dispatcher = useOwnDispatcher();
  char cell = 'a';
  char copy = '?';
  dispatcher->dispatch([&] { cell = 'b'; });
  megcoreMemcpy(comp, &copy, &cell, 1, megcoreMemcpyDeviceToHost);
  EXPECT_EQ(copy, 'b');
  dispatcher->dispatch([&] { cell = 'c'; });
  megcoreMemset(comp, &cell, 'd', 1);
  EXPECT_EQ(cell, 'd');
  dispatcher->sync();
  EXPECT_EQ(cell, 'd');
}

TEST_F(Cxx, OnlyTheCpuHasADispatcher) {
  megcoreDeviceHandle_t sim = nullptr;
  megcoreOpenDevice(&sim, "sim");
  const auto dispatcher = std::make_shared<DeferringDispatcher>();
  EXPECT_NE(
      thrownBy([&] { megcoreCreateComputingHandleWithCPUDispatcher(&comp, sim, dispatcher); }), "");
  megcoreCreateComputingHandle(&comp, sim);
  EXPECT_TRUE(mentions(thrownBy([&] { megcoreGetCPUDispatcher(comp); }), "not on the CPU"));
  megcoreDestroyDeviceHandle(sim);
}

TEST_F(Cxx, AllocationAndHostCopiesFollowTheHandleNotTheThread) {
  megcoreDeviceHandle_t active = nullptr;
  megcoreDeviceHandle_t wanted = nullptr;
  megcoreOpenDevice(&active, "sim:0");
  megcoreOpenDevice(&wanted, "sim:1");
  megcoreActivate(active);
  void* memory = nullptr;
  megcoreMalloc(wanted, &memory, 128);
  EXPECT_NE(thrownBy([&] { megcoreFree(active, memory); }), "");

  // A copy to the host comes after a queued one, and deactivating resets nothing.
  megcoreCreateComputingHandle(&comp, wanted, 1);
  char* bytes = static_cast<char*>(memory);
  char text[6] = "";
  megcoreMemcpy(comp, bytes, "hello", 6, megcoreMemcpyHostToDevice);
  megcoreMemcpy(comp, bytes + 64, bytes, 64, megcoreMemcpyDeviceToDevice);
  megcoreDeactivate(wanted);
  megcoreMemcpy(comp, text, bytes + 64, 6, megcoreMemcpyDeviceToHost);
  EXPECT_STREQ(text, "hello");
  megcoreFree(wanted, memory);
  megcoreDestroyDeviceHandle(wanted);
  megcoreDestroyDeviceHandle(active);
}

TEST_F(Cxx, CpuMemoryMeetsMegDnnsAlignment) {
  size_t alignment = 0;
  megcoreGetMemAlignment(dev, &alignment);
  EXPECT_EQ(alignment, 64U);
  std::vector<void*> blocks(16);
  for (void*& block : blocks) megcoreMalloc(dev, &block, 24);
  for (void* block : blocks) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0U);
    megcoreFree(dev, block);
  }
}

// MegDNN keeps one pair of handles in a static, which is destroyed while the process exits.
TEST_F(Cxx, HandlesMayBeDestroyedDuringExit) {
  struct Pair {
    megcoreDeviceHandle_t device = nullptr;
    megcoreComputingHandle_t computing = nullptr;
    ~Pair() {
      if (megcoreDestroyComputingHandle(computing) != megcoreSuccess ||
          megcoreDestroyDeviceHandle(device) != megcoreSuccess) {
        std::_Exit(1);
      }
    }
  };
  static Pair pair;
  megcoreCreateDeviceHandle(&pair.device, megcorePlatformCPU, 0);
  megcoreCreateComputingHandle(&pair.computing, pair.device);
  EXPECT_NE(megcoreGetCPUDispatcher(pair.computing), nullptr);
}

}  // namespace
