// The sim device through the public API, and what only a paused queue, a counter or a limit can
// show of the core.
#include <gtest/gtest.h>
#include <megcore_sim.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#define OK(call) EXPECT_EQ(call, megcoreSuccess) << megcoreGetLastError()

namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGiB = size_t{1} << 30;
using Bytes = std::vector<unsigned char>;

// A device with two handles. Releases what it handed out, and expects no violation.
struct Sim {
  explicit Sim(const std::string& spec) {
    OK(megcoreOpenDevice(&device, spec.c_str()));
    OK(megcoreCreateComputingHandle(&a, device));
    OK(megcoreCreateComputingHandle(&b, device));
  }
  Sim(const Sim&) = delete;
  Sim& operator=(const Sim&) = delete;

  ~Sim() {
    OK(megcoreDestroyComputingHandle(a));
    OK(megcoreDestroyComputingHandle(b));
    for (void* address : owned) OK(megcoreFree(device, address));
    OK(megcoreDestroyDeviceHandle(device));
    uint64_t violations = 1;
    OK(megcoreSimGetViolationCount(&violations));
    EXPECT_EQ(violations, 0U);
  }

  unsigned char* allocate(size_t size, decltype(megcoreMalloc)* call = megcoreMalloc) {
    void* address = nullptr;
    OK(call(device, &address, size));
    owned.push_back(address);
    return static_cast<unsigned char*>(address);
  }

  unsigned char* pin(size_t size) { return allocate(size, megcoreMallocHost); }

  uint64_t count(megcoreSimCounter_t counter) const {
    uint64_t value = 0;
    OK(megcoreSimGetCounter(device, counter, &value));
    return value;
  }

  megcoreDeviceHandle_t device = nullptr;
  megcoreComputingHandle_t a = nullptr;
  megcoreComputingHandle_t b = nullptr;
  std::vector<void*> owned;
};

Bytes download(megcoreComputingHandle_t computing, const void* address, size_t size) {
  Bytes bytes(size);
  OK(megcoreMemcpy(computing, bytes.data(), address, size, megcoreMemcpyDeviceToHost));
  return bytes;
}

void upload(megcoreComputingHandle_t computing, void* address, const Bytes& bytes) {
  OK(megcoreMemcpy(computing, address, bytes.data(), bytes.size(), megcoreMemcpyHostToDevice));
}

void order(megcoreComputingHandle_t first, megcoreComputingHandle_t second) {
  megcoreEvent_t event = nullptr;
  OK(megcoreRecordEvent(first, &event, 0));
  OK(megcoreWaitEvent(second, event));
  OK(megcoreDestroyEvent(event));
}

megcoreStatus_t setFlag(void* flag, megcoreStatus_t /*soFar*/) {
  *static_cast<std::atomic<bool>*>(flag) = true;
  return megcoreSuccess;
}

megcoreStatus_t writeSeven(void* byte, megcoreStatus_t /*soFar*/) {
  *static_cast<unsigned char*>(byte) = 7;
  return megcoreSuccess;
}

bool mentions(const char* word) {
  return std::strstr(megcoreGetLastError(), word) != nullptr;
}

int64_t cpuMilliseconds() {
  timespec time = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

int64_t residentBytes() {
  char text[128] = "";
  std::FILE* file = std::fopen("/proc/self/statm", "r");
  EXPECT_TRUE(file != nullptr && std::fgets(text, sizeof text, file) != nullptr);
  if (file != nullptr) (void)std::fclose(file);
  return std::strtoll(text + std::strcspn(text, " "), nullptr, 10) * sysconf(_SC_PAGESIZE);
}

std::string seeded(int seed) {
  return "sim,seed=" + std::to_string(seed);
}

TEST(SimMemory, CannotBeTouchedByTheHost) {
  Sim sim("sim");
  // The kernel reports the fault that a dereference would raise.
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  EXPECT_EQ(write(ends[1], sim.allocate(64), 1), -1);
  EXPECT_EQ(errno, EFAULT);
  EXPECT_EQ(write(ends[1], sim.pin(64), 1), 1);
  close(ends[0]);
  close(ends[1]);
}

TEST(SimMemory, StartsAsGarbageThatTheSeedDecides) {
  const auto garbage = [](int seed) {
    Sim sim(seeded(seed));
    return download(sim.a, sim.allocate(256), 256);
  };
  const Bytes first = garbage(1);
  EXPECT_EQ(std::count(first.begin(), first.end(), 0), 0);
  EXPECT_EQ(garbage(1), first);
  EXPECT_NE(garbage(2), first);
}

TEST(SimMemory, KernelsSeeTheBytesWhichAreLaterPoisoned) {
  static unsigned char* kept;
  for (const char* spec : {"sim", "sim,opaque", "sim,queues=off", "sim,host_functions=off"}) {
    SCOPED_TRACE(spec);
    Sim sim(spec);
    unsigned char* memory = sim.allocate(64);
    OK(megcoreMemset(sim.a, memory, 5, 64));
    const megcoreRange_t range = {memory + 8, 1, megcoreAccessReadWrite};
    megcoreKernel_t kernel = {sizeof kernel};
    kernel.ranges = &range;
    kernel.rangeCount = 1;
    kernel.function = [](const megcoreKernelContext_t* context) {
      kept = static_cast<unsigned char*>(context->ranges[0].address);
      *kept += 1;
      return megcoreSuccess;
    };
    OK(megcoreLaunchKernel(sim.a, &kernel));
    ASSERT_EQ(download(sim.a, memory + 7, 3), (Bytes{5, 6, 5}));
    sim.owned.clear();
    OK(megcoreFree(sim.device, memory));
    while (sim.count(megcoreSimFrees) == 0) OK(megcoreSynchronize(sim.a));
    EXPECT_EQ(*kept, MEGCORE_SIM_POISON);
  }
}

TEST(SimMemory, ALargeCardCostsRamOnlyWhereItIsTouched) {
  Sim sim("sim,memory=80GiB");
  unsigned char* memory = sim.allocate(60 * kGiB);
  // Measured from here, because qemu keeps a record of every page that is mapped.
  const int64_t before = residentBytes();
  OK(megcoreMemset(sim.a, memory + 1, 3, 5 * kGiB));
  upload(sim.a, memory + 5 * kGiB - 1, {4});
  OK(megcoreMemcpy(sim.a, memory + 50 * kGiB + 7, memory, 5 * kGiB + 1, megcoreMemcpyDefault));
  EXPECT_EQ(download(sim.a, memory + 55 * kGiB + 5, 3), (Bytes{3, 4, 3}));
  const megcoreRange_t range = {memory + 6 * kGiB, 1, megcoreAccessWrite};
  megcoreKernel_t kernel = {sizeof kernel};
  kernel.ranges = &range;
  kernel.rangeCount = 1;
  kernel.function = [](const megcoreKernelContext_t* context) {
    return writeSeven(context->ranges[0].address, megcoreSuccess);
  };
  OK(megcoreLaunchKernel(sim.a, &kernel));
  EXPECT_EQ(download(sim.a, range.address, 1), Bytes{7});
  EXPECT_LT(residentBytes() - before, int64_t{128} << 20);

  void* more = nullptr;
  EXPECT_EQ(megcoreMalloc(sim.device, &more, 21 * kGiB), megcoreErrorMemoryAllocation);
  EXPECT_TRUE(mentions("20 GiB of 80 GiB")) << megcoreGetLastError();
}

TEST(SimOptions, SetTheDevice) {
  int devices = 0;
  OK(megcoreGetDeviceCount("sim", &devices));
  EXPECT_GE(devices, 8);
  Sim small("sim:2,memory=64MiB,seed=7,alignment=64");
  const Sim plain("sim:7");
  EXPECT_EQ(reinterpret_cast<uintptr_t>(small.allocate(kMiB)) % 128, 64U);
  megcoreDeviceInfo_t info = {sizeof info};
  OK(megcoreGetDeviceInfo(small.device, &info));
  EXPECT_EQ(info.ordinal, 2);
  EXPECT_EQ(info.totalBytes, 64 * kMiB);
  EXPECT_EQ(info.freeBytes, 63 * kMiB);
  OK(megcoreGetDeviceInfo(plain.device, &info));
  EXPECT_GE(info.totalBytes, 16 * kGiB);
}

TEST(SimOptions, BadValuesAreNamed) {
  for (const std::string option : {"alignment=48", "copy_granularity=8192", "fill_patterns=0"}) {
    megcoreDeviceHandle_t device = nullptr;
    EXPECT_EQ(megcoreOpenDevice(&device, ("sim," + option).c_str()), megcoreErrorInvalidArgument);
    EXPECT_TRUE(mentions((option + " must be").c_str())) << megcoreGetLastError();
  }
}

TEST(SimOptions, AGroupThatIsOffIsEmulated) {
  const std::pair<const char*, megcoreFeature_t> groups[] = {
      {"queues=off", megcoreFeatureQueues},
      {"timing=off", megcoreFeatureEventTiming},
      {"host_functions=off", megcoreFeatureHostFunctions},
      {"pinned=off", megcoreFeaturePinnedMemory},
      {"fill=off,queued_fill=off", megcoreFeatureFill},
      {"peers=off", megcoreFeaturePeerCopies},
      {"values=off", megcoreFeatureValueWrites},
      {"reduce=off", megcoreFeatureReductions},
  };
  for (const auto& [option, feature] : groups) {
    megcoreSupport_t support = megcoreSupportAbsent;
    OK(megcoreGetFeatureSupport(Sim("sim").device, feature, &support));
    EXPECT_EQ(support, megcoreSupportNative) << option;
    OK(megcoreGetFeatureSupport(Sim(std::string("sim,") + option).device, feature, &support));
    EXPECT_EQ(support, megcoreSupportEmulated) << option;
  }
}

// One letter for each seed: whether b saw a's three steps (r), or not (W).
std::string outcomes(bool wait, bool pinned) {
  std::string letters;
  for (int seed = 0; seed < 32; ++seed) {
    Sim sim(seeded(seed));
    unsigned char* memory = sim.allocate(64);
    unsigned char pageable = 0;
    unsigned char* seen = pinned ? sim.pin(1) : &pageable;
    std::atomic<bool> flag{false};
    OK(megcoreMemset(sim.a, memory, 0xfe, 64));
    OK(megcoreDispatch(sim.a, setFlag, &flag));
    OK(megcoreMemset(sim.a, memory, 0xff, 64));
    if (wait) order(sim.a, sim.b);
    OK(megcoreMemcpy(sim.b, seen, memory, 1, megcoreMemcpyDeviceToHost));
    megcoreEvent_t event = nullptr;
    if (seed % 2 == 0) {
      OK(megcoreRecordEvent(sim.b, &event, 0));
    }
    OK(event != nullptr ? megcoreSynchronizeEvent(event, -1) : megcoreSynchronize(sim.b));
    letters += *seen == 0xff ? 'r' : 'W';
    OK(megcoreDestroyEvent(event));
    OK(megcoreSynchronize(sim.a));
  }
  return letters;
}

TEST(SimOrder, AMissingWaitIsWrongForManySeedsAndTheSameEachTime) {
  for (const bool pinned : {true, false}) {
    const std::string first = outcomes(false, pinned);
    EXPECT_GE(std::count(first.begin(), first.end(), 'W'), 16) << first;
    EXPECT_EQ(outcomes(false, pinned), first);
    EXPECT_EQ(outcomes(true, pinned), std::string(32, 'r'));
  }
}

TEST(SimOrder, AnOverwriteThatComesTooEarlyShowsToo) {
  int wrong = 0;
  for (int seed = 0; seed < 32; ++seed) {
    Sim sim(seeded(seed));
    unsigned char* memory = sim.allocate(1);
    unsigned char* seen = sim.pin(1);
    upload(sim.a, memory, {1});
    OK(megcoreMemcpy(sim.a, seen, memory, 1, megcoreMemcpyDeviceToHost));
    OK(megcoreMemset(sim.b, memory, 2, 1));
    OK(megcoreSynchronize(sim.a));
    wrong += *seen == 2 ? 1 : 0;
  }
  EXPECT_GE(wrong, 6);
  EXPECT_LE(wrong, 26);
}

TEST(SimOrder, WorkIsDeferredUntilPollsAdvanceIt) {
  Sim sim("sim");
  unsigned char* memory = sim.allocate(64);
  for (int i = 0; i < 100; ++i) OK(megcoreMemset(sim.a, memory, i, 64));
  megcoreEvent_t event = nullptr;
  OK(megcoreRecordEvent(sim.a, &event, 0));
  int polls = 1;
  while (megcoreSynchronizeEvent(event, 0) == megcoreNotReady) ++polls;
  EXPECT_GT(polls, 1);
  EXPECT_LE(polls, 10);
  EXPECT_EQ(download(sim.b, memory, 1), Bytes{99});
  OK(megcoreDestroyEvent(event));
}

TEST(SimOrder, WorkFinishesWithNoFurtherCall) {
  const Sim sim("sim");
  std::atomic<bool> done{false};
  OK(megcoreDispatch(sim.a, setFlag, &done));
  while (!done) usleep(100);
  OK(megcoreSynchronize(sim.a));
}

TEST(SimControl, PauseHoldsOneHandle) {
  Sim sim("sim");
  unsigned char* memory = sim.allocate(1);
  upload(sim.a, memory, {1});
  OK(megcoreSimPause(sim.a));
  OK(megcoreMemset(sim.a, memory, 2, 1));
  megcoreEvent_t event = nullptr;
  OK(megcoreRecordEvent(sim.a, &event, 0));
  EXPECT_EQ(megcoreSynchronizeEvent(event, 20000000), megcoreNotReady);
  EXPECT_EQ(download(sim.b, memory, 1), Bytes{1});
  OK(megcoreSimResume(sim.a));
  OK(megcoreSynchronizeEvent(event, -1));
  EXPECT_EQ(download(sim.b, memory, 1), Bytes{2});
  EXPECT_EQ(sim.count(megcoreSimQueuedFills), 1U);
  OK(megcoreDestroyEvent(event));
}

TEST(SimControl, AnInjectedFailureComesInOrderAndSticks) {
  Sim sim("sim");
  unsigned char* memory = sim.allocate(1);
  OK(megcoreSimPause(sim.a));
  OK(megcoreMemset(sim.a, memory, 1, 1));
  OK(megcoreSimInjectFailure(sim.a, megcoreErrorDeviceLost));
  OK(megcoreMemset(sim.a, memory, 2, 1));
  OK(megcoreSimResume(sim.a));
  EXPECT_EQ(megcoreSynchronize(sim.a), megcoreErrorDeviceLost);
  EXPECT_TRUE(mentions("injected")) << megcoreGetLastError();
  EXPECT_EQ(megcoreMemset(sim.a, memory, 3, 1), megcoreErrorDeviceLost);
  EXPECT_EQ(download(sim.b, memory, 1), Bytes{1});

  OK(megcoreSimInjectFailure(sim.b, megcoreErrorBackend));
  EXPECT_EQ(megcoreSynchronize(sim.b), megcoreErrorBackend);
}

TEST(SimControl, RefusesWhatItCannotControl) {
  const Sim cpu("cpu");
  const Sim sim("sim,queues=off");
  uint64_t value = 0;
  EXPECT_NE(megcoreSimPause(cpu.a), megcoreSuccess);
  EXPECT_NE(megcoreSimGetCounter(cpu.device, megcoreSimCalls, &value), megcoreSuccess);
  EXPECT_EQ(megcoreSimPause(nullptr), megcoreErrorInvalidComputingHandle);
  EXPECT_EQ(megcoreSimPause(sim.a), megcoreErrorUnsupported);
  EXPECT_EQ(megcoreSimInjectFailure(sim.a, megcoreNotReady), megcoreErrorInvalidArgument);
  EXPECT_EQ(megcoreSimGetCounter(sim.device, megcoreSimCounterForce32Bit, &value),
            megcoreErrorInvalidArgument);
}

TEST(SimProcess, AnOpenDeviceStaysWithTheParentWhateverItsMemory) {
  for (const char* spec : {"sim", "sim,host_memory"}) {
    Sim parent(spec);
    const pid_t child = fork();
    if (child == 0) {
      void* address = nullptr;
      _exit(megcoreMalloc(parent.device, &address, 1) == megcoreErrorForked ? 0 : 1);
    }
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0) << spec;
    EXPECT_NE(parent.allocate(1), nullptr);
  }
}

#if !defined(__aarch64__)  // qemu-user cannot start a thread in the child of a threaded process.
TEST(SimProcess, AForkedChildGetsItsOwnDevice) {
  Sim parent("sim");
  unsigned char* memory = parent.allocate(1);
  OK(megcoreMemset(parent.a, memory, 1, 1));
  const pid_t child = fork();
  if (child == 0) {
    Sim sim("sim:1");
    unsigned char* own = sim.allocate(1);
    OK(megcoreMemset(sim.a, own, 2, 1));
    EXPECT_EQ(download(sim.a, own, 1), Bytes{2});
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(download(parent.a, memory, 1), Bytes{1});
}
#endif

TEST(CoreOnSim, SizeZeroNeverReachesTheBackend) {
  Sim sim("sim");
  unsigned char* memory = sim.allocate(16);
  unsigned char host = 0;
  const uint64_t calls = sim.count(megcoreSimCalls);
  EXPECT_EQ(sim.allocate(0), nullptr);
  EXPECT_EQ(sim.pin(0), nullptr);
  OK(megcoreFree(sim.device, nullptr));
  OK(megcoreMemcpy(sim.a, memory, &host, 0, megcoreMemcpyHostToDevice));
  OK(megcoreMemset(sim.a, memory, 1, 0));
  OK(megcoreFill(sim.a, memory, &host, 1, 0));
  EXPECT_EQ(sim.count(megcoreSimCalls), calls);
}

TEST(CoreOnSim, TheEventBudgetNeverReachesUsers) {
  Sim sim("sim,event_budget=15");
  std::vector<megcoreEvent_t> events(200);
  OK(megcoreSimPause(sim.a));
  for (megcoreEvent_t& event : events) OK(megcoreRecordEvent(sim.a, &event, 0));
  OK(megcoreSimResume(sim.a));
  for (megcoreEvent_t event : events) OK(megcoreSynchronizeEvent(event, -1));
  for (int i = 0; i < 5000 && !HasFailure(); ++i) {
    void* memory = nullptr;
    OK(megcoreMalloc(sim.device, &memory, 64));
    OK(megcoreMemset(sim.a, memory, i, 64));
    order(sim.a, sim.b);
    OK(megcoreMemset(sim.b, memory, i, 64));
    OK(megcoreFree(sim.device, memory));
  }
  EXPECT_LE(sim.count(megcoreSimEvents), 15U);
  for (megcoreEvent_t event : events) OK(megcoreDestroyEvent(event));
}

TEST(CoreOnSim, AFailureReachesAHandleThatWaitsForManyOthers) {
  Sim sim("sim");
  std::vector<megcoreComputingHandle_t> sources(40);
  unsigned char* memory = sim.allocate(sources.size());
  for (megcoreComputingHandle_t& source : sources) {
    megcoreEvent_t event = nullptr;
    OK(megcoreCreateComputingHandle(&source, sim.device));
    OK(megcoreMemset(source, memory++, 1, 1));
    if (&source == &sources.back()) {
      OK(megcoreSimInjectFailure(source, megcoreErrorDeviceLost));
    }
    OK(megcoreRecordEvent(source, &event, 0));
    OK(megcoreWaitEvent(sim.a, event));
    OK(megcoreDestroyEvent(event));
  }
  EXPECT_EQ(megcoreSynchronize(sim.a), megcoreErrorDeviceLost);
  for (megcoreComputingHandle_t source : sources) OK(megcoreDestroyComputingHandle(source));
}

TEST(CoreOnSim, AnEventOutlivesADeviceThatIsOpenedAgainWithOtherOptions) {
  megcoreEvent_t event = nullptr;
  OK(megcoreRecordEvent(Sim("sim,queues=off").a, &event, 0));
  Sim sim("sim,queues=on");
  OK(megcoreWaitEvent(sim.a, event));
  OK(megcoreSynchronize(sim.a));
  OK(megcoreDestroyEvent(event));
}

TEST(CoreOnSim, RunningOutOfStreamsIsRecoverable) {
  Sim sim("sim,max_queues=2");
  megcoreComputingHandle_t third = nullptr;
  EXPECT_EQ(megcoreCreateComputingHandle(&third, sim.device), megcoreErrorResourceLimit);
  EXPECT_TRUE(mentions("max_queues=2")) << megcoreGetLastError();
  OK(megcoreDestroyComputingHandle(sim.b));
  OK(megcoreCreateComputingHandle(&sim.b, sim.device));
}

TEST(CoreOnSim, APinnedUploadIsQueuedAndAPageableOneBlocks) {
  Sim sim("sim");
  unsigned char* memory = sim.allocate(2);
  unsigned char* pinned = sim.pin(1);
  unsigned char pageable = *pinned = 0;
  OK(megcoreSimPause(sim.a));
  OK(megcoreDispatch(sim.a, writeSeven, pinned));
  OK(megcoreMemcpy(sim.a, memory, pinned, 1, megcoreMemcpyHostToDevice));
  OK(megcoreDispatch(sim.a, writeSeven, &pageable));
  std::atomic<bool> resumed{false};
  std::thread resumer([&] {
    usleep(20000);
    resumed = true;
    OK(megcoreSimResume(sim.a));
  });
  OK(megcoreMemcpy(sim.a, memory + 1, &pageable, 1, megcoreMemcpyHostToDevice));
  EXPECT_TRUE(resumed);
  pageable = 0;
  EXPECT_EQ(download(sim.b, memory, 2), (Bytes{7, 7}));
  resumer.join();
}

TEST(CoreOnSim, ABlockingCallIsCompleteForEveryHandle) {
  for (int seed = 0; seed < 16; ++seed) {
    Sim sim(seeded(seed) + (seed % 2 != 0 ? ",pinned_only" : ""));
    unsigned char* memory = sim.allocate(2);
    OK(megcoreMemset(sim.a, memory, 1, 2));
    upload(sim.a, memory, {2});
    EXPECT_EQ(download(sim.b, memory, 2), (Bytes{2, 1}));
  }
}

TEST(CoreOnSim, UnalignedRangesWorkUnderEveryLimit) {
  for (const char* limits :
       {"queued_alignment=64,alignment=64,tail_padding=32", "copy_granularity=64,max_copy=100",
        "opaque,queued_alignment=4,fill_patterns=4,max_allocation=256",
        "pinned_only,device_copy=off,fill=off,concurrent=off", "host_memory,max_copy=48",
        "blocking_upload,blocking_download,blocking_device_copy,queued_fill=off",
        "queues=off,pinned=off,copy_granularity=4"}) {
    Sim sim(std::string("sim,") + limits);
    constexpr size_t kSize = 201;
    unsigned char* first = sim.allocate(kSize);
    unsigned char* second = sim.allocate(kSize);
    unsigned char* pinned = sim.pin(kSize);
    for (size_t i = 0; i < kSize; ++i) pinned[i] = static_cast<unsigned char>(i);
    Bytes model(kSize, 0xee);
    upload(sim.a, second, model);
    for (size_t offset = 0; offset <= 65; ++offset) {
      for (const size_t size : {size_t{1}, size_t{64}, offset, 130 - offset}) {
        const size_t other = offset * 7 % 66;
        OK(megcoreMemcpy(sim.a, first + other, pinned + offset, size, megcoreMemcpyHostToDevice));
        OK(megcoreMemcpy(sim.a, second + offset, first + other, size, megcoreMemcpyDefault));
        OK(megcoreMemset(sim.a, second + other, static_cast<int>(size), size / 2));
        std::memcpy(&model[offset], pinned + offset, size);
        std::memset(&model[other], static_cast<int>(size), size / 2);
        ASSERT_EQ(download(sim.a, second, kSize), model) << limits << " " << offset << "+" << size;
      }
    }
  }
}

TEST(CoreOnSim, IdlingAndWaitingOnAPausedHandleUseAlmostNoCpu) {
  Sim sim("sim");
  unsigned char* memory = sim.allocate(1);
  OK(megcoreSetSpinTime(sim.a, 0));
  int64_t spent = 0;
  // The first round warms up: qemu translates code when it first runs.
  for (const useconds_t length : {10000, 200000}) {
    const int64_t before = cpuMilliseconds();
    usleep(length);
    OK(megcoreSimPause(sim.a));
    OK(megcoreMemset(sim.a, memory, 1, 1));
    std::thread resumer([&] {
      usleep(length);
      OK(megcoreSimResume(sim.a));
    });
    OK(megcoreSynchronize(sim.a));
    resumer.join();
    spent = cpuMilliseconds() - before;
  }
  EXPECT_LT(spent, 20);
}

TEST(CoreOnSim, PinnedMemoryIsNotRoundedUp) {
  const Sim sim("sim");
  void* pinned = nullptr;
  OK(megcoreMallocHost(sim.device, &pinned, 256 * kMiB + 1));
  EXPECT_GT(sim.count(megcoreSimPinnedBytes), 256 * kMiB);
  EXPECT_LE(sim.count(megcoreSimPinnedBytes), 258 * kMiB);
  OK(megcoreFree(sim.device, pinned));
  OK(megcoreTrimMemory(sim.device, 0));
  EXPECT_EQ(sim.count(megcoreSimPinnedBytes), 0U);
}

TEST(CoreOnSim, ABlockingFreeDoesNotBlockTheCaller) {
  Sim sim("sim,blocking_free");
  unsigned char* kept = sim.allocate(1);
  void* freed = nullptr;
  OK(megcoreMalloc(sim.device, &freed, 64));
  OK(megcoreSimPause(sim.a));
  OK(megcoreMemset(sim.a, freed, 1, 64));
  OK(megcoreFree(sim.device, freed));
  OK(megcoreSimPause(sim.b));
  OK(megcoreMemset(sim.b, kept, 1, 1));
  OK(megcoreSimResume(sim.a));
  while (sim.count(megcoreSimFrees) == 0) OK(megcoreSynchronize(sim.a));
  EXPECT_EQ(sim.count(megcoreSimDeviceBytes), 65U);
  OK(megcoreSimResume(sim.b));
  while (sim.count(megcoreSimDeviceBytes) != 1) usleep(100);
}

TEST(CoreOnSim, PeerCopiesAreDirectOnlyWithTheGroup) {
  for (const std::string options : {"", ",opaque", ",peers=off"}) {
    SCOPED_TRACE(options);
    Sim near("sim:0" + options);
    Sim far("sim:7" + options);
    unsigned char* here = near.allocate(4);
    unsigned char* there = far.allocate(4);
    OK(megcoreMemset(far.a, there, 9, 4));
    order(far.a, near.a);
    OK(megcoreMemcpy(near.a, here, there, 4, megcoreMemcpyDeviceToDevice));
    OK(megcoreMemset(near.a, here, 8, 1));
    OK(megcoreMemcpy(near.a, there + 2, here, 2, megcoreMemcpyDeviceToDevice));
    order(near.a, far.a);
    EXPECT_EQ(download(far.a, there, 4), (Bytes{9, 9, 8, 9}));
    EXPECT_EQ(near.count(megcoreSimPeerCopies), options == ",peers=off" ? 0U : 2U);
  }
}

TEST(SimValues, WaitsThatAreAllQueuedBeforeTheirWritesPassForEverySeed) {
  constexpr uint64_t kTurns = 8;
  for (int seed = 0; seed < 16; ++seed) {
    Sim sim("sim,seed=" + std::to_string(seed));
    unsigned char* turn = sim.allocate(8);
    unsigned char* terms = sim.allocate(2);
    upload(sim.a, turn, Bytes(8, 0));
    upload(sim.a, terms, {0, 0});
    for (uint64_t i = 0; i < kTurns; ++i) {
      OK(megcoreWaitValue(sim.a, turn, 2 * i + 1, megcoreWaitEqual));
      OK(megcoreReduce(sim.a, terms, terms + 1, 1, megcoreElementUInt8, megcoreReduceSum));
      OK(megcoreWriteValue(sim.a, turn, 2 * i + 2));
    }
    for (uint64_t i = 0; i < kTurns; ++i) {
      OK(megcoreWaitValue(sim.b, turn, 2 * i, megcoreWaitEqual));
      OK(megcoreMemset(sim.b, terms + 1, 1 << i, 1));
      OK(megcoreWriteValue(sim.b, turn, 2 * i + 1));
    }
    EXPECT_EQ(download(sim.a, terms, 1), Bytes{255}) << "seed " << seed;
  }
}

TEST(SimValues, AWaitIsEndedByAnotherDeviceOrByAnInjectedFailure) {
  Sim sim("sim:0");
  Sim peer("sim:1");
  unsigned char* word = sim.allocate(8);
  unsigned char* ones = peer.allocate(8);
  upload(sim.a, word, Bytes(8, 0));
  OK(megcoreWaitValue(sim.a, word, 1, megcoreWaitAnyBitSet));
  OK(megcoreMemset(peer.a, ones, 1, 8));
  OK(megcoreMemcpy(peer.a, word, ones, 8, megcoreMemcpyDeviceToDevice));
  OK(megcoreSynchronize(sim.a));

  OK(megcoreSimPause(sim.a));
  OK(megcoreSimInjectFailure(sim.a, megcoreErrorDeviceLost));
  OK(megcoreWaitValue(sim.a, word, 2, megcoreWaitEqual));
  OK(megcoreSimResume(sim.a));
  EXPECT_EQ(megcoreSynchronize(sim.a), megcoreErrorDeviceLost);
  EXPECT_EQ(download(sim.b, word, 8), Bytes(8, 1));
}

TEST(SimValues, AWaitWithNoEventOrCallbackLeftIsRefused) {
  Sim sim("sim,event_budget=2,host_functions=off");
  unsigned char* word = sim.allocate(8);
  upload(sim.a, word, Bytes(8, 0));
  megcoreStatus_t status = megcoreSuccess;
  for (int i = 0; i < 8 && status == megcoreSuccess; ++i) {
    status = megcoreWaitValue(sim.a, word, 1, megcoreWaitEqual);
  }
  EXPECT_EQ(status, megcoreErrorResourceLimit);
  OK(megcoreWriteValue(sim.b, word, 1));
  OK(megcoreSynchronize(sim.a));
  OK(megcoreWaitValue(sim.a, word, 1, megcoreWaitEqual));
}

}  // namespace
