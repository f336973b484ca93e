// Numbers at which an implementation tends to change its ways, or to overflow.
#ifndef TESTS_CONFORMANCE_SLOTS_EDGES_H_
#define TESTS_CONFORMANCE_SLOTS_EDGES_H_

#include <set>

#include "tests/conformance/settings.h"
#include "tests/conformance/slots/trials.h"

namespace conformance::slots {

// Every number up to `dense`, those around each power of two up to `most`, and those at `limit`.
// None is above the limit.
inline std::set<size_t> edges(size_t dense, size_t most, size_t limit) {
  std::set<size_t> found;
  for (size_t number = 1; number <= dense; ++number) found.insert(number);
  for (size_t power = 2; power <= most; power *= 2)
    found.insert({power - 1, power, power + 1, power + power / 2 + 3});
  if (limit <= 2 * most) found.insert({limit - (limit > 1), limit});
  found.erase(found.upper_bound(limit), found.end());
  return found;
}

// Distances that pass 31 and 32 bits, and the largest that the device allows below them. They take
// addresses, and hardly any memory.
inline std::set<size_t> farDistances(const Rig& rig, size_t limit = SIZE_MAX) {
  const size_t most =
      std::min(limit, rig.limits.maxAllocation - std::min(rig.limits.maxAllocation / 2, kMiB));
  return {std::min(2 * kGiB + 4 * kKiB, most) / 256 * 256,
          std::min(4 * kGiB + 8 * kKiB, most) / 256 * 256};
}

// Sizes of that kind, which touch gigabytes.
inline std::set<size_t> hugeSizes(Rig& rig) {
  const size_t room = rig.describe().freeBytes;
  if (settings().quick || (room != 0 && room < 12 * kGiB)) return {};
  return {4 * kGiB + 12 * kKiB};
}

inline void repeat(Rig& rig, const std::string& slot) {
  for (const RandomTrial& trial : randomTrials(rig)) {
    for (int round = 0; trial.slot == slot && round < 2 * kRounds; ++round)
      trial.run(rig, 16 * kKiB);
  }
}

inline void tryCopiesAtEveryEdge(Rig& rig, bool isQueued) {
  for (const Way way : waysOf(rig, isQueued)) {
    for (const size_t size : edges(130, 2 * kMiB, rig.limits.maxCopy)) {
      tryCopy(rig, way, size, kAtEnd, kAtEnd);
      if (size < 256 * kKiB) tryCopy(rig, way, size, 0, 0);
    }
    for (size_t offset = 1; offset <= 65; ++offset)
      tryCopy(rig, way, 130 + offset, offset, 66 - offset);
    rig.scoped([&] { tryCopy(rig, way, 16 * kMiB + 5, kAtEnd, 0); });
  }
}

inline void tryFarCopies(Rig& rig, bool isQueued) {
  for (const Way way : waysOf(rig, isQueued)) {
    for (const size_t offset : farDistances(rig)) {
      rig.scoped([&] { tryCopy(rig, way, 1000, offset, 0); });
      rig.scoped([&] { tryCopy(rig, way, 1000, 0, offset); });
    }
    for (const size_t size : hugeSizes(rig)) rig.scoped([&] { tryCopy(rig, way, size, 0, 0); });
  }
}

}  // namespace conformance::slots

#endif  // TESTS_CONFORMANCE_SLOTS_EDGES_H_
