#include "blocks.h"

#include <algorithm>

#include "../checked.h"

namespace megcore::pytorch::pools {

Block::~Block() {
  if (address != nullptr) returns.giveBack(*this);
}

void Returns::giveBack(const Block& block) noexcept {
  try {
    if (!block.hasUnknownUses && freeInOrder(block)) return;
  } catch (const std::exception&) {
    // megcore has logged the cause. The memory may be in use, so it is held too.
  }
  const size_t size = std::max(block.size, kLeastBytes);
  const Guard guard(lock_);
  held_.push_back({block.address, size, block.stream});
  heldBytes_ += size;
}

// False if no event can cover one of its uses.
bool Returns::freeInOrder(const Block& block) {
  const int ordinal = block.stream.ordinal;
  const auto freeOn = [&](Stream stream) {
    require(megcoreFreeAsync(streams_.computing(stream), block.address));
    return true;
  };
  if (block.otherStreams.empty() && (!block.isOfGraph || streams_.captureOf(block.stream) != 0)) {
    return freeOn(block.stream);
  }
  for (Stream other : block.otherStreams) {
    streams_.computing(other);  // a free covers only streams with handles
    if (other.ordinal == ordinal) continue;
    if (streams_.captureOf(other) != 0) return false;
    streams_.coverForeign(ordinal, other);
  }
  if (!block.isOfGraph) {
    // A capturing stream keeps the block until its graph is gone, and then frees it as below.
    for (Stream other : block.otherStreams) {
      if (other.ordinal == ordinal && streams_.captureOf(other) != 0) return freeOn(other);
    }
    if (streams_.captureOf(block.stream) != 0) return freeOn(block.stream);
  }
  // After the work of each of the device's handles.
  require(megcoreFree(streams_.device(ordinal), block.address));
  return true;
}

void Returns::waitAndFreeHeld() {
  const Guard turn(waitLock_);
  std::unique_lock<std::mutex> guard(lock_);
  const std::vector<Held> due = std::exchange(held_, {});
  guard.unlock();
  if (due.empty()) return;
  try {
    streams_.synchronizeAll();
  } catch (const std::exception&) {
    guard.lock();
    held_.insert(held_.end(), due.begin(), due.end());
    throw;
  }
  for (const Held& block : due) {
    megcoreFreeAsync(streams_.computing(block.stream), block.address);
    heldBytes_ -= block.size;
  }
}

}  // namespace megcore::pytorch::pools
