// The slots that describe a device, and those that allocate. Every later test rests on these.
#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <thread>

#include "tests/conformance/slots/leaks.h"
#include "tests/conformance/slots/trials.h"

namespace conformance::slots {
namespace {

using SlotDevice = SlotFixture;
using SlotAllocate = SlotFixture;
constexpr auto kNoMemory = megcoreErrorMemoryAllocation;

// Live blocks by address, which must not meet.
class Blocks {
 public:
  void add(const void* start, size_t size) {
    const auto from = reinterpret_cast<uintptr_t>(start);
    const auto next = ends_.upper_bound(from);
    if (next != ends_.end() && next->second < from + size) {
      blame(triedSlot(), "gives memory that no live block has", "a range of its own",
            text("%p, inside or across the block at %#zx; %zu are live", start, next->second,
                 ends_.size()));
    }
    ends_[from + size] = from;
  }

 private:
  std::map<uintptr_t, uintptr_t> ends_;
};

void expectAligned(const void* address, size_t alignment) {
  if (address != nullptr && reinterpret_cast<uintptr_t>(address) % alignment == 0) return;
  blame(triedSlot(), "keeps the alignment that open reported",
        text("a multiple of %zu, and not null", alignment), text("%p", address));
}

size_t anyBlockSize(Rig& rig) {
  return roundUp(rig.random(1, size_t{1} << rig.random(3, 13)), rig.limits.copyGranularity);
}

// Leaves the rest of the suite room on a device whose blocks are large.
bool hasRoom(Rig& rig, size_t count) {
  if (count % 128 != 127) return true;
  const megcoreBackendProperties_t properties = rig.describe();
  return properties.freeBytes == 0 || properties.freeBytes > properties.totalBytes / 8;
}

TEST_F(SlotDevice, DescribesItselfWithinTheCallersStruct) {
  NEEDS_SLOT(describe);
  trying("describe", "a zeroed struct");
  struct {
    megcoreBackendProperties_t properties;
    size_t beyond[8];
  } guarded = {{sizeof guarded.properties}, {}};
  const megcoreBackendProperties_t& got = guarded.properties;
  MUST(rig, describe, &guarded.properties);
  if (std::any_of(guarded.beyond, std::end(guarded.beyond),
                  [](size_t word) { return word != 0; })) {
    blame("describe", "writes only the part of the struct that both sides know", "zeroes behind it",
          "other bytes");
  }
  if (got.totalBytes != 0 && got.freeBytes > got.totalBytes) {
    blame("describe", "has no more free than in all", text("at most %zu", got.totalBytes),
          text("%zu", got.freeBytes));
  }
}

TEST_F(SlotDevice, KnowsNothingOfAnUnknownTableOrSlot) {
  trying("extension", "\"no such table\"");
  if (rig.table.extension != nullptr && rig.table.extension("no such table") != nullptr) {
    blame("extension", "gives null for a name that it does not have", "null", "a table");
  }
  trying("lacks", "an offset behind the table");
  if (rig.table.lacks != nullptr && rig.table.lacks(rig.device, 2 * sizeof rig.table) != 0) {
    blame("lacks", "returns 0 for a slot that it does not know", "0", "another number");
  }
}

TEST_F(SlotDevice, IsIdleOnceOpen) {
  expectIdle();
}

TEST_F(SlotDevice, StaysCurrentOnceActivated) {
  NEEDS_SLOT(activate);
  std::thread([&] {
    attempt([&] {
      trying("activate", text("ordinal %d, on a new thread", rig.ordinal));
      MUST(rig, activate);
      const int current = rig.table.current != nullptr ? rig.table.current() : rig.ordinal;
      if (current != rig.ordinal) {
        blame("activate", "makes the device the one that `current` gives", text("%d", rig.ordinal),
              text("%d", current));
      }
    });
  }).join();
}

TEST_F(SlotAllocate, GivesThousandsOfAlignedBlocksOfTheirOwn) {
  // Made first, since the device may run out.
  areaFor(rig, Where::kDevice, 0, 1)->write(0, std::vector<uint8_t>(4 * kKiB).data(), 4 * kKiB);
  const bool isOpaque = rig.has(megcoreLimitOpaque);
  Blocks blocks;
  std::vector<Area> areas;
  for (size_t count = 0; count < 4500 && hasRoom(rig, count); ++count) {
    const size_t size = anyBlockSize(rig);
    void* allocation = nullptr;
    trying("allocate", text("size %zu, with %zu blocks live", size, count));
    if (!CALL(rig, allocate, size, &allocation).mayRunOut(kNoMemory)) break;
    if (!isOpaque) expectAligned(allocation, rig.limits.alignment);
    blocks.add(allocation, isOpaque ? 1 : size);
    rig.atEnd([=] { CALL(rig, free, allocation, size); });
    if (size >= 64)
      areas.emplace_back(rig, Where::kDevice, megcoreNativeMemory_t{allocation, 0}, size);
  }
  // Handles can differ, and still lead to the same memory.
  std::deque<Sheet> sheets;
  for (const Area& area : areas) {
    if (area.size >= area.unit()) sheets.emplace_back(rig, area, std::vector<Range>{{0, 1}});
  }
  for (Sheet& sheet : sheets)
    sheet.verify("each block", "keeps its bytes while others are written");
}

TEST_F(SlotAllocate, TakesAllOfALargeSize) {
  const size_t granule = rig.limits.copyGranularity;
  for (const size_t wanted : {64 * kKiB + 1, 2 * kGiB + 1, 4 * kGiB + 1}) {
    const size_t size = std::min(roundUp(wanted, granule), rig.limits.maxAllocation);
    void* allocation = nullptr;
    void* neighbour = nullptr;
    trying("allocate", text("size %zu", size));
    const size_t before = rig.has(megcoreLimitHostMemory) ? 0 : rig.describe().freeBytes;
    if (!CALL(rig, allocate, size, &allocation).mayRunOut(kNoMemory)) continue;
    rig.scoped([&] {
      rig.atEnd([=] { CALL(rig, free, allocation, size); });
      const size_t after = rig.describe().freeBytes;
      // A device that has memory only once it is touched takes nothing at all.
      if (size > kGiB && before > after && before - after < size / 1024 &&
          before - after == size % (4 * kGiB)) {
        blame("allocate", "takes the whole size", text("%zu bytes fewer free", size),
              text("%zu", before - after));
      }
      if (rig.has(megcoreLimitOpaque) || !CALL(rig, allocate, 2 * granule, &neighbour).ok()) return;
      rig.atEnd([=] { CALL(rig, free, neighbour, 2 * granule); });
      Blocks blocks;
      blocks.add(allocation, size);
      blocks.add(neighbour, 2 * granule);
    });
  }
}

TEST_F(SlotAllocate, ReportsExhaustionAndGoesOn) {
  const size_t total = rig.describe().totalBytes;
  for (const size_t wanted : {2 * total, size_t{1} << 50, rig.limits.maxAllocation}) {
    const size_t size = std::min(wanted, rig.limits.maxAllocation) / rig.limits.copyGranularity *
                        rig.limits.copyGranularity;
    void* allocation = nullptr;
    trying("allocate", text("size %zu, of %zu in all", size, total));
    if (size == 0 || !CALL(rig, allocate, size, &allocation).mayRunOut(kNoMemory)) continue;
    CALL(rig, free, allocation, size);
    if (size >= size_t{1} << 57)
      blame("allocate", "refuses more than any machine has", "megcoreErrorMemoryAllocation",
            "megcoreSuccess");
  }
  trying("allocate", "a small size, after exhaustion");
  if (Area::make(rig, Where::kDevice, 1) == nullptr)
    blame("allocate", "works again after exhaustion", "memory", "none");
}

TEST_F(SlotAllocate, FreeGivesTheMemoryBack) {
  const size_t total = rig.describe().totalBytes;
  for (const size_t wanted :
       {4 * kKiB, 100 * kKiB + 8, std::min(total != 0 ? total / 8 : SIZE_MAX, 64 * kMiB),
        4 * kGiB + 8}) {
    const size_t size =
        std::min(roundUp(wanted, rig.limits.copyGranularity), rig.limits.maxAllocation);
    const auto cycle = [&] {
      void* allocation = nullptr;
      return CALL(rig, allocate, size, &allocation).mayRunOut(kNoMemory) &&
             CALL(rig, free, allocation, size).ok();
    };
    expectToComeBack(rig, "free", size, cycle, wanted > kGiB ? 4 : kRounds);
  }
}

TEST_F(SlotAllocate, ReportsExhaustionOfPinnedMemory) {
  NEEDS_SLOT(allocateHost);
  const size_t size = size_t{1} << 60;
  if (size > rig.limits.maxAllocation) GTEST_SKIP() << "the runtime may take that size for misuse";
  void* address = nullptr;
  void* token = nullptr;
  trying("allocateHost", text("size %zu", size));
  if (!CALL(rig, allocateHost, size, &address, &token).mayRunOut(kNoMemory)) return;
  CALL(rig, freeHost, address, size, token);
  blame("allocateHost", "refuses more than any machine has", "megcoreErrorMemoryAllocation",
        "megcoreSuccess");
}

TEST_F(SlotAllocate, GivesPinnedBlocksThatTheHostCanUse) {
  NEEDS_SLOT(allocateHost);
  Blocks blocks;
  for (size_t count = 0; count < 1100; ++count) {
    const size_t size = count == 0 ? 16 * kMiB + 1 : anyBlockSize(rig);
    void* address = nullptr;
    void* token = nullptr;
    trying("allocateHost", text("size %zu, with %zu blocks live", size, count));
    if (!CALL(rig, allocateHost, size, &address, &token).mayRunOut(kNoMemory)) continue;
    expectAligned(address, 1);
    blocks.add(address, size);
    rig.atEnd([=] { CALL(rig, freeHost, address, size, token); });
    memset(address, 1, size);
  }
}

TEST_F(SlotAllocate, FreeHostGivesTheMemoryBack) {
  NEEDS_SLOT(allocateHost);
  for (const size_t size : {4 * kKiB, 300 * kKiB}) {
    expectToComeBack(rig, "freeHost", size, [&] {
      void* address = nullptr;
      void* token = nullptr;
      return CALL(rig, allocateHost, size, &address, &token).mayRunOut(kNoMemory) &&
             CALL(rig, freeHost, address, size, token).ok();
    });
  }
}

}  // namespace
}  // namespace conformance::slots
