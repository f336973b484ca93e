// Holding up a chosen call, as a driver may with any.
#include <condition_variable>
#include <cstdlib>

#include "tests/runtimes/cuda/driver.h"

namespace cuda_standin {
namespace {

struct Holds {
  std::mutex lock;
  std::condition_variable changed;
  std::map<std::string, bool> reached;  // by symbol, while it is held
};

Holds& holds() {
  static Holds* const all = [] {
    auto* made = new Holds;
    if (const char* symbol = getenv("CUDA_STANDIN_HANG")) made->reached[symbol] = false;
    return made;
  }();
  return *all;
}

}  // namespace

void hold(const std::string& symbol) {
  const std::lock_guard<std::mutex> lock(holds().lock);
  holds().reached[symbol] = false;
}

void awaitHeld(const std::string& symbol) {
  std::unique_lock<std::mutex> lock(holds().lock);
  holds().changed.wait(lock, [&] { return holds().reached.at(symbol); });
}

void resume(const std::string& symbol) {
  const std::lock_guard<std::mutex> lock(holds().lock);
  holds().reached.erase(symbol);
  holds().changed.notify_all();
}

void stopIfHeld(const char* symbol) {
  std::unique_lock<std::mutex> lock(holds().lock);
  if (holds().reached.empty()) return;
  const auto found = holds().reached.find(symbol);
  if (found == holds().reached.end() || found->second) return;
  found->second = true;
  holds().changed.notify_all();
  holds().changed.wait(lock, [&] { return holds().reached.count(symbol) == 0; });
}

}  // namespace cuda_standin
