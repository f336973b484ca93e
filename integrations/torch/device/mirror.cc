#include "mirror.h"

#include <ATen/NestedTensorImpl.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "storage.h"
#include "transfer.h"

namespace megcore::pytorch {
namespace {

// Twins keep their tensors' alignment, on which the order of a vectorised sum can depend.
constexpr size_t kAlignment = 64;

size_t offsetBytes(const at::Tensor& tensor) {
  return tensor.storage_offset() * tensor.element_size();
}

// A tensor like `model` in another storage.
at::Tensor viewLike(const at::Tensor& model, c10::Storage storage, size_t offset) {
  const auto key = c10::computeDispatchKey(model.scalar_type(), c10::kStrided, storage.device());
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(key), model.dtype());
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(model.sizes(), model.strides(),
                             static_cast<int64_t>(offset / model.element_size()));
  impl._set_conj(model.is_conj());
  impl._set_neg(model.is_neg());
  if (model.unsafeGetTensorImpl()->is_wrapped_number()) impl.set_wrapped_number(true);
  return view;
}

at::Tensor bufferOf(const at::Tensor& nested) {
  return at::native::get_nested_tensor_impl(nested)->get_unsafe_storage_as_tensor();
}

at::Tensor nestedLike(const at::Tensor& model, const at::Tensor& buffer) {
  const at::native::NestedTensorImpl* impl = at::native::get_nested_tensor_impl(model);
  return at::detail::make_tensor<at::native::NestedTensorImpl>(
      buffer, impl->get_nested_sizes(), impl->get_nested_strides(), impl->get_storage_offsets());
}

}  // namespace

Mirror::Span* Mirror::spanOf(const at::Tensor& tensor) {
  for (Span& span : spans_) {
    if (span.onDevice.is_alias_of(tensor.storage())) return &span;
  }
  return nullptr;
}

void Mirror::add(const at::Tensor& tensor) {
  if (tensor.is_nested()) return add(bufferOf(tensor));
  const size_t begin = offsetBytes(tensor) / kAlignment * kAlignment;
  const size_t end = offsetBytes(tensor) + spanBytes(tensor);
  if (Span* span = spanOf(tensor)) {
    span->begin = std::min(span->begin, begin);
    span->end = std::max(span->end, end);
  } else {
    spans_.push_back({tensor.storage(), begin, end, {}});
  }
}

Mirror::Pair& Mirror::pairOf(const at::Tensor& tensor) {
  for (Pair& pair : pairs_) {
    if (pair.tensor.is_same(tensor)) return pair;
  }
  Span& span = *spanOf(tensor);
  if (!span.onHost) {
    const auto bytes = static_cast<int64_t>(span.end - span.begin);
    span.onHost =
        c10::Storage(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), true);
  }
  pairs_.push_back(
      {tensor, viewLike(tensor, span.onHost, offsetBytes(tensor) - span.begin), false});
  return pairs_.back();
}

at::Tensor Mirror::twin(const at::Tensor& tensor, bool isRead) {
  if (tensor.is_nested()) return nestedLike(tensor, twin(bufferOf(tensor), isRead));
  Pair& pair = pairOf(tensor);
  TransferOptions options;
  options.onlyCarries = true;
  // The gaps of such a tensor will be written back, so they are needed even if it is not read.
  options.includesGaps = mayOverlapItself(tensor);
  if (!pair.isDownloaded && (isRead || options.includesGaps)) {
    transfer(pair.twin, tensor, options);
    pair.isDownloaded = true;
  }
  return pair.twin;
}

void Mirror::writeBack(const at::Tensor& tensor) {
  const at::Tensor& twin = pairOf(tensor).twin;
  const Span& span = *spanOf(tensor);
  const auto offset = span.onHost.is_alias_of(twin.storage())
                          ? static_cast<int64_t>((span.begin + offsetBytes(twin)) / twin.itemsize())
                          : tensor.storage_offset();
  if (twin.sizes() != tensor.sizes() || twin.strides() != tensor.strides() ||
      offset != tensor.storage_offset()) {
    makeRoom(tensor.storage(), twin.sizes(), twin.strides(), twin.itemsize(), offset);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(twin.sizes(), twin.strides(), offset);
  }
  // Some solvers conjugate their output in this way.
  tensor._set_conj(twin.is_conj());
  TransferOptions options;
  options.waits = false;
  options.includesGaps = mayOverlapItself(tensor);
  transfer(tensor, twin, options);
}

at::Tensor Mirror::toDevice(const at::Tensor& result, c10::Device device) const {
  if (result.is_nested()) return nestedLike(result, toDevice(bufferOf(result), device));
  for (const Pair& pair : pairs_) {
    if (pair.twin.is_same(result)) return pair.tensor;
  }
  for (const Span& span : spans_) {
    if (span.onHost.is_alias_of(result.storage())) {
      return viewLike(result, span.onDevice, span.begin + offsetBytes(result));
    }
  }
  if (result._is_zerotensor()) return toDevice(result.clone(), device);
  at::Tensor fresh = emptyOn(device, result.sizes(), result.strides(), result.scalar_type());
  fresh._set_conj(result.is_conj());
  fresh._set_neg(result.is_neg());
  TransferOptions options;
  options.waits = false;
  options.includesGaps = true;
  transfer(fresh, result, options);
  return fresh;
}

}  // namespace megcore::pytorch
