// Statistics and snapshots.
#include <algorithm>

#include "allocator.h"

namespace megcore::pytorch::pools {

megcoreMemoryStats_t Allocator::stats(int ordinal) {
  const bool isOpen = streams_.openDevices().count(ordinal) != 0;
  return isOpen ? memoryStats(streams_.device(ordinal)) : megcoreMemoryStats_t{};
}

void Allocator::resetPeaks(int ordinal) {
  if (streams_.openDevices().count(ordinal) == 0) return;
  require(megcoreResetMemoryPeaks(streams_.device(ordinal)));
}

// The device's own figure for the largest free run includes graphs' pools, which give nothing up.
size_t Allocator::largestAllocation(int ordinal) {
  megcoreDeviceHandle_t device = streams_.device(ordinal);
  megcoreMemoryStats_t ordinary{};
  ordinary.structSize = sizeof ordinary;
  require(megcoreGetPoolStats(openPool(megcoreOpenDefaultPool, device).get(), &ordinary));
  const megcoreMemoryStats_t all = memoryStats(device);
  size_t room = deviceInfo(device).freeBytes;
  if (all.limitBytes != 0) {
    room = std::min(room, all.limitBytes - std::min(all.limitBytes, all.reservedBytes));
  }
  return std::max(room, ordinary.largestFreeBytes);
}

std::map<int, Snapshot> Allocator::snapshot() {
  std::map<int, Snapshot> snapshots;
  for (const auto& [ordinal, device] : streams_.openDevices()) {
    Snapshot& taken = snapshots[ordinal] = history_.snapshot(ordinal);
    const Guard guard(lock_);
    describe(ordinal, taken);
  }
  return snapshots;
}

// Gives the layout its pools and stack traces.
void Allocator::describe(int ordinal, Snapshot& snapshot) {
  std::map<megcorePool_t, PoolId> names;
  for (const auto& [key, pool] : pools_) {
    if (key.first != ordinal) continue;
    names[pool->forGraphs.get()] = names[pool->forOthers.get()] = pool->id;
  }
  SnapshotItem* segment = nullptr;
  for (SnapshotItem& item : snapshot) {
    if (item.kind == megcoreSnapshotSegment) {
      segment = &item;
      if (const auto name = names.find(item.pool); name != names.end()) item.poolId = name->second;
    }
    if (item.kind != megcoreSnapshotLiveBlock) continue;
    if (const auto found = live_.find(item.address); found != live_.end()) {
      item.trace = found->second->trace;
      segment->poolId = found->second->pool;  // which may have been released
    } else if (names.count(segment->pool) != 0) {
      item.kind = megcoreSnapshotPendingBlock;  // kept for a graph or a checkpoint
    }
  }
}

}  // namespace megcore::pytorch::pools
