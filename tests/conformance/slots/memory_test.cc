// What an address is, pages, mappings, options and registration.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <algorithm>

#include <cstring>

#include "tests/conformance/slots/edges.h"
#include "tests/conformance/slots/leaks.h"

namespace conformance::slots {
namespace {

using SlotAddress = SlotFixture;
using SlotPages = SlotFixture;
using SlotMapping = SlotFixture;
using SlotSpecial = SlotFixture;
constexpr auto kNoMemory = megcoreErrorMemoryAllocation;

// The kernel answers with an error where a store would crash.
bool hostCanWrite(uint8_t* byte) {
  const int zeroes = open("/dev/zero", O_RDONLY | O_CLOEXEC);
  const bool isWritten = syscall(SYS_read, zeroes, byte, 1) == 1;
  close(zeroes);
  return isWritten;
}

// Null if the addresses cannot be had.
void* reserve(Rig& rig, size_t size) {
  void* base = nullptr;
  trying("reserve", text("size %zu", size));
  if (!CALL(rig, reserve, size, &base).mayRunOut(kNoMemory)) return nullptr;
  rig.atEnd([=, &rig] { CALL(rig, unreserve, base, size); });
  return base;
}

// Both ends of some pages.
struct Pages {
  Pages(Rig& rig, megcoreNativeMemory_t start, size_t size)
      : area(rig, Where::kDevice, start, size), sheet(rig, area, {{0, 64}, {size - 64, 64}}) {}

  Area area;
  Sheet sheet;
};

// Only once the pages are known to be there can `copy` be blamed.
void expectUsable(Rig& rig, megcoreNativeMemory_t start, size_t size) {
  const size_t unit = std::max<size_t>(rig.limits.copyGranularity, 64);
  uint8_t* host =
      areaFor(rig, rig.has(megcoreLimitPinnedOnly) ? Where::kPinned : Where::kPageable, 0, unit)
          ->address();
  for (const size_t offset : {size_t{0}, size - unit}) {
    const megcoreBackendCopy_t copy = {
        {host, 0}, {start.allocation, start.offset + offset}, unit, megcoreMemcpyDeviceToHost};
    const Result result = CALL(rig, copy, &copy, Rig::parallel());
    if (!result.ok())
      blame(triedSlot(), "leaves memory behind each page that should have some",
            text("a copy at offset %zu to work", start.offset + offset), result.describe());
  }
}

TEST_F(SlotAddress, IdentifyAndLocateKnowTheDevicesMemoryFromTheHosts) {
  if (rig.table.identify == nullptr && rig.table.locate == nullptr)
    GTEST_SKIP() << "the device has neither slot";
  if (rig.has(megcoreLimitHostMemory)) GTEST_SKIP() << "the two are the same";
  const Area& own = *areaFor(rig, Where::kDevice, 0, 1);
  const Area& hosts = *areaFor(rig, Where::kPageable, 0, 1);
  for (const Area* area : {&own, &hosts}) {
    for (const size_t offset : {size_t{0}, size_t{1}, area->size - 1}) {
      const std::string where =
          text("byte %zu of %s memory", offset, area == &own ? "device" : "pageable");
      int onDevice = -1;
      megcoreBackendPointer_t found = {sizeof found, megcorePointerPageable, -1};
      trying("identify", where);
      if (rig.table.identify != nullptr &&
          (MUST(rig, identify, area->address() + offset, &onDevice),
           (onDevice != 0) != (area == &own))) {
        blame("identify", "says whether the address is on the device", area == &own ? "yes" : "no",
              text("%d", onDevice));
      }
      if (rig.table.locate == nullptr) continue;
      trying("locate", where);
      MUST(rig, locate, area->address() + offset, &found);
      if ((found.kind == megcorePointerDevice) != (area == &own) ||
          (area == &own && found.ordinal != rig.ordinal && found.ordinal != -1)) {
        blame("locate", "gives the kind and the device",
              area == &own ? text("device memory of %d", rig.ordinal) : "not device memory",
              text("kind %d, ordinal %d", found.kind, found.ordinal));
      }
    }
  }
}

TEST_F(SlotAddress, ResolveGivesAKernelTheVeryBytes) {
  NEEDS_SLOT(resolve);
  if (rig.table.enter != nullptr) GTEST_SKIP() << "kernels do not run on the host";
  const Area& area = *areaFor(rig, Where::kDevice, 0, 1);
  for (int round = 0; round < kRounds; ++round) {
    const Range range = {rig.random(0, area.size - 300), rig.random(8, 300)};
    trying("resolve", text("offset %zu, size %zu", range.offset, range.size));
    Sheet sheet(rig, area, {range});
    const void* address = rig.table.resolve(rig.device, area.at(range.offset), range.size);
    if (address == nullptr) GTEST_SKIP() << "kernels get no address";
    if (memcmp(address, sheet.at(range.offset), range.size) == 0) continue;
    sheet.verifyUnchanged("the range");
    blame("resolve", "gives the address of that memory", "its bytes", "others");
  }
}

TEST_F(SlotPages, ComeBack) {
  NEEDS_SLOT(reserve);
  const size_t page = rig.limits.pageSize;
  expectToComeBack(rig, "unreserve", 8 * page, [&] {
    void* base = nullptr;
    return CALL(rig, reserve, 8 * page, &base).mayRunOut(kNoMemory) &&
           CALL(rig, unreserve, base, 8 * page).ok();
  });
  // Each cycle has a page of its own, since one that was never given back could be used again.
  constexpr size_t kCount = 3100;
  const size_t touched = std::min(page, 64 * kKiB);
  const std::vector<uint8_t> ones(touched, 1);
  void* base = reserve(rig, kCount * page);
  if (base == nullptr) return;
  trying("commit", "one page");
  if (!CALL(rig, commit, {base, 0}, page).mayRunOut(kNoMemory)) return;
  rig.scoped([&] {
    rig.atEnd([=] { CALL(rig, decommit, {base, 0}, page); });
    expectUsable(rig, {base, 0}, page);
  });
  size_t next = 1;
  expectToComeBack(rig, "decommit", touched, [&] {
    const megcoreNativeMemory_t pages = {base, next++ % kCount * page};
    if (!CALL(rig, commit, pages, page).mayRunOut(kNoMemory)) return false;
    Area(rig, Where::kDevice, pages, page).write(0, ones.data(), touched);
    return CALL(rig, decommit, pages, page).ok();
  });
}

TEST_F(SlotPages, AreCommittedAndDecommittedInAnyRuns) {
  NEEDS_SLOT(reserve);
  constexpr size_t kCount = 12;
  const size_t page = rig.limits.pageSize;
  void* base = reserve(rig, kCount * page);
  if (base == nullptr) GTEST_SKIP() << "no addresses";
  const auto pages = std::make_shared<std::vector<std::unique_ptr<Pages>>>(kCount);
  // The end of what goes back together with each page that starts such a run.
  const auto ends = std::make_shared<std::vector<size_t>>(kCount);
  const bool goWhole = rig.has(megcoreLimitWholeCommits);
  rig.atEnd([=] {
    for (size_t index = 0; index < kCount; ++index) {
      const size_t end = (*ends)[index];
      if (end != 0) CALL(rig, decommit, {base, index * page}, (end - index) * page);
    }
  });
  for (int round = 0; round < kRounds / 2; ++round) {
    size_t first = rig.random(0, kCount - 1);
    const bool commits = (*pages)[first] == nullptr;
    size_t end = first + 1;
    while (end < kCount && ((*pages)[end] == nullptr) == commits && rig.random(0, 2) != 0) ++end;
    if (goWhole && !commits) {
      while ((*ends)[first] == 0) --first;
      end = (*ends)[first];
    }
    const megcoreNativeMemory_t run = {base, first * page};
    trying(commits ? "commit" : "decommit",
           text("pages %zu to %zu of %zu", first, end - 1, kCount));
    if (commits && !CALL(rig, commit, run, (end - first) * page).mayRunOut(kNoMemory)) continue;
    if (!commits) CALL(rig, decommit, run, (end - first) * page);
    for (size_t index = first; index < end; ++index) {
      (*ends)[index] = !commits ? 0 : !goWhole ? index + 1 : index == first ? end : 0;
      if (commits) expectUsable(rig, {base, index * page}, page);
      (*pages)[index] =
          commits ? std::make_unique<Pages>(rig, megcoreNativeMemory_t{base, index * page}, page)
                  : nullptr;
    }
    for (const auto& each : *pages) {
      if (each == nullptr) continue;
      expectUsable(rig, each->area.at(0), page);
      each->sheet.verify("each committed page", "keeps its bytes");
    }
  }
}

TEST_F(SlotPages, LiePast32Bits) {
  NEEDS_SLOT(reserve);
  const size_t page = rig.limits.pageSize;
  const size_t far = roundUp(4 * kGiB, page);
  void* base = reserve(rig, far + page);
  if (base == nullptr) GTEST_SKIP() << "no addresses";
  const auto commit = [&](size_t offset) {
    trying("commit", text("a page at offset %zu", offset));
    if (!CALL(rig, commit, {base, offset}, page).mayRunOut(kNoMemory)) return false;
    rig.atEnd([=] {
      trying("decommit", text("a page at offset %zu", offset));
      CALL(rig, decommit, {base, offset}, page);
    });
    expectUsable(rig, {base, offset}, page);
    return true;
  };
  if (!commit(0) || isBlamed("copy")) return;
  Pages first(rig, {base, 0}, page);
  rig.scoped([&] {
    if (!commit(far)) return;
    const Pages second(rig, {base, far}, page);
    first.sheet.verify("each committed page", "keeps its bytes");
  });
  expectUsable(rig, {base, 0}, page);
  first.sheet.verify("each committed page", "keeps its bytes");
}

TEST_F(SlotPages, ACommitThatFailsKeepsNothing) {
  NEEDS_SLOT(reserve);
  const megcoreBackendProperties_t before = rig.describe();
  if (before.totalBytes == 0 || rig.has(megcoreLimitHostMemory))
    GTEST_SKIP() << "the device has no size of its own";
  const size_t size = roundUp(before.totalBytes + 1, rig.limits.pageSize);
  void* base = reserve(rig, size);
  if (base == nullptr) GTEST_SKIP() << "no addresses";
  trying("commit", text("size %zu, of %zu in all", size, before.totalBytes));
  if (CALL(rig, commit, {base, 0}, size).mayRunOut(kNoMemory)) {
    CALL(rig, decommit, {base, 0}, size);
    return;
  }
  // The runtime may keep some for its own tables.
  if (eventually([&] { return rig.describe().freeBytes + 32 * kMiB > before.freeBytes; })) return;
  blame("commit", "is all or nothing", text("%zu bytes free, as before", before.freeBytes),
        text("%zu", rig.describe().freeBytes));
}

// Null if the device has no room.
void* createPhysical(Rig& rig, size_t size, bool isShareable) {
  const megcoreMemoryOptions_t options = {sizeof options,
                                          isShareable ? unsigned{megcoreMemoryShareable} : 0};
  void* physical = nullptr;
  trying("createPhysical", text("size %zu%s", size, isShareable ? ", shareable" : ""));
  if (!CALL(rig, createPhysical, size, &options, &physical).mayRunOut(kNoMemory)) return nullptr;
  rig.atEnd([=, &rig] { CALL(rig, destroyPhysical, physical, size); });
  return physical;
}

void map(Rig& rig, megcoreNativeMemory_t pages, size_t size, void* physical) {
  trying("map", text("size %zu at offset %zu", size, pages.offset));
  MUST(rig, map, pages, size, physical);
  rig.atEnd([=, &rig] { CALL(rig, unmap, pages, size, physical); });
  expectUsable(rig, pages, size);
}

void expectEnds(Rig& rig, megcoreNativeMemory_t pages, size_t size, Sheet& written,
                const char* rule) {
  const Area area(rig, Where::kDevice, pages, size);
  std::vector<uint8_t> got(area.unit());
  for (const size_t offset : {size_t{0}, size - got.size()}) {
    area.read(offset, got.data(), got.size());
    if (memcmp(got.data(), written.at(offset), got.size()) != 0 && !isBlamed("copy"))
      blame(triedSlot(), rule, text("the bytes written at offset %zu", offset), "others");
  }
}

TEST_F(SlotMapping, MemoryKeepsItsContentsWhereverItIsMapped) {
  NEEDS_SLOT(map);
  const size_t page = rig.limits.pageSize;
  void* base = reserve(rig, 8 * page);
  for (int round = 0; base != nullptr && round < kRounds / 4; ++round) {
    rig.scoped([&] {
      const size_t size = rig.random(1, 2) * page;
      const bool isShareable = rig.table.exportPhysical != nullptr && round % 2 != 0;
      const megcoreNativeMemory_t first = {base, rig.random(0, 2) * page},
                                  second = {base, rig.random(4, 6) * page};
      void* physical = createPhysical(rig, size, isShareable);
      if (physical == nullptr) return;
      std::unique_ptr<Pages> written;
      rig.scoped([&] {
        map(rig, first, size, physical);
        written = std::make_unique<Pages>(rig, first, size);
        if (!isShareable) return;
        map(rig, second, size, physical);
        expectEnds(rig, second, size, written->sheet, "shows the same bytes in each mapping");
      });
      map(rig, second, size, physical);
      expectEnds(rig, second, size, written->sheet,
                 "shows the bytes that the memory had when it was unmapped");
    });
  }
}

TEST_F(SlotMapping, ProtectChangesTheAccessAndNoByte) {
  NEEDS_SLOT(map);
  const size_t size = 2 * rig.limits.pageSize;
  const megcoreNativeMemory_t pages = {reserve(rig, size), 0};
  void* physical = createPhysical(rig, size, false);
  if (pages.allocation == nullptr || physical == nullptr) GTEST_SKIP() << "no memory";
  map(rig, pages, size, physical);
  Pages written(rig, pages, size);
  for (const int writable : {0, 1}) {
    trying("protect", text("size %zu, writable %d", size, writable));
    if (!CALL(rig, protect, pages, size, writable).mayDecline()) return;
    expectUsable(rig, pages, size);
    written.sheet.verifyUnchanged("the mapping");
    if (rig.table.platform == megcorePlatformCPU &&
        hostCanWrite(written.area.address() + size - 1) != (writable != 0)) {
      blame("protect", "sets the access of the whole mapping",
            writable != 0 ? "writable" : "read-only", "the other");
    }
  }
  written.sheet.store();
}

TEST_F(SlotMapping, ComesBack) {
  NEEDS_SLOT(map);
  const size_t page = rig.limits.pageSize;
  expectToComeBack(rig, "destroyPhysical", page, [&] {
    void* physical = nullptr;
    rig.scoped([&] { physical = createPhysical(rig, page, false); });
    return physical != nullptr;
  });
}

TEST_F(SlotMapping, ShareableMemoryIsExportedAgainAndAgain) {
  NEEDS_SLOT(exportPhysical);
  void* physical = createPhysical(rig, rig.limits.pageSize, true);
  for (int round = 0; physical != nullptr && round < 64; ++round) {
    megcoreBackendShare_t share = {-1, 0};
    trying("exportPhysical", text("for time %d; each descriptor is closed", round + 1));
    if (!CALL(rig, exportPhysical, physical, rig.limits.processId, &share).mayDecline()) return;
    if (share.descriptor >= 0 && close(share.descriptor) != 0) {
      blame("exportPhysical", "gives a descriptor that is the core's to close", "an open one",
            text("%d, which is not", share.descriptor));
    }
  }
}

TEST_F(SlotSpecial, AllocateWithTakesEachOptionThatTheLimitsList) {
  NEEDS_SLOT(allocateWith);
  std::vector<megcoreMemoryOptions_t> all;
  for (const unsigned flag :
       {megcoreMemoryCached, megcoreMemoryPeerVisible, megcoreMemoryManaged}) {
    if (rig.limits.memoryFlags & flag) all.push_back({sizeof all[0], flag});
  }
  for (size_t page = 1; page <= 64 * kMiB; page *= 2) {
    if (rig.limits.memoryPageSizes & page) all.push_back({sizeof all[0], 0, page});
  }
  for (const megcoreMemoryOptions_t& options : all) {
    const size_t size = std::max(options.pageSize, 64 * kKiB);
    void* allocation = nullptr;
    trying("allocateWith",
           text("size %zu, flags %#x, page size %zu", size, options.flags, options.pageSize));
    if (!CALL(rig, allocateWith, size, &options, &allocation).mayRunOut(kNoMemory)) continue;
    rig.atEnd([=] { CALL(rig, free, allocation, size); });
    if (reinterpret_cast<uintptr_t>(allocation) % rig.limits.alignment != 0) {
      blame("allocateWith", "keeps the alignment that open reported",
            text("a multiple of %zu", rig.limits.alignment), text("%p", allocation));
    }
    expectUsable(rig, {allocation, 0}, size);
    Pages(rig, {allocation, 0}, size).sheet.verify("the memory", "keeps its bytes");
  }
}

TEST_F(SlotSpecial, RegisteredMemoryServesAsPinnedAndKeepsItsBytes) {
  NEEDS_SLOT(registerHost);
  const Area& own = *areaFor(rig, Where::kDevice, 0, 1);
  const Area& pageable = *areaFor(rig, Where::kPageable, 0, 1);
  const Area& pinned = *areaFor(rig, Where::kPinned, 0, 1);
  const size_t unit =
      std::max({rig.limits.queuedAlignment, rig.limits.copyGranularity, size_t{64}});
  for (int round = 0; round < 64; ++round) {
    const Area& whole = round % 8 == 7 ? pinned : pageable;
    const size_t size = unit * rig.random(1, 32 * kKiB / unit + 1);
    const size_t offset = round % 2 != 0 ? whole.size - size : unit * rig.random(0, 20);
    const Area part(rig, Where::kPinned, {whole.address() + offset, 0}, size);
    const std::string arguments = text("%zu bytes at offset %zu of %s memory", size, offset,
                                       &whole == &pinned ? "pinned" : "pageable");
    Sheet sheet(rig, whole, {{offset, size}});
    void* deviceAddress = nullptr;
    void* token = nullptr;
    trying("registerHost", arguments);
    if (!CALL(rig, registerHost, part.address(), size, 0, &deviceAddress, &token).mayDecline())
      continue;
    rig.scoped([&] {
      rig.atEnd([=] {
        trying("unregisterHost", arguments), CALL(rig, unregisterHost, part.address(), size, token);
      });
      sheet.verifyUnchanged("the memory");
      for (const Way way : waysOf(rig, true)) {
        if (way.kind == megcoreMemcpyHostToDevice) tryCopyBetween(rig, way, own, part);
        if (way.kind == megcoreMemcpyDeviceToHost) tryCopyBetween(rig, way, part, own);
      }
      sheet.store();
    });
    sheet.verifyUnchanged("the memory");
  }
}

}  // namespace
}  // namespace conformance::slots
