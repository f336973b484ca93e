// megcore's snapshots, with what only the framework knows: stack traces and streams.
#ifndef MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_HISTORY_H_
#define MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_HISTORY_H_

#include <deque>
#include <functional>

#include "blocks.h"

namespace megcore::pytorch::pools {

struct SnapshotItem : megcoreSnapshotItem_t {
  PoolId poolId = kDefaultPool;
  void* stream = nullptr;
  Trace trace;
};

// One device's, in the order of megcoreVisitMemorySnapshot.
using Snapshot = std::vector<SnapshotItem>;

class History {
 public:
  struct Settings {
    size_t maxEntries = 0;                   // for each device; 0 turns it off
    std::function<Trace()> traceAllocation;  // either may be empty
    std::function<Trace()> traceFree;
  };

  // One call of the framework's. megcore's entry for it has the block's address, and a time from
  // `began` to `ended`.
  struct Call {
    Stream stream;
    PoolId pool;
    void* address;  // null if memory ran out
    Trace trace;
    int64_t began;
    int64_t ended;
  };

  explicit History(Streams& streams) : streams_(streams) {}

  // What has been recorded stays, unless `clears` or the number of entries changes.
  void configure(Settings settings, bool clears);
  bool isOn() const { return isOn_; }

  // These go around the call, and only if it is on. The first may wait for Python's lock.
  Call begin(Stream stream, bool isFree);
  void end(Call call, PoolId pool, void* address);

  Snapshot snapshot(int ordinal);

 private:
  void addCalls(int ordinal, Snapshot& snapshot);

  Streams& streams_;
  std::atomic<bool> isOn_{false};
  std::mutex lock_;
  Settings settings_;
  std::map<int, std::deque<Call>> calls_;  // of the devices that record
};

}  // namespace megcore::pytorch::pools

#endif  // MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_HISTORY_H_
