// megcoreSetFaults and MEGCORE_FAULT.
#include <cstdlib>

#include "tests/conformance/child.h"
#include "tests/conformance/composing.h"

namespace conformance {
namespace {

SUITE_ON_EACH_KIND(Faults);
using FaultRules = Fixture;

constexpr size_t kSize = 256;
constexpr auto kLost = megcoreErrorDeviceLost;

megcoreStatus_t noteStatus(void* seen, megcoreStatus_t soFar) {
  *static_cast<megcoreStatus_t*>(seen) = soFar;
  return megcoreSuccess;
}

TEST_P(Faults, TheNthCallIsRefusedAndChangesNothing) {
  uint8_t* memory = deviceMemory(Bytes(kSize, 0));
  const Rules rules("fill:2; fill:4+");
  EXPECT_OK(megcoreMemset(comp, memory, 1, kSize));
  EXPECT_STATUS(megcoreErrorBackend, megcoreMemset(comp, memory, 2, kSize));
  EXPECT_MENTIONS(megcoreGetLastError(), "injected fault fill:2");
  EXPECT_BYTES(download(comp, memory, kSize), Bytes(kSize, 1));
  EXPECT_OK(megcoreMemset(comp, memory, 3, kSize));
  for (int i = 0; i < 3; ++i) EXPECT_STATUS(megcoreErrorBackend, megcoreMemset(comp, memory, 4, 4));
  EXPECT_BYTES(download(comp, memory, kSize), Bytes(kSize, 3));
  EXPECT_EQ(megcoreGetFaultCount(), 4U);
}

TEST_P(Faults, EachKindHitsItsOwnCallsAlone) {
  uint8_t* memory = deviceMemory(2 * kSize);
  auto& seen = lasting(megcoreSuccess);
  const megcoreKernel_t kernel = {sizeof kernel,
                                  [](const megcoreKernelContext_t*) { return megcoreSuccess; }};
  const std::string spec = info.backend + (":" + std::to_string(info.ordinal));
  const auto each = [&](const std::string& kind) {
    const auto expected = [&](const char* own, megcoreStatus_t error = megcoreErrorBackend) {
      return kind == own || kind == "any" ? error : megcoreSuccess;
    };
    Dev joined = nullptr;
    Comp created = nullptr;
    megcoreEvent_t event = nullptr;
    void* blocks[3] = {};
    const megcoreStatus_t noMemory = expected("malloc", megcoreErrorMemoryAllocation);
    EXPECT_STATUS(expected("open", megcoreErrorNoDevice), megcoreOpenDevice(&joined, spec.c_str()));
    EXPECT_STATUS(noMemory, megcoreMalloc(dev, &blocks[0], kSize));
    EXPECT_STATUS(noMemory, megcoreMallocHost(dev, &blocks[1], kSize));
    EXPECT_STATUS(noMemory, megcoreMallocAsync(comp, &blocks[2], kSize));
    EXPECT_STATUS(expected("handle", megcoreErrorResourceLimit),
                  megcoreCreateComputingHandle(&created, dev, 0));
    EXPECT_STATUS(expected("fill"), megcoreMemset(comp, memory, 1, kSize));
    EXPECT_STATUS(expected("copy"),
                  megcoreMemcpy(comp, memory + kSize, memory, kSize, megcoreMemcpyDeviceToDevice));
    EXPECT_STATUS(expected("kernel"), megcoreLaunchKernel(comp, &kernel));
    EXPECT_STATUS(expected("dispatch"), megcoreDispatch(comp, noteStatus, &seen));
    EXPECT_STATUS(expected("record"), megcoreRecordEvent(comp, &event, 0));
    EXPECT_STATUS(expected("wait"), megcoreWaitEvent(comp, event));
    EXPECT_STATUS(expected("synchronize"), megcoreSynchronize(comp));
    EXPECT_OK(megcoreFreeAsync(comp, blocks[2]));
    for (void* block : {blocks[0], blocks[1]}) EXPECT_OK(megcoreFree(dev, block));
    EXPECT_OK(megcoreDestroyEvent(event));
    if (created != nullptr) EXPECT_OK(megcoreDestroyComputingHandle(created));
    if (joined != nullptr) EXPECT_OK(megcoreDestroyDeviceHandle(joined));
  };
  for (const char* kind : {"open", "copy", "malloc", "handle", "fill", "kernel", "dispatch",
                           "record", "wait", "any", "synchronize"}) {
    SCOPED_TRACE(kind);
    comp = newHandle();
    {
      const Rules rules(kind);
      each(kind);
    }
    // A device may have only a few streams.
    EXPECT_OK(megcoreDestroyComputingHandle(disown(comp)));
  }
}

TEST_P(Faults, AnAsynchronousOneComesLaterAndSparesWhatCameBefore) {
  uint8_t* memory = deviceMemory(kSize);
  Comp other = newHandle();
  const Rules rules("fill:2,async,status=InternalError");
  EXPECT_OK(megcoreMemset(comp, memory, 1, kSize));
  megcoreEvent_t before = record(comp);
  EXPECT_OK(megcoreSynchronizeEvent(before, -1));
  EXPECT_OK(megcoreMemset(comp, memory, 1, kSize));
  EXPECT_STATUS(megcoreErrorInternalError, megcoreSynchronizeEvent(record(comp), -1));
  EXPECT_STATUS(megcoreErrorInternalError, megcoreSynchronize(comp));
  EXPECT_MENTIONS(megcoreGetLastError(), "injected fault");
  EXPECT_OK(megcoreSynchronizeEvent(before, -1));
  EXPECT_BYTES(download(other, memory, kSize), Bytes(kSize, 1));
}

TEST_P(Faults, ALostDeviceRefusesWorkRunsCleanUpAndSparesOthers) {
  uint8_t* memory = deviceMemory(kSize);
  Comp idle[] = {newHandle(), newHandle()};
  Dev otherDevice = openOtherBackend();
  Comp elsewhere = newHandle(HandleKind::kAsync, otherDevice);
  auto& seen = lasting(megcoreSuccess);
  {
    const Rules rules(std::string("any:2,lose,device=") + info.backend);
    EXPECT_OK(megcoreSynchronize(elsewhere));
    EXPECT_OK(megcoreMemset(comp, memory, 1, kSize));
    EXPECT_STATUS(kLost, megcoreMemset(comp, memory, 2, kSize));
    void* none = nullptr;
    EXPECT_STATUS(kLost, megcoreMalloc(dev, &none, kSize));
    EXPECT_STATUS(kLost, megcoreSynchronize(comp));
    EXPECT_STATUS(kLost, megcoreSynchronizeEvent(record(idle[0]), -1));
    EXPECT_OK(megcoreDispatch(idle[1], noteStatus, &seen));
    EXPECT_STATUS(kLost, megcoreSynchronize(idle[1]));
    EXPECT_STATUS(kLost, seen);
    EXPECT_OK(megcoreMemset(elsewhere, deviceMemory(kSize, otherDevice), 3, kSize));
    EXPECT_OK(megcoreSynchronize(elsewhere));
  }
  EXPECT_STATUS(kLost, megcoreSynchronize(comp));
  EXPECT_BYTES(download(newHandle(), memory, kSize), Bytes(kSize, 1));
}

TEST_P(Faults, OneAtALaterCommandRefusesTheWholeList) {
  const uint8_t* source = deviceMemory(Bytes(kSize, 1));
  uint8_t* target = deviceMemory(3 * kSize);
  int& calls = lasting(0);
  List inner = recordList(dev, [&](Comp recorder) {
    onHost(recorder, [&] { ++calls; });
    EXPECT_OK(megcoreMemcpy(recorder, target, source, kSize, megcoreMemcpyDefault));
    EXPECT_OK(megcoreMemcpy(recorder, target + kSize, source, kSize, megcoreMemcpyDefault));
    EXPECT_OK(megcoreMemset(recorder, target + 2 * kSize, 1, kSize));
    onHost(recorder, [&] { ++calls; });
  });
  List outer =
      recordList(dev, [&](Comp recorder) { EXPECT_OK(megcoreRunCommandList(recorder, inner)); });
  for (List list : {inner, outer}) {
    for (const char* rule : {"copy:2", "fill:1", "dispatch:2"}) {
      SCOPED_TRACE(rule);
      upload(comp, target, Bytes(3 * kSize));
      calls = 0;
      const Rules rules(rule);
      EXPECT_STATUS(megcoreErrorBackend, megcoreRunCommandList(comp, list));
      EXPECT_MENTIONS(megcoreGetLastError(), std::string("injected fault ") + rule);
      EXPECT_BYTES(download(comp, target, 3 * kSize), Bytes(3 * kSize));
      EXPECT_EQ(calls, 0);
      EXPECT_OK(megcoreRunCommandList(comp, list));
      EXPECT_BYTES(download(comp, target, 3 * kSize), Bytes(3 * kSize, 1));
      EXPECT_EQ(calls, 2);
      EXPECT_EQ(megcoreGetFaultCount(), 1U);
    }
    EXPECT_OK(megcoreDestroyCommandList(list));
  }
}

TEST_F(FaultRules, ALostDeviceWorksOnceItIsOpenedAnew) {
  const Rules rules("malloc:1,lose,device=sim:7");
  for (const megcoreStatus_t expected : {kLost, megcoreSuccess}) {
    Dev device = disown(open("sim:7"));
    void* memory = nullptr;
    EXPECT_STATUS(expected, megcoreMalloc(device, &memory, kSize));
    EXPECT_OK(megcoreFree(device, memory));
    EXPECT_OK(megcoreDestroyDeviceHandle(device));
  }
}

TEST_F(FaultRules, CountAListsCommandsWhenItRuns) {
  uint8_t* memory = deviceMemory(kSize);
  const Rules rules(" Fill : 2 ; ");
  Comp recorder = nullptr;
  megcoreCommandList_t list = nullptr;
  EXPECT_OK(megcoreBeginCommandList(&recorder, dev));
  EXPECT_OK(megcoreMemset(recorder, memory, 1, kSize));
  EXPECT_OK(megcoreEndCommandList(recorder, &list));
  EXPECT_OK(megcoreRunCommandList(comp, list));
  EXPECT_STATUS(megcoreErrorBackend, megcoreRunCommandList(comp, list));
  EXPECT_OK(megcoreDestroyCommandList(list));
}

TEST_F(FaultRules, ABadOneIsExplainedAndTheOldOnesStay) {
  std::string tooMany;
  for (int i = 0; i <= 16; ++i) tooMany += "copy;";
  const Rules rules("wait");
  for (const auto& [text, part] : std::vector<std::pair<std::string, std::string>>{
           {"alloc", "the kinds are open, malloc"},
           {"1", "no kind"},
           {"copy:0", "1 for the first"},
           {"copy:-1", "1 for the first"},
           {"copy,later", "the options are"},
           {"copy,device=cdua", "no backend \"cdua\""},
           {"copy,device=sim:x", "no ordinal"},
           {"copy,status=megcoreNotReady", "is no error"},
           {"copy,lose,status=Backend", "takes no status"},
           {"malloc,async", "cannot be async"},
           {tooMany, "more than 16"},
           {std::string(3000, ' '), "at most 2047"}}) {
    EXPECT_STATUS(megcoreErrorInvalidArgument, megcoreSetFaults(text.c_str()));
    EXPECT_MENTIONS(megcoreGetLastError(), part);
  }
  EXPECT_STATUS(megcoreErrorBackend, megcoreWaitEvent(comp, nullptr));
}

TEST(FaultSetting, IsNamedIfBadAndTakenOnceItIsGood) {
  const auto scenario = [] {
    megcoreSetErrorHandler([](megcoreStatus_t, const char*, void*) {}, nullptr);
    Dev device = nullptr;
    void* memory = nullptr;
    REQUIRE(setenv("MEGCORE_FAULT", "malloc:first", 1) == 0);
    REQUIRE(megcoreOpenDevice(&device, "cpu") == megcoreErrorInvalidArgument);
    REQUIRE(std::string(megcoreGetLastError()).find("MEGCORE_FAULT") != std::string::npos);
    REQUIRE(setenv("MEGCORE_FAULT", "malloc:1,device=cpu", 1) == 0);
    for (const megcoreStatus_t expected : {megcoreErrorMemoryAllocation, megcoreSuccess}) {
      REQUIRE_OK(megcoreOpenDevice(&device, "cpu"));
      REQUIRE(megcoreMalloc(device, &memory, kSize) == expected);
    }
  };
  EXPECT_EQ(runInChild(scenario), "");
}

}  // namespace
}  // namespace conformance
