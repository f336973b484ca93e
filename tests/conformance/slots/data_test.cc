// The optional slots that move or write bytes, to the edges of their limits.
#include <algorithm>
#include "tests/conformance/slots/edges.h"
#include "tests/conformance/slots/queued.h"

namespace conformance::slots {
namespace {

using SlotEnqueueCopy = SlotFixture;
using SlotFill = SlotFixture;
using SlotCopy2D = SlotFixture;
using SlotBatch = SlotFixture;
using SlotStrided = SlotFixture;
using SlotStream = SlotFixture;
using SlotFar = SlotFixture;
using SlotTurn = SlotFixture;

TEST_F(SlotEnqueueCopy, IsRightEveryTime) {
  NEEDS_SLOT(enqueueCopy);
  repeat(rig, "enqueueCopy");
}

TEST_F(SlotEnqueueCopy, TakesEverySizeAndOffset) {
  NEEDS_SLOT(enqueueCopy);
  tryCopiesAtEveryEdge(rig, true);
}

TEST_F(SlotEnqueueCopy, GoesPast32Bits) {
  NEEDS_SLOT(enqueueCopy);
  tryFarCopies(rig, true);
}

void tryFills(Rig& rig, bool isQueued) {
  repeat(rig, isQueued ? "enqueueFill" : "fill");
  for (size_t pattern = 1; pattern <= 16; pattern *= 2) {
    for (const size_t count : edges(40, 128 * kKiB, rig.limits.maxCopy / pattern)) {
      tryFill(rig, isQueued, pattern, count * pattern, count % 2 != 0 ? anyOffset(rig) : kAtEnd);
    }
  }
  const size_t pattern = rig.limits.fillPatterns & -rig.limits.fillPatterns;
  rig.scoped([&] { tryFill(rig, isQueued, pattern, 16 * kMiB + 5, 0); });
  for (const size_t offset : farDistances(rig))
    rig.scoped([&] { tryFill(rig, isQueued, pattern, 1000, offset); });
  for (const size_t size : hugeSizes(rig))
    rig.scoped([&] { tryFill(rig, isQueued, pattern, size, 0); });
}

TEST_F(SlotFill, TakesEveryPatternSizeAndOffset) {
  NEEDS_SLOT(fill);
  tryFills(rig, false);
}

TEST_F(SlotFill, LikewiseOnAQueue) {
  NEEDS_SLOT(enqueueFill);
  tryFills(rig, true);
}

TEST_F(SlotCopy2D, TakesEveryWidthAndHeight) {
  NEEDS_SLOT(copy2D);
  repeat(rig, "copy2D");
  const megcoreBackendLimits_t& limits = rig.limits;
  for (const Way way : allWaysOf(rig, limits.missing2DWays)) {
    for (const size_t width : edges(18, 64 * kKiB, limits.maxWidth))
      try2D(rig, way, {width, 3, width + 5, width + 64});
    for (const size_t height : edges(4, 256, limits.maxHeight)) try2D(rig, way, {3, height, 4, 7});
    rig.scoped([&] {
      try2D(
          rig, way,
          {1, std::min({size_t{65600}, limits.maxHeight, limits.maxCopy / limits.copyGranularity}),
           2, 3});
    });
  }
}

TEST_F(SlotCopy2D, TakesWidePitches) {
  NEEDS_SLOT(copy2D);
  std::set<size_t> pitches = farDistances(rig, rig.limits.maxPitch);
  pitches.insert({32 * kKiB + 64, 64 * kKiB + 64, 16 * kMiB + 64});
  for (const size_t pitch : pitches) {
    // In the second, only the last row's offset is that large.
    for (const Rows rows : {Rows{100, 2, pitch, 128}, Rows{100, 5, pitch / 4, 128}}) {
      for (const Rows each : {rows, Rows{rows.width, rows.height, rows.srcPitch, rows.dstPitch}}) {
        rig.scoped([&] {
          for (const Way way : allWaysOf(rig, rig.limits.missing2DWays)) try2D(rig, way, each);
        });
      }
    }
  }
}

TEST_F(SlotBatch, TakesEveryCountAndSize) {
  NEEDS_SLOT(copyBatch);
  repeat(rig, "copyBatch");
  for (const Way way : allWaysOf(rig, rig.limits.missingBatchWays)) {
    for (const size_t count : edges(18, 256, rig.limits.maxBatch)) tryBatch(rig, way, count, 24);
    rig.scoped([&] {
      tryBatch(rig, way, std::min<size_t>(rig.limits.maxBatch, 3), 200 * kKiB);
      tryBatch(rig, way, std::min<size_t>(rig.limits.maxBatch, 4100), 3);
    });
  }
  const std::vector<Way> ways = allWaysOf(rig, rig.limits.missingBatchWays);
  if (!ways.empty())
    tryBatch(rig, ways[rig.random(0, ways.size() - 1)],
             std::min<size_t>(rig.limits.maxBatch, 65600), 2);
}

TEST_F(SlotStrided, TakesAnyLayout) {
  NEEDS_SLOT(copyStrided);
  repeat(rig, "copyStrided");
  const bool isQueued = rig.table.createQueue != nullptr;
  for (const size_t count : {31, 32, 33, 65, 257}) {
    const auto side = static_cast<ptrdiff_t>(count);
    for (size_t unit = 1; unit <= 16; unit *= 2)
      tryStrided(rig, unit % 3 == 1 && isQueued, unit, {{count, 1, 34}, {34, side, 1}});
  }
  tryStrided(rig, isQueued, 1, {{65600, 2, -1}});
  tryStrided(rig, isQueued, 2, {{2, 1, 65600}, {65600, 2, 1}});
  tryStrided(rig, isQueued, 4, {{2, 1, 1}, {65600, 3, 2}});
}

// The source has the axes in the opposite order, so that none can be merged. `count` of them have
// two units: the first two, and the last ones. The rest have one.
std::vector<Axis> reversedAxes(size_t rank, size_t count) {
  std::vector<Axis> axes;
  for (size_t axis = 0, passed = 0; axis < rank; ++axis) {
    const bool isLong = axis < 2 || rank - axis <= count - 2;
    axes.push_back(
        {isLong ? 2U : 1U, ptrdiff_t{1} << passed, ptrdiff_t{1} << (count - 1 - passed)});
    passed += isLong;
  }
  return axes;
}

TEST_F(SlotStrided, TakesAnyRank) {
  NEEDS_SLOT(copyStrided);
  if (!rig.has(megcoreLimitAnyRank)) GTEST_SKIP() << "it takes 9 axes";
  const bool hasQueues = rig.table.createQueue != nullptr;
  for (size_t rank = 10; rank <= 14; ++rank)
    tryStrided(rig, hasQueues && rank % 2 == 0, size_t{1} << (14 - rank), reversedAxes(rank, rank));
  for (const size_t rank : {17, 33, MEGCORE_MAX_TENSOR_RANK})
    tryStrided(rig, hasQueues, 4, reversedAxes(rank, 10));
  tryStrided(rig, hasQueues, 1, settings().quick ? reversedAxes(17, 15) : reversedAxes(20, 20));
}

TEST_F(SlotStrided, TakesWideStrides) {
  NEEDS_SLOT(copyStrided);
  for (const size_t distance : farDistances(rig)) {
    const auto stride = static_cast<ptrdiff_t>(distance / 16);
    for (const Axis outer : {Axis{2, stride, 5}, Axis{2, 5, stride}, Axis{2, 5, -stride},
                             Axis{5, stride / 4, 5}, Axis{5, 5, stride / 4}}) {
      rig.scoped([&] {
        tryStrided(rig, rig.table.createQueue != nullptr && rig.random(0, 1) != 0, 16,
                   {{3, 1, 1}, outer});
      });
    }
  }
}

TEST_F(SlotStream, WritesValuesAnywhere) {
  NEEDS_SLOT(writeValue);
  repeat(rig, "writeValue");
  for (const size_t offset : farDistances(rig)) {
    for (const bool isQueued : {false, true})
      rig.scoped([&] { tryWriteValue(rig, isQueued, false, offset); });
  }
}

TEST_F(SlotStream, ReducesEveryTypeToTheLastElement) {
  NEEDS_SLOT(enqueueReduce);
  repeat(rig, "enqueueReduce");
  for (int type = 0; type <= megcoreElementUInt32; ++type) {
    for (int reduction = 0; reduction <= megcoreReduceMax; ++reduction) {
      for (const size_t count : {1, 3, 33, 257, 4099, 65600}) {
        tryReduce(rig, static_cast<megcoreElementType_t>(type),
                  static_cast<megcoreReduction_t>(reduction), count, anyOffset(rig));
      }
    }
  }
  for (const size_t offset : farDistances(rig))
    rig.scoped([&] { tryReduce(rig, megcoreElementFloat32, megcoreReduceSum, 100, offset); });
}

TEST_F(SlotStream, ReducesMillionsOfElements) {
  NEEDS_SLOT(enqueueReduce);
  tryReduce(rig, megcoreElementInt16, megcoreReduceSum, 4 * kMiB + 3, 0);
}

TEST_F(SlotStream, CacheHintsChangeNoByte) {
  NEEDS_SLOT(controlCache);
  repeat(rig, "controlCache");
}

TEST_F(SlotTurn, QueuedWorkOfAnySizeReadsAndWritesOnlyInItsTurn) {
  NEEDS_BARRIERS;
  // A first call may load code, which can wait.
  tryEachSlot(rig, 12, 4 * kKiB);
  rig.holdsQueue = true;
  circumstance("behind a callback, during which a source on the host gets its bytes");
  tryEachSlot(rig, kRounds / 4, 16 * kKiB);
  for (const Way way : waysOf(rig, true)) {
    for (const size_t size : {size_t{1}, 4 * kKiB, 100 * kKiB, 2 * kMiB})
      tryCopy(rig, way, size, 0, 0);
  }
}

// A trial often puts a side at the end of its area.
TEST_F(SlotFar, EachSideOfEverySlotMayLiePast32Bits) {
  const size_t size = *farDistances(rig).rbegin() + 256 * kKiB;
  for (const Where where : {Where::kDevice, Where::kPageable}) {
    for (int role = 0; role < 2; ++role) areaFor(rig, where, role, size);
  }
  tryEachSlot(rig, kRounds / 2, 4 * kKiB);
}

}  // namespace
}  // namespace conformance::slots
