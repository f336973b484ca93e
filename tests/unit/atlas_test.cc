// The Atlas backend beside a program's own use of ACL.
#include <atomic>
#include <thread>
#include <vector>

#include "tests/unit/atlas_fixture.h"

namespace {

INSTANTIATE_TEST_SUITE_P(, Atlas,
                         testing::Values("cann70_910", "cann80_310p", "cann85_a2", "cann91_a2",
                                         "cann91_950"),
                         [](const auto& each) { return std::string(each.param); });

// Loading and the life of the process.

ATLAS_TEST(SaysWhyThereIsNoRuntimeAndTriesAgain) {
  const std::string library = getenv("MEGCORE_ACL_LIBRARY");
  int count = 0;
  setenv("MEGCORE_ACL_LIBRARY", "/no/libacl_rt.so", 1);
  EXPECT_ERROR(megcoreGetDeviceCount("atlas", &count), megcoreErrorNoDevice, "/no/libacl_rt.so");
  setenv("MEGCORE_ACL_LIBRARY", "libc.so.6", 1);
  EXPECT_ERROR(megcoreGetDeviceCount("atlas", &count), megcoreErrorNoDevice, "has no aclInit");
  setenv("MEGCORE_ACL_LIBRARY", library.c_str(), 1);
  ACL(aclStandInFailCalls)("aclInit", 100039, 0);
  EXPECT_ERROR(megcoreGetDeviceCount("atlas", &count), megcoreErrorNoDevice, "link-time stub");
  ACL(aclStandInFailCalls)("aclInit", ACL_SUCCESS, 0);
  OK(megcoreGetDeviceCount("atlas", &count));
  EXPECT_EQ(count, 8);
}

ATLAS_TEST(JoinsARuntimeThatTheProgramStarted) {
  void* own = nullptr;
  ACL_OK(aclInit, nullptr);
  ACL_OK(aclrtSetDevice, 0);
  ACL_OK(aclrtMalloc, &own, 64, ACL_MEM_MALLOC_HUGE_FIRST);
  ACL_OK(aclrtMemset, own, 64, 'o', 64);
  for (int i = 0; i < 3; ++i) Scene().fillAndCheck('m');
  EXPECT_EQ(calls("aclInit"), 2u);
  EXPECT_EQ(calls("aclFinalize") + calls("aclrtResetDevice"), 0u);
  EXPECT_EQ(ACL(aclStandInReferences)(0), 2);
  // The program's own reset does not take the device from us.
  const Scene scene;
  ACL_OK(aclrtResetDevice, 0);
  EXPECT_EQ(scene.read(own, 2), "oo");
  ACL_OK(aclrtFree, own);
}

ATLAS_TEST(LeavesInitToTheProgramWhenTold) {
  megcoreDeviceHandle_t device = nullptr;
  ACL_OK(aclInit, nullptr);
  OK(megcore::createAtlasDeviceHandleWithGlobalInitStatus(&device, 2, 0, true));
  EXPECT_EQ(calls("aclInit"), 1u);
  EXPECT_EQ(ACL(aclStandInReferences)(2), 1);
  OK(megcoreDestroyDeviceHandle(device));
}

ATLAS_TEST(ReopensAfterTheProgramFinalizes) {
  Scene().fillAndCheck('a');
  ACL_OK(aclFinalize);
  Scene().fillAndCheck('b');
}

ATLAS_TEST(AChildOpensAfterQueriesThatStartNothing) {
  for (size_t i = 0; megcoreGetBackendName(i) != nullptr;) ++i;
  EXPECT_STREQ(megcore::atlas::get_error_str(0), "ACL_ERROR_NONE");
  EXPECT_EQ(calls(nullptr), 0u);
  inChild([] { Scene().fillAndCheck('c'); });
}

ATLAS_TEST(AChildOfAUserGetsErrorsAndMakesNoCall) {
  const Scene scene;
  scene.checkHostFunction();
  inChild([&] {
    megcoreDeviceHandle_t device = nullptr;
    EXPECT_ERROR(megcoreMemset(scene.comp, scene.memory, 0, kSize), megcoreErrorForked, "fork");
    EXPECT_ERROR(megcoreOpenDevice(&device, "atlas:1"), megcoreErrorForked, "fork");
    EXPECT_EQ(megcoreDestroyComputingHandle(scene.comp), megcoreSuccess);
    EXPECT_STREQ(megcore::atlas::get_error_str(0), "ACL_ERROR_NONE");
    fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  });
  scene.fillAndCheck('p');
}

ATLAS_TEST(FollowsTheListOfVisibleDevices) {
  inChild([] {
    setenv("ASCEND_RT_VISIBLE_DEVICES", "4,5", 1);
    int count = 0;
    OK(megcoreGetDeviceCount("atlas", &count));
    EXPECT_EQ(count, 2);
    const Scene scene("atlas:1");
    megcoreDeviceInfo_t info = {sizeof info};
    OK(megcoreGetDeviceInfo(scene.device, &info));
    EXPECT_EQ(info.name, profile().soc + std::string(" (NPU 5)"));
    EXPECT_EQ(info.totalBytes, profile().capacity);
    EXPECT_EQ(info.cores, profile().version >= 85 ? 24u : 0u);
  });
  for (const char* refused : {"", "1,0", "2,2", "NPU-5e1f"}) {
    inChild([refused] {
      setenv("ASCEND_RT_VISIBLE_DEVICES", refused, 1);
      megcoreDeviceHandle_t device = nullptr;
      EXPECT_ERROR(megcoreOpenDevice(&device, "atlas"), megcoreErrorNoDevice,
                   "ASCEND_RT_VISIBLE_DEVICES");
    });
  }
}

// Contexts.

ATLAS_TEST(NewThreadsNeedNoContextAndTouchNoOtherDevice) {
  const Scene scene("atlas:1");
  std::thread([&] { scene.fillAndCheck('t'); }).join();
  std::thread([] { Scene("atlas:1").checkHostFunction(); }).join();
  EXPECT_EQ(ACL(aclStandInTakePeak)(ACL_OBJECT_CONTEXT), 1u);
  EXPECT_EQ(ACL(aclStandInReferences)(1), 1);
  EXPECT_EQ(calls("aclrtSetDevice"), 1u);
}

ATLAS_TEST(KeepsTheThreadsOwnContext) {
  aclrtContext own = nullptr;
  ACL_OK(aclrtCreateContext, &own, 3);
  {
    const Scene first("atlas:0");
    const Scene second("atlas:1");
    first.checkHostFunction();
    order(first.comp, second.comp);
    second.fillAndCheck('s');
    EXPECT_EQ(currentContext(), own);
  }
  EXPECT_EQ(currentContext(), own);
  ACL_OK(aclrtDestroyContext, own);
}

ATLAS_TEST(ActivationTakesNoReference) {
  const Scene scene("atlas:2");
  const Scene other("atlas:1");
  for (int i = 0; i < 3; ++i) OK(megcoreActivate(other.device));
  OK(megcoreDeactivate(other.device));
  EXPECT_EQ(ACL(aclStandInReferences)(1), 1);
  megcoreDeviceHandle_t current = nullptr;
  megcoreDeviceInfo_t info = {sizeof info};
  OK(megcoreCreateDeviceHandle(&current, megcorePlatformAtlas));
  OK(megcoreGetDeviceInfo(current, &info));
  EXPECT_EQ(info.ordinal, 1);
  OK(megcoreDestroyDeviceHandle(current));
}

// Memory and copies.

ATLAS_TEST(CopiesAtAnyAlignmentFromAnyHostMemory) {
  const Scene scene;
  std::string pageable(kSize, 0);
  for (size_t i = 0; i < kSize; ++i) scene.pinned[i] = pageable[i] = static_cast<char>(i * 7);
  for (const char* host : {scene.pinned, pageable.data()}) {
    for (const size_t offset : {0, 1, 32, 64, 65}) {
      OK(megcoreMemset(scene.comp, scene.memory, 0, kSize));
      OK(megcoreMemcpy(scene.comp, scene.memory, host + offset, 130, megcoreMemcpyDefault));
      OK(megcoreMemcpy(scene.comp, scene.memory + 1024 + offset, scene.memory, 130,
                       megcoreMemcpyDefault));
      EXPECT_EQ(scene.read(scene.memory + 1023 + offset, 132),
                '\0' + pageable.substr(offset, 130) + '\0');
    }
  }
}

ATLAS_TEST(AlignedPinnedCopiesAreQueuedEvenWhereACLDoesNotAlign) {
  profile().oneChip = true;
  const Scene scene;
  EXPECT_EQ(reinterpret_cast<uintptr_t>(scene.pinned) % 64, 0u);
  memset(scene.pinned, 'h', kSize);
  OK(megcoreMemcpy(scene.comp, scene.memory, scene.pinned, kSize, megcoreMemcpyHostToDevice));
  EXPECT_EQ(calls("aclrtMemcpyAsync"), 1u);
  EXPECT_EQ(scene.read(scene.memory), std::string(kSize, 'h'));
}

// Uniform memory costs the stand-in no RAM.
ATLAS_TEST(SizesPast4GiBReachTheRuntimeWhole) {
  constexpr size_t kHalf = (size_t{4} << 30) + kSize;
  const Scene scene;
  char* memory = nullptr;
  OK(megcoreMalloc(scene.device, reinterpret_cast<void**>(&memory), 2 * kHalf));
  OK(megcoreMemset(scene.comp, memory, 'g', kHalf));
  OK(megcoreMemcpy(scene.comp, memory + kHalf, memory, kHalf, megcoreMemcpyDeviceToDevice));
  EXPECT_EQ(scene.read(memory + 2 * kHalf - 2 * kSize, 2 * kSize), std::string(2 * kSize, 'g'));
  OK(megcoreFree(scene.device, memory));
}

ATLAS_TEST(InfersTheDirectionForTheProgramsOwnMemory) {
  const Scene scene;
  void* own = nullptr;
  char bytes[4] = "abc";
  char back[4] = "";
  ACL_OK(aclrtMalloc, &own, 4, ACL_MEM_MALLOC_HUGE_FIRST);
  OK(megcoreMemcpy(scene.comp, own, bytes, 4, megcoreMemcpyDefault));
  ACL(aclStandInFailCalls)("aclrtPointerGetAttributes", ACL_ERROR_RT_FEATURE_NOT_SUPPORT, 0);
  OK(megcoreMemcpy(scene.comp, back, own, 4, megcoreMemcpyDefault));
  EXPECT_STREQ(back, "abc");
  ACL_OK(aclrtFree, own);
}

ATLAS_TEST(FillsWordsNativelyOnlyWhereTheyArrive) {
  for (const bool works : {profile().wordFills, false}) {
    profile().wordFills = works;
    const Scene scene;
    const size_t before = calls("aclrtMemsetD32Async");
    OK(megcoreMemset(scene.comp, scene.memory, 0, kSize));
    OK(megcoreFill(scene.comp, scene.memory, "word", 4, kSize));
    EXPECT_EQ(scene.read(scene.memory + kSize - 8, 8), "wordword");
    EXPECT_EQ(calls("aclrtMemsetD32Async") > before, works);
  }
}

ATLAS_TEST(CopiesBetweenLinkedAndUnlinkedDevices) {
  const auto copy = [](const char* from, const char* to) {
    const Scene source(from);
    const Scene target(to);
    source.fillAndCheck('p');
    OK(megcoreMemcpy(target.comp, target.memory, source.memory, kSize, megcoreMemcpyDefault));
    EXPECT_EQ(target.read(target.memory), std::string(kSize, 'p'));
  };
  copy("atlas:0,p2p", "atlas:4,p2p");
  EXPECT_EQ(calls("aclrtDeviceEnablePeerAccess"), 0u);
  copy("atlas:0", "atlas:1");
  EXPECT_EQ(calls("aclrtDeviceEnablePeerAccess"), profile().peersNeedPolicy ? 0u : 2u);
  copy("atlas:1", "atlas:0,p2p");
  copy("atlas:1,p2p", "atlas:0,p2p");
  EXPECT_EQ(calls("aclrtDeviceEnablePeerAccess"), 2u);
}

// Streams, events and host functions.

ATLAS_TEST(RunningOutOfStreamsIsRecoverable) {
  profile().streams = 3;
  const Scene scene;
  megcoreComputingHandle_t comp = nullptr;
  {
    const Scene last;
    EXPECT_ERROR(megcoreCreateComputingHandle(&comp, scene.device), megcoreErrorResourceLimit,
                 "ACL_ERROR_RT_NO_STREAM_RESOURCE");
  }
  Scene().fillAndCheck('r');
}

// The budget on a 310P. Without Ex events, as many again may be retired and one being replaced.
void expectFewEvents() {
  EXPECT_LE(ACL(aclStandInTakePeak)(ACL_OBJECT_EVENT), profile().version >= 80 ? 256u : 513u);
}

ATLAS_TEST(UsersHoldMoreEventsThanTheChipHas) {
  profile().events = 1023;
  profile().soc = "Ascend310P3";
  const Scene scene;
  std::vector<megcoreEvent_t> events(1500);
  for (megcoreEvent_t& event : events) {
    OK(megcoreMemset(scene.comp, scene.memory, 1, 64));
    OK(megcoreRecordEvent(scene.comp, &event, 0));
  }
  for (megcoreEvent_t event : events) OK(megcoreSynchronizeEvent(event, -1));
  for (megcoreEvent_t event : events) OK(megcoreDestroyEvent(event));
  expectFewEvents();
}

ATLAS_TEST(ManyFreesAcrossStreamsNeedFewEvents) {
  profile().events = 1023;
  profile().soc = "Ascend310P3";
  const Scene first;
  const Scene second;
  for (int i = 0; i < 3000; ++i) {
    void* memory = nullptr;
    OK(megcoreMalloc(first.device, &memory, 64));
    OK(megcoreMemset(first.comp, memory, i, 64));
    order(first.comp, second.comp);
    OK(megcoreMemcpy(second.comp, second.memory, memory, 64, megcoreMemcpyDeviceToDevice));
    OK(megcoreFree(first.device, memory));
  }
  EXPECT_EQ(second.read(second.memory, 1)[0], static_cast<char>(2999));
  expectFewEvents();
}

ATLAS_TEST(EventsWorkWhenExIsRefusedAndWhenNoneIsLeft) {
  ACL(aclStandInFailCalls)("aclrtCreateEventExWithFlag", ACL_ERROR_RT_FEATURE_NOT_SUPPORT, 0);
  const Scene first;
  const Scene second;
  for (char value = 1; value < 9; ++value) {
    if (value == 5) profile().events = 0;
    OK(megcoreMemset(first.comp, first.memory, value, kSize));
    order(first.comp, second.comp);
    EXPECT_EQ(second.read(first.memory), std::string(kSize, value));
  }
}

ATLAS_TEST(AnEventIsPendingUntilItsWorkHasRun) {
  const Scene scene;
  megcoreEvent_t event = nullptr;
  ACL(aclStandInPause)(scene.stream(), true);
  OK(megcoreMemset(scene.comp, scene.memory, 1, kSize));
  OK(megcoreRecordEvent(scene.comp, &event, 0));
  EXPECT_EQ(megcoreSynchronizeEvent(event, 0), megcoreNotReady);
  ACL(aclStandInPause)(scene.stream(), false);
  while (megcoreSynchronizeEvent(event, 0) == megcoreNotReady) std::this_thread::yield();
  OK(megcoreDestroyEvent(event));
}

ATLAS_TEST(HostFunctionsUseWhatTheRuntimeHas) {
  Scene().checkHostFunction();
  EXPECT_EQ(calls("aclrtLaunchCallback") == 0, profile().version >= 85);
  const size_t launched = calls("aclrtLaunchHostFunc");
  Scene("atlas,report_threads").checkHostFunction();
  EXPECT_EQ(calls("aclrtLaunchHostFunc"), launched);
  ACL(aclStandInFailCalls)("aclrtLaunchHostFunc", ACL_ERROR_RT_FEATURE_NOT_SUPPORT, 0);
  Scene().checkHostFunction();
}

ATLAS_TEST(HostFunctionsShareAStreamThatItsOwnerSubscribed) {
  aclrtStream stream = nullptr;
  ACL_OK(aclrtSetDevice, 0);
  ACL_OK(aclrtCreateStream, &stream);
  std::atomic<bool> stop{false};
  std::thread owner([&, context = currentContext()] {
    ACL_OK(aclrtSetCurrentContext, context);
    while (!stop) ACL(aclrtProcessReport)(1);
  });
  EXPECT_EQ(ACL(aclrtSubscribeReport)(owner.native_handle(), stream), ACL_SUCCESS);
  Scene("atlas", stream).checkHostFunction();
  EXPECT_EQ(ACL(aclrtUnSubscribeReport)(owner.native_handle(), stream), ACL_SUCCESS);
  stop = true;
  owner.join();
  ACL_OK(aclrtDestroyStream, stream);
  ACL_OK(aclrtResetDevice, 0);
}

// Errors.

ATLAS_TEST(MessagesCarryTheVendorsNameAndText) {
  const Scene scene;
  void* memory = nullptr;
  EXPECT_ERROR(megcoreMalloc(scene.device, &memory, 2 * profile().capacity),
               megcoreErrorMemoryAllocation, "ACL_ERROR_RT_MEMORY_ALLOCATION (207001)");
  ACL(aclStandInFailCalls)("aclrtMallocHost", ACL_ERROR_RT_LOST_HEARTBEAT, 0);
  // The look for this thread's context fails first, and must leave no text behind.
  std::thread([&] {
    EXPECT_ERROR(megcoreMallocHost(scene.device, &memory, 64 << 20), megcoreErrorDeviceLost,
                 "(507010): EE1001: aclrtMallocHost failed. the test asked for this failure;");
  }).join();
}

ATLAS_TEST(AFailureThatACLReportsOnceSticks) {
  for (const bool polled : {false, true}) {
    const Scene scene;
    megcoreEvent_t event = nullptr;
    ACL(aclStandInFailStream)(scene.stream(), ACL_ERROR_RT_AICORE_EXCEPTION);
    OK(megcoreRecordEvent(scene.comp, &event, 0));
    while (polled && megcoreSynchronizeEvent(event, 0) == megcoreNotReady) {
      std::this_thread::yield();
    }
    if (!polled) megcoreSynchronizeEvent(event, -1);
    for (int i = 0; i < 2; ++i) {
      EXPECT_ERROR(megcoreSynchronize(scene.comp), megcoreErrorBackend, "RT_AICORE_EXCEPTION");
    }
    EXPECT_EQ(megcoreMemset(scene.comp, scene.memory, 0, kSize), megcoreErrorBackend);
    OK(megcoreDestroyEvent(event));
    Scene().fillAndCheck('n');
  }
}

ATLAS_TEST(AFailureThatACLReportsOnceReachesEveryThreadThatSynchronizes) {
  for (const bool byEvent : {false, true}) {
    for (int round = 0; round < 8; ++round) {
      const Scene scene;
      megcoreEvent_t event = nullptr;
      ACL(aclStandInPause)(scene.stream(), true);
      ACL(aclStandInFailStream)(scene.stream(), ACL_ERROR_RT_AICORE_EXCEPTION);
      OK(megcoreRecordEvent(scene.comp, &event, 0));
      const auto waits = [] {
        return calls("aclrtSynchronizeStream") + calls("aclrtSynchronizeEvent");
      };
      std::vector<std::thread> waiters(4);
      const bool polls = byEvent && profile().version >= 85;
      const size_t all = waits() + waiters.size() - (polls ? 1 : 0);
      for (std::thread& waiter : waiters) {
        waiter = std::thread([&, first = &waiter == waiters.data()] {
          if (byEvent && first) {
            megcoreSynchronizeEvent(event, -1);
          } else {
            EXPECT_ERROR(megcoreSynchronize(scene.comp), megcoreErrorBackend, "AICORE_EXCEPTION");
          }
        });
      }
      while (waits() < all) std::this_thread::yield();
      ACL(aclStandInPause)(scene.stream(), false);
      for (std::thread& waiter : waiters) waiter.join();
      OK(megcoreDestroyEvent(event));
    }
  }
}

ATLAS_TEST(QueuesRowsInOneCallAndSurvivesARefusal) {
  const Scene scene;
  const megcoreStridedCopy_t rows = {
      sizeof rows, scene.memory, scene.pinned, megcoreMemcpyHostToDevice, 100, 1,
      {16},        {256},        {128}};
  const megcoreCopyEntry_t entries[] = {{scene.pinned + 2048, scene.memory, 100},
                                        {scene.pinned + 3072, scene.memory + 15 * 256, 7}};
  for (const char value : {'a', 'b'}) {
    if (value == 'b') ACL(aclStandInFailCalls)("aclrtMemcpy2dAsync", 207000, 0);
    memset(scene.pinned, value, 2048);
    OK(megcoreCopyStrided(scene.comp, &rows));
    OK(megcoreCopyBatch(scene.comp, entries, 2, megcoreMemcpyDeviceToHost));
    OK(megcoreSynchronize(scene.comp));
    EXPECT_EQ(std::string(scene.pinned + 2048, 100) + std::string(scene.pinned + 3072, 7),
              std::string(107, value));
  }
  EXPECT_EQ(calls("aclrtMemcpy2dAsync"), 2U);
  EXPECT_EQ(calls("aclrtMemcpyBatchAsync"), 0U);
}

TEST(AtlasErrorNames, NeedNoRuntime) {
  using megcore::atlas::get_error_str;
  EXPECT_STREQ(get_error_str(100045), "ACL_ERROR_DUMP_NOT_RUN");
  EXPECT_STREQ(get_error_str(145022), "ACL_ERROR_GE_DATATYPE_INVALID");
  EXPECT_STREQ(get_error_str(107020), "ACL_ERROR_RT_TASK_TIMEOUT");
  EXPECT_STREQ(get_error_str(207016), "ACL_ERROR_RT_AIVEC_OVER_FLOW");
  EXPECT_STREQ(get_error_str(507041), "ACL_ERROR_RT_DIE_MODE_NOT_SET");
  EXPECT_STREQ(get_error_str(-1), "unknown error");
}

// Native streams and megcore_atlas.h.

ATLAS_TEST(DirectWorkStaysInOrderWithOurs) {
  const Scene scene;
  aclrtStream stream = scene.stream();
  OK(megcoreActivate(scene.device));
  OK(megcoreFill(scene.comp, scene.memory, "ab", 2, kSize));
  ACL_OK(aclrtMemcpyAsync, scene.pinned, kSize, scene.memory, kSize, ACL_MEMCPY_DEVICE_TO_HOST,
         stream);
  ACL_OK(aclrtMemsetAsync, scene.memory, kSize, 'd', kSize, stream);
  EXPECT_EQ(scene.read(scene.memory), std::string(kSize, 'd'));
  EXPECT_EQ(std::string(scene.pinned + kSize - 4, 4), "abab");
}

ATLAS_TEST(BorrowsAStreamOfTheProgramsOwnContext) {
  aclrtContext own = nullptr;
  aclrtStream stream = nullptr;
  ACL_OK(aclrtCreateContext, &own, 0);
  ACL_OK(aclrtCreateStream, &stream);
  {
    const Scene borrower("atlas", stream);
    const Scene other;
    EXPECT_EQ(borrower.stream(), stream);
    ACL_OK(aclrtMemsetAsync, borrower.memory, kSize, 'd', kSize, stream);
    order(borrower.comp, other.comp);
    EXPECT_EQ(other.read(borrower.memory), std::string(kSize, 'd'));
    std::thread([&] {
      borrower.checkHostFunction();
      EXPECT_NE(currentContext(), own);
    }).join();

    OK(megcoreActivate(other.device));
    megcoreKernel_t kernel = {sizeof kernel};
    kernel.function = [](const megcoreKernelContext_t* context) {
      return currentContext() == context->native.context ? megcoreSuccess : megcoreErrorHazard;
    };
    OK(megcoreLaunchKernel(borrower.comp, &kernel));
    OK(megcoreSynchronize(borrower.comp));
    EXPECT_NE(currentContext(), own);
  }
  ACL_OK(aclrtSetCurrentContext, own);
  ACL_OK(aclrtDestroyStream, stream);
  ACL_OK(aclrtDestroyContext, own);
}

ATLAS_TEST(RefusesStreamsThatItCannotUse) {
  const Scene scene;
  aclrtContext own = nullptr;
  aclrtStream stream = nullptr;
  aclrtStream persistent = nullptr;
  megcoreComputingHandle_t comp = nullptr;
  ACL_OK(aclrtCreateContext, &own, 0);
  ACL_OK(aclrtCreateStream, &stream);
  ACL_OK(aclrtCreateStreamWithConfig, &persistent, 0, ACL_STREAM_PERSISTENT);
  // One of the default context is found although another is current.
  Scene("atlas", scene.stream()).fillAndCheck('f');
  OK(megcoreActivate(scene.device));
  EXPECT_ERROR(megcoreCreateComputingHandleWithACLStream(&comp, scene.device, 0, stream),
               megcoreErrorInvalidArgument, "context");
  megcoreNativeQueue_t native = {own, stream};
  EXPECT_ERROR(
      megcoreCreateComputingHandleWithNativeQueue(&comp, Scene("atlas:1").device, 0, &native),
      megcoreErrorInvalidArgument, "another device's");
  if (profile().version >= 85) {
    native.stream = persistent;
    EXPECT_ERROR(megcoreCreateComputingHandleWithNativeQueue(&comp, scene.device, 0, &native),
                 megcoreErrorInvalidArgument, "persistent");
  }
  ACL_OK(aclrtDestroyContext, own);
}

ATLAS_TEST(TakesBothSpellingsOfTheContext) {
  struct Manager : megcore::AtlasMemoryManager {
    void* alloc(size_t) override { return nullptr; }
    void free(void*) override {}
  } manager;
  const Scene scene;
  aclrtStream stream = scene.stream();
  megcoreComputingHandle_t comps[4] = {};
  OK(megcore::createComputingHandleWithAtlasContext(&comps[0], scene.device, 0, stream));
  OK(megcore::createComputingHandleWithAtlasContext(&comps[1], scene.device, 0,
                                                    {stream, &manager}));
  OK(megcore::createComputingHandleWithAtlasContext(&comps[2], scene.device, 0, {}));
  OK(megcoreCreateComputingHandleWithACLStream(&comps[3], scene.device, 0, nullptr, &manager));
  for (int i = 0; i < 4; ++i) {
    megcore::AtlasContext context;
    OK(megcore::getAtlasContext(comps[i], &context));
    EXPECT_NE(context.stream, nullptr);
    EXPECT_EQ(context.stream == stream, i < 2);
    EXPECT_EQ(context.mem_mgr, i % 2 == 1 ? &manager : nullptr);
    OK(megcoreDestroyComputingHandle(comps[i]));
  }

  megcoreDeviceHandle_t cpu = nullptr;
  OK(megcoreOpenDevice(&cpu, "cpu"));
  EXPECT_ERROR(megcore::createComputingHandleWithAtlasContext(&comps[0], cpu, 0, {}),
               megcoreErrorInvalidArgument, "not an Atlas");
  OK(megcoreCreateComputingHandle(&comps[0], cpu));
  EXPECT_ERROR(megcoreGetACLStream(comps[0], &stream), megcoreErrorInvalidArgument, "Atlas");
  OK(megcoreDestroyComputingHandle(comps[0]));
  OK(megcoreDestroyDeviceHandle(cpu));
}

// The maximum of -1 and -2.
float largerOfTwoNegatives(const Scene& scene) {
  float values[2] = {-1, -2};
  EXPECT_EQ(megcoreMemcpy(scene.comp, scene.memory, values, 8, megcoreMemcpyHostToDevice),
            megcoreSuccess);
  EXPECT_EQ(megcoreReduce(scene.comp, scene.memory, scene.memory + 4, 4, megcoreElementFloat32,
                          megcoreReduceMax),
            megcoreSuccess);
  memcpy(values, scene.read(scene.memory, 4).data(), 4);
  return values[0];
}

ATLAS_TEST(QueuesTheStreamOperationsThatItsChipHas) {
  const Scene scene;
  const size_t recent = profile().version >= 85 ? 1 : 0;
  OK(megcoreWriteValue(scene.comp, scene.memory + 8, 1));
  EXPECT_EQ(megcoreWaitValue(scene.comp, scene.memory + 8, 1, megcoreWaitEqual),
            recent ? megcoreSuccess : megcoreErrorUnsupported);
  OK(megcoreControlCache(scene.comp, scene.memory, kSize, megcoreCachePrefetch));
  for (const char* function : {"aclrtValueWrite", "aclrtValueWait", "aclrtCmoAsync"}) {
    EXPECT_EQ(calls(function), recent) << function;
  }
  // One trial, and then one call each.
  for (int i = 0; i < 2; ++i) EXPECT_EQ(largerOfTwoNegatives(scene), -1);
  EXPECT_EQ(calls("aclrtReduceAsync"), 3 * recent);
}

ATLAS_TEST(LeavesAReductionThatTheChipGetsWrongToTheHost) {
  if (profile().version < 85) return;
  profile().ordersFloatsAsBits = true;
  EXPECT_EQ(largerOfTwoNegatives(Scene()), -1);
  EXPECT_EQ(largerOfTwoNegatives(Scene("atlas,chip_arithmetic")), -2);
}

ATLAS_TEST(ReleasesAValueWaitWithNoStreamToSpare) {
  if (profile().version < 85) return;
  const Scene scene;
  OK(megcoreMemset(scene.comp, scene.memory, 0, 8));
  OK(megcoreSynchronize(scene.comp));
  ACL(aclStandInFailCalls)("aclrtCreateStream", ACL_ERROR_RT_NO_STREAM_RESOURCE, 0);
  ACL(aclStandInPause)(scene.stream(), true);
  OK(megcoreDispatch(
      scene.comp, [](void*, megcoreStatus_t) { return megcoreErrorBackend; }, nullptr));
  OK(megcoreWaitValue(scene.comp, scene.memory, 1, megcoreWaitEqual));
  ACL(aclStandInPause)(scene.stream(), false);
  EXPECT_ERROR(megcoreSynchronize(scene.comp), megcoreErrorBackend, "host function");
}

ATLAS_TEST(KnowsTheCacheSizesThatTheRuntimeDoesNotTell) {
  const Scene scene;
  ACL(aclStandInFailCalls)("aclrtGetDeviceInfo", ACL_ERROR_RT_FEATURE_NOT_SUPPORT, 0);
  const std::pair<const char*, size_t> chips[] = {
      {"Ascend910B1", 192},   {"Ascend910B2", 192}, {"Ascend910B2C", 192}, {"Ascend910B3", 200},
      {"Ascend910B4-1", 200}, {"Ascend910B4", 100}, {"Ascend910B", 0}};
  for (const auto& [soc, mebibytes] : chips) {
    profile().soc = soc;
    megcoreDeviceInfo_t info = {sizeof info};
    OK(megcoreGetDeviceInfo(scene.device, &info));
    EXPECT_EQ(info.cacheBytes, mebibytes << 20) << soc;
  }
  EXPECT_ERROR(megcoreEvictCache(scene.comp), megcoreErrorUnsupported, "size of the cache");
  profile().soc = "Ascend910B4";
  const size_t fills = calls("aclrtMemsetAsync");
  OK(megcoreEvictCache(scene.comp));
  EXPECT_EQ(calls("aclrtMemsetAsync"), fills + 1);
}

ATLAS_TEST(FindsEachDevicesCopyOfAVariable) {
  static const char variable[24] = {};
  const Scene first;
  const Scene second("atlas:1");
  ACL(aclStandInDefineVariable)(variable, sizeof variable);
  void* addresses[2] = {};
  size_t size = 0;
  if (profile().version < 91) {
    EXPECT_ERROR(megcoreGetAtlasVariable(first.device, variable, addresses, &size),
                 megcoreErrorUnsupported, "CANN 9.1");
    return;
  }
  OK(megcoreGetAtlasVariable(first.device, variable, &addresses[0], nullptr));
  OK(megcoreGetAtlasVariable(second.device, variable, &addresses[1], &size));
  EXPECT_EQ(size, sizeof variable);
  OK(megcoreMemcpy(first.comp, addresses[0], "one", 3, megcoreMemcpyHostToDevice));
  OK(megcoreMemcpy(second.comp, addresses[1], "two", 3, megcoreMemcpyDefault));
  EXPECT_EQ(first.read(addresses[0], 3) + second.read(addresses[1], 3), "onetwo");

  EXPECT_ERROR(megcoreGetAtlasVariable(first.device, &size, nullptr, &size), megcoreErrorBackend,
               "aclrtGetSymbolAddress");
  EXPECT_ERROR(megcoreGetAtlasVariable(first.device, nullptr, nullptr, &size),
               megcoreErrorInvalidArgument, "symbol");
  EXPECT_EQ(megcoreGetAtlasVariable(nullptr, variable, nullptr, &size),
            megcoreErrorInvalidDeviceHandle);
  EXPECT_EQ(size, sizeof variable);
  const auto inside = [](void* device, megcoreStatus_t) {
    return megcoreGetAtlasVariable(static_cast<megcoreDeviceHandle_t>(device), variable, nullptr,
                                   nullptr);
  };
  OK(megcoreDispatch(first.comp, inside, first.device));
  EXPECT_EQ(megcoreSynchronize(first.comp), megcoreErrorNotPermitted);
}

}  // namespace
