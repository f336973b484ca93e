#include "tests/conformance/supervisor.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <optional>

#include "tests/conformance/board.h"
#include "tests/conformance/settings.h"
#include "tests/conformance/watched_slots.h"

namespace conformance {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

// One fault tends to hang many tests. Once there is one, the run has failed, and should end soon.
constexpr seconds kLimitAfterAFault{5};

class Supervisor {
 public:
  int run(const std::function<int()>& worker) {
    for (bool hasLostOne = false;; hasLostOne = true) {
      (void)fflush(nullptr);
      const pid_t process = fork();
      if (process == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        exit(worker());
      }
      if (process < 0) perror("megcore-conformance: fork");
      const std::optional<int> status = process > 0 ? await(process) : W_EXITCODE(2, 0);
      if (status && WIFEXITED(*status) && (board().isFinished || process < 0)) {
        return hasLostOne ? 1 : WEXITSTATUS(*status);
      }
      if (!recordLoss(status)) return 1;
    }
  }

 private:
  seconds limit() const {
    const seconds chosen(settings().timeoutSeconds);
    if (!hasHung_ && board().faulty == 0) return chosen;
    return std::min(chosen, std::max(kLimitAfterAFault, std::chrono::ceil<seconds>(3 * longest_)));
  }

  // The process's wait status, or nothing if it has hung.
  std::optional<int> await(pid_t process) {
    int status = 0;
    uint64_t seen = board().progress;
    for (auto since = Clock::now(); waitpid(process, &status, WNOHANG) == 0; usleep(5000)) {
      const auto now = Clock::now();
      if (seen != board().progress) {
        if (board().faulty == 0) longest_ = std::max(longest_, now - since);
        seen = board().progress;
        since = now;
      } else if (now - since >= limit()) {
        kill(process, SIGKILL);
        waitpid(process, &status, 0);
        return std::nullopt;
      }
    }
    return status;
  }

  static SlotSet setOf(int slot) { return slot > 0 ? SlotSet{1} << (slot - 1) : 0; }

  static SlotSet slotsInUse() {
    SlotSet slots = 0;
    for (size_t index = 0; index < std::size(board().inUse); ++index) {
      if (board().inUse[index] > 0) slots |= SlotSet{1} << index;
    }
    return slots;
  }

  std::string describeEnd(std::optional<int> status) const {
    if (!status) {
      return "hangs: not finished after " + std::to_string(limit().count()) + " s (see --timeout)";
    }
    return "crashes: " + (WIFSIGNALED(*status)
                              ? std::string(strsignal(WTERMSIG(*status)))
                              : "exit status " + std::to_string(WEXITSTATUS(*status)));
  }

  static SlotSet setOf(std::initializer_list<const char*> names) {
    SlotSet slots = 0;
    for (const char* name : names) slots |= SlotSet{1} << slotIndex(name);
    return slots;
  }

  // Queued work goes wrong in whichever slot waits for it, and a missing page in the copy that
  // looks at it, so there the one on trial is named.
  static SlotSet suspects(SlotSet inUse) {
    const SlotSet tried = setOf(board().triedSlot);
    SlotSet observers = setOf({"synchronizeQueue", "synchronizeEvent", "queryEvent"});
    if (tried & setOf({"commit", "decommit", "map", "protect"})) observers |= setOf({"copy"});
    return (inUse & ~observers) == 0 && tried != 0 ? tried : inUse;
  }

  // False if it came outside any test, where the next process would meet it too.
  bool recordLoss(std::optional<int> status) {
    Board& shared = board();
    Board::Test* test = shared.running;
    const SlotSet inUse = shared.crashedSlot > 0 ? setOf(shared.crashedSlot) : slotsInUse();
    const SlotSet named = suspects(inUse);
    std::string text = (named != 0 ? slotNames(named) + " " : "") + describeEnd(status);
    if (shared.triedSlot > 0) {
      text += "\n  trying: " + slotNames(setOf(shared.triedSlot)) + ", " + shared.arguments;
    }
    text += inUse != 0
                ? "\n  in use: " + slotNames(inUse)
                : "\n  in use: no slot; the latest was " + slotNames(setOf(shared.latestSlot));
    hasHung_ |= !status;
    const char* outside = shared.isFinished ? "Ending the process" : "Opening the device";
    printf("\nFailure\n%s\n[  FAILED  ] %s\n", text.c_str(),
           test != nullptr ? test->name : outside);
    // What follows a test's first failure is likely only its consequence.
    const bool isFirst = test == nullptr || test->failure[0] == '\0';
    if (isFirst) shared.accuse(named);
    if (isFirst && test != nullptr) setText(test->failure, text);
    shared.count(Board::kFailed);
    return test != nullptr;
  }

  bool hasHung_ = false;
  Clock::duration longest_{};
};

}  // namespace

int supervise(const std::function<int()>& worker) {
  const Board& shared = board();
  const int status = settings().inProcess ? worker() : Supervisor().run(worker);
  if (shared.testCount > 0 || status == 1) shared.print();
  return status;
}

}  // namespace conformance
