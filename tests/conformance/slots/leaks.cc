#include "tests/conformance/slots/leaks.h"

#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "tests/conformance/child.h"

namespace conformance::slots {
namespace {

constexpr int kLeastLeaked = 3;
constexpr int kMostStretches = 12;
constexpr char kAddresses[] = "the process's address space";

using Measures = std::map<std::string, int64_t>;

// A sanitizer or an emulator has memory of its own, which only grows.
bool canMeasureProcess() {
  return threadedHarness() == nullptr && dlsym(RTLD_DEFAULT, "__asan_init") == nullptr;
}

Measures measure(Rig& rig, size_t bytes) {
  Measures found;
  // The free memory of a whole machine moves by itself.
  if (!rig.has(megcoreLimitHostMemory)) {
    const megcoreBackendProperties_t properties = rig.describe();
    found["the device's memory in use"] = properties.totalBytes - properties.freeBytes;
  }
  const std::filesystem::directory_iterator files("/proc/self/fd");
  found["open files, each counted as one release"] = std::distance(files, {}) * bytes;
  if (!canMeasureProcess()) return found;
  const std::filesystem::directory_iterator threads("/proc/self/task");
  found["threads, each counted as one release"] = std::distance(threads, {}) * bytes;
  int64_t mapped = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  found[kAddresses] = mapped * sysconf(_SC_PAGESIZE);
  if (bytes >= 64 * kKiB) found["the process's resident memory"] = resident * sysconf(_SC_PAGESIZE);
  found["the process's heap"] = mallinfo2().uordblks;
  return found;
}

}  // namespace

void expectToComeBack(Rig& rig, const char* slot, size_t bytes, const std::function<bool()>& cycle,
                      int cyclesPerStretch) {
  trying(slot, text("%zu bytes", bytes));
  if (!cycle()) return;
  // One is alive while the next is taken, so that the heap which it needs is no growth.
  Measures before = measure(rig, bytes);
  Measures growing = before;
  // A quarantine of addresses can outlast so few small releases.
  if (cyclesPerStretch < kRounds && bytes < kGiB) growing.erase(kAddresses);
  std::string latest;
  for (int stretch = 0; stretch < kMostStretches && !growing.empty(); ++stretch) {
    trying(slot, text("%zu bytes, again and again", bytes));
    for (int count = 0; count < cyclesPerStretch; ++count) {
      if (cycle()) continue;
      blame(slot, "gives the memory back", "as much again",
            text("none after %d releases", stretch * cyclesPerStretch + count + 1));
    }
    const Measures after = measure(rig, bytes);
    for (const auto& [name, now] : after) {
      const int64_t growth = now - before.at(name);
      if (growth < kLeastLeaked * static_cast<int64_t>(bytes)) growing.erase(name);
      if (growing.count(name) != 0)
        latest = text("%s grows by %jd bytes in %d releases", name.c_str(), intmax_t{growth},
                      cyclesPerStretch);
    }
    before = after;
  }
  if (!growing.empty()) blame(slot, "gives the memory back", "no growth", latest);
}

}  // namespace conformance::slots
