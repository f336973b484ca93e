// Private pools: their users, which allocations go to them, and their checkpoints.
#include <algorithm>

#include "allocator.h"

namespace megcore::pytorch::pools {

Allocator::PoolPtr Allocator::findPool(int ordinal, PoolId id) {
  const auto found = pools_.find({ordinal, id});
  if (found != pools_.end()) return found->second;
  fail(megcoreErrorInvalidArgument, "device " + std::to_string(ordinal) + " has no memory pool (" +
                                        std::to_string(id.first) + ", " +
                                        std::to_string(id.second) + "), or has released it");
}

Allocator::PoolPtr Allocator::retain(int ordinal, PoolId id) {
  // Made outside the lock, and dropped there if the pool exists.
  const PoolPtr made = std::make_shared<PrivatePool>(id, streams_.device(ordinal));
  const Guard guard(lock_);
  PoolPtr pool = pools_.try_emplace({ordinal, id}, made).first->second;
  ++pool->users;
  return pool;
}

void Allocator::retainPool(int ordinal, PoolId id) {
  retain(ordinal, id);
}

void Allocator::releasePool(int ordinal, PoolId id) {
  PoolPtr pool;  // outlives the guard
  const Guard guard(lock_);
  pool = findPool(ordinal, id);
  if (--pool->users == 0) pools_.erase({ordinal, id});
}

int Allocator::poolUsers(int ordinal, PoolId id) {
  const Guard guard(lock_);
  return findPool(ordinal, id)->users;
}

void Allocator::beginRoute(Stream current, PoolId id, std::function<bool(void*)> filter) {
  // A graph's results are mostly read there, and their frees cover only streams with handles.
  streams_.computing({current.ordinal, nullptr});
  const uint64_t outerCapture = streams_.captureOf(current);
  PoolPtr pool = retain(current.ordinal, id);
  const Guard guard(lock_);
  routes_.push_back({current.ordinal, std::move(pool), std::move(filter), outerCapture, false});
  hasRoutes_ = true;
}

void Allocator::endRoute(int ordinal, PoolId id) {
  PoolPtr pool;  // outlives the guard
  const Guard guard(lock_);
  const auto found = std::find_if(routes_.rbegin(), routes_.rend(), [&](const Route& route) {
    return route.ordinal == ordinal && route.pool->id == id;
  });
  if (found == routes_.rend()) {
    fail(megcoreErrorInvalidArgument, "no allocations are being sent to this memory pool");
  }
  pool = std::move(found->pool);
  routes_.erase(std::next(found).base());
  hasRoutes_ = !routes_.empty();
}

// Null for the default pool. A filter may refer to a graph, so it is called only under the lock.
Allocator::PoolPtr Allocator::choosePool(Block& block) {
  const uint64_t capture = streams_.captureOf(block.stream);
  const Guard guard(lock_);
  const auto route = std::find_if(routes_.rbegin(), routes_.rend(), [&](const Route& each) {
    return each.ordinal == block.stream.ordinal && each.filter(block.stream.native);
  });
  if (route == routes_.rend()) return nullptr;
  // The body of a conditional node is a second open graph, on a stream that does not last.
  if (capture != 0 && route->outerCapture != 0 && capture != route->outerCapture) {
    fail(megcoreErrorUnsupported,
         "megcore's allocator cannot allocate inside a conditional node of a graph; keep "
         "torch.cond out of the capture, or use PyTorch's own allocator");
  }
  if (capture != 0 && !std::exchange(route->hasKeptInputs, true)) {
    keepInputs(route->ordinal, *route->pool);
  }
  block.pool = route->pool->id;
  block.isOfGraph = capture != 0;
  return route->pool;
}

std::vector<BlockPtr> Allocator::liveBlocks(int ordinal, PoolId id) {
  std::vector<BlockPtr> blocks;
  for (const auto& [address, block] : live_) {
    if (block->stream.ordinal == ordinal && block->pool == id) blocks.push_back(block);
  }
  return blocks;
}

void Allocator::keepInputs(int ordinal, PrivatePool& pool) {
  for (const BlockPtr& block : liveBlocks(ordinal, pool.id)) {
    if (block->isOfGraph) continue;
    block->hasUnknownUses = true;  // a replay may still be running when the pool is released
    pool.graphInputs.insert(block);
  }
}

std::unordered_set<void*> Allocator::liveAddresses(int ordinal, PoolId id) {
  const Guard guard(lock_);
  std::unordered_set<void*> addresses;
  for (const BlockPtr& block : liveBlocks(ordinal, id)) addresses.insert(block->address);
  return addresses;
}

Allocator::Checkpoint Allocator::checkpoint(int ordinal, PoolId id) {
  const Guard guard(lock_);
  keepInputs(ordinal, *findPool(ordinal, id));
  return {ordinal, id, liveBlocks(ordinal, id)};
}

std::vector<void*> Allocator::restore(const Checkpoint& checkpoint) {
  std::vector<BlockPtr> dropped;  // outlives the guard
  const Guard guard(lock_);
  findPool(checkpoint.ordinal, checkpoint.pool);
  dropped = liveBlocks(checkpoint.ordinal, checkpoint.pool);
  std::vector<void*> addresses;
  for (const BlockPtr& block : dropped) {
    block->hasUnknownUses |= !block->isOfGraph;  // a warm-up's result, which any stream may read
    addresses.push_back(block->address);
    live_.erase(block->address);
  }
  for (const BlockPtr& block : checkpoint.blocks) live_[block->address] = block;
  return addresses;
}

}  // namespace megcore::pytorch::pools
