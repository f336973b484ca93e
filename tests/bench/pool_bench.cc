// The pool on allocation traces, beside PyTorch's policy and four mallocs, and with a million live
// blocks. Usage: pool_bench [--benchmark_...] TRACE...; the device is $MEGCORE_DEVICE, else cpu.
#include <dlfcn.h>
#include <unistd.h>

#include <cmath>
#include <functional>
#include <random>

#include "tests/bench/beside_raw.h"
#include "tests/bench/caching_baseline.h"
#include "tools/megcore/trace.h"

namespace {

using beside_raw::judge;
using beside_raw::median;
using beside_raw::timeOf;

constexpr size_t kMiB = 1 << 20;
constexpr int kSamples = 21;
constexpr int kPasses = 6;

// Closing it closes the device, so each starts with an empty pool.
class Pool {
 public:
  explicit Pool(size_t limit = 0) {
    megcoreOpenDevice(&device_, nullptr);
    megcoreSetMemoryLimit(device_, limit);
    megcoreCreateComputingHandle(&computing_, device_, 0);
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    megcoreDestroyComputingHandle(computing_);
    megcoreDestroyDeviceHandle(device_);
  }

  void* allocate(size_t size) {
    void* address = nullptr;
    megcoreMallocAsync(computing_, &address, size);
    return address;
  }
  void release(void* address) { megcoreFreeAsync(computing_, address); }

  megcoreMemoryStats_t stats() const {
    megcoreMemoryStats_t stats = {};
    stats.structSize = sizeof stats;
    megcoreGetMemoryStats(device_, &stats);
    return stats;
  }

 private:
  megcoreDeviceHandle_t device_ = nullptr;
  megcoreComputingHandle_t computing_ = nullptr;
};

struct Malloc {
  void* (*allocate)(size_t);
  void (*release)(void*);
};

// Null functions if the library is not installed.
Malloc loadMalloc(const char* library) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return {};
  return {reinterpret_cast<void* (*)(size_t)>(dlsym(handle, "malloc")),
          reinterpret_cast<void (*)(void*)>(dlsym(handle, "free"))};
}

// Ends with a free for each block that the file leaves live, so that it can be repeated.
class Trace {
 public:
  explicit Trace(const std::string& path) {
    FILE* file = fopen(path.c_str(), "rb");
    if (file == nullptr) beside_raw::quit("cannot read " + path);
    mc_trace trace;
    if (!mc_trace_read(file, &trace)) beside_raw::quit(path + ": " + trace.error);
    fclose(file);
    steps_.assign(trace.steps, trace.steps + trace.step_count);
    addresses_.resize(trace.block_count);
    mc_trace_destroy(&trace);
    std::vector<bool> live(addresses_.size());
    for (const mc_trace_step& step : steps_) live[step.block] = !step.is_free;
    for (uint32_t block = 0; block < live.size(); ++block) {
      if (live[block]) steps_.push_back({0, block, 0, 1});
    }
  }

  template <typename Allocator>
  void run(Allocator& allocator) {
    for (const mc_trace_step& step : steps_) {
      if (step.is_free) {
        allocator.release(addresses_[step.block]);
      } else {
        addresses_[step.block] = allocator.allocate(step.bytes);
      }
    }
  }

  // Nanoseconds for one allocation and its free, with warm caches.
  template <typename Allocator>
  double time(Allocator& allocator) {
    run(allocator);
    return timeOf(1, [&] { run(allocator); }) / addresses_.size();
  }

 private:
  std::vector<mc_trace_step> steps_;
  std::vector<void*> addresses_;
};

megcoreMemoryStats_t statsOf(Trace& trace, int passes, size_t limit = 0) {
  Pool pool(limit);
  for (int pass = 0; pass < passes; ++pass) trace.run(pool);
  return pool.stats();
}

double overLive(size_t bytes, const megcoreMemoryStats_t& stats) {
  return static_cast<double>(bytes) / stats.peakLiveBytes;
}

size_t baselineReserved(Trace& trace, size_t padding) {
  CachingBaseline baseline(padding);
  for (int pass = 0; pass < kPasses; ++pass) trace.run(baseline);
  return baseline.reserved();
}

bool hasPages() {
  megcoreDeviceHandle_t device = nullptr;
  megcoreSupport_t support = megcoreSupportAbsent;
  megcoreOpenDevice(&device, nullptr);
  megcoreGetFeatureSupport(device, megcoreFeaturePoolPages, &support);
  megcoreDestroyDeviceHandle(device);
  return support == megcoreSupportNative;
}

void peakMemory(benchmark::State& state, Trace* trace) {
  megcoreMemoryStats_t stats = {};
  std::vector<uint64_t> calls;
  for (auto _ : state) {
    Pool pool;
    for (int pass = 0; pass < kPasses; ++pass) {
      trace->run(pool);
      stats = pool.stats();
      calls.push_back(stats.backendCalls);
    }
  }
  const double ours = overLive(stats.peakReservedBytes, stats);
  const double baseline = overLive(baselineReserved(*trace, 0), stats);
  const uint64_t lateCalls = calls.back() - calls[1];
  state.counters["reserved/live"] = ours;
  state.counters["baseline"] = baseline;
  state.counters["first_pass_calls"] = calls[0];
  state.counters["calls_from_third"] = lateCalls;
  // PyTorch on Ascend pads by 32 bytes; this figure can be checked against a real run's record.
  judge(state,
        std::string(hasPages() ? "1.16" : "the baseline's") +
            ", and rest; padded baseline reserves " + std::to_string(baselineReserved(*trace, 32)),
        ours <= (hasPages() ? 1.16 : baseline) && lateCalls == 0);
}

void meanPeakMemory(benchmark::State& state, std::vector<Trace>* traces) {
  double ours = 1;
  double baseline = 1;
  for (auto _ : state) {
    for (Trace& trace : *traces) {
      const megcoreMemoryStats_t stats = statsOf(trace, kPasses);
      ours *= std::pow(overLive(stats.peakReservedBytes, stats), 1.0 / traces->size());
      baseline *= std::pow(overLive(baselineReserved(trace, 0), stats), 1.0 / traces->size());
    }
  }
  state.counters["reserved/live"] = ours;
  state.counters["baseline"] = baseline;
  judge(state, hasPages() ? "geometric mean of 1.065" : "the baseline's mean",
        ours <= (hasPages() ? 1.065 : baseline));
}

void smallestLimit(benchmark::State& state, Trace* trace) {
  const megcoreMemoryStats_t unlimited = statsOf(*trace, 1);
  size_t fails = unlimited.peakLiveBytes - 1;
  size_t works = unlimited.peakReservedBytes;
  megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
  for (auto _ : state) {
    while (works - fails > kMiB / 4) {
      const size_t limit = fails + (works - fails) / 2;
      (statsOf(*trace, 1, limit).failures == 0 ? works : fails) = limit;
    }
  }
  const size_t target = unlimited.peakLiveBytes * 1.03 + 8 * kMiB;
  const bool met = statsOf(*trace, 1, target).failures == 0;
  beside_raw::quitOnMegcoreErrors();
  state.counters["limit/live"] = overLive(works, unlimited);
  state.counters["target"] = overLive(target, unlimited);
  judge(state, "1.03 times peak live plus 8 MiB", met);
}

void warmPair(benchmark::State& state, Trace* trace) {
  struct Rival {
    std::string name;
    std::function<double()> time;
    std::vector<double> samples = {};
  };
  Pool pool;
  CachingBaseline baseline;
  std::vector<Rival> rivals = {{"megcore", [&] { return trace->time(pool); }},
                               {"baseline", [&] { return trace->time(baseline); }}};
  std::string missing;
  for (const auto& [name, library] : {std::pair{"glibc", "libc.so.6"},
                                      {"jemalloc", "libjemalloc.so.2"},
                                      {"mimalloc", "libmimalloc.so.2"},
                                      {"tcmalloc", "libtcmalloc_minimal.so.4"}}) {
    const Malloc loaded = loadMalloc(library);
    if (loaded.allocate == nullptr) missing += std::string("; not installed: ") + name;
    if (loaded.allocate != nullptr) rivals.push_back({name, [=] { return trace->time(loaded); }});
  }
  for (auto _ : state) {
    for (Rival& rival : rivals) rival.samples.push_back(rival.time());
  }
  const megcoreMemoryStats_t warm = pool.stats();
  trace->run(pool);
  state.counters["vendor_calls"] = pool.stats().backendCalls - warm.backendCalls;
  state.counters["reserved/live"] = overLive(warm.peakReservedBytes, warm);
  bool isFastest = true;
  for (const Rival& rival : rivals) {
    state.counters[rival.name + "_ns"] = median(rival.samples);
    isFastest &= median(rivals[0].samples) <= median(rival.samples);
  }
  judge(state, "fastest" + missing, isFastest);
}

// Nanoseconds a call while `count` blocks stay live, each step replacing a random one.
double churn(size_t count, size_t largest) {
  constexpr int kSteps = 300000;
  constexpr size_t kAhead = 16;
  std::minstd_rand random(1);
  Pool pool;
  std::vector<void*> blocks(count);
  for (void*& block : blocks) block = pool.allocate(1 + random() % largest);
  // Victims are fetched ahead, or the cache misses in our own list would be counted as the pool's.
  void** victims[kAhead];
  for (void**& victim : victims) victim = &blocks[random() % count];
  size_t turn = 0;
  const auto step = [&] {
    void**& victim = victims[turn++ % kAhead];
    pool.release(*victim);
    *victim = pool.allocate(1 + random() % largest);
    victim = &blocks[random() % count];
    __builtin_prefetch(victim);
  };
  timeOf(kSteps, step);
  const double time = timeOf(kSteps, step) / 2;
  for (void* block : blocks) pool.release(block);
  return time;
}

// The same while they are all allocated and then freed in order, the second time round.
double fillAndDrain(size_t count, size_t largest) {
  std::minstd_rand random(1);
  Pool pool;
  std::vector<void*> blocks(count);
  const auto round = [&] {
    for (void*& block : blocks) block = pool.allocate(1 + random() % largest);
    for (void* block : blocks) pool.release(block);
  };
  round();
  return timeOf(1, round) / (2 * count);
}

void millionBlocks(benchmark::State& state, double (*measure)(size_t, size_t)) {
  const size_t largest = state.range(0);
  const beside_raw::Comparison result = beside_raw::compare(
      state, [&] { return measure(1000000, largest); }, [&] { return measure(100000, largest); });
  judge(state, "twice the time with 100,000", result.ratio <= 2);
}

// jemalloc can be loaded beside the others only if room for its thread-local data is set aside.
void restartWithRoomForJemalloc(char** argv) {
  if (getenv("GLIBC_TUNABLES") != nullptr) return;
  setenv("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=65536", 1);
  execv("/proc/self/exe", argv);
}

}  // namespace

int main(int argc, char** argv) {
  restartWithRoomForJemalloc(argv);
  benchmark::Initialize(&argc, argv);
  beside_raw::quitOnMegcoreErrors();
  std::vector<Trace> traces(argv + 1, argv + argc);
  const auto add = [&](const std::string& name, void (*measure)(benchmark::State&, Trace*),
                       int iterations) {
    for (size_t i = 0; i < traces.size(); ++i) {
      const std::string path = argv[i + 1];
      const std::string full = name + "/" + path.substr(path.rfind('/') + 1);
      benchmark::RegisterBenchmark(full.c_str(), measure, &traces[i])->Iterations(iterations);
    }
  };
  add("peakMemory", peakMemory, 1);
  if (!traces.empty()) {
    benchmark::RegisterBenchmark("peakMemory/mean", meanPeakMemory, &traces)->Iterations(1);
  }
  add("smallestLimit", smallestLimit, 1);
  add("warmPair", warmPair, kSamples);
  for (const auto& [name, measure] :
       {std::pair{"millionBlocks/random", &churn}, {"millionBlocks/inOrder", &fillAndDrain}}) {
    auto* added = benchmark::RegisterBenchmark(name, millionBlocks, measure);
    added->ArgName("largest")->Arg(512)->Arg(4096)->Arg(32768)->Iterations(3);
  }
  benchmark::RunSpecifiedBenchmarks();
}
