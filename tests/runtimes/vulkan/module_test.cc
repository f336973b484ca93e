// How SPIR-V takes its arguments, and what is refused before the driver sees it.
#include <algorithm>
#include <random>

#include "tests/runtimes/vulkan/fixture.h"

namespace {

using Words = std::vector<uint32_t>;

const Words kKernels = {
#include "tests/runtimes/vulkan/kernels_spirv.inc"
};

// The binary with the function `values`.
Words firstBinary() {
  return {kKernels.begin(), std::find(kKernels.begin() + 1, kKernels.end(), kKernels[0])};
}

Words withInstruction(const Words& instruction) {
  Words words = firstBinary();
  words.insert(words.begin() + 5, instruction.begin(), instruction.end());
  return words;
}

class Modules : public Vulkan {
 protected:
  void TearDown() override {
    OK(megcoreDestroyModule(module));
    Vulkan::TearDown();
  }

  megcoreStatus_t load(const Words& words, const char* options = nullptr) {
    OK(megcoreDestroyModule(std::exchange(module, nullptr)));
    megcoreCode_t code = {sizeof code, "spirv", words.data(), 4 * words.size()};
    code.options = options;
    return megcoreLoadModule(&module, device, &code);
  }

  megcoreStatus_t find(const char* name) {
    return megcoreGetFunction(module, name, &launch.function);
  }

  megcoreModule_t module = nullptr;
  megcoreLaunch_t launch = {sizeof launch, nullptr, 2, {1, 1}, {4, 2}};
};

TEST_F(Modules, EachPushConstantIsAnArgument) {
  OK(load(kKernels));
  OK(find("values"));
  uint8_t* memory = deviceMemory(64) + 12;
  uint8_t* input = deviceMemory(8) + 4;
  OK(megcoreUpload(computing, input, "\10\0\0", 4));
  const uint32_t first = 1, four[] = {4, 0, 0, 5}, three[] = {6, 0, 7};
  const struct {
    uint64_t wide;
    uint32_t narrow;
  } pair = {uint64_t{2} << 32, 3};
  megcoreArgument_t arguments[] = {
      {&first, sizeof first, megcoreAccessValue}, {memory, 32, megcoreAccessWrite},
      {&pair, sizeof pair, megcoreAccessValue},   {four, sizeof four, megcoreAccessValue},
      {three, sizeof three, megcoreAccessValue},  {input, 4, megcoreAccessRead}};
  launch.arguments = arguments;
  launch.argumentCount = 6;
  OK(megcoreLaunch(computing, &launch));
  EXPECT_EQ(download<uint32_t>(memory, 8), (Words{1, 2, 3, 4, 5, 6, 7, 8}));

  arguments[5] = {nullptr, 0, megcoreAccessRead};
  OK(megcoreLaunch(computing, &launch));
  EXPECT_EQ(download<uint32_t>(memory, 8)[7], 0U);
  arguments[2].sizeInBytes = 12;
  EXPECT_TRUE(fails(megcoreLaunch(computing, &launch), megcoreErrorInvalidArgument, "takes 16"));
  arguments[1] = {&pair, 8, megcoreAccessValue};
  EXPECT_TRUE(
      fails(megcoreLaunch(computing, &launch), megcoreErrorInvalidArgument, "takes memory"));
}

TEST_F(Modules, ABlockIsFixedOnTheAxesThatHaveNoConstant) {
  OK(load(kKernels));
  OK(find("values"));
  megcoreFunctionInfo_t info = {sizeof info};
  OK(megcoreGetFunctionInfo(launch.function, &info));
  EXPECT_EQ((Words{info.minThreads, info.maxThreads, info.maxBlock[0], info.maxBlock[1]}),
            (Words{8, 8, 4, 2}));

  OK(find("nothing"));
  const unsigned compiled = shim->count(SHIM_COMPILE);
  for (const size_t width : {4, 64, 4}) {
    launch.block[0] = width;
    OK(megcoreLaunch(computing, &launch));
  }
  EXPECT_EQ(shim->count(SHIM_COMPILE) - compiled, 2U);
  launch.block[1] = 1;
  EXPECT_TRUE(
      fails(megcoreLaunch(computing, &launch), megcoreErrorInvalidArgument, "block[1] of 2"));
  OK(megcoreSynchronize(computing));
}

TEST_F(Modules, ALaunchThatDoesNotCompileLeavesTheHandleUsable) {
  OK(load(kKernels));
  OK(find("nothing"));
  shim->fail_once(SHIM_COMPILE, VK_ERROR_UNKNOWN);
  EXPECT_TRUE(
      fails(megcoreLaunch(computing, &launch), megcoreErrorBackend, "vkCreateComputePipelines"));
  OK(megcoreLaunch(computing, &launch));
  OK(megcoreSynchronize(computing));
}

TEST_F(Modules, AFunctionBeyondTheDevicesLimitsIsRefused) {
  OK(load(kKernels));
  EXPECT_TRUE(fails(find("many_arguments"), megcoreErrorUnsupported, "128 bytes"));
  EXPECT_TRUE(fails(find("wide_block"), megcoreErrorUnsupported, "workgroup is too large"));
  EXPECT_TRUE(fails(find("much_shared"), megcoreErrorUnsupported, "16388 bytes"));
  EXPECT_TRUE(fails(find("matrix"), megcoreErrorInvalidArgument, "push constant 1"));
  EXPECT_TRUE(fails(find("value"), megcoreErrorInvalidArgument, "entry point"));
}

TEST_F(Modules, CodeThatTheDeviceCannotTakeIsRefused) {
  EXPECT_TRUE(fails(load(kKernels, "-O"), megcoreErrorInvalidArgument, "no options"));
  const Words kernelCapability = {2 << 16 | 17, 6}, descriptorSet = {4 << 16 | 71, 9, 34, 0};
  EXPECT_TRUE(
      fails(load(withInstruction(kernelCapability)), megcoreErrorUnsupported, "capability 6"));
  EXPECT_TRUE(
      fails(load(withInstruction(descriptorSet)), megcoreErrorInvalidArgument, "descriptor"));
  Words words = firstBinary();
  words[1] = 0x10700;
  EXPECT_TRUE(fails(load(words), megcoreErrorUnsupported, "SPIR-V 1.7"));
  for (words = firstBinary(), words.pop_back(); !words.empty(); words.pop_back())
    EXPECT_EQ(load(words), megcoreErrorInvalidArgument) << words.size() << " words";
}

// With AddressSanitizer, this shows that reading keeps within the code.
TEST_F(Modules, DamagedCodeIsReadOrRefused) {
  std::mt19937 random(1);
  int found = 0, refused = 0;
  for (int round = 0; round < 2000; ++round) {
    Words words = firstBinary();
    for (int i = 0; i < 3; ++i) {
      uint32_t& word = words[random() % words.size()];
      word = random() % 2 ? random() % 64 : word ^ 1U << random() % 32;
    }
    megcoreStatus_t status = load(words);
    if (status == megcoreSuccess) status = find("values");
    found += status == megcoreSuccess;
    refused += status == megcoreErrorInvalidArgument || status == megcoreErrorUnsupported;
  }
  EXPECT_EQ(found + refused, 2000);
  EXPECT_GT(std::min(found, refused), 100);
}

}  // namespace
