// megcore's statistics in PyTorch's terms, for every adapter that has its headers.
#ifndef MEGCORE_INTEGRATIONS_TORCH_C10_SUPPORT_H_
#define MEGCORE_INTEGRATIONS_TORCH_C10_SUPPORT_H_

#include <c10/core/CachingDeviceAllocator.h>
#include <megcore.h>

#include "checked.h"

#ifndef MEGCORE_WITH_C10
#error "Define MEGCORE_WITH_C10 for all of the adapter's files, so that they throw PyTorch's errors"
#endif

namespace megcore::pytorch {

// megcore's counters never go back, so `reset` has their values at the last reset. It has no pools
// by size, and keeps no running totals of bytes: those figures stay 0.
inline c10::CachingDeviceAllocator::DeviceStats toDeviceStats(const megcoreMemoryStats_t& now,
                                                              const megcoreMemoryStats_t& reset) {
  constexpr size_t all = 0;  // StatType::AGGREGATE
  c10::CachingDeviceAllocator::DeviceStats stats;
  for (auto* bytes : {&stats.allocated_bytes, &stats.active_bytes, &stats.requested_bytes}) {
    (*bytes)[all].current = static_cast<int64_t>(now.liveBytes);
    (*bytes)[all].peak = static_cast<int64_t>(now.peakLiveBytes);
  }
  stats.reserved_bytes[all].current = static_cast<int64_t>(now.reservedBytes);
  stats.reserved_bytes[all].peak = static_cast<int64_t>(now.peakReservedBytes);
  const uint64_t made = now.allocations - reset.allocations;
  for (auto* count : {&stats.allocation, &stats.active}) {
    (*count)[all].current = static_cast<int64_t>(now.liveAllocations);
    (*count)[all].allocated = static_cast<int64_t>(made);
    (*count)[all].freed = static_cast<int64_t>(made + reset.liveAllocations - now.liveAllocations);
  }
  stats.num_ooms = static_cast<int64_t>(now.failures - reset.failures);
  stats.max_split_size = -1;
  return stats;
}

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_C10_SUPPORT_H_
