// Moves the bytes of tensors, as they are, on the current stream of their device.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_TRANSFER_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_TRANSFER_H_

#include <ATen/core/Tensor.h>

#include "stream.h"

namespace megcore::pytorch {

// The current stream of the tensor's device, for which its memory is then kept.
Stream& streamUsing(const at::Tensor& tensor);

// From the first element to the end of the last.
size_t spanBytes(const at::Tensor& tensor);

// Whether two elements may lie in one place, other than along an axis whose stride is 0.
bool mayOverlapItself(const at::Tensor& tensor);

struct TransferOptions {
  bool waits = true;          // otherwise only if the host's memory could not be left to the stream
  bool onlyCarries = false;   // the checker then lets a download take bytes that were never written
  bool includesGaps = false;  // the two have the same strides, and the whole span is moved
};

// The two have the same sizes and size of element, and share no memory. At least one is on a
// megcore device, and the other on such a device or the CPU. Where `dst` has a stride of 0, so has
// `src`, and if it may overlap itself the gaps must be included.
void transfer(const at::Tensor& dst, const at::Tensor& src, TransferOptions options);

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_TRANSFER_H_
