// A framework's allocator for CUDA or Ascend, on megcore's pools. It has PyTorch's terms and none
// of its types, so that it runs on the stand-in runtimes. Any thread may call it.
#ifndef MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_ALLOCATOR_H_
#define MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_ALLOCATOR_H_

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "history.h"
#include "private_pool.h"

namespace megcore::pytorch::pools {

// Make it with `new` and keep it: tensors are still freed while the process exits.
class Allocator {
 public:
  explicit Allocator(const Vendor& vendor) : streams_(vendor) {}

  Streams& streams() { return streams_; }
  History& history() { return history_; }

  // Memory for the stream's later work; null only for size 0.
  void* allocate(size_t size, Stream stream);

  struct Allocation {
    size_t size;
    int ordinal;
  };
  // The calling thread's stream on a device, if that can be told.
  using CurrentStream = std::function<std::optional<Stream>(int ordinal)>;
  // Never waits. Gives nothing if the address is no live allocation's. The current stream counts as
  // recorded, outside captures.
  std::optional<Allocation> free(void* address, const CurrentStream& current = nullptr);

  // The memory is not reused before the work that the stream has at the free. Without one, that
  // holds for every stream of every device. Memory that is not ours is ignored.
  void recordStream(void* address, std::optional<Stream> stream);

  // Gives unused memory back. First waits for the streams, unless that could spoil a capture.
  void emptyCache();

  void setFraction(int ordinal, double fraction);
  double fraction(int ordinal);
  // Zeroes for a device that has not been used.
  megcoreMemoryStats_t stats(int ordinal);
  void resetPeaks(int ordinal);
  // What one allocation can expect to get.
  size_t largestAllocation(int ordinal);
  // By ordinal.
  std::map<int, Snapshot> snapshot();

  // Called before an allocation throws for want of memory.
  using Observer = std::function<void(int ordinal, size_t size, size_t limit, size_t freeBytes)>;
  void observeFailures(Observer observer);

  // Lets kernels on one device use the other's memory.
  void enablePeerAccess(int ordinal, int peer);

  // Private pools. The first user creates one. After the last, its memory goes back as its blocks
  // are freed and its graphs are gone.

  void retainPool(int ordinal, PoolId id);
  void releasePool(int ordinal, PoolId id);
  int poolUsers(int ordinal, PoolId id);

  // Retains the pool, and has it serve the streams that `filter` accepts until the end call. The
  // latest such route comes first. `current` is the caller's stream.
  void beginRoute(Stream current, PoolId id, std::function<bool(void* stream)> filter);
  void endRoute(int ordinal, PoolId id);

  std::unordered_set<void*> liveAddresses(int ordinal, PoolId id);

  // A pool's live blocks at one time. megcore cannot allocate at a given address, so their memory
  // is not reused while the checkpoint lasts.
  struct Checkpoint {
    int ordinal;
    PoolId pool;
    std::vector<BlockPtr> blocks;
  };
  Checkpoint checkpoint(int ordinal, PoolId id);
  // Makes just those blocks live, and returns the addresses of those that were.
  std::vector<void*> restore(const Checkpoint& checkpoint);

 private:
  using PoolPtr = std::shared_ptr<PrivatePool>;

  struct Route {
    int ordinal;
    PoolPtr pool;
    std::function<bool(void*)> filter;
    uint64_t outerCapture;  // that was under way when it began, or 0
    bool hasKeptInputs;
  };

  PoolPtr choosePool(Block& block);
  megcoreStatus_t place(Block& block);
  [[noreturn]] void failToAllocate(megcoreStatus_t status, const Block& block);
  void recordFreeing(Block& block, Stream current);
  bool mayWait();
  PoolPtr retain(int ordinal, PoolId id);

  // These need the lock.
  PoolPtr findPool(int ordinal, PoolId id);
  std::vector<BlockPtr> liveBlocks(int ordinal, PoolId id);
  void keepInputs(int ordinal, PrivatePool& pool);
  void describe(int ordinal, Snapshot& snapshot);

  Streams streams_;
  Returns returns_{streams_};
  History history_{streams_};

  std::mutex lock_;  // for the tables; never held while memory is allocated, freed or waited for
  std::unordered_map<void*, BlockPtr> live_;
  std::map<std::pair<int, PoolId>, PoolPtr> pools_;
  std::vector<Route> routes_;
  std::atomic<bool> hasRoutes_{false};
  std::map<int, double> fractions_;
  std::vector<Observer> observers_;
};

}  // namespace megcore::pytorch::pools

#endif  // MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_ALLOCATOR_H_
