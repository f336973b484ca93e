// How much of a core the process uses while it should be idle.
#ifndef TESTS_CONFORMANCE_IDLE_H_
#define TESTS_CONFORMANCE_IDLE_H_

#include <chrono>
#include <ctime>
#include <functional>
#include <thread>

namespace conformance {

// A thread that spins exceeds this even on a machine with far more work than cores.
constexpr double kIdleShare = 0.05;

inline void sleepFor(std::chrono::milliseconds span) {
  std::this_thread::sleep_for(span);
}

// The share of a core that the whole process uses during `wait`. While it is `allowed` or more the
// wait gets longer, so that fixed costs and the first brisk polls, which a slow machine inflates,
// count for less.
inline double coreShare(double allowed,
                        const std::function<void(std::chrono::milliseconds)>& wait = sleepFor) {
  double share = 1;
  for (int span = 30; span <= 1920 && share >= allowed; span *= 4) {
    const clock_t before = clock();
    wait(std::chrono::milliseconds(span));
    share = static_cast<double>(clock() - before) / CLOCKS_PER_SEC / (span * 1e-3);
  }
  return share;
}

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_IDLE_H_
