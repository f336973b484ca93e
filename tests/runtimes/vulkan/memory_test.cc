// Memory types and limits, on each of the shim's GPUs.
#include <numeric>

#include "tests/runtimes/vulkan/fixture.h"
#include "tests/runtimes/vulkan/shim_gpus.h"

namespace {

const shim_gpu& gpu() {
  for (const shim_gpu& each : shim_gpus) {
    if (strcmp(each.name, getenv("SHIM_GPU")) == 0) return each;
  }
  abort();
}

megcoreDeviceInfo_t infoOf(megcoreDeviceHandle_t device) {
  megcoreDeviceInfo_t info = {sizeof info};
  OK(megcoreGetDeviceInfo(device, &info));
  return info;
}

TEST_F(Vulkan, TakesTheRightMemoryTypes) {
  deviceMemory(100);
  EXPECT_EQ(shim->last_memory_type(), gpu().right_device_type);
  pinnedMemory(100);
  EXPECT_EQ(shim->last_memory_type(), gpu().right_pinned_type);
}

TEST_F(Vulkan, ReportsTheHeapItsBudgetAndItsLimits) {
  const megcoreDeviceInfo_t before = infoOf(device);
  EXPECT_EQ(before.totalBytes, 256 * MIB);
  EXPECT_NEAR(before.freeBytes, BUDGET(256 * MIB), 65536);
  EXPECT_EQ(before.maxAllocationBytes, MAX_ALLOCATION);
  EXPECT_EQ(before.alignment, ATOM);
  deviceMemory(MIB);
  EXPECT_EQ(infoOf(device).freeBytes, before.freeBytes - MIB);
}

TEST_F(Vulkan, OnlyAnIntegratedGpuTakesPageableCopiesWithNoSubmission) {
  uint8_t* memory = deviceMemory(4096);
  const Bytes bytes(4096, 7);
  const unsigned before = shim->count(SHIM_SUBMIT);
  OK(megcoreMemcpy(computing, memory, bytes.data(), 4096, megcoreMemcpyHostToDevice));
  EXPECT_EQ(download(memory, 4096), bytes);
  EXPECT_EQ(shim->count(SHIM_SUBMIT) - before,
            gpu().type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2U : 0U);
}

// The host's cache has older bytes than the device around each upload.
TEST_F(Vulkan, AnUploadKeepsWhatTheDeviceWroteBesideIt) {
  uint8_t* memory = deviceMemory(1000);
  uint8_t* pinned = pinnedMemory(1000);
  uint8_t fill = 0;
  for (const size_t offset : {0, 1, 255, 256}) {
    for (const size_t size : {1, 255, 256, 257, 510, 744}) {
      Bytes expected(1000, ++fill);
      std::iota(&expected[offset], &expected[offset] + size, 100);
      OK(megcoreMemset(computing, memory, fill, 1000));
      OK(megcoreMemcpy(computing, memory + offset, &expected[offset], size, megcoreMemcpyDefault));
      OK(megcoreMemcpy(computing, pinned, memory, 1000, megcoreMemcpyDefault));
      EXPECT_EQ(download(memory, 1000), expected) << offset << " " << size;
      EXPECT_EQ(Bytes(pinned, pinned + 1000), expected) << offset << " " << size;
    }
  }
}

TEST_F(Vulkan, ManyRowsWithinTheDeviceAreOneKernel) {
  constexpr size_t kRows = 100;
  Bytes bytes(kRows * 128), expected;
  std::iota(bytes.begin(), bytes.end(), 0);
  for (size_t row = 0; row < kRows; ++row)
    expected.insert(expected.end(), &bytes[row * 128], &bytes[row * 128 + 64]);
  uint8_t *src = deviceMemory(bytes.size()), *dst = deviceMemory(expected.size());
  OK(megcoreUpload(computing, src, bytes.data(), bytes.size()));
  const megcoreStridedCopy_t rows = {sizeof rows, dst,     src,     megcoreMemcpyDefault, 1, 2,
                                     {kRows, 64}, {64, 1}, {128, 1}};
  const unsigned compiled = shim->count(SHIM_COMPILE);
  OK(megcoreCopyStrided(computing, &rows));
  EXPECT_EQ(download(dst, expected.size()), expected);
  EXPECT_EQ(shim->count(SHIM_COMPILE) - compiled, 1U);
}

TEST_F(Vulkan, StopsAtTheCountOfAllocationsAndThePoolGoesPastIt) {
  std::vector<void*> blocks;
  void* block = nullptr;
  megcoreStatus_t status;
  while ((status = megcoreMalloc(device, &block, 64)) == megcoreSuccess) blocks.push_back(block);
  EXPECT_TRUE(fails(status, megcoreErrorMemoryAllocation, "4096 allocations"));
  EXPECT_EQ(blocks.size(), ALLOCATIONS - 1);
  EXPECT_EQ(megcoreMallocHost(device, &block, 64), megcoreErrorMemoryAllocation);
  for (void* each : blocks) OK(megcoreFree(device, each));

  blocks.assign(3 * ALLOCATIONS, nullptr);
  for (void*& each : blocks) OK(megcoreMallocAsync(computing, &each, 4096));
  for (void* each : blocks) OK(megcoreFreeAsync(computing, each));
}

TEST_F(Vulkan, StopsAtTheSizeOfAnAllocationAndOfTheHeap) {
  void* block = nullptr;
  EXPECT_EQ(megcoreMalloc(device, &block, MAX_ALLOCATION + 1), megcoreErrorMemoryAllocation);
  EXPECT_TRUE(fails(megcoreMallocHost(device, &block, MAX_ALLOCATION + 1),
                    megcoreErrorMemoryAllocation, "at most 134217728 bytes"));
  deviceMemory(MAX_ALLOCATION);
  EXPECT_TRUE(fails(megcoreMalloc(device, &block, MAX_ALLOCATION), megcoreErrorMemoryAllocation,
                    "bytes left"));
}

TEST_F(Vulkan, AnAllocationThatTheDriverRefusesTakesNoRoom) {
  const size_t before = infoOf(device).freeBytes;
  void* block = nullptr;
  for (const VkResult result : {VK_ERROR_OUT_OF_DEVICE_MEMORY, VK_ERROR_TOO_MANY_OBJECTS}) {
    shim->fail_once(SHIM_ALLOCATE, result);
    // The core may try again.
    const megcoreStatus_t status = megcoreMalloc(device, &block, MAX_ALLOCATION);
    EXPECT_TRUE(status == megcoreSuccess || status == megcoreErrorMemoryAllocation) << status;
    OK(megcoreFree(device, std::exchange(block, nullptr)));
  }
  EXPECT_EQ(infoOf(device).freeBytes, before);
  deviceMemory(MAX_ALLOCATION);
}

}  // namespace
