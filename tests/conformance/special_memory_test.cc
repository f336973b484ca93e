// Allocation options, registered host memory, the pointer query and virtual memory.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/conformance/fixture.h"

namespace conformance {
namespace {

constexpr size_t kSize = 64 * kKiB;
constexpr megcoreStatus_t kInvalid = megcoreErrorInvalidArgument;
using Physical = megcorePhysicalMemory_t;

megcoreMemoryOptions_t options(unsigned flags, size_t pageSize = 0) {
  return {sizeof(megcoreMemoryOptions_t), flags, pageSize};
}

// Pages of the host's own, or with a file, a read-only view of it.
struct HostPages {
  explicit HostPages(int file = -1)
      : at(static_cast<uint8_t*>(file < 0 ? mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                          : mmap(nullptr, kSize, PROT_READ, MAP_SHARED, file, 0))) {
  }
  HostPages(const HostPages&) = delete;
  HostPages& operator=(const HostPages&) = delete;
  ~HostPages() { munmap(at, kSize); }

  uint8_t* const at;
};

class SpecialFixture : public Fixture {
 public:
  megcorePointerInfo_t ask(const void* address) const {
    megcorePointerInfo_t answer = {sizeof answer};
    EXPECT_OK(megcoreGetPointerInfo(dev, address, &answer));
    return answer;
  }

  megcoreMemoryStats_t stats() const {
    megcoreMemoryStats_t answer = {sizeof answer};
    EXPECT_OK(megcoreGetMemoryStats(dev, &answer));
    return answer;
  }

  megcoreStatus_t allocate(uint8_t** address, size_t size, megcoreMemoryOptions_t wanted) const {
    return megcoreMallocWithOptions(dev, reinterpret_cast<void**>(address), size, &wanted);
  }

  void copy(void* dst, const void* src, size_t size) const {
    EXPECT_OK(megcoreMemcpy(comp, dst, src, size, megcoreMemcpyDefault));
  }
};

using AllocationOptions = SpecialFixture;
using Registration = SpecialFixture;
using PointerInfo = SpecialFixture;

TEST_F(AllocationOptions, EachWorksOrIsRefusedByName) {
  misusesMemoryOnPurpose();
  covers(megcoreFeatureAllocationOptions);
  const std::pair<megcoreMemoryOptions_t, const char*> cases[] = {
      {options(0), "nothing"},
      {options(megcoreMemoryCached), "megcoreMemoryCached"},
      {options(megcoreMemoryPeerVisible), "megcoreMemoryPeerVisible"},
      {options(megcoreMemoryShareable), "megcoreMemoryShareable"},
      {options(megcoreMemoryManaged), "megcoreMemoryManaged"},
      {options(0, 4 * kKiB), "pageSize"},
      {options(0, 2 * kMiB), "pageSize"},
      {options(0, 512), "pageSize"}};
  const Bytes content = noise(kSize + 3, 1);
  for (const auto& [wanted, name] : cases) {
    SCOPED_TRACE(name);
    uint8_t* memory = nullptr;
    const megcoreStatus_t status = allocate(&memory, content.size(), wanted);
    if (status == megcoreErrorUnsupported) {
      EXPECT_MENTIONS(megcoreGetLastError(), name);
      EXPECT_EQ(memory, nullptr);
      continue;
    }
    if (!EXPECT_OK(status)) continue;
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % info.alignment, 0U);
    EXPECT_EQ(stats().liveBytes, content.size());
    EXPECT_EQ(ask(memory).flags, wanted.flags);
    EXPECT_EQ(ask(memory).pageSize, wanted.pageSize);
    EXPECT_EQ(ask(memory + 5).sizeInBytes, content.size());
    upload(comp, memory, content);
    EXPECT_BYTES(download(comp, memory, content.size()), content);
    EXPECT_OK(megcoreFreeAsync(comp, memory));
    EXPECT_STATUS(kInvalid, megcoreFree(dev, memory));
    EXPECT_EQ(stats().liveBytes, 0U);
    EXPECT_EQ(stats().liveAllocations, 0U);
  }
}

TEST_F(AllocationOptions, NonsenseIsRefusedAndTheLimitHolds) {
  covers(megcoreFeatureAllocationOptions);
  uint8_t* memory = nullptr;
  EXPECT_STATUS(kInvalid, allocate(&memory, 64, options(1U << 20)));
  EXPECT_STATUS(kInvalid, allocate(&memory, 64, options(0, 3000)));
  EXPECT_STATUS(kInvalid, allocate(&memory, 64, options(megcoreMemoryManaged, 4096)));
  EXPECT_STATUS(kInvalid, allocate(&memory, 64, {}));
  EXPECT_STATUS(kInvalid, megcoreMallocWithOptions(dev, nullptr, 64, nullptr));
  EXPECT_OK(megcoreSetMemoryLimit(dev, kMiB));
  for (const unsigned flag : {megcoreMemoryShareable, megcoreMemoryManaged}) {
    if (allocate(&memory, 0, options(flag)) == megcoreErrorUnsupported) continue;
    for (const size_t size : {2 * kMiB, SIZE_MAX / 2, SIZE_MAX}) {
      EXPECT_STATUS(megcoreErrorMemoryAllocation, allocate(&memory, size, options(flag)));
    }
  }
  EXPECT_EQ(memory, nullptr);
  EXPECT_OK(megcoreSetMemoryLimit(dev, 0));
}

TEST_F(AllocationOptions, HostAndDeviceTakeTurnsOnManagedMemory) {
  NEEDS(megcoreFeatureManagedMemory);
  const Bytes content = noise(kSize, 2);
  uint8_t* plain = deviceMemory(kSize);
  uint8_t* managed = nullptr;
  if (!EXPECT_OK(allocate(&managed, kSize, options(megcoreMemoryManaged)))) return;
  EXPECT_EQ(ask(managed).kind, megcorePointerManaged);
  memcpy(managed, content.data(), kSize);
  for (int advice = megcoreAdvicePrefetchToHost; advice >= megcoreAdviceNone; --advice) {
    EXPECT_OK(megcoreAdviseMemory(comp, managed + 100, 5000, static_cast<megcoreAdvice_t>(advice)));
  }
  EXPECT_OK(megcoreMemcpy(comp, plain, managed, kSize, megcoreMemcpyHostToDevice));
  EXPECT_OK(megcoreMemset(comp, managed, 7, kSize));
  EXPECT_OK(megcoreSynchronize(comp));
  EXPECT_BYTES(bytesAt(managed, kSize), Bytes(kSize, 7));
  EXPECT_OK(megcoreMemcpy(comp, managed, plain, kSize, megcoreMemcpyDeviceToHost));
  EXPECT_OK(megcoreSynchronize(comp));
  EXPECT_BYTES(bytesAt(managed, kSize), content);

  EXPECT_STATUS(kInvalid, megcoreAdviseMemory(comp, plain, 64, megcoreAdviceReadMostly));
  EXPECT_STATUS(kInvalid, megcoreAdviseMemory(comp, managed, kSize + 1, megcoreAdviceReadMostly));
  EXPECT_STATUS(kInvalid, megcoreAdviseMemory(comp, managed, 64, static_cast<megcoreAdvice_t>(7)));
  EXPECT_OK(megcoreAdviseMemory(comp, managed, kSize, megcoreAdvicePrefetchToDevice));
  EXPECT_OK(megcoreFree(dev, managed));
}

TEST_F(AllocationOptions, AnAbsentFeatureIsRefusedByName) {
  void* address = nullptr;
  megcoreShareToken_t token = {};
  const std::pair<megcoreFeature_t, std::function<megcoreStatus_t()>> calls[] = {
      {megcoreFeatureHostRegistration,
       [&] { return megcoreRegisterHostMemory(dev, &token, sizeof token, 0); }},
      {megcoreFeatureVirtualMemory, [&] { return megcoreReserveAddresses(dev, &address, kGiB); }},
      {megcoreFeatureSharing, [&] { return megcoreExportMemory(dev, &token, 1, &token); }},
      {megcoreFeatureSharing,
       [&] { return megcoreImportMemory(dev, &address, nullptr, &token, sizeof token); }}};
  for (const auto& [feature, call] : calls) {
    if (support(feature) != megcoreSupportAbsent) continue;
    EXPECT_STATUS(megcoreErrorUnsupported, call());
    EXPECT_MENTIONS(megcoreGetLastError(), megcoreGetFeatureName(feature));
  }
  uint8_t* memory = nullptr;
  EXPECT_EQ(allocate(&memory, 0, options(megcoreMemoryShareable)) == megcoreSuccess,
            support(megcoreFeatureSharing) != megcoreSupportAbsent);
  EXPECT_EQ(stats().reservedBytes, 0U);
}

TEST_F(Registration, CopiesAreQueuedAndUnregisteringWaitsForThem) {
  NEEDS(megcoreFeatureHostRegistration);
  const HostPages host;
  uint8_t* const start = host.at + 64;
  const Bytes content = noise(kSize - 100, 3);
  uint8_t* memory = deviceMemory(content);
  if (!EXPECT_OK(megcoreRegisterHostMemory(dev, start, content.size(), 0))) return;
  const megcorePointerInfo_t found = ask(start + 9);
  EXPECT_EQ(found.kind, megcorePointerPinned);
  EXPECT_EQ(found.base, start);
  EXPECT_EQ(found.sizeInBytes, content.size());
  EXPECT_EQ(found.deviceAddress, static_cast<uint8_t*>(ask(start).deviceAddress) + 9);

  // Only a copy that does not block can go into a command list.
  megcoreCommandList_t list = nullptr;
  Comp recorder = nullptr;
  EXPECT_OK(megcoreBeginCommandList(&recorder, dev));
  EXPECT_OK(megcoreMemcpy(recorder, start, memory, content.size(), megcoreMemcpyDeviceToHost));
  EXPECT_OK(megcoreEndCommandList(recorder, &list));
  const Gate gate(comp, Hold::kBriefly);
  EXPECT_OK(megcoreRunCommandList(comp, list));
  EXPECT_OK(megcoreUnregisterHostMemory(dev, start));
  EXPECT_BYTES(bytesAt(start, content.size()), content);
  EXPECT_EQ(ask(start).kind, megcorePointerPageable);
  EXPECT_STATUS(kInvalid, megcoreRunCommandList(comp, list));
  EXPECT_OK(megcoreDestroyCommandList(list));
}

TEST_F(Registration, AReadOnlyFileIsASourceButNoDestination) {
  NEEDS(megcoreFeatureHostRegistration);
  const Bytes content = noise(kSize, 4);
  const int file = memfd_create("weights", MFD_CLOEXEC);
  ASSERT_EQ(write(file, content.data(), kSize), static_cast<ssize_t>(kSize));
  const HostPages view(file);
  close(file);
  const megcoreStatus_t status = megcoreRegisterHostMemory(dev, view.at, kSize, 0);
  if (status == megcoreErrorUnsupported) GTEST_SKIP() << megcoreGetLastError();
  EXPECT_OK(status);
  EXPECT_EQ(ask(view.at).access, megcoreAccessRead);
  uint8_t* memory = deviceMemory(kSize);
  copy(memory, view.at, kSize);
  EXPECT_BYTES(download(comp, memory, kSize), content);
  EXPECT_STATUS(kInvalid, megcoreMemcpy(comp, view.at, memory, kSize, megcoreMemcpyDeviceToHost));
  EXPECT_MENTIONS(megcoreGetLastError(), "read-only");
  EXPECT_STATUS(kInvalid, megcoreMemset(comp, view.at, 0, 1));
  EXPECT_OK(megcoreUnregisterHostMemory(dev, view.at));
}

TEST_F(Registration, MemoryThatIsPinnedAlreadyStaysPinned) {
  NEEDS(megcoreFeatureHostRegistration);
  const Bytes content = noise(kSize, 5);
  uint8_t* memory = deviceMemory(kSize);
  uint8_t* ours = pinnedMemory(content);
  Dev other = openOtherBackend();
  void* theirs = nullptr;
  ASSERT_TRUE(EXPECT_OK(megcoreMallocHost(other, &theirs, kSize)));
  for (void* pinned : {static_cast<void*>(ours), theirs}) {
    memcpy(pinned, content.data(), kSize);
    EXPECT_OK(megcoreRegisterHostMemory(dev, pinned, kSize, 0));
    EXPECT_STREQ(ask(pinned).backend, info.backend);
    EXPECT_OK(megcoreMemset(comp, memory, 0, kSize));
    copy(memory, pinned, kSize);
    EXPECT_OK(megcoreUnregisterHostMemory(dev, pinned));
    EXPECT_BYTES(download(comp, memory, kSize), content);
    EXPECT_EQ(ask(pinned).kind, megcorePointerPinned);
  }
  copy(memory, ours, kSize);
  EXPECT_OK(megcoreFree(other, theirs));
}

TEST_F(Registration, ASecondDeviceOutlastsTheFirst) {
  NEEDS(megcoreFeatureHostRegistration);
  int count = 0;
  EXPECT_OK(megcoreGetDeviceCount(info.backend, &count));
  if (count < 2) GTEST_SKIP() << "there is one device";
  Dev first = open(std::string(info.backend) + ":" + std::to_string((info.ordinal + 1) % count));
  const HostPages host;
  const Bytes content = noise(kSize, 6);
  uint8_t* memory = deviceMemory(content);
  EXPECT_OK(megcoreRegisterHostMemory(first, host.at, kSize, 0));
  EXPECT_STATUS(kInvalid, megcoreRegisterHostMemory(dev, host.at, kSize / 2, 0));
  EXPECT_OK(megcoreRegisterHostMemory(dev, host.at, kSize, 0));
  EXPECT_OK(megcoreUnregisterHostMemory(first, host.at));
  copy(host.at, memory, kSize);
  EXPECT_OK(megcoreUnregisterHostMemory(dev, host.at));
  EXPECT_BYTES(bytesAt(host.at, kSize), content);
  EXPECT_EQ(ask(host.at).kind, megcorePointerPageable);
}

TEST_F(Registration, BadRangesAreRefused) {
  misusesMemoryOnPurpose();
  NEEDS(megcoreFeatureHostRegistration);
  const HostPages host;
  EXPECT_OK(megcoreRegisterHostMemory(dev, nullptr, 0, 0));
  EXPECT_OK(megcoreUnregisterHostMemory(dev, nullptr));
  EXPECT_STATUS(kInvalid, megcoreRegisterHostMemory(dev, nullptr, 1, 0));
  EXPECT_STATUS(kInvalid, megcoreRegisterHostMemory(dev, host.at, SIZE_MAX, 0));
  EXPECT_STATUS(kInvalid, megcoreRegisterHostMemory(dev, host.at, 1, 1U << 9));
  if (!isHostMemory(comp, deviceMemory(64))) {
    EXPECT_STATUS(kInvalid, megcoreRegisterHostMemory(dev, deviceMemory(64), 64, 0));
  }
  EXPECT_OK(megcoreRegisterHostMemory(dev, host.at, 100, 0));
  EXPECT_STATUS(kInvalid, megcoreRegisterHostMemory(dev, host.at, 100, 0));
  EXPECT_STATUS(kInvalid, megcoreRegisterHostMemory(dev, host.at + 200, 100, 0));
  EXPECT_STATUS(kInvalid, megcoreFree(dev, host.at));
  EXPECT_STATUS(kInvalid, megcoreUnregisterHostMemory(dev, host.at + 1));
  EXPECT_STATUS(kInvalid,
                megcoreMemcpy(comp, deviceMemory(kSize), host.at, 101, megcoreMemcpyHostToDevice));
  megcoreStatus_t& inside = lasting(megcoreSuccess);
  onHost(comp, [&] { inside = megcoreUnregisterHostMemory(dev, host.at); });
  EXPECT_OK(megcoreUnregisterHostMemory(dev, host.at));
  EXPECT_EQ(inside, megcoreErrorNotPermitted);
  EXPECT_STATUS(kInvalid, megcoreUnregisterHostMemory(dev, host.at));
  ASSERT_EQ(mprotect(host.at, kSize, PROT_NONE), 0);
  EXPECT_STATUS(kInvalid, megcoreRegisterHostMemory(dev, host.at, kSize, 0));
}

TEST_F(PointerInfo, NamesTheKindDeviceAndBoundsOfAnyAddress) {
  void* pooled = nullptr;
  EXPECT_OK(megcoreMallocAsync(comp, &pooled, 1000));
  const std::pair<uint8_t*, megcorePointerKind_t> cases[] = {
      {deviceMemory(1000), megcorePointerDevice},
      {static_cast<uint8_t*>(pooled), megcorePointerDevice},
      {pinnedMemory(Bytes(1000)), megcorePointerPinned}};
  for (const auto& [address, kind] : cases) {
    const megcorePointerInfo_t found = ask(address + 999);
    EXPECT_EQ(found.kind, kind);
    EXPECT_STREQ(found.backend, info.backend);
    EXPECT_EQ(found.ordinal, info.ordinal);
    EXPECT_EQ(found.base, address);
    EXPECT_EQ(found.sizeInBytes, 1000U);
    EXPECT_EQ(found.access, megcoreAccessReadWrite);
    EXPECT_EQ(found.isForeign, 0);
  }
  EXPECT_OK(megcoreFreeAsync(comp, pooled));
  EXPECT_EQ(ask(pooled).sizeInBytes, 0U);

  const megcorePointerInfo_t elsewhere = ask(deviceMemory(64, openOtherBackend()));
  EXPECT_EQ(elsewhere.kind, megcorePointerDevice);
  EXPECT_STRNE(elsewhere.backend, info.backend);
  EXPECT_EQ(elsewhere.deviceAddress, nullptr);
  for (const void* unknown : {static_cast<void*>(&pooled), static_cast<void*>(nullptr)}) {
    EXPECT_EQ(ask(unknown).kind, megcorePointerPageable);
    EXPECT_EQ(ask(unknown).ordinal, -1);
  }
  EXPECT_STATUS(kInvalid, megcoreGetPointerInfo(dev, pooled, nullptr));
}

class VirtualMemory : public SpecialFixture {
 protected:
  void SetUp() override {
    SpecialFixture::SetUp();
    NEEDS(megcoreFeatureVirtualMemory);
    ASSERT_TRUE(EXPECT_OK(megcoreGetMemoryGranularity(dev, nullptr, &unit)));
    ASSERT_TRUE(EXPECT_OK(megcoreReserveAddresses(dev, reinterpret_cast<void**>(&at), 64 * unit)));
  }

  void TearDown() override {
    for (Physical each : made_) EXPECT_OK(megcoreDestroyPhysicalMemory(each));
    EXPECT_OK(megcoreFree(dev, at));
    EXPECT_EQ(stats().liveBytes, 0U);
    SpecialFixture::TearDown();
  }

  Physical create(size_t units = 1, unsigned flags = 0) {
    const megcoreMemoryOptions_t wanted = options(flags);
    made_.push_back(nullptr);
    EXPECT_OK(megcoreCreatePhysicalMemory(&made_.back(), dev, units * unit, &wanted));
    return made_.back();
  }

  Physical takeLast() {
    Physical last = made_.back();
    made_.pop_back();
    return last;
  }

  size_t unit = 0;
  uint8_t* at = nullptr;

 private:
  std::vector<Physical> made_;
};

TEST_F(VirtualMemory, ABufferGrowsInPlace) {
  EXPECT_EQ(stats().reservedBytes, 0U);
  const Bytes content = noise(2048, 7);
  uint8_t* const seam = at + unit - 1001;
  EXPECT_OK(megcoreMapMemory(create(), at));
  upload(comp, at, content);
  EXPECT_EQ(ask(at + unit).kind, megcorePointerUnmapped);
  EXPECT_EQ(ask(at + unit).sizeInBytes, 64 * unit);

  EXPECT_OK(megcoreMapMemory(create(2), at + unit));
  EXPECT_EQ(stats().liveBytes, 3 * unit);
  EXPECT_EQ(stats().reservedBytes, 3 * unit);
  EXPECT_EQ(ask(at + 2 * unit).base, at + unit);
  EXPECT_EQ(ask(at + 2 * unit).sizeInBytes, 2 * unit);
  copy(seam, at, content.size());
  EXPECT_BYTES(download(comp, seam, content.size()), content);
  misusesMemoryOnPurpose();
  EXPECT_STATUS(kInvalid, megcoreMemset(comp, at + 3 * unit - 1, 0, 2));
  EXPECT_MENTIONS(megcoreGetLastError(), "not mapped");
}

TEST_F(VirtualMemory, ContentsMoveWithTheMemoryAndQueuedWorkKeepsItsMapping) {
  Physical first = create();
  Physical second = create();
  EXPECT_OK(megcoreMapMemory(first, at));
  const Gate gate(comp, Hold::kBriefly);
  EXPECT_OK(megcoreMemset(comp, at, 1, unit));
  EXPECT_OK(megcoreUnmapMemory(dev, at));
  EXPECT_EQ(ask(at).kind, megcorePointerUnmapped);
  EXPECT_OK(megcoreMapMemory(second, at));
  EXPECT_OK(megcoreMemset(comp, at, 2, unit));
  EXPECT_OK(megcoreUnmapMemory(dev, at));
  EXPECT_OK(megcoreMapMemory(second, at + 5 * unit));
  EXPECT_OK(megcoreMapMemory(first, at + 6 * unit));
  EXPECT_BYTES(download(comp, at + 6 * unit - 2, 4), (Bytes{2, 2, 1, 1}));
}

TEST_F(VirtualMemory, ReleasingNeverWaitsAndWorksInAHostFunction) {
  NEEDS_HOLDING(comp);
  EXPECT_OK(megcoreMapMemory(create(), at));
  EXPECT_OK(megcoreMapMemory(create(), at + unit));
  Physical last = takeLast();
  auto& inside = lasting(std::vector<megcoreStatus_t>(3, megcoreNotReady));
  Gate gate(comp, Hold::kUntilOpened);
  onHost(comp, [&, last] {
    inside[0] = megcoreMapMemory(last, at + 9 * unit);
    inside[1] = megcoreDestroyPhysicalMemory(last);
    inside[2] = megcoreUnmapMemory(dev, at + unit);
  });
  EXPECT_OK(megcoreDestroyPhysicalMemory(takeLast()));
  EXPECT_EQ(stats().liveBytes, 2 * unit);
  EXPECT_OK(megcoreUnmapMemory(dev, at));
  EXPECT_FALSE(gate.passed());
  EXPECT_EQ(stats().liveBytes, unit);
  EXPECT_EQ(stats().reservedBytes, 2 * unit);
  gate.open();
  EXPECT_OK(megcoreSynchronize(comp));
  EXPECT_EQ(inside[0], megcoreErrorNotPermitted);
  EXPECT_EQ(inside[1], megcoreSuccess);
  EXPECT_EQ(inside[2], megcoreSuccess);

  // Only if both have come back does this fit.
  EXPECT_OK(megcoreSetMemoryLimit(dev, 2 * unit));
  create(2);
  Physical refused = nullptr;
  EXPECT_STATUS(megcoreErrorMemoryAllocation,
                megcoreCreatePhysicalMemory(&refused, dev, unit, nullptr));
  EXPECT_OK(megcoreSetMemoryLimit(dev, 0));
}

TEST_F(VirtualMemory, ShareableMemoryMakesARing) {
  NEEDS(megcoreFeatureSharing);
  EXPECT_OK(megcoreMapMemory(create(1, megcoreMemoryShareable), at));
  EXPECT_OK(megcoreDestroyPhysicalMemory(takeLast()));
  Physical again = nullptr;
  size_t size = 0;
  EXPECT_OK(megcoreOpenPhysicalMemory(&again, dev, at + 77, &size));
  EXPECT_EQ(size, unit);
  EXPECT_OK(megcoreMapMemory(again, at + unit));
  EXPECT_OK(megcoreDestroyPhysicalMemory(again));
  upload(comp, at + unit - 2, {1, 2, 3, 4});
  EXPECT_BYTES(download(comp, at, 2), (Bytes{3, 4}));
  EXPECT_EQ(stats().liveBytes, unit);
}

TEST_F(VirtualMemory, AReadOnlyMappingRefusesWrites) {
  EXPECT_OK(megcoreMapMemory(create(), at));
  const Gate gate(comp, Hold::kBriefly);
  EXPECT_OK(megcoreMemset(comp, at, 3, 64));
  const megcoreStatus_t status = megcoreSetMemoryAccess(dev, at, megcoreAccessRead);
  if (status == megcoreErrorUnsupported) GTEST_SKIP() << megcoreGetLastError();
  EXPECT_OK(status);
  EXPECT_EQ(ask(at).access, megcoreAccessRead);
  EXPECT_STATUS(kInvalid, megcoreMemset(comp, at, 4, 64));
  EXPECT_STATUS(kInvalid, megcoreMemcpy(comp, at, at + 64, 64, megcoreMemcpyDefault));
  const megcoreRange_t range = {at, 64, megcoreAccessReadWrite};
  const auto idle = [](const megcoreKernelContext_t*) { return megcoreSuccess; };
  const megcoreKernel_t kernel = {sizeof kernel, idle, nullptr, 0, &range, 1};
  EXPECT_STATUS(kInvalid, megcoreLaunchKernel(comp, &kernel));
  EXPECT_MENTIONS(megcoreGetLastError(), "read-only");
  EXPECT_BYTES(download(comp, at, 64), Bytes(64, 3));
  EXPECT_OK(megcoreSetMemoryAccess(dev, at, megcoreAccessReadWrite));
  EXPECT_OK(megcoreMemset(comp, at, 5, 64));
  EXPECT_BYTES(download(comp, at, 64), Bytes(64, 5));
}

TEST_F(VirtualMemory, MisuseIsRefusedAndChangesNothing) {
  misusesMemoryOnPurpose();
  void* address = nullptr;
  Physical refused = nullptr;
  EXPECT_STATUS(kInvalid, megcoreReserveAddresses(dev, &address, unit + 1));
  EXPECT_STATUS(megcoreErrorMemoryAllocation, megcoreReserveAddresses(dev, &address, -unit));
  EXPECT_STATUS(megcoreErrorMemoryAllocation, megcoreReserveAddresses(dev, &address, 1ULL << 62));
  EXPECT_STATUS(kInvalid, megcoreCreatePhysicalMemory(&refused, dev, 0, nullptr));
  EXPECT_STATUS(kInvalid, megcoreCreatePhysicalMemory(&refused, dev, unit / 2, nullptr));
  EXPECT_STATUS(kInvalid, megcoreOpenPhysicalMemory(&refused, dev, at, nullptr));
  EXPECT_TRUE(address == nullptr && refused == nullptr);

  Physical small = create();
  Physical large = create(2);
  EXPECT_STATUS(kInvalid, megcoreMapMemory(large, at + 1));
  EXPECT_STATUS(kInvalid, megcoreMapMemory(large, at + 63 * unit));
  EXPECT_STATUS(kInvalid, megcoreMapMemory(large, &address));
  EXPECT_OK(megcoreMapMemory(large, at));
  upload(comp, at + unit, {9});
  EXPECT_STATUS(kInvalid, megcoreMapMemory(large, at + 8 * unit));
  EXPECT_STATUS(kInvalid, megcoreMapMemory(small, at + unit));
  EXPECT_STATUS(kInvalid, megcoreUnmapMemory(dev, at + unit));
  EXPECT_STATUS(kInvalid, megcoreUnmapMemory(openOtherBackend(), at));
  EXPECT_STATUS(kInvalid, megcoreSetMemoryAccess(dev, at, megcoreAccessWrite));
  EXPECT_STATUS(kInvalid, megcoreFree(dev, at + unit));
  EXPECT_OK(megcoreDestroyPhysicalMemory(takeLast()));
  EXPECT_STATUS(kInvalid, megcoreDestroyPhysicalMemory(large));
  EXPECT_STATUS(kInvalid, megcoreMapMemory(large, at + 8 * unit));
  EXPECT_BYTES(download(comp, at + unit, 1), Bytes{9});
}

}  // namespace
}  // namespace conformance
