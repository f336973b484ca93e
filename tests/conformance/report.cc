#include "tests/conformance/report.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>
#include <mutex>

#include "tests/conformance/board.h"
#include "tests/conformance/watched_slots.h"

namespace conformance {
namespace {

std::string nameOf(const testing::TestInfo& test) {
  return std::string(test.test_suite_name()) + "." + test.name();
}

Board::Test* find(const std::string& name) {
  Board& shared = board();
  for (Board::Test* test = shared.tests; test < shared.tests + shared.testCount; ++test) {
    if (name == test->name) return test;
  }
  return nullptr;
}

// Keeps GoogleTest from printing again what an earlier process has.
void setMuted(bool isMuted) {
  static int kept = -1;
  if (isMuted == (kept >= 0)) return;
  (void)fflush(stdout);
  const int other = isMuted ? open("/dev/null", O_WRONLY | O_CLOEXEC) : kept;
  kept = isMuted ? dup(STDOUT_FILENO) : -1;
  dup2(other, STDOUT_FILENO);
  close(other);
}

// For a process that takes over. It runs the tests that are left, and fails those that have failed
// without running them, so that GoogleTest's summary and XML have every failure.
class Sequel final : public testing::EmptyTestEventListener {
 public:
  Sequel() {
    std::string filter;
    for (const Board::Test* test = board().tests; test < board().tests + board().testCount;
         ++test) {
      if (test->outcome == Board::kPending || test->outcome == Board::kFailed) {
        filter.append(test->name).append(":");
      }
    }
    GTEST_FLAG_SET(filter, filter);
    GTEST_FLAG_SET(repeat, 1);
    unsetenv("GTEST_TOTAL_SHARDS");
    unsetenv("GTEST_SHARD_INDEX");
    setMuted(true);
  }

 private:
  void OnTestStart(const testing::TestInfo& test) override {
    const Board::Test* known = find(nameOf(test));
    setMuted(known->outcome == Board::kFailed);
    if (known->outcome == Board::kFailed) FAIL() << known->failure;
  }

  void OnEnvironmentsTearDownStart(const testing::UnitTest& /*all*/) override { setMuted(false); }
};

class Report final : public testing::EmptyTestEventListener, public google::LogSink {
 public:
  explicit Report(bool isSequel) : isSequel_(isSequel) { google::AddLogSink(this); }
  ~Report() override { google::RemoveLogSink(this); }

  std::string log() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return log_;
  }

  void clearLog() {
    const std::lock_guard<std::mutex> lock(mutex_);
    log_.clear();
  }

 private:
  void send(google::LogSeverity /*severity*/, const char* /*path*/, const char* /*file*/,
            int /*line*/, const google::LogMessageTime& /*time*/, const char* message,
            size_t length) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    log_.append("  ").append(message, length).append("\n");
  }

  void OnTestIterationStart(const testing::UnitTest& all, int /*iteration*/) override {
    for (int suite = 0; !isSequel_ && suite < all.total_test_suite_count(); ++suite) {
      for (int index = 0; index < all.GetTestSuite(suite)->total_test_count(); ++index) {
        plan(*all.GetTestSuite(suite)->GetTestInfo(index));
      }
    }
  }

  static void plan(const testing::TestInfo& test) {
    if (!test.should_run()) return;
    Board::Test* known = find(nameOf(test));
    if (known == nullptr) {
      CHECK_LT(board().testCount, std::size(board().tests));
      known = &board().tests[board().testCount++];
      setText(known->name, nameOf(test));
    }
    if (known->outcome != Board::kFailed) known->outcome = Board::kPending;
  }

  void OnTestStart(const testing::TestInfo& test) override {
    clearLog();
    Board::Test* known = find(nameOf(test));
    if (!isSequel_ || known->outcome != Board::kFailed) board().begin(known);
  }

  void OnTestPartResult(const testing::TestPartResult& part) override {
    Board::Test* test = board().running;
    if (part.failed() && test != nullptr && test->failure[0] == '\0') {
      setText(test->failure, part.message());
    }
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    if (board().running == nullptr) return;
    if (test.result()->Failed()) explainFailure();
    board().count(test.result()->Failed()    ? Board::kFailed
                  : test.result()->Skipped() ? Board::kSkipped
                                             : Board::kPassed);
  }

  void explainFailure() {
    constexpr size_t kShown = 8000;
    const std::string text = log();
    const size_t start = text.size() > kShown ? text.find('\n', text.size() - kShown) + 1 : 0;
    if (!text.empty()) printf("The log ends with:\n%s", text.c_str() + start);
    const SlotSet faulty = board().used & board().faulty;
    if (faulty != 0 && board().triedSlot == 0) {
      printf("It has used slots that failed above: %s\n", slotNames(faulty).c_str());
    }
  }

  const bool isSequel_;
  std::mutex mutex_;
  std::string log_;
};

Report* report = nullptr;  // GoogleTest owns it

void addRow(const char* name, megcoreSupport_t support) {
  Board::Count& row = board().rows[board().rowCount++];
  setText(row.name, name);
  setText(row.support, support == megcoreSupportNative     ? "native"
                       : support == megcoreSupportEmulated ? "emulated"
                                                           : "absent");
}

}  // namespace

void startReport() {
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  const bool isSequel = board().testCount > 0;
  if (isSequel) {
    testing::TestEventListener* printer = listeners.Release(listeners.default_result_printer());
    listeners.Append(new Sequel);
    listeners.Append(printer);
  }
  report = new Report(isSequel);
  listeners.Append(report);
}

void reportDevice(megcoreDeviceHandle_t device) {
  if (board().rowCount > 0) return;
  addRow("slots", megcoreSupportNative);
  addRow("basics", megcoreSupportNative);
  for (int index = 0;; ++index) {
    const auto feature = static_cast<megcoreFeature_t>(index);
    const char* name = megcoreGetFeatureName(feature);
    if (name == nullptr) return;
    megcoreSupport_t support = megcoreSupportAbsent;
    megcoreGetFeatureSupport(device, feature, &support);
    addRow(name, support);
  }
}

void covers(megcoreFeature_t feature) {
  board().covered |= RowSet{1} << (Board::kFirstFeatureRow + feature);
}

void restartWatch() {
  report->clearLog();
  ++board().progress;
}

std::string testLog() {
  return report->log();
}

}  // namespace conformance
