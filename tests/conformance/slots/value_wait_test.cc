// Waiting for a value.
#include <cstring>
#include <thread>

#include "tests/conformance/slots/queued.h"

namespace conformance::slots {
namespace {

using SlotValueWait = SlotFixture;

struct WaitCase {
  megcoreWaitCondition_t condition;
  uint64_t value;
  uint64_t holding;  // a word that does not meet it
  uint64_t passing;
};

constexpr uint64_t kHigh = uint64_t{1} << 40;
constexpr WaitCase kWaitCases[] = {
    {megcoreWaitAtLeast, 5, 4, 5},
    {megcoreWaitAtLeast, 5, 0, 9},
    {megcoreWaitAtLeast, kHigh, 7, kHigh + 1},
    {megcoreWaitAtLeast, 7, 6, kHigh},
    {megcoreWaitAtLeast, 2, UINT64_MAX - 1, 3},
    {megcoreWaitAtLeast, UINT64_MAX - 1, UINT64_MAX - 2, 1},
    {megcoreWaitAtLeast, uint64_t{1} << 63, INT64_MAX, uint64_t{1} << 63},
    {megcoreWaitEqual, 5, 6, 5},
    {megcoreWaitEqual, 5, kHigh + 5, 5},
    {megcoreWaitEqual, 0, kHigh, 0},
    {megcoreWaitAnyBitSet, 6, 9, 4},
    {megcoreWaitAnyBitSet, kHigh | 1, 2, kHigh},
    {megcoreWaitAnyBitClear, 6, 7, 3},
    {megcoreWaitAnyBitClear, kHigh | 1, UINT64_MAX, 1},
};

// Leaves the word holding. What it is before the wait's turn does not count.
bool enqueueWait(Rig& rig, const megcoreBackendValue_t& word, Sheet& sheet, size_t offset,
                 const WaitCase& wait) {
  const auto store = [&](uint64_t value) { memcpy(sheet.at(offset), &value, 8), sheet.store(); };
  if (!canHold(rig) || isBlamed("copy") || rig.random(0, 1) != 0) {
    store(wait.holding);
    return CALL(rig, enqueueValueWait, rig.queue(), &word).mayDecline();
  }
  store(wait.passing);
  const Barrier barrier(rig, rig.queue(), 3 * patience());
  const bool isQueued = CALL(rig, enqueueValueWait, rig.queue(), &word).mayDecline();
  store(wait.holding);
  return isQueued;
}

void tryWait(Rig& rig, const Marker& marker, void* writer, void* event, const WaitCase& wait,
             bool onHost) {
  const Area& area = *areaFor(rig, onHost ? Where::kPinned : Where::kDevice, 0, 1);
  const size_t offset = 8 * rig.random(0, 40);
  const bool isQueued = onHost || rig.random(0, 1) != 0;
  trying("enqueueValueWait", text("%s word %#zx, condition %d, value %#zx; then a %s write of %#zx",
                                  onHost ? "pinned" : "device", wait.holding, wait.condition,
                                  wait.value, isQueued ? "queued" : "blocking", wait.passing));
  Sheet sheet(rig, area, {{offset, 8}});
  marker.clear();
  megcoreBackendValue_t word = {area.at(offset), wait.value, wait.condition, onHost};
  if (!enqueueWait(rig, word, sheet, offset, wait)) return;
  marker.set(rig.queue());
  MUST(rig, recordEvent, rig.queue(), event);
  for (int polls = 0; polls < 12; ++polls) CALL(rig, queryEvent, event);
  std::this_thread::sleep_for(std::chrono::microseconds(100));
  const bool isEarly = marker.value() != 0;
  word = {area.at(offset), wait.passing, megcoreWaitEqual, onHost};
  if (!isQueued || !CALL(rig, writeValue, writer, &word).mayDecline()) {
    if (onHost)
      __atomic_store_n(reinterpret_cast<uint64_t*>(area.address() + offset), wait.passing,
                       __ATOMIC_SEQ_CST);
    if (!onHost) MUST(rig, writeValue, nullptr, &word);
  }
  rig.finish(writer);
  const bool hasPassed =
      eventually([&] { return CALL(rig, queryEvent, event), marker.value() != 0; });
  if (isEarly)
    blame("enqueueValueWait", "holds the queue until the word meets the condition",
          "no later work yet", "its write");
  memcpy(sheet.at(offset), &wait.passing, 8);
  if (!hasPassed)
    trying("writeValue", text("value %#zx, while a queue waits for the word", wait.passing));
  sheet.verify("the word", "has the value that was written");
  if (!hasPassed)
    blame("enqueueValueWait", "lets the queue go on once the word meets the condition",
          "the later work",
          text("none, with condition %d, value %#zx and word %#zx", wait.condition, wait.value,
               wait.passing));
  rig.finish(rig.queue());
}

TEST_F(SlotValueWait, HoldsItsQueueUntilAll64BitsMeetTheCondition) {
  NEEDS_SLOT(enqueueValueWait);
  if (isBlamed("writeValue")) GTEST_SKIP() << "it needs writeValue to end a wait";
  const Marker marker(rig);
  void* writer = rig.newQueue();
  void* event = rig.newEvent();
  for (size_t round = 0; round < kRounds; ++round) {
    tryWait(rig, marker, writer, event, kWaitCases[round % std::size(kWaitCases)],
            takesHostWords(rig) && round % 3 == 2);
  }
}

TEST_F(SlotValueWait, NobodySeesHalfOfAWrite) {
  NEEDS_SLOT(writeValue);
  if (!takesHostWords(rig)) GTEST_SKIP() << "the host can watch no word";
  const Area& area = *areaFor(rig, Where::kPinned, 0, 1);
  auto* word = reinterpret_cast<uint64_t*>(area.address());
  *word = 0;
  void* event = rig.newEvent();
  trying("writeValue", "a pinned word with equal halves, which the host reads meanwhile");
  for (uint64_t half = 1; half <= kRounds; ++half) {
    const megcoreBackendValue_t write = {area.at(0), half << 32 | half, megcoreWaitEqual, 1};
    if (!CALL(rig, writeValue, rig.queue(), &write).mayDecline()) return;
    MUST(rig, recordEvent, rig.queue(), event);
    for (int looks = 0; looks < 20000 && peek(word) != write.value; ++looks) {
      // Some runtimes move only while they are asked, and their thread may need this core.
      if (looks % 256 == 255) CALL(rig, queryEvent, event), std::this_thread::yield();
      const uint64_t seen = peek(word);
      if (seen >> 32 != (seen & UINT32_MAX))
        blame("writeValue", "writes the word at once", "equal halves", text("%#zx", seen));
    }
    rig.finish(rig.queue());
  }
}

}  // namespace
}  // namespace conformance::slots
