// A batch is one piece of work, however many calls the backend needs for it.
#include <algorithm>

#include "tests/conformance/composing.h"

namespace conformance {
namespace {

SUITE_ON_EACH_KIND(LargeBatch);

constexpr auto kAcross = megcoreMemcpyDeviceToDevice;

// A batch that reverses the order of an array's slots.
class Reversal {
 public:
  static constexpr size_t kSlot = 16;

  Reversal(Fixture& test, size_t count) : entries(count), test_(test), result_(count * kSlot) {
    const Bytes content = noise(count * kSlot, 1);
    const uint8_t* src = test.deviceMemory(content);
    dst_ = test.deviceMemory(Bytes(content.size()));
    for (size_t i = 0; i < count; ++i) {
      const size_t from = (count - 1 - i) * kSlot;
      entries[i] = {dst_ + i * kSlot, src + from, kSlot};
      std::copy_n(&content[from], kSlot, &result_[i * kSlot]);
    }
  }

  megcoreStatus_t submit(Comp computing) const {
    return megcoreCopyBatch(computing, entries.data(), entries.size(), kAcross);
  }

  // Also clears the destination.
  void expectDone(bool done) const {
    const Bytes blank(result_.size());
    EXPECT_BYTES(Fixture::download(test_.comp, dst_, blank.size()), done ? result_ : blank);
    Fixture::upload(test_.comp, dst_, blank);
  }

  std::vector<megcoreCopyEntry_t> entries;

 private:
  Fixture& test_;
  Bytes result_;
  uint8_t* dst_;
};

// The larger one is more than a host queue holds.
std::vector<size_t> counts(const Fixture& test) {
  if (settings().quick && !test.onCpu()) return {2049};
  return {2049, 50000};
}

TEST_P(LargeBatch, IsRefusedWholeForAHazardInItsLastEntry) {
  covers(megcoreFeatureBatchCopies);
  misusesMemoryOnPurpose();
  EXPECT_OK(megcoreSetCheckMode(megcoreCheckRefuse, nullptr));
  const Comp other = newHandle(HandleKind::kAsync);
  for (const size_t count : counts(*this)) {
    SCOPED_TRACE(count);
    Reversal batch(*this, count);
    batch.entries.back().dst = deviceMemory(Reversal::kSlot);
    EXPECT_OK(megcoreMemset(other, batch.entries.back().dst, 1, Reversal::kSlot));
    EXPECT_STATUS(megcoreErrorHazard, batch.submit(comp));
    List list = recordList(dev, [&](Comp recorder) { EXPECT_OK(batch.submit(recorder)); });
    EXPECT_STATUS(megcoreErrorHazard, megcoreRunCommandList(comp, list));
    batch.expectDone(false);
    EXPECT_OK(megcoreDestroyCommandList(list));
  }
}

TEST_P(LargeBatch, CountsAsOneCopyAlsoInAList) {
  covers(megcoreFeatureBatchCopies);
  for (const size_t count : counts(*this)) {
    const Reversal batch(*this, count);
    List list = recordList(dev, [&](Comp recorder) { EXPECT_OK(batch.submit(recorder)); });
    for (const bool recorded : {false, true}) {
      for (const bool isHit : {true, false}) {
        SCOPED_TRACE(testing::Message() << count << (recorded ? " in a list" : ""));
        {
          const Rules rules(isHit ? "copy:1" : "copy:2");
          EXPECT_STATUS(isHit ? megcoreErrorBackend : megcoreSuccess,
                        recorded ? megcoreRunCommandList(comp, list) : batch.submit(comp));
          EXPECT_EQ(megcoreGetFaultCount(), isHit ? 1U : 0U);
        }
        batch.expectDone(!isHit);
      }
    }
    EXPECT_OK(megcoreDestroyCommandList(list));
  }
}

TEST_P(LargeBatch, OutlivesItsEntriesAndItsListWhileItIsQueued) {
  covers(megcoreFeatureBatchCopies);
  for (const size_t count : counts(*this)) {
    Reversal batch(*this, count);
    List list = recordList(dev, [&](Comp recorder) { EXPECT_OK(batch.submit(recorder)); });
    const Gate first(comp, Hold::kBriefly);
    EXPECT_OK(batch.submit(comp));
    batch.entries.assign(count, {});
    batch.expectDone(true);
    const Gate second(comp, Hold::kBriefly);
    EXPECT_OK(megcoreRunCommandList(comp, list));
    EXPECT_OK(megcoreDestroyCommandList(list));
    batch.expectDone(true);
  }
}

}  // namespace
}  // namespace conformance
