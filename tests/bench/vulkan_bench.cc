// Copies and a wait through megcore, beside the same through Vulkan on the same queue, with the
// same memory. The first argument that is not a flag names the device.
#include <cstring>

#include "tests/bench/beside_raw.h"
#include "tests/runtimes/vulkan/raw_commands.h"

namespace {

constexpr size_t kLargest = size_t{16} << 20;

struct Side {
  char* address;
  megcoreVulkanBuffer_t raw;
};

struct Setup {
  megcoreComputingHandle_t computing;
  Side first, second, pinned;
  std::vector<char> pageable;
  RawCommands* raw;
  bool isIntegrated;
} setup;

Side allocate(megcoreDeviceHandle_t device, bool pinned) {
  void* memory = nullptr;
  (pinned ? megcoreMallocHost : megcoreMalloc)(device, &memory, kLargest);
  megcoreMemset(setup.computing, memory, 1, kLargest);
  Side side = {static_cast<char*>(memory)};
  megcoreGetVulkanBuffer(device, memory, &side.raw);
  return side;
}

void open(const char* spec) {
  megcoreDeviceHandle_t device = nullptr;
  megcoreOpenDevice(&device, spec);
  megcoreCreateComputingHandle(&setup.computing, device);
  setup.first = allocate(device, false);
  setup.second = allocate(device, false);
  setup.pinned = allocate(device, true);
  megcoreSynchronize(setup.computing);
  setup.pageable.assign(kLargest, 1);
  megcoreVulkanContext_t context = {};
  megcoreGetVulkanContext(device, &context);
  VkPhysicalDeviceProperties properties;
  vkGetPhysicalDeviceProperties(context.physicalDevice, &properties);
  setup.isIntegrated = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ||
                       properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  setup.raw = new RawCommands(device);
}

// One command buffer and one submission, with only the barriers that give the same order.
void rawCopies(const Side& dst, const Side& src, size_t size, int count) {
  VkCommandBuffer commands = setup.raw->begin();
  const VkBufferCopy region = {src.raw.offset, dst.raw.offset, size};
  for (int i = 0; i < count; ++i) {
    if (i > 0) setup.raw->barrier(VK_PIPELINE_STAGE_TRANSFER_BIT);
    vkCmdCopyBuffer(commands, src.raw.buffer, dst.raw.buffer, 1, &region);
  }
  if (&dst == &setup.pinned) setup.raw->barrier(VK_PIPELINE_STAGE_HOST_BIT);
  setup.raw->submitUnlocked();
  setup.raw->wait();
}

template <typename Ours, typename Raw>
void judge(benchmark::State& state, int repeats, const Ours& ours, const Raw& raw) {
  const beside_raw::Comparison result = beside_raw::compare(
      state, [&] { return beside_raw::timeOf(repeats, ours); },
      [&] { return beside_raw::timeOf(repeats, raw); });
  beside_raw::judge(state, "at most 1.05 of the raw time", result.ratio <= 1.05);
}

// The arguments are the size, and the number of copies before each wait.
void CopyAndWait(benchmark::State& state, const Side* dst, const Side* src) {
  const auto size = static_cast<size_t>(state.range(0));
  const auto count = static_cast<int>(state.range(1));
  const megcoreMemcpyKind_t kind = dst == &setup.pinned   ? megcoreMemcpyDeviceToHost
                                   : src == &setup.pinned ? megcoreMemcpyHostToDevice
                                                          : megcoreMemcpyDeviceToDevice;
  const auto ours = [&] {
    for (int i = 0; i < count; ++i)
      megcoreMemcpy(setup.computing, dst->address, src->address, size, kind);
    megcoreSynchronize(setup.computing);
  };
  judge(state, size * count < kLargest ? 8 : 1, ours, [&] { rawCopies(*dst, *src, size, count); });
}

// Against raw calls that record the same copies each time.
void Graph(benchmark::State& state) {
  constexpr int kSize = 4096, kCount = 256;
  megcoreDeviceHandle_t device = nullptr;
  megcoreComputingHandle_t recorder = nullptr;
  megcoreCommandList_t list = nullptr;
  megcoreGetDeviceHandle(setup.computing, &device);
  megcoreBeginCommandList(&recorder, device);
  for (int i = 0; i < kCount; ++i)
    megcoreMemcpy(recorder, setup.first.address, setup.second.address, kSize, megcoreMemcpyDefault);
  megcoreEndCommandList(recorder, &list);
  megcoreMakeGraph(list);
  const auto ours = [&] {
    megcoreRunCommandList(setup.computing, list);
    megcoreSynchronize(setup.computing);
  };
  judge(state, 8, ours, [] { rawCopies(setup.first, setup.second, kSize, kCount); });
  megcoreDestroyCommandList(list);
}

// Vulkan cannot reach pageable memory, so the raw side goes through pinned memory. On an integrated
// GPU, kernels could use that memory as it is, so the raw side is only the memcpy.
void Pageable(benchmark::State& state, bool upload) {
  const auto size = static_cast<size_t>(state.range(0));
  char* host = setup.pageable.data();
  char* memory = setup.first.address;
  const auto ours = [&] {
    megcoreMemcpy(setup.computing, upload ? memory : host, upload ? host : memory, size,
                  upload ? megcoreMemcpyHostToDevice : megcoreMemcpyDeviceToHost);
  };
  const auto raw = [&] {
    if (upload) memcpy(setup.pinned.address, host, size);
    if (!setup.isIntegrated)
      rawCopies(upload ? setup.first : setup.pinned, upload ? setup.pinned : setup.first, size, 1);
    if (!upload) memcpy(host, setup.pinned.address, size);
  };
  judge(state, size < kLargest ? 8 : 1, ours, raw);
}

void shapes(benchmark::internal::Benchmark* row) {
  row->Args({4096, 1})->Args({1 << 20, 1})->Args({kLargest, 1})->Args({4096, 256});
  row->Iterations(150)->UseRealTime();
}

void sizes(benchmark::internal::Benchmark* row) {
  row->Arg(4096)->Arg(1 << 20)->Arg(kLargest)->Iterations(100)->UseRealTime();
}

BENCHMARK_CAPTURE(CopyAndWait, upload, &setup.first, &setup.pinned)->Apply(shapes);
BENCHMARK_CAPTURE(CopyAndWait, download, &setup.pinned, &setup.first)->Apply(shapes);
BENCHMARK_CAPTURE(CopyAndWait, within, &setup.first, &setup.second)->Apply(shapes);
BENCHMARK(Graph)->Iterations(150)->UseRealTime();
BENCHMARK_CAPTURE(Pageable, upload, true)->Apply(sizes);
BENCHMARK_CAPTURE(Pageable, download, false)->Apply(sizes);

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  beside_raw::quitOnMegcoreErrors();
  // Where `bazel run` has put the plugin, unless the user names another.
  setenv("MEGCORE_PLUGINS", "devices/vulkan/libmegcore_vulkan.so", 0);
  open(argc > 1 ? argv[1] : "vulkan");
  benchmark::RunSpecifiedBenchmarks();
}
