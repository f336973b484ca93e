// A trace's file: named twice, read slowly or not at all, and inherited by another process.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <sstream>
#include <thread>

#include "hal/host/alloc.h"
#include "tests/unit/core_fixture.h"

namespace {

// Enough allocations to fill a pipe several times.
constexpr int kMany = 10000;

// The size tells whose records they are.
void allocate(int count, size_t size) {
  megcoreDeviceHandle_t device = nullptr;
  ASSERT_OK(megcoreCreateDeviceHandle(&device, megcorePlatformCPU, -1, 0));
  for (int i = 0; i < count; ++i) {
    void* memory = nullptr;
    ASSERT_OK(megcoreMalloc(device, &memory, size));
    ASSERT_OK(megcoreFree(device, memory));
  }
  ASSERT_OK(megcoreDestroyDeviceHandle(device));
}

int occurrences(const std::string& text, const std::string& word) {
  int count = 0;
  for (size_t at = 0; (at = text.find(word, at)) != std::string::npos; ++at) ++count;
  return count;
}

std::string contents(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

std::string drain(int reader) {
  std::string text;
  char piece[4096];
  for (ssize_t size; (size = read(reader, piece, sizeof piece)) > 0;) text.append(piece, size);
  close(reader);
  return text;
}

pid_t spawn(const std::function<void()>& body) {
  (void)fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  body();
  (void)fflush(nullptr);
  _exit(testing::Test::HasFailure());
}

bool succeeds(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

std::atomic<int> errorsLogged;

class TraceFile : public testing::TestWithParam<megcoreTraceKind_t> {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    path = folder + "/trace.out";
    errorsLogged = 0;
    megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
    megcoreSetLogHandler([](megcoreLogLevel_t, const char*, void*) { ++errorsLogged; }, nullptr);
  }

  void TearDown() override {
    EXPECT_EQ(end(), megcoreSuccess);
    std::filesystem::remove_all(folder);
  }

  bool isTimeline() const { return GetParam() == megcoreTraceTimeline; }
  megcoreTraceKind_t otherKind() const {
    return isTimeline() ? megcoreTraceAllocations : megcoreTraceTimeline;
  }
  megcoreStatus_t begin(const std::string& name) {
    return megcoreSetTraceFile(GetParam(), name.c_str());
  }
  megcoreStatus_t end() { return megcoreSetTraceFile(GetParam(), nullptr); }

  std::string beside(pid_t process) const {
    return folder + "/trace." + std::to_string(process) + ".out";
  }

  // Makes `path` a named pipe, and gives its reading end.
  int makePipe() {
    EXPECT_EQ(mkfifo(path.c_str(), 0600), 0);
    const int reader = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    fcntl(reader, F_SETFL, 0);
    return reader;
  }

  // Runs one of main's roles in a new program that has `path` in its variable.
  pid_t launch(const char* role, int log = -1) {
    return spawn([&] {
      setenv(isTimeline() ? "MEGCORE_TRACE" : "MEGCORE_TRACE_ALLOCATIONS", path.c_str(), 1);
      setenv("MEGCORE_LOG", log < 0 ? "info" : "error", 1);
      if (log < 0) log = open((folder + "/log").c_str(), O_WRONLY | O_CREAT, 0600);
      dup2(log, STDERR_FILENO);
      execl("/proc/self/exe", "trace_file_test", "--role", role, nullptr);
      _exit(1);
    });
  }
  std::string logged() const { return contents(folder + "/log"); }

  bool isOneTrace(const std::string& text) const {
    if (text.empty() || text.back() != '\n' || text.find('\0') != std::string::npos) return false;
    if (!isTimeline()) {
      return text.rfind("op,id,bytes\n") == 0 &&
             occurrences(text, ",") == 2 * occurrences(text, "\n");
    }
    return text.rfind("{\"displayTimeUnit\"") == 0 && text.find("}\n]}\n") == text.size() - 5 &&
           occurrences(text, "},\n{\"ph\"") == occurrences(text, "\n") - 3;
  }

  // How many allocations of this size the trace has, or -1 if it is malformed.
  int count(const std::string& text, size_t size) const {
    if (!isOneTrace(text)) return -1;
    return isTimeline() ? occurrences(text, "\"live\":" + std::to_string(size) + ",")
                        : occurrences(text, "," + std::to_string(size) + "\n") / 2;
  }

  std::string folder = testing::TempDir() + "megcore-trace-XXXXXX";
  std::string path;
};

INSTANTIATE_TEST_SUITE_P(, TraceFile,
                         testing::Values(megcoreTraceTimeline, megcoreTraceAllocations),
                         [](const auto& each) { return each.index ? "allocations" : "timeline"; });

TEST_P(TraceFile, NamedAgainByAnyPathItStartsAfresh) {
  ASSERT_OK(begin(path));
  std::filesystem::create_symlink(path, folder + "/soft");
  std::filesystem::create_hard_link(path, folder + "/hard");
  for (const char* name : {"/trace.out", "/./trace.out", "/soft", "/hard"}) {
    ASSERT_OK(begin(path));
    allocate(1000, 111);
    ASSERT_OK(begin(folder + name));
    allocate(3, 222);
    ASSERT_OK(end());
    EXPECT_EQ(count(contents(path), 111), 0) << name;
    EXPECT_EQ(count(contents(path), 222), 3) << name;
  }
}

TEST_P(TraceFile, NamedByAVariableAndThenByTheCall) {
  ASSERT_TRUE(succeeds(launch(isTimeline() ? "rename timeline" : "rename allocations")));
  EXPECT_EQ(count(contents(path), 111), 0);
  EXPECT_EQ(count(contents(path), 222), 3);
}

TEST_P(TraceFile, NamedByThreadsAtOnce) {
  const auto rename = [&] {
    for (int i = 0; i < 50; ++i) {
      ASSERT_OK(begin(path));
      allocate(20, 111);
      if (i % 7 == 0) {
        ASSERT_OK(end());
      }
    }
  };
  std::thread other(rename);
  rename();
  other.join();
  ASSERT_OK(end());
  EXPECT_TRUE(isOneTrace(contents(path)));
}

TEST_P(TraceFile, APipeNamedAgainGetsOneTraceAfterTheOther) {
  const int reader = makePipe();
  ASSERT_OK(begin(path));
  allocate(kMany, 111);
  auto read = std::async(std::launch::async, drain, reader);
  EXPECT_EQ(begin(path), megcoreSuccess);
  allocate(3, 222);
  ASSERT_OK(end());
  const std::string text = read.get();
  const size_t second = text.rfind(text.substr(0, 8));
  EXPECT_EQ(count(text.substr(0, second), 111), kMany);
  EXPECT_EQ(count(text.substr(second), 222), 3);
}

TEST_P(TraceFile, ARefusedCallLeavesBothTraces) {
  const std::string others = folder + "/other";
  ASSERT_OK(begin(path));
  ASSERT_OK(megcoreSetTraceFile(otherKind(), others.c_str()));
  allocate(1000, 111);
  EXPECT_TRUE(failed(megcoreSetTraceFile(otherKind(), path.c_str()), megcoreErrorInvalidArgument,
                     {"trace.out", "other kind"}));
  EXPECT_TRUE(failed(begin(others), megcoreErrorInvalidArgument, {"other kind"}));
  EXPECT_TRUE(failed(begin(folder + "/no/file"), megcoreErrorInvalidArgument, {"No such file"}));
  mc_alloc_set_hook([] { return true; });
  EXPECT_EQ(begin(path), megcoreErrorMemoryAllocation);
  mc_alloc_set_hook(nullptr);
  allocate(1000, 111);
  ASSERT_OK(megcoreSetTraceFile(otherKind(), nullptr));
  ASSERT_OK(end());
  EXPECT_EQ(count(contents(path), 111), 2000);
}

TEST_P(TraceFile, EveryoneMayUseTheNullDevice) {
  path = "/dev/null";
  ASSERT_OK(begin(path));
  ASSERT_OK(megcoreSetTraceFile(otherKind(), path.c_str()));
  EXPECT_TRUE(succeeds(launch("few")));
  EXPECT_EQ(occurrences(logged(), path), 0);
  ASSERT_OK(megcoreSetTraceFile(otherKind(), nullptr));
}

TEST_P(TraceFile, IsCompleteWhileTheProgramRuns) {
  ASSERT_OK(begin(path));
  EXPECT_EQ(count(contents(path), 111), 0);
  allocate(3, 111);
  while (count(contents(path), 111) != 3) usleep(1000);
}

TEST_P(TraceFile, ALateReaderBlocksNothingAndLosesNothing) {
  const int reader = makePipe();
  ASSERT_OK(begin(path));
  allocate(kMany, 111);
  EXPECT_TRUE(succeeds(spawn([&] {
    allocate(3, 222);
    // ThreadSanitizer cannot start a thread after a fork of a threaded process.
    if (dlsym(RTLD_DEFAULT, "__tsan_init") != nullptr) return;
    ASSERT_OK(begin(folder + "/child"));
    allocate(3, 222);
    ASSERT_OK(end());
    EXPECT_EQ(count(contents(folder + "/child"), 222), 3);
  })));
  auto read = std::async(std::launch::async, drain, reader);
  ASSERT_OK(end());
  EXPECT_EQ(count(read.get(), 111), kMany);
  EXPECT_EQ(errorsLogged, 0);
}

TEST_P(TraceFile, EndingReportsAStoppedReaderWhichMayStillComeBack) {
  const int reader = makePipe();
  ASSERT_OK(begin(path));
  allocate(kMany, 111);
  EXPECT_TRUE(failed(end(), megcoreErrorResourceLimit, {"nothing could be written"}));
  EXPECT_EQ(count(drain(reader), 111), kMany);
  EXPECT_EQ(errorsLogged, 1);
}

TEST_P(TraceFile, ExitDeliversWhatIsPending) {
  const int reader = makePipe();
  const pid_t child = launch("many");
  while (occurrences(logged(), "exiting") == 0) usleep(1000);
  EXPECT_EQ(count(drain(reader), 333), kMany);
  EXPECT_TRUE(succeeds(child));
}

TEST_P(TraceFile, ExitLeavesAStoppedReaderThatHasTheLogToo) {
  const int reader = makePipe();
  const int log = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  EXPECT_TRUE(succeeds(launch("many quietly", log)));
  close(log);
  EXPECT_EQ(drain(reader).back(), '\n');
}

TEST_P(TraceFile, EndsCleanlyAtTheLimitOfMemory) {
  if (!isTimeline()) GTEST_SKIP() << "the same limit, but rows take five times as long to reach it";
  const int reader = makePipe();
  ASSERT_OK(begin(path));
  while (errorsLogged == 0) allocate(kMany, 111);
  allocate(kMany, 222);
  auto read = std::async(std::launch::async, drain, reader);
  EXPECT_TRUE(failed(end(), megcoreErrorResourceLimit, {"256 MiB"}));
  const std::string text = read.get();
  EXPECT_NEAR(text.size(), 256 << 20, 1 << 20);
  EXPECT_EQ(text.substr(text.size() - 6), "}}\n]}\n");
  EXPECT_EQ(errorsLogged, 1);
}

TEST_P(TraceFile, AClosedPipeIsSurvived) {
  const int reader = makePipe();
  ASSERT_OK(begin(path));
  close(reader);
  allocate(kMany, 111);
  EXPECT_TRUE(failed(end(), megcoreErrorResourceLimit, {"Broken pipe"}));
  EXPECT_EQ(errorsLogged, 1);
}

TEST_P(TraceFile, AFileThatCannotGrowKeepsWhatItHad) {
  EXPECT_TRUE(succeeds(spawn([&] {
    const rlimit limit = {100000, 100000};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    ASSERT_OK(begin(path));
    allocate(kMany, 111);
    EXPECT_TRUE(failed(end(), megcoreErrorResourceLimit, {"too large"}));
    EXPECT_EQ(errorsLogged, 1);
  })));
  EXPECT_GT(count(contents(path), 111), 0);
}

TEST_P(TraceFile, AChildIsRefusedItsParentsFileOrWritesBesideIt) {
  ASSERT_OK(begin(path));
  ASSERT_OK(begin(path));  // The lock passes from one trace to the next.
  allocate(3, 111);
  EXPECT_TRUE(succeeds(spawn([&] {
    allocate(3, 222);
    EXPECT_TRUE(failed(begin(path), megcoreErrorInvalidArgument, {"another process"}));
    ASSERT_OK(end());
  })));
  const pid_t child = launch("few");
  EXPECT_TRUE(succeeds(child));
  ASSERT_OK(end());
  EXPECT_EQ(count(contents(path), 111), 3);
  EXPECT_EQ(count(contents(path), 222), 0);
  EXPECT_EQ(count(contents(beside(child)), 333), 3);
  EXPECT_EQ(occurrences(logged(), "this one uses"), 1);
  EXPECT_TRUE(succeeds(spawn([&] {
    ASSERT_OK(begin(path));
    ASSERT_OK(end());
  })));
}

TEST_P(TraceFile, AChildStaysOutOfItsParentsPipe) {
  const int reader = makePipe();
  ASSERT_OK(begin(path));
  EXPECT_TRUE(succeeds(launch("few")));
  ASSERT_OK(end());
  EXPECT_EQ(count(drain(reader), 333), 0);
  EXPECT_EQ(occurrences(logged(), "another process"), 1);
}

TEST_P(TraceFile, AChildLeavesATraceThatItsParentHasFinished) {
  ASSERT_TRUE(succeeds(launch("finish, then start a child")));
  EXPECT_EQ(count(contents(path), 111), 3);
}

TEST_P(TraceFile, AParentThatComesSecondWritesBesideItsChild) {
  const pid_t parent = launch("let a child go first");
  ASSERT_TRUE(succeeds(parent));
  EXPECT_EQ(count(contents(path), 333), 3);
  EXPECT_EQ(count(contents(beside(parent)), 111), 3);
}

void letAChildGoFirst() {
  const pid_t child = spawn([] {
    allocate(3, 333);
    raise(SIGSTOP);
    exit(0);
  });
  waitpid(child, nullptr, WUNTRACED);
  allocate(3, 111);
  kill(child, SIGCONT);
  EXPECT_TRUE(succeeds(child));
}

void finishThenStartAChild() {
  allocate(3, 111);
  ASSERT_OK(megcoreSetTraceFile(megcoreTraceTimeline, nullptr));
  ASSERT_OK(megcoreSetTraceFile(megcoreTraceAllocations, nullptr));
  EXPECT_TRUE(succeeds(spawn([] {
    execl("/proc/self/exe", "trace_file_test", "--role", "few", nullptr);
    _exit(1);
  })));
}

void nameAgain(megcoreTraceKind_t kind, const char* variable) {
  allocate(1000, 111);
  ASSERT_OK(megcoreSetTraceFile(kind, getenv(variable)));
  allocate(3, 222);
}

void play(const std::string& role) {
  if (role == "few") allocate(3, 333);
  if (role == "many" || role == "many quietly") allocate(kMany, 333);
  if (role == "many") (void)fputs("exiting\n", stderr);
  if (role == "rename timeline") nameAgain(megcoreTraceTimeline, "MEGCORE_TRACE");
  if (role == "rename allocations") nameAgain(megcoreTraceAllocations, "MEGCORE_TRACE_ALLOCATIONS");
  if (role == "finish, then start a child") finishThenStartAChild();
  if (role == "let a child go first") letAChildGoFirst();
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc != 3 || strcmp(argv[1], "--role") != 0) return RUN_ALL_TESTS();
  play(argv[2]);
  return testing::Test::HasFailure();
}
