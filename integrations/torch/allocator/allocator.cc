// Allocating and freeing, and the limits.
#include "allocator.h"

#include <algorithm>

namespace megcore::pytorch::pools {

void* Allocator::allocate(size_t size, Stream stream) {
  if (size == 0) return nullptr;
  const BlockPtr block = std::make_shared<Block>(returns_, size, stream);
  if (returns_.heldBytes() >= Returns::kBytesWorthAWait && mayWait()) returns_.waitAndFreeHeld();
  std::optional<History::Call> call;
  if (history_.isOn()) call = history_.begin(stream, false);
  const megcoreStatus_t status = place(*block);
  if (call) {
    block->trace = call->trace;
    history_.end(std::move(*call), block->pool, block->address);
  }
  if (status != megcoreSuccess) failToAllocate(status, *block);
  const Guard guard(lock_);
  live_[block->address] = block;
  return block->address;
}

megcoreStatus_t Allocator::place(Block& block) {
  const PoolPtr pool = hasRoutes_ ? choosePool(block) : nullptr;
  megcoreComputingHandle_t computing = streams_.computing(block.stream);
  const auto attempt = [&] {
    return pool ? pool->allocate(computing, block)
                : megcoreMallocAsync(computing, &block.address, block.size);
  };
  const bool wasHolding = returns_.heldBytes() > 0;
  const megcoreStatus_t status = attempt();
  if (status != megcoreErrorMemoryAllocation || !wasHolding || !mayWait()) {
    return status;
  }
  returns_.waitAndFreeHeld();
  return attempt();
}

void Allocator::failToAllocate(megcoreStatus_t status, const Block& block) {
  if (status != megcoreErrorMemoryAllocation) fail(status, megcoreGetLastError());
  const std::string message = streams_.vendor().outOfMemory + std::string(megcoreGetLastError());
  std::unique_lock<std::mutex> guard(lock_);
  const std::vector<Observer> observers = observers_;
  guard.unlock();
  if (observers.empty()) fail(status, message);
  const int ordinal = block.stream.ordinal;
  const megcoreDeviceInfo_t info = deviceInfo(streams_.device(ordinal));
  const size_t limit = stats(ordinal).limitBytes;
  for (const Observer& observer : observers) {
    observer(ordinal, block.size, limit != 0 ? limit : info.totalBytes, info.freeBytes);
  }
  fail(status, message);
}

void Allocator::observeFailures(Observer observer) {
  const Guard guard(lock_);
  observers_.push_back(std::move(observer));
}

std::optional<Allocator::Allocation> Allocator::free(void* address, const CurrentStream& current) {
  std::unique_lock<std::mutex> guard(lock_);
  auto node = live_.extract(address);
  guard.unlock();
  if (!node) return std::nullopt;
  BlockPtr block = std::move(node.mapped());
  const Allocation freed = {block->size, block->stream.ordinal};
  if (const auto stream = current ? current(freed.ordinal) : std::nullopt) {
    recordFreeing(*block, *stream);
  }
  if (history_.isOn()) {
    History::Call call = history_.begin(block->stream, true);
    const PoolId pool = block->pool;
    block.reset();
    history_.end(std::move(call), pool, address);
  }
  return freed;
}

// FSDP's gradients and the results of Inductor's warm-up are made on a side stream, and then used
// and freed on the caller's with no record_stream. That is safe in PyTorch, which keeps the memory
// for the side stream. A pool would see that stream idle, and unmap the memory or pass it on.
// A graph's pool does neither.
void Allocator::recordFreeing(Block& block, Stream current) {
  if (current == block.stream || block.isOfGraph || streams_.captureOf(current) != 0) return;
  const Guard guard(lock_);
  block.otherStreams.insert(current);
}

void Allocator::recordStream(void* address, std::optional<Stream> stream) {
  // Here, a bad stream can still be refused.
  if (stream) streams_.computing(*stream);
  const Guard guard(lock_);
  const auto found = live_.find(address);
  if (found == live_.end()) return;
  Block& block = *found->second;
  block.hasUnknownUses |= !stream;
  if (stream && !(*stream == block.stream)) block.otherStreams.insert(*stream);
}

// A route comes before its capture, which may be on a stream that has no handle yet.
bool Allocator::mayWait() {
  return !hasRoutes_ && !streams_.anyIsCapturing();
}

void Allocator::emptyCache() {
  if (mayWait()) {
    returns_.waitAndFreeHeld();
    streams_.synchronizeKnown();
  }
  for (const auto& [ordinal, device] : streams_.openDevices()) {
    require(megcoreTrimMemory(device, 0));
  }
}

void Allocator::setFraction(int ordinal, double fraction) {
  if (!(fraction >= 0 && fraction <= 1)) {
    fail(megcoreErrorInvalidArgument, "the memory fraction must be between 0 and 1");
  }
  megcoreDeviceHandle_t device = streams_.device(ordinal);
  const auto total = static_cast<double>(deviceInfo(device).totalBytes);
  // A limit of 0 means none, and without one the pools grow in larger steps.
  const size_t limit = std::max<size_t>(static_cast<size_t>(fraction * total), 1);
  require(megcoreSetMemoryLimit(device, fraction < 1 ? limit : 0));
  const Guard guard(lock_);
  fractions_[ordinal] = fraction;
}

double Allocator::fraction(int ordinal) {
  const Guard guard(lock_);
  const auto found = fractions_.find(ordinal);
  return found != fractions_.end() ? found->second : 1;
}

void Allocator::enablePeerAccess(int ordinal, int peer) {
  require(megcoreEnablePeerAccess(streams_.device(ordinal), streams_.device(peer)));
}

}  // namespace megcore::pytorch::pools
