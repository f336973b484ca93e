// The blocking copy, through which every later test sees the device's memory.
#include "tests/conformance/slots/edges.h"

namespace conformance::slots {
namespace {

using SlotCopy = SlotFixture;

TEST_F(SlotCopy, IsRightEveryTime) {
  repeat(rig, "copy");
}

TEST_F(SlotCopy, TakesEverySizeAndOffset) {
  tryCopiesAtEveryEdge(rig, false);
}

TEST_F(SlotCopy, GoesPast32Bits) {
  tryFarCopies(rig, false);
}

}  // namespace
}  // namespace conformance::slots
