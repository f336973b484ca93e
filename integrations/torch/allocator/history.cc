#include "history.h"

#include <algorithm>
#include <chrono>

#include "../checked.h"

namespace megcore::pytorch::pools {
namespace {

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Snapshot takeSnapshot(megcoreDeviceHandle_t device) {
  struct Gathered {
    Snapshot items;
    bool isComplete = true;
  } gathered;
  const auto gather = [](void* user, const megcoreSnapshotItem_t* item) {
    auto* into = static_cast<Gathered*>(user);
    try {
      into->items.push_back({*item, kDefaultPool, nullptr, nullptr});
    } catch (const std::bad_alloc&) {
      into->isComplete = false;
    }
  };
  require(megcoreVisitMemorySnapshot(device, gather, &gathered));
  if (!gathered.isComplete) throw std::bad_alloc();
  return std::move(gathered.items);
}

}  // namespace

void History::configure(Settings settings, bool clears) {
  settings.maxEntries = std::min<size_t>(settings.maxEntries, MEGCORE_MAX_HISTORY_ENTRIES);
  const Guard guard(lock_);
  if (clears || settings.maxEntries != settings_.maxEntries) {
    calls_.clear();
    for (const auto& [ordinal, device] : streams_.openDevices()) {
      require(megcoreRecordMemoryHistory(device, settings.maxEntries));
      if (settings.maxEntries > 0) calls_[ordinal];
    }
  }
  settings_ = std::move(settings);
  isOn_ = settings_.maxEntries > 0;
}

History::Call History::begin(Stream stream, bool isFree) {
  megcoreDeviceHandle_t device = streams_.device(stream.ordinal);
  std::unique_lock<std::mutex> guard(lock_);
  if (isOn_ && !isFree && calls_.count(stream.ordinal) == 0) {
    require(megcoreRecordMemoryHistory(device, settings_.maxEntries));
    calls_[stream.ordinal];
  }
  const auto takeTrace = isFree ? settings_.traceFree : settings_.traceAllocation;
  guard.unlock();
  return {stream, kDefaultPool, nullptr, takeTrace ? takeTrace() : nullptr, now(), 0};
}

void History::end(Call call, PoolId pool, void* address) {
  call.pool = pool;
  call.address = address;
  call.ended = now();
  const Guard guard(lock_);
  const auto found = calls_.find(call.stream.ordinal);
  if (found == calls_.end()) return;
  found->second.push_back(std::move(call));
  if (found->second.size() > settings_.maxEntries) found->second.pop_front();
}

Snapshot History::snapshot(int ordinal) {
  Snapshot snapshot = takeSnapshot(streams_.device(ordinal));
  addCalls(ordinal, snapshot);
  return snapshot;
}

void History::addCalls(int ordinal, Snapshot& snapshot) {
  const Guard guard(lock_);
  const auto recorded = calls_.find(ordinal);
  if (recorded == calls_.end()) return;
  std::map<std::pair<void*, int64_t>, const Call*> byEnd;
  for (const Call& call : recorded->second) byEnd[{call.address, call.ended}] = &call;
  for (SnapshotItem& item : snapshot) {
    const bool isOfCall = item.kind == megcoreSnapshotAllocation ||
                          item.kind == megcoreSnapshotFree ||
                          item.kind == megcoreSnapshotOutOfMemory;
    const auto found = isOfCall ? byEnd.lower_bound({item.address, item.timeNs}) : byEnd.end();
    if (found == byEnd.end()) continue;
    const Call& call = *found->second;
    if (call.address != item.address || call.began > item.timeNs) continue;
    item.poolId = call.pool;
    item.stream = call.stream.native;
    item.trace = call.trace;
  }
}

}  // namespace megcore::pytorch::pools
