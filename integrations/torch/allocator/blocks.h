// An allocation, and when its memory may be used again.
#ifndef MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_BLOCKS_H_
#define MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_BLOCKS_H_

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "streams.h"

namespace megcore::pytorch::pools {

// PyTorch's name for a private pool.
using PoolId = std::pair<unsigned long long, unsigned long long>;
constexpr PoolId kDefaultPool = {0, 0};

// A stack trace, in the framework's own form; may be null.
using Trace = std::shared_ptr<void>;

class Returns;

// Its memory goes back with its last reference, which must not be dropped under a lock.
struct Block {
  Block(Returns& owner, size_t bytes, Stream home) : returns(owner), size(bytes), stream(home) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  Returns& returns;
  const size_t size;
  const Stream stream;  // of the allocation
  void* address = nullptr;
  PoolId pool = kDefaultPool;
  bool isOfGraph = false;  // made in a capture, so replays on any stream use it
  Trace trace;

  // These change under the allocator's lock.
  std::set<Stream> otherStreams;
  bool hasUnknownUses = false;  // on streams that cannot be named
};

using BlockPtr = std::shared_ptr<Block>;

// Gives blocks back to their pools, after every use. Never waits for that: a block whose uses no
// event can cover is held, until somebody can afford to wait for all devices.
class Returns {
 public:
  // One wait for this much keeps both the waits and the waste small.
  static constexpr size_t kBytesWorthAWait = size_t{64} << 20;
  // A smaller block counts as this much, for its padding and its records.
  static constexpr size_t kLeastBytes = size_t{16} << 10;

  explicit Returns(Streams& streams) : streams_(streams) {}

  void giveBack(const Block& block) noexcept;

  size_t heldBytes() const { return heldBytes_; }
  // Would spoil a capture.
  void waitAndFreeHeld();

 private:
  struct Held {
    void* address;
    size_t size;
    Stream stream;
  };

  bool freeInOrder(const Block& block);

  Streams& streams_;
  std::mutex waitLock_;  // so that nobody runs out of memory which another thread is about to free
  std::mutex lock_;
  std::vector<Held> held_;
  std::atomic<size_t> heldBytes_{0};
};

}  // namespace megcore::pytorch::pools

#endif  // MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_BLOCKS_H_
