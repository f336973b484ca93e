// megcore beside the raw CUDA driver, on two streams of one context and the same memory. The first
// argument that is not a flag names the device. Each row's label says whether it met its target.
// MEGCORE_BENCH_MIB, a power of two from 4 to 256, is the size of a large copy. At the default of
// 256, the program takes 1.25 GiB each of device, pinned and pageable memory.
#include <dlfcn.h>

#include <cstring>

#include "tests/bench/cuda_setup.h"

namespace cuda_bench {

mc_cuda_functions cu;
Setup setup;

size_t chooseLarge() {
  const char* chosen = getenv("MEGCORE_BENCH_MIB");
  if (chosen == nullptr) return kUsualLarge;
  for (size_t mib = 4; mib << 20 <= kUsualLarge; mib *= 2) {
    if (chosen == std::to_string(mib)) return mib << 20;
  }
  beside_raw::quit("MEGCORE_BENCH_MIB must be a power of two from 4 to 256");
}

void erase(char* dst, size_t size) {
  if (dst == setup.dst) megcoreMemset(setup.computing, dst, kUnwritten, size);
  megcoreSynchronize(setup.computing);
  if (dst != setup.dst) memset(dst, kUnwritten, size);
}

const char* written(const char* dst, size_t size) {
  megcoreSynchronize(setup.computing);
  if (dst != setup.dst) return dst;
  timeRawCopy(1, setup.pinnedDst, dst, size);
  return setup.pinnedDst;
}

namespace {

constexpr size_t kSmall = 64;
// Few enough that the driver's own queue never fills, so that a sample times only the calls.
constexpr int kBatch = 128;

// The backend has no use for these two.
CUresult (*rawAllocAsync)(CUdeviceptr*, size_t, CUstream);
CUresult (*rawFreeAsync)(CUdeviceptr, CUstream);

void loadDriver() {
  const char* chosen = getenv("MEGCORE_CUDA_LIBRARY");
  void* library = dlopen(chosen != nullptr && *chosen != '\0' ? chosen : "libcuda.so.1", RTLD_NOW);
  if (library == nullptr) beside_raw::quit(dlerror());
#define BIND(symbol, parameters) \
  cu.symbol = reinterpret_cast<decltype(cu.symbol)>(dlsym(library, #symbol));
  MC_CUDA_FUNCTIONS(BIND)
  MC_CUDA_MODULE_FUNCTIONS(BIND)
  MC_CUDA_GRAPH_FUNCTIONS(BIND)
  MC_CUDA_13_FUNCTIONS(BIND)
#undef BIND
  rawAllocAsync = reinterpret_cast<decltype(rawAllocAsync)>(dlsym(library, "cuMemAllocAsync"));
  rawFreeAsync = reinterpret_cast<decltype(rawFreeAsync)>(dlsym(library, "cuMemFreeAsync"));
}

void makeMemory() {
  setup.large = chooseLarge();
  const size_t sources = 3 * setup.large;
  const size_t destinations = 2 * setup.large;
  megcoreMalloc(setup.device, reinterpret_cast<void**>(&setup.src), sources);
  megcoreMalloc(setup.device, reinterpret_cast<void**>(&setup.dst), destinations);
  megcoreMallocHost(setup.device, reinterpret_cast<void**>(&setup.pinnedSrc), sources);
  megcoreMallocHost(setup.device, reinterpret_cast<void**>(&setup.pinnedDst), destinations);
  setup.pageableSrc = new char[sources];
  setup.pageableDst = new char[destinations];
  for (size_t i = 0; i < sources; ++i) setup.pageableSrc[i] = noiseAt(i);
  memcpy(setup.pinnedSrc, setup.pageableSrc, sources);
  timeRawCopy(1, setup.src, setup.pinnedSrc, sources);
}

void open(const char* spec) {
  megcoreOpenDevice(&setup.device, spec);
  loadDriver();
  megcoreDeviceInfo_t info{sizeof info};
  megcoreGetDeviceInfo(setup.device, &info);
  benchmark::AddCustomContext("device", info.name);
  megcoreActivate(setup.device);
  megcoreCreateComputingHandle(&setup.computing, setup.device);
  check(cu.cuStreamCreate(&setup.stream, CU_STREAM_NON_BLOCKING));
  makeMemory();
}

void close() {
  check(cu.cuStreamDestroy_v2(setup.stream));
  megcoreDestroyComputingHandle(setup.computing);
  for (void* memory : {setup.src, setup.dst, setup.pinnedSrc, setup.pinnedDst}) {
    megcoreFree(setup.device, memory);
  }
  delete[] setup.pageableSrc;
  delete[] setup.pageableDst;
  megcoreDestroyDeviceHandle(setup.device);
}

void Bandwidth(benchmark::State& state, megcoreMemcpyKind_t kind) {
  void* dst = kind == megcoreMemcpyDeviceToHost ? setup.pinnedDst : setup.dst;
  const void* src = kind == megcoreMemcpyHostToDevice ? setup.pinnedSrc : setup.src;
  const auto ours = [&] { megcoreMemcpy(setup.computing, dst, src, setup.large, kind); };
  // Waking up from a wait would otherwise count for much beside a copy within the device.
  const int repeats = kind == megcoreMemcpyDeviceToDevice ? 32 : 1;
  const beside_raw::Comparison result = beside_raw::compare(
      state, [&] { return timeOurs(repeats, ours); },
      [&] { return timeRawCopy(repeats, dst, src, setup.large); });
  state.counters["raw_GB/s"] = static_cast<double>(setup.large) / result.raw;
  beside_raw::judge(state, "at least 0.98 of the raw bandwidth", 1 / result.ratio >= 0.98);
}

// A square of floats that fits the cache, beside a raw flat copy of as many bytes.
void Transpose(benchmark::State& state) {
  const auto side = static_cast<size_t>(state.range(0));
  const auto pitch = static_cast<ptrdiff_t>(4 * side);
  const megcoreStridedCopy_t copy = {
      sizeof copy,  setup.dst,  setup.src, megcoreMemcpyDeviceToDevice, 4, 2,
      {side, side}, {pitch, 4}, {4, pitch}};
  const auto ours = [&] {
    megcoreCopyStrided(setup.computing, &copy);
    megcoreSynchronize(setup.computing);
  };
  const auto theirs = [&] {
    check(cu.cuMemcpyAsync(raw(copy.dst), raw(copy.src), 4 * side * side, setup.stream));
    check(cu.cuStreamSynchronize(setup.stream));
  };
  const beside_raw::Comparison result = beside_raw::compare(
      state, [&] { return timeOf(1, ours); }, [&] { return timeOf(1, theirs); });
  beside_raw::judge(state, "at least 0.7 of a raw flat copy's speed", 1 / result.ratio >= 0.7);
}

// Times batches of calls, and drains the stream outside the timing.
template <typename Ours, typename Theirs>
void compareCalls(benchmark::State& state, const Ours& ours, const Theirs& theirs) {
  const auto sampleOurs = [&] {
    const double time = timeOf(kBatch, ours);
    megcoreSynchronize(setup.computing);
    return time;
  };
  const auto sampleTheirs = [&] {
    const double time = timeOf(kBatch, theirs);
    check(cu.cuStreamSynchronize(setup.stream));
    return time;
  };
  const beside_raw::Comparison result = beside_raw::compare(state, sampleOurs, sampleTheirs);
  beside_raw::judge(state, "at most 100 ns added", result.added <= 100);
}

void CallCopy(benchmark::State& state) {
  void* dst = setup.dst;
  void* src = setup.pinnedSrc;
  compareCalls(
      state, [&] { megcoreMemcpy(setup.computing, dst, src, kSmall, megcoreMemcpyHostToDevice); },
      [&] { check(cu.cuMemcpyAsync(raw(dst), raw(src), kSmall, setup.stream)); });
}

void CallMemset(benchmark::State& state) {
  compareCalls(
      state, [] { megcoreMemset(setup.computing, setup.dst, 1, kSmall); },
      [] { check(cu.cuMemsetD8Async(raw(setup.dst), 1, kSmall, setup.stream)); });
}

void CallSynchronize(benchmark::State& state) {
  compareCalls(
      state, [] { megcoreSynchronize(setup.computing); },
      [] { check(cu.cuStreamSynchronize(setup.stream)); });
}

// An event is born recorded, so its life is set against that of a raw one.
void CallEvent(benchmark::State& state) {
  const auto ours = [] {
    megcoreEvent_t event = nullptr;
    megcoreRecordEvent(setup.computing, &event, 0);
    megcoreDestroyEvent(event);
  };
  const auto theirs = [] {
    CUevent event = nullptr;
    check(cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    check(cu.cuEventRecord(event, setup.stream));
    check(cu.cuEventDestroy_v2(event));
  };
  compareCalls(state, ours, theirs);
}

// The driver's pool gives its memory back at a synchronize, so there is none between samples.
void Pool(benchmark::State& state) {
  if (rawAllocAsync == nullptr || rawFreeAsync == nullptr) {
    state.SkipWithError("the driver has no cuMemAllocAsync");
    return;
  }
  const auto size = static_cast<size_t>(state.range(0));
  const auto ours = [&] {
    void* block = nullptr;
    megcoreMallocAsync(setup.computing, &block, size);
    megcoreFreeAsync(setup.computing, block);
  };
  const auto theirs = [&] {
    CUdeviceptr block = 0;
    check(rawAllocAsync(&block, size, setup.stream));
    check(rawFreeAsync(block, setup.stream));
  };
  const beside_raw::Comparison result = beside_raw::compare(
      state, [&] { return timeOf(kBatch, ours); }, [&] { return timeOf(kBatch, theirs); });
  beside_raw::judge(state, "faster than cuMemAllocAsync", result.ratio < 1);
}

// A graph alternates this kernel, which hides no overhead, with small copies.
constexpr char kEmptyKernel[] =
    ".version 8.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry nothing(.param .u64 data)\n{\nret;\n}\n";
constexpr size_t kGraphCommands = 200;
constexpr unsigned kThreads = 32;

megcoreCommandList_t makeOurGraph() {
  const megcoreCode_t code{sizeof code, "ptx", kEmptyKernel, sizeof kEmptyKernel - 1};
  const megcoreArgument_t data{setup.dst, kSmall, megcoreAccessRead};
  megcoreLaunch_t launch{sizeof launch, nullptr, 1, {1}, {kThreads}, 0, &data, 1};
  megcoreModule_t module = nullptr;
  megcoreComputingHandle_t recorder = nullptr;
  megcoreCommandList_t list = nullptr;
  megcoreLoadModule(&module, setup.device, &code);
  megcoreGetFunction(module, "nothing", &launch.function);
  megcoreBeginCommandList(&recorder, setup.device);
  for (size_t i = 0; i < kGraphCommands / 2; ++i) {
    megcoreLaunch(recorder, &launch);
    megcoreMemcpy(recorder, setup.dst, setup.src, kSmall, megcoreMemcpyDeviceToDevice);
  }
  megcoreEndCommandList(recorder, &list);
  megcoreDestroyModule(module);
  megcoreMakeGraph(list);
  megcoreCommandListInfo_t info{sizeof info};
  megcoreGetCommandListInfo(list, &info);
  if (info.launches != 1)
    beside_raw::quit("the list takes " + std::to_string(info.launches) + " launches");
  return list;
}

CUgraphExec makeRawGraph(CUmodule module) {
  CUfunction function = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec instance = nullptr;
  void* arguments[] = {&setup.dst};
  check(cu.cuModuleGetFunction(&function, module, "nothing"));
  check(cu.cuStreamBeginCapture_v2(setup.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  for (size_t i = 0; i < kGraphCommands / 2; ++i) {
    check(
        cu.cuLaunchKernel(function, 1, 1, 1, kThreads, 1, 1, 0, setup.stream, arguments, nullptr));
    check(cu.cuMemcpyAsync(raw(setup.dst), raw(setup.src), kSmall, setup.stream));
  }
  check(cu.cuStreamEndCapture(setup.stream, &graph));
  check(cu.cuGraphInstantiateWithFlags(&instance, graph, 0));
  check(cu.cuGraphDestroy(graph));
  return instance;
}

// From the launch until the work is over.
void Graph(benchmark::State& state) {
  CUmodule module = nullptr;
  check(cu.cuModuleLoadDataEx(&module, kEmptyKernel, 0, nullptr, nullptr));
  CUgraphExec instance = makeRawGraph(module);
  megcoreCommandList_t list = makeOurGraph();
  const auto ours = [&] {
    megcoreRunCommandList(setup.computing, list);
    megcoreSynchronize(setup.computing);
  };
  const auto theirs = [&] {
    check(cu.cuGraphLaunch(instance, setup.stream));
    check(cu.cuStreamSynchronize(setup.stream));
  };
  const beside_raw::Comparison result = beside_raw::compare(
      state, [&] { return timeOf(1, ours); }, [&] { return timeOf(1, theirs); });
  beside_raw::judge(state, "at least 0.95 of a raw graph's speed", 1 / result.ratio >= 0.95);
  megcoreDestroyCommandList(list);
  check(cu.cuGraphExecDestroy(instance));
  check(cu.cuModuleUnload(module));
}

BENCHMARK_CAPTURE(Bandwidth, upload, megcoreMemcpyHostToDevice)->UseRealTime();
BENCHMARK_CAPTURE(Bandwidth, download, megcoreMemcpyDeviceToHost)->UseRealTime();
BENCHMARK_CAPTURE(Bandwidth, within, megcoreMemcpyDeviceToDevice)->UseRealTime();
BENCHMARK(Transpose)->Arg(1024)->UseRealTime();
BENCHMARK(Graph)->UseRealTime();
BENCHMARK(Pool)->Arg(4 << 10)->Arg(16 << 20)->UseRealTime();
BENCHMARK(CallCopy)->UseRealTime();
BENCHMARK(CallMemset)->UseRealTime();
BENCHMARK(CallSynchronize)->UseRealTime();
BENCHMARK(CallEvent)->UseRealTime();

}  // namespace
}  // namespace cuda_bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  beside_raw::quitOnMegcoreErrors();
  cuda_bench::addLayoutRows();
  cuda_bench::addTransferRows();
  cuda_bench::open(argc > 1 ? argv[1] : "cuda");
  benchmark::RunSpecifiedBenchmarks();
  cuda_bench::close();
  return 0;
}
