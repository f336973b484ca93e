// One of PyTorch's private pools: that of a graph, of several graphs, or a MemPool.
#ifndef MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_PRIVATE_POOL_H_
#define MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_PRIVATE_POOL_H_

#include <type_traits>

#include "../checked.h"
#include "blocks.h"

namespace megcore::pytorch::pools {

using PoolHandle =
    std::unique_ptr<std::remove_pointer_t<megcorePool_t>, decltype(&megcoreDestroyPool)>;

inline PoolHandle openPool(decltype(&megcoreCreatePool) open, megcoreDeviceHandle_t device) {
  megcorePool_t pool = nullptr;
  require(open(&pool, device));
  return {pool, megcoreDestroyPool};
}

// PyTorch allocates from one pool both inside and outside captures, while a pool of megcore's that
// serves graphs serves nobody else. So it has two.
struct PrivatePool {
  PrivatePool(PoolId name, megcoreDeviceHandle_t device)
      : id(name),
        forGraphs(openPool(megcoreCreatePool, device)),
        forOthers(openPool(megcoreCreatePool, device)) {}

  // On a stream that is capturing, or that is not.
  megcoreStatus_t allocate(megcoreComputingHandle_t computing, Block& block) const {
    if (!block.isOfGraph) {
      return megcoreMallocFromPool(computing, forOthers.get(), &block.address, block.size);
    }
    const megcoreStatus_t status = megcoreSetGraphPool(computing, forGraphs.get());
    return status == megcoreSuccess ? megcoreMallocAsync(computing, &block.address, block.size)
                                    : status;
  }

  const PoolId id;
  const PoolHandle forGraphs;
  const PoolHandle forOthers;

  // These change under the allocator's lock.
  int users = 0;
  // The blocks of `forOthers` that were live when a graph was made. PyTorch lets that graph use
  // them even after their free.
  std::set<BlockPtr> graphInputs;
};

}  // namespace megcore::pytorch::pools

#endif  // MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_PRIVATE_POOL_H_
