// Making tensors, and giving them room.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_STORAGE_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_STORAGE_H_

#include <ATen/core/Tensor.h>

namespace megcore::pytorch {

at::Tensor emptyOn(c10::Device device, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                   c10::ScalarType type);

// Keeps as many of the bytes as fit. After a failure nothing has changed.
void resizeStorage(const c10::Storage& storage, size_t bytes);

// Grows the storage if a tensor of this layout would not fit.
void makeRoom(const c10::Storage& storage, c10::IntArrayRef sizes, c10::IntArrayRef strides,
              size_t elementSize, int64_t offset);

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_STORAGE_H_
