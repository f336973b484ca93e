// One call of a slot that moves or writes bytes, checked against a model on the host. A trial
// rounds its numbers to the device's granularity, and is left out if it would pass a limit or its
// memory cannot be had.
#ifndef TESTS_CONFORMANCE_SLOTS_TRIALS_H_
#define TESTS_CONFORMANCE_SLOTS_TRIALS_H_

#include "tests/conformance/slots/area.h"

namespace conformance::slots {

struct Way {
  megcoreMemcpyKind_t kind;
  bool isQueued;
};

// Those of `copy` or `enqueueCopy` that the device has, less any in `missing`.
std::vector<Way> waysOf(const Rig& rig, bool isQueued, uint32_t missing = 0);
// Both sorts.
std::vector<Way> allWaysOf(const Rig& rig, uint32_t missing);

inline bool takesHostWords(const Rig& rig) {
  return rig.table.allocateHost != nullptr && !rig.has(megcoreLimitNoHostWords);
}

// With kAtEnd a side ends with its area, and with 0 it starts with it.
constexpr size_t kAtEnd = SIZE_MAX;
size_t anyOffset(Rig& rig);

void tryCopy(Rig& rig, Way way, size_t size, size_t dstOffset, size_t srcOffset);
// Between areas of the caller's choice, which may be another device's.
void tryCopyBetween(Rig& rig, Way way, const Area& dst, const Area& src);

struct Rows {
  size_t width;
  size_t height;
  size_t dstPitch;
  size_t srcPitch;
};

void try2D(Rig& rig, Way way, Rows rows);
void tryBatch(Rig& rig, Way way, size_t count, size_t largest);

// In units. The destination's strides ascend, and leave room for the axes before them.
struct Axis {
  size_t count;
  ptrdiff_t dstStride;
  ptrdiff_t srcStride;
};

inline size_t mostAxes(const Rig& rig) {
  return rig.has(megcoreLimitAnyRank) ? MEGCORE_MAX_TENSOR_RANK : MEGCORE_BACKEND_MAX_AXES;
}

void tryStrided(Rig& rig, bool isQueued, size_t unit, const std::vector<Axis>& axes);
void tryFill(Rig& rig, bool isQueued, size_t patternSize, size_t size, size_t offset);
void tryWriteValue(Rig& rig, bool isQueued, bool onHost, size_t offset);
void tryReduce(Rig& rig, megcoreElementType_t type, megcoreReduction_t reduction, size_t count,
               size_t offset);
void tryControlCache(Rig& rig, bool isQueued, megcoreCacheAction_t action, size_t size);

// A trial of one slot with random arguments, of up to about `largest` bytes.
struct RandomTrial {
  const char* slot;
  std::function<void(Rig& rig, size_t largest)> run;
};

// One for each such slot of the device.
std::vector<RandomTrial> randomTrials(const Rig& rig);
// Runs those whose slot is not known to be faulty. A failure ends only its own slot's rounds.
void tryEachSlot(Rig& rig, int rounds, size_t largest);

}  // namespace conformance::slots

#endif  // TESTS_CONFORMANCE_SLOTS_TRIALS_H_
