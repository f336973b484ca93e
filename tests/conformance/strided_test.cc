// Strided copies, plans and batches, against a plain loop, with every other byte checked too.
#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/conformance/fixture.h"
#include "tests/conformance/layouts.h"

namespace conformance {
namespace {

using layouts::Layout;

SUITE_ON_EACH_KIND(Strided);
SUITE_ON_EACH_KIND(Batch);
using StridedAsync = Fixture;

constexpr auto kInvalid = megcoreErrorInvalidArgument;
constexpr auto kAcross = megcoreMemcpyDeviceToDevice;

// Memory of one sort, with the handle that reads and writes it flat.
struct Buffer {
  const char* name;
  uint8_t* at;
  Comp owner;
  bool onDevice;

  void write(const Bytes& content) const {
    if (onDevice) return Fixture::upload(owner, at, content);
    memcpy(at, content.data(), content.size());
  }
  Bytes read(size_t size) const {
    return onDevice ? Fixture::download(owner, at, size) : bytesAt(at, size);
  }
};

// The first is the device's.
std::vector<Buffer> oneOfEachSort(Fixture& test, size_t size) {
  Dev other = test.openOtherBackend();
  return {{"device", test.deviceMemory(size), test.comp, true},
          {"pinned", test.pinnedMemory(Bytes(size)), test.comp, false},
          {"pageable", test.lasting(Bytes(size)).data(), test.comp, false},
          {"another backend", test.deviceMemory(size, other),
           test.newHandle(HandleKind::kAsync, other), true}};
}

megcoreMemcpyKind_t kindOf(const Buffer& dst, const Buffer& src) {
  if (dst.onDevice) return src.onDevice ? kAcross : megcoreMemcpyHostToDevice;
  return src.onDevice ? megcoreMemcpyDeviceToHost : megcoreMemcpyHostToHost;
}

// What the two buffers hold before a copy, and the destination after it.
struct Contents {
  Bytes src;
  Bytes before;
  Bytes after;

  Contents(const Layout& layout, uint32_t seed)
      : src(noise(layout.srcBytes, seed)), before(noise(layout.dstBytes, ~seed)), after(before) {
    layout.copyNaively(after.data(), src.data());
  }
};

bool copiesRightly(Comp comp, const Layout& layout, const Contents& contents, const Buffer& dst,
                   const Buffer& src, bool inferred) {
  SCOPED_TRACE(layout.describe() + "; to " + dst.name + " from " + src.name);
  src.write(contents.src);
  dst.write(contents.before);
  const megcoreStridedCopy_t copy =
      layout.between(dst.at, src.at, inferred ? megcoreMemcpyDefault : kindOf(dst, src));
  return EXPECT_OK(megcoreCopyStrided(comp, &copy)) && EXPECT_OK(megcoreSynchronize(comp)) &&
         EXPECT_BYTES(dst.read(layout.dstBytes), contents.after);
}

// Within the device, and both ways between it and pinned memory.
void checkOnDevice(Fixture& test, std::initializer_list<Layout> cases) {
  size_t size = 0;
  for (const Layout& layout : cases) size = std::max({size, layout.dstBytes, layout.srcBytes});
  if (!test.hasRoomFor(2 * size)) GTEST_SKIP() << "the device is too small";
  const Buffer first = {"device", test.deviceMemory(size), test.comp, true};
  const Buffer second = {"device", test.deviceMemory(size), test.comp, true};
  const Buffer pinned = {"pinned", test.pinnedMemory(Bytes(size)), test.comp, false};
  for (const Layout& layout : cases) {
    const Contents contents(layout, 1);
    copiesRightly(test.comp, layout, contents, first, pinned, false);
    copiesRightly(test.comp, layout, contents, pinned, first, false);
    copiesRightly(test.comp, layout, contents, second, first, false);
  }
}

TEST_P(Strided, MatchesAPlainLoopInEveryDirection) {
  covers(megcoreFeatureStridedCopies);
  const std::vector<Buffer> dsts = oneOfEachSort(*this, layouts::kRandomBytes);
  const std::vector<Buffer> srcs = oneOfEachSort(*this, layouts::kRandomBytes);
  for (uint32_t round = 0; round < (settings().quick ? 96U : 960U); ++round) {
    const uint32_t seed = settings().seed * 1000 + round;
    const Layout layout = layouts::random(seed);
    // Two rounds in three have the device on at least one side, whatever else.
    layouts::Dice dice(seed);
    const Buffer& dst = dsts[round % 3 == 0 ? 0 : dice.below(dsts.size())];
    const Buffer& src = srcs[round % 3 == 1 ? 0 : dice.below(srcs.size())];
    // Not every runtime can tell where pageable memory lies.
    const bool inferred = round % 2 == 0 && &dst != &dsts[2] && &src != &srcs[2];
    if (!copiesRightly(comp, layout, Contents(layout, seed), dst, src, inferred)) break;
  }
}

TEST_F(StridedAsync, TransposesWithEveryUnitAndRaggedTiles) {
  covers(megcoreFeatureStridedCopies);
  for (const ptrdiff_t size : {1, 2, 4, 8, 16}) {
    checkOnDevice(*this,
                  {layouts::make(static_cast<size_t>(size), {{2, size * 37 * 33, size * 37 * 35},
                                                             {37, size * 33, size},
                                                             {33, size, size * 37}})});
  }
  // A backend whose kernels do not build says so, and the core would hide it by taking another
  // path.
  EXPECT_EQ(testLog().find("strided kernels"), std::string::npos) << testLog();
}

TEST_F(StridedAsync, SpansSeveralStagingBuffers) {
  covers(megcoreFeatureStridedCopies);
  checkOnDevice(*this, {layouts::make(1000, {{1201, 1024, -1100}}),
                        layouts::make(512, {{47, 512L * 51, 512}, {51, 512, 512L * 47}}),
                        layouts::make(kMiB + 4, {{2, kMiB + 12, 0}})});
}

TEST_F(StridedAsync, GathersManyThinRows) {
  covers(megcoreFeatureStridedCopies);
  const size_t rows = settings().quick ? 20000 : 1000000;
  checkOnDevice(*this, {layouts::make(1, {{rows, 1, 3}}), layouts::make(1, {{5000, 3, 1}})});
}

// Ten dimensions: videos, 2 of time, channels, 3 of height and 3 of width, cut into patches.
Layout patches() {
  return layouts::permuted(2, {2, 2, 2, 3, 2, 2, 3, 3, 2, 5}, {0, 1, 4, 7, 5, 8, 3, 2, 6, 9});
}

// All but every sixth of the most axes have one element, and any stride will do for those.
Layout mostlyOnes() {
  std::vector<size_t> shape(MEGCORE_MAX_TENSOR_RANK, 1);
  for (size_t i = 3; i < shape.size(); i += 6) shape[i] = 2;
  std::vector<layouts::Axis> axes = layouts::reversed(3, shape).axes;
  axes[0] = {1, 0, PTRDIFF_MAX};
  axes[1] = {1, PTRDIFF_MIN, 0};
  return layouts::make(3, axes);
}

TEST_P(Strided, TakesDeepTensorsInEveryDirection) {
  covers(megcoreFeatureStridedCopies);
  const std::vector<Buffer> dsts = oneOfEachSort(*this, layouts::kRandomBytes);
  const std::vector<Buffer> srcs = oneOfEachSort(*this, layouts::kRandomBytes);
  for (const Layout& layout : {patches(), mostlyOnes()}) {
    const Contents contents(layout, 1);
    for (const Buffer& dst : dsts) {
      for (const Buffer& src : srcs) copiesRightly(comp, layout, contents, dst, src, false);
    }
  }
}

TEST_F(StridedAsync, ReversesTwentyAxes) {
  covers(megcoreFeatureStridedCopies);
  checkOnDevice(*this, {layouts::reversed(1, std::vector<size_t>(settings().quick ? 15 : 20, 2))});
  // Ten pairs, each of which merges into one axis.
  std::vector<size_t> order(20);
  for (size_t i = 0; i < order.size(); ++i) order[i] = (order.size() - 1 - i) ^ 1;
  checkOnDevice(*this, {layouts::permuted(1, std::vector<size_t>(order.size(), 2), order)});
}

TEST_P(Strided, TheAxesMayBeGoneOnReturn) {
  covers(megcoreFeatureStridedCopies);
  const Contents contents(patches(), 1);
  const uint8_t* src = deviceMemory(contents.src);
  uint8_t* const dsts[] = {deviceMemory(contents.before), deviceMemory(contents.before)};
  Layout layout = patches();
  const megcoreStridedCopy_t copy = layout.between(dsts[0], src);
  megcoreCopyPlan_t plan = nullptr;
  megcoreCopyPlanInfo_t planned = {sizeof planned};
  EXPECT_OK(megcorePlanCopy(dev, &copy, &plan, &planned));
  EXPECT_EQ(planned.sizeInBytes, layout.dstBytes - 2 * layouts::kGuardBytes);
  const Gate gate(comp, Hold::kBriefly);
  EXPECT_OK(megcoreCopyStrided(comp, &copy));
  std::fill(layout.axes.begin(), layout.axes.end(), layouts::Axis{1, 0, 0});
  EXPECT_OK(megcoreCopyPlanned(comp, plan, dsts[1] + layout.dstOffset, copy.src));
  EXPECT_OK(megcoreDestroyCopyPlan(plan));
  for (uint8_t* dst : dsts) EXPECT_BYTES(download(comp, dst, layout.dstBytes), contents.after);
}

TEST_P(Strided, ReadsNoAxesFromAStructThatEndsBeforeThem) {
  covers(megcoreFeatureStridedCopies);
  const Layout layout = layouts::reversed(4, std::vector<size_t>(MEGCORE_MAX_COPY_RANK, 2));
  const Contents contents(layout, 1);
  uint8_t* dst = deviceMemory(contents.before);
  megcoreStridedCopy_t copy = layout.between(dst, deviceMemory(contents.src));
  const std::vector<layouts::Axis> decoys(MEGCORE_MAX_TENSOR_RANK, {1, 0, 0});
  copy.structSize = offsetof(megcoreStridedCopy_t, axes);
  copy.axes = decoys.data();
  megcoreCopyPlanInfo_t planned = {sizeof planned};
  EXPECT_OK(megcorePlanCopy(dev, &copy, nullptr, &planned));
  EXPECT_EQ(planned.sizeInBytes, 4U << MEGCORE_MAX_COPY_RANK);
  EXPECT_OK(megcoreCopyStrided(comp, &copy));
  EXPECT_BYTES(download(comp, dst, layout.dstBytes), contents.after);
  ++copy.rank;
  EXPECT_STATUS(kInvalid, megcoreCopyStrided(comp, &copy));
}

TEST_P(Strided, CopiesBetweenInterleavedColumnsOfOneArray) {
  covers(megcoreFeatureStridedCopies);
  constexpr size_t kRows = 300;
  Bytes expected = noise(kRows * 24, 1);
  uint8_t* array = deviceMemory(expected);
  const megcoreStridedCopy_t copy = {sizeof copy, array + 8, array + 16, kAcross, 8,
                                     1,           {kRows},   {24},       {24}};
  EXPECT_OK(megcoreCopyStrided(comp, &copy));
  for (size_t row = 0; row < kRows; ++row)
    memcpy(&expected[row * 24 + 8], &expected[row * 24 + 16], 8);
  EXPECT_BYTES(download(comp, array, expected.size()), expected);
}

TEST_P(Strided, WithNothingToDoSucceeds) {
  covers(megcoreFeatureStridedCopies);
  const megcoreStridedCopy_t noRows = {sizeof noRows, nullptr, nullptr, kAcross, 4, 2,
                                       {SIZE_MAX, 0}, {0, 4},  {64, 4}};
  EXPECT_OK(megcoreCopyStrided(comp, &noRows));
  std::vector<layouts::Axis> axes(MEGCORE_MAX_TENSOR_RANK, {SIZE_MAX, 4, 4});
  axes.back().size = 0;
  megcoreStridedCopy_t deep = noRows;
  deep.rank = axes.size();
  deep.axes = axes.data();
  EXPECT_OK(megcoreCopyStrided(comp, &deep));
  const Bytes content = noise(256, 1);
  uint8_t* array = deviceMemory(content);
  const megcoreStridedCopy_t ontoItself = {
      sizeof ontoItself, array, array, kAcross, 4, 1, {16}, {16}, {16}};
  EXPECT_OK(megcoreCopyStrided(comp, &ontoItself));
  EXPECT_BYTES(download(comp, array, content.size()), content);
}

TEST_P(Strided, RefusesBadCopiesBeforeAnyWrite) {
  misusesMemoryOnPurpose();
  covers(megcoreFeatureStridedCopies);
  const Bytes content = noise(4096, 1);
  uint8_t* dst = deviceMemory(content);
  uint8_t* src = deviceMemory(noise(4096, 2));
  const megcoreStridedCopy_t good = {sizeof good, dst,    src,     kAcross, 4,
                                     2,           {8, 8}, {64, 4}, {4, 64}};
  const auto refuses = [&](const char* reason, const auto& spoil) {
    megcoreStridedCopy_t copy = good;
    spoil(copy);
    EXPECT_STATUS(kInvalid, megcoreCopyStrided(comp, &copy));
    EXPECT_MENTIONS(megcoreGetLastError(), reason);
    EXPECT_STATUS(kInvalid, megcorePlanCopy(dev, &copy, nullptr, nullptr));
    EXPECT_MENTIONS(megcoreGetLastError(), reason);
  };
  refuses("structSize", [](auto& copy) { copy.structSize = 0; });
  refuses("`rank`", [](auto& copy) { copy.rank = MEGCORE_MAX_COPY_RANK + 1; });
  refuses("`elementSize`", [](auto& copy) { copy.elementSize = 0; });
  refuses("`kind`", [](auto& copy) { copy.kind = megcoreMemcpyForce32Bit; });
  refuses("`dst` is null", [](auto& copy) { copy.dst = nullptr; });
  refuses("`src` is null", [](auto& copy) { copy.src = nullptr; });
  refuses("overflow", [](auto& copy) { copy.shape[0] = SIZE_MAX / 8; });
  refuses("overflow", [](auto& copy) { copy.dstStrides[0] = PTRDIFF_MAX / 4; });
  refuses("overflow", [](auto& copy) { copy.srcStrides[0] = PTRDIFF_MIN; });
  refuses("overflow", [](auto& copy) { copy.srcStrides[0] = PTRDIFF_MIN / 8; });
  refuses("overlaps itself", [](auto& copy) { copy.dstStrides[0] = 0; });
  refuses("overlaps itself",
          [](auto& copy) { copy.dstStrides[0] = 31; });  // a width above the pitch
  refuses("overlaps the source", [](auto& copy) { copy.src = copy.dst; });
  // Nine good axes, and then copies of `last`.
  std::vector<layouts::Axis> axes;
  const auto refusesDeep = [&](const char* reason, size_t rank, layouts::Axis last) {
    axes = layouts::reversed(4, std::vector<size_t>(9, 2)).axes;
    axes.resize(rank, last);
    refuses(reason, [&](auto& copy) { copy.rank = rank, copy.axes = axes.data(); });
  };
  refusesDeep("`rank`", MEGCORE_MAX_TENSOR_RANK + 1, {1, 0, 0});
  refusesDeep("overflow", MEGCORE_MAX_TENSOR_RANK, {3, 0, 0});
  refusesDeep("overflow", 10, {3, 2048, PTRDIFF_MAX});
  refusesDeep("overlaps itself", 10, {2, 2047, 0});
  refusesDeep("overlaps itself", 30, {2, 4, 0});
  axes = layouts::reversed(4, std::vector<size_t>(10, 2)).axes;
  refuses("overlaps the source",
          [&](auto& copy) { copy.src = copy.dst, copy.rank = 10, copy.axes = axes.data(); });
  if (infoOf(comp).kind != megcoreComputingInline) {
    refuses("past its allocation", [](auto& copy) { copy.dstStrides[0] = 1024; });
    refusesDeep("past its allocation", 10, {2, 2049, 0});
  }
  if (!isHostMemory(comp, dst)) {
    refuses("`kind`", [](auto& copy) { copy.kind = megcoreMemcpyHostToDevice; });
  }
  EXPECT_STATUS(kInvalid, megcoreCopyStrided(comp, nullptr));
  EXPECT_BYTES(download(comp, dst, content.size()), content);
}

TEST_P(Strided, APlanQueuesNothingAndServesNewAddresses) {
  covers(megcoreFeatureStridedCopies);
  const Layout layout = layouts::make(4, {{5, 256, -4}, {3, 64, 320}, {16, 4, 20}});
  const Contents contents(layout, 1);
  uint8_t* src = deviceMemory(contents.src);
  uint8_t* const dsts[] = {deviceMemory(contents.before), deviceMemory(contents.before),
                           pinnedMemory(contents.before)};
  const megcoreStridedCopy_t copy = layout.between(dsts[0], src);
  megcoreCopyPlan_t plan = nullptr;
  megcoreCopyPlanInfo_t planned = {sizeof planned};
  EXPECT_OK(megcorePlanCopy(dev, &copy, &plan, &planned));
  EXPECT_EQ(planned.sizeInBytes, 4U * 5 * 3 * 16);
  EXPECT_EQ(planned.runBytes, 4U);
  EXPECT_EQ(planned.rank, 2U);
  EXPECT_GT(planned.path, megcoreCopyPathFlat);
  EXPECT_BYTES(download(comp, dsts[0], layout.dstBytes), contents.before);

  EXPECT_STATUS(kInvalid, megcoreCopyPlanned(comp, plan, src + layout.dstOffset, copy.src));
  for (uint8_t* dst : dsts)
    EXPECT_OK(megcoreCopyPlanned(comp, plan, dst + layout.dstOffset, copy.src));
  EXPECT_OK(megcoreDestroyCopyPlan(plan));
  EXPECT_OK(megcoreSynchronize(comp));
  EXPECT_BYTES(download(comp, dsts[0], layout.dstBytes), contents.after);
  EXPECT_BYTES(download(comp, dsts[1], layout.dstBytes), contents.after);
  EXPECT_BYTES(bytesAt(dsts[2], layout.dstBytes), contents.after);
  EXPECT_STATUS(kInvalid, megcoreCopyPlanned(comp, plan, copy.dst, copy.src));
  EXPECT_STATUS(kInvalid, megcoreDestroyCopyPlan(plan));
  EXPECT_OK(megcoreDestroyCopyPlan(nullptr));
}

TEST_F(StridedAsync, ComesAfterEarlierWorkAndBeforeLater) {
  covers(megcoreFeatureStridedCopies);
  for (const Layout& layout : {layouts::make(128, {{9, 256, 192}}),
                               layouts::make(1, {{40, 50, 1}, {50, 1, 40}}), patches()}) {
    const Contents& contents = lasting(Contents(layout, 1));
    uint8_t* staged = pinnedMemory(Bytes(layout.srcBytes));
    uint8_t* dst = deviceMemory(contents.before);
    const Gate gate(comp, Hold::kBriefly);
    onHost(comp, [staged, &contents] { memcpy(staged, contents.src.data(), contents.src.size()); });
    const megcoreStridedCopy_t copy = layout.between(dst, staged);
    EXPECT_OK(megcoreCopyStrided(comp, &copy));
    onHost(comp, [staged, &contents] { memset(staged, 0, contents.src.size()); });
    EXPECT_BYTES(download(comp, dst, layout.dstBytes), contents.after);
  }
}

TEST_F(StridedAsync, DoesNotBlockUnlessItsPlanSaysSo) {
  covers(megcoreFeatureStridedCopies);
  NEEDS_HOLDING(comp);
  const Layout layout = layouts::make(128, {{9, 256, 192}});
  const Contents contents(layout, 1);
  uint8_t* src = pinnedMemory(contents.src);
  uint8_t* dst = deviceMemory(contents.before);
  const megcoreStridedCopy_t copy = layout.between(dst, src);
  megcoreCopyPlanInfo_t planned = {sizeof planned};
  EXPECT_OK(megcorePlanCopy(dev, &copy, nullptr, &planned));
  Gate gate(comp, planned.blocks != 0 ? Hold::kBriefly : Hold::kUntilOpened);
  EXPECT_OK(megcoreCopyStrided(comp, &copy));
  EXPECT_EQ(gate.passed(), planned.blocks != 0);
  gate.open();
  EXPECT_BYTES(download(comp, dst, layout.dstBytes), contents.after);
}

// Each handle fills its own column, again and again. One that wrote back what it found between its
// elements would undo the other's work.
TEST_F(StridedAsync, LeavesTheGapsToAnotherHandle) {
  covers(megcoreFeatureStridedCopies);
  constexpr size_t kRows = 64;
  constexpr uint8_t kRounds = 20;
  uint8_t* array = deviceMemory(Bytes(2 * kRows));
  const auto writeColumn = [array](Comp computing, size_t column) {
    for (uint8_t round = 1; round <= kRounds; ++round) {
      const Bytes values(kRows, round);
      const megcoreStridedCopy_t up = {
          sizeof up, array + column, values.data(), megcoreMemcpyHostToDevice, 1, 1, {kRows}, {2},
          {1}};
      EXPECT_OK(megcoreCopyStrided(computing, &up));
    }
  };
  std::thread other(writeColumn, newHandle(), 1);
  writeColumn(comp, 0);
  other.join();
  EXPECT_BYTES(download(comp, array, 2 * kRows), Bytes(2 * kRows, kRounds));
}

TEST_F(StridedAsync, IsRefusedByAFailedHandle) {
  covers(megcoreFeatureStridedCopies);
  const Layout layout = layouts::make(4, {{9, 8, 4}});
  uint8_t* src = deviceMemory(layout.srcBytes);
  uint8_t* dst = deviceMemory(layout.dstBytes);
  Comp failed = disown(newHandle());
  injectFailure(failed);
  EXPECT_STATUS(kInjected, megcoreSynchronize(failed));
  const megcoreStridedCopy_t copy = layout.between(dst, src);
  const megcoreCopyEntry_t entry = {dst, src, 4};
  EXPECT_STATUS(kInjected, megcoreCopyStrided(failed, &copy));
  EXPECT_STATUS(kInjected, megcoreCopyBatch(failed, &entry, 1, kAcross));
  megcoreDestroyComputingHandle(failed);
}

// Entry i has slot i of its destination, in a shuffled order, and any part of its source.
void checkBatch(Fixture& test, const std::vector<Buffer>& dsts, const std::vector<Buffer>& srcs,
                size_t count, size_t slot, size_t grain, megcoreMemcpyKind_t kind) {
  layouts::Dice dice(settings().seed + count);
  const Bytes source = noise(count * slot, 1);
  std::vector<Bytes> expected(dsts.size(), noise(count * slot, 2));
  for (const Buffer& src : srcs) src.write(source);
  for (const Buffer& dst : dsts) dst.write(expected[0]);
  std::vector<megcoreCopyEntry_t> entries(count);
  for (size_t i = 0; i < count; ++i) {
    if (dice.oneIn(8)) continue;
    const size_t size = grain * dice.below(slot / grain);
    const size_t from = grain * dice.below((source.size() - size) / grain);
    const size_t to = dice.below(dsts.size());
    entries[i] = {dsts[to].at + i * slot, srcs[dice.below(srcs.size())].at + from, size};
    memcpy(&expected[to][i * slot], &source[from], size);
    std::swap(entries[i], entries[dice.below(i + 1)]);
  }
  EXPECT_OK(megcoreCopyBatch(test.comp, entries.data(), count, kind));
  std::fill(entries.begin(), entries.end(), megcoreCopyEntry_t{});
  EXPECT_OK(megcoreSynchronize(test.comp));
  for (size_t i = 0; i < dsts.size(); ++i) EXPECT_BYTES(dsts[i].read(count * slot), expected[i]);
}

TEST_P(Batch, CopiesMixedSizesInEachDirection) {
  covers(megcoreFeatureBatchCopies);
  constexpr size_t kCount = 60;
  constexpr size_t kSlot = 320;
  std::vector<Buffer> dsts = oneOfEachSort(*this, kCount * kSlot);
  std::vector<Buffer> srcs = oneOfEachSort(*this, kCount * kSlot);
  for (const size_t grain : {1, 64}) {
    for (size_t other = 0; other < dsts.size(); ++other) {
      checkBatch(*this, {dsts[0]}, {srcs[other]}, kCount, kSlot, grain,
                 kindOf(dsts[0], srcs[other]));
      checkBatch(*this, {dsts[other]}, {srcs[0]}, kCount, kSlot, grain,
                 kindOf(dsts[other], srcs[0]));
    }
    checkBatch(*this, {dsts[1]}, {srcs[1]}, kCount, kSlot, grain, megcoreMemcpyHostToHost);
    checkBatch(*this, {dsts[0], dsts[1], dsts[3]}, {srcs[0], srcs[1], srcs[3]}, kCount, kSlot,
               grain, megcoreMemcpyDefault);
  }
}

TEST_P(Batch, TakesThousandsOfEntries) {
  covers(megcoreFeatureBatchCopies);
  constexpr size_t kCount = 3500;
  const size_t slot = onCpu() ? 2048 : 256;
  const Buffer dst = {"device", deviceMemory(kCount * slot), comp, true};
  const Buffer src = {"pinned", pinnedMemory(Bytes(kCount * slot)), comp, false};
  checkBatch(*this, {dst}, {src}, kCount, slot, 64, megcoreMemcpyHostToDevice);
}

TEST_P(Batch, NamesABadEntryAndQueuesNothing) {
  misusesMemoryOnPurpose();
  covers(megcoreFeatureBatchCopies);
  const Bytes content = noise(4096, 1);
  uint8_t* dst = deviceMemory(content);
  uint8_t* src = deviceMemory(noise(4096, 2));
  const auto refuses = [&](megcoreCopyEntry_t bad, const char* reason) {
    const megcoreCopyEntry_t entries[] = {{dst + 512, src, 64}, {}, {dst, src, 64}, bad};
    EXPECT_STATUS(kInvalid, megcoreCopyBatch(comp, entries, 4, kAcross));
    EXPECT_MENTIONS(megcoreGetLastError(), "entries[3]: ");
    EXPECT_MENTIONS(megcoreGetLastError(), reason);
  };
  refuses({nullptr, src, 1}, "null");
  refuses({dst + 1024, src, SIZE_MAX}, "overflow");
  refuses({dst + 4090, src, 7}, "past its allocation");
  refuses({dst + 1024, src + 4090, 7}, "past its allocation");
  refuses({dst + 1024, dst + 1025, 2}, "overlap");
  refuses({dst + 63, src, 2}, "`dst` overlaps the destination of entries[2]");
  refuses({dst + 1024, dst + 500, 13}, "`src` overlaps the destination of entries[0]");
  EXPECT_STATUS(kInvalid, megcoreCopyBatch(comp, nullptr, 1, kAcross));
  EXPECT_OK(megcoreCopyBatch(comp, nullptr, 0, kAcross));
  EXPECT_BYTES(download(comp, dst, content.size()), content);
}

}  // namespace
}  // namespace conformance
