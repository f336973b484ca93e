// The memory of device tensors and of pinned ones.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_MEMORY_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_MEMORY_H_

#include <c10/core/Allocator.h>

#include "devices.h"

namespace megcore::pytorch {

// Both allocate for the current device.
c10::Allocator* deviceAllocator();
c10::Allocator* pinnedAllocator();

// Keeps the allocation around `address` from being reused before the work that `stream` has when it
// is freed. Memory that is not from these allocators is its owner's to keep.
void recordUse(const void* address, Stream& stream);

// Null if the address is not in an allocation of that kind.
Device* deviceHolding(const void* address);
Device* devicePinning(const void* address);

// For the end of the process. Tensors that are still alive can then only be destroyed.
void freeAllMemory();

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_MEMORY_H_
