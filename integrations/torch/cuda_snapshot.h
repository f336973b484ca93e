// The allocator's snapshots in PyTorch's types.
#ifndef MEGCORE_INTEGRATIONS_TORCH_CUDA_SNAPSHOT_H_
#define MEGCORE_INTEGRATIONS_TORCH_CUDA_SNAPSHOT_H_

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <chrono>

#include "allocator/history.h"

namespace megcore::pytorch::pools {

namespace caching = c10::cuda::CUDACachingAllocator;

class SnapshotConverter {
 public:
  // `skipped` has the names of the actions that the history is to leave out.
  SnapshotConverter(bool withHistory, std::vector<std::string> skipped)
      : withHistory_(withHistory), skipped_(std::move(skipped)) {}

  // Of the segments, only those of `pool`, unless that is the default one.
  caching::SnapshotInfo convert(const std::map<int, Snapshot>& snapshots, PoolId pool) {
    result_.device_traces.resize(c10::cuda::device_count());
    for (const auto& [ordinal, snapshot] : snapshots) {
      device_ = static_cast<c10::DeviceIndex>(ordinal);
      for (const SnapshotItem& item : snapshot) add(item);
    }
    auto& segments = result_.segments;
    const auto isOfOther = [&](const auto& segment) {
      return pool != kDefaultPool && segment.owner_private_pool_id != pool;
    };
    segments.erase(std::remove_if(segments.begin(), segments.end(), isOfOther), segments.end());
    // The viewer searches them by address.
    std::sort(segments.begin(), segments.end(),
              [](const auto& a, const auto& b) { return a.address < b.address; });
    return std::move(result_);
  }

 private:
  using Entry = caching::TraceEntry;

  static std::shared_ptr<c10::GatheredContext> contextOf(const SnapshotItem& item) {
    return std::static_pointer_cast<c10::GatheredContext>(item.trace);
  }

  void add(const SnapshotItem& item) {
    switch (item.kind) {
      case megcoreSnapshotSegment:
        return addSegment(item);
      case megcoreSnapshotLiveBlock:
      case megcoreSnapshotPendingBlock:
      case megcoreSnapshotUnusedBlock:
        return addBlock(item);
      case megcoreSnapshotAllocation:
        return addEntry(Entry::ALLOC, "alloc", item);
      case megcoreSnapshotFree:
        addEntry(Entry::FREE_REQUESTED, "free_requested", item);
        return addEntry(Entry::FREE_COMPLETED, "free_completed", item);
      // The viewer joins and splits segments only for the actions that map.
      case megcoreSnapshotGrowth:
        return addEntry(Entry::SEGMENT_MAP, "segment_map", item);
      case megcoreSnapshotShrinkage:
        return addEntry(Entry::SEGMENT_UNMAP, "segment_unmap", item);
      case megcoreSnapshotOutOfMemory:
        return addEntry(Entry::OOM, "oom", item);
      default:
        return;
    }
  }

  void addSegment(const SnapshotItem& item) {
    caching::SegmentInfo& segment = result_.segments.emplace_back();
    segment.device = device_;
    segment.address = reinterpret_cast<size_t>(item.address);
    segment.total_size = item.sizeInBytes;
    segment.is_large = segment.is_expandable = true;
    segment.owner_private_pool_id = item.poolId;
  }

  void addBlock(const SnapshotItem& item) {
    caching::SegmentInfo& segment = result_.segments.back();
    caching::BlockInfo& block = segment.blocks.emplace_back();
    block.size = item.sizeInBytes;
    block.requested_size = item.requestedBytes;
    block.allocated = item.kind == megcoreSnapshotLiveBlock;
    block.active = item.kind != megcoreSnapshotUnusedBlock;
    block.context_when_allocated = contextOf(item);
    segment.allocated_size += block.allocated ? block.size : 0;
    segment.active_size += block.active ? block.size : 0;
    segment.requested_size += block.requested_size;
  }

  void addEntry(Entry::Action action, const char* name, const SnapshotItem& item) {
    if (!withHistory_ || std::count(skipped_.begin(), skipped_.end(), name) != 0) return;
    const size_t address =
        action == Entry::OOM ? item.freeBytes : reinterpret_cast<size_t>(item.address);
    Entry& entry = result_.device_traces.at(device_).emplace_back(
        action, device_, address, item.sizeInBytes, static_cast<cudaStream_t>(item.stream),
        item.poolId, 0, contextOf(item));
    entry.time_.t_ = (item.timeNs + epoch_.count()) / 1000;  // microseconds since 1970
  }

  const bool withHistory_;
  const std::vector<std::string> skipped_;
  const std::chrono::nanoseconds epoch_ = std::chrono::system_clock::now().time_since_epoch() -
                                          std::chrono::steady_clock::now().time_since_epoch();
  c10::DeviceIndex device_ = 0;
  caching::SnapshotInfo result_{};
};

}  // namespace megcore::pytorch::pools

#endif  // MEGCORE_INTEGRATIONS_TORCH_CUDA_SNAPSHOT_H_
