// Copies and fills, which are megcore's own operations on every device.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "fallback.h"
#include "mirror.h"
#include "transfer.h"

namespace megcore::pytorch {
namespace {

bool meanTheSame(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

bool spansOverlap(const at::Tensor& a, const at::Tensor& b) {
  const auto* first = static_cast<const char*>(a.const_data_ptr());
  const auto* second = static_cast<const char*>(b.const_data_ptr());
  return a.device() == b.device() && first < second + spanBytes(b) && second < first + spanBytes(a);
}

// For what is more than a move of bytes, such as a change of type.
void copyOnHost(const at::Tensor& dst, const at::Tensor& src, bool waits) {
  Mirror from;
  Mirror to;
  if (src.is_privateuseone()) from.add(src);
  const at::Tensor source = src.is_privateuseone() ? from.twin(src, /*isRead=*/true) : src;
  if (!dst.is_privateuseone()) return static_cast<void>(dst.copy_(source));
  to.add(dst);
  to.twin(dst, /*isRead=*/false).copy_(source);
  to.writeBack(dst);
  if (src.is_privateuseone()) {
    countFallback({"aten::copy_", ""});
  } else if (waits) {
    streamUsing(dst).synchronize();
  }
}

at::Tensor& copy(at::Tensor& self, const at::Tensor& source, bool isNonBlocking) {
  TORCH_CHECK(!self._is_zerotensor(), "a ZeroTensor cannot be written; clone it first");
  if (source._is_zerotensor()) return self.zero_();
  const c10::MaybeOwned<at::Tensor> src = at::expand_inplace(self, source, "copy_");
  if (self.is_same(source) || self.numel() == 0) return self;
  at::assert_no_internal_overlap(self);
  const auto isInReach = [](const at::Tensor& x) { return x.is_cpu() || x.is_privateuseone(); };
  if (!meanTheSame(self, *src) || !isInReach(self) || !isInReach(*src) || mayOverlapItself(self)) {
    copyOnHost(self, *src, !isNonBlocking);
  } else if (!spansOverlap(self, *src)) {
    transfer(self, *src, TransferOptions{!isNonBlocking});
  } else if (self.const_data_ptr() != src->const_data_ptr() || self.strides() != src->strides()) {
    at::assert_no_partial_overlap(self, *src);
    // Interleaved or not, the source is read before any of it is overwritten.
    at::Tensor aside = at::empty(self.sizes(), self.options());
    transfer(aside, *src, {});
    transfer(self, aside, {});
  }
  return self;
}

at::Tensor& fill(at::Tensor& self, const c10::Scalar& value) {
  at::Tensor pattern = at::empty({}, self.options().device(c10::kCPU));
  pattern._set_conj(self.is_conj());
  pattern._set_neg(self.is_neg());
  pattern.fill_(value);
  const auto repeatPattern = [&](const at::Tensor& dense) {
    void* address = dense.mutable_data_ptr();
    streamUsing(dense).run([&](auto handle) {
      return megcoreFill(handle, address, pattern.const_data_ptr(), pattern.nbytes(),
                         dense.nbytes());
    });
  };
  if (self.is_non_overlapping_and_dense()) {
    repeatPattern(self);
  } else if (mayOverlapItself(self)) {
    Mirror mirror;
    mirror.add(self);
    mirror.twin(self, /*isRead=*/false).fill_(value);
    mirror.writeBack(self);
    countFallback({"aten::fill_", "Scalar"});
  } else {
    const at::Tensor one = at::empty({}, self.options());
    repeatPattern(one);
    transfer(self, one.expand(self.sizes()), {});
  }
  return self;
}

at::Tensor& zero(at::Tensor& self) {
  // Some types, such as packed ones, have no value 0 to be filled with.
  if (!self.is_non_overlapping_and_dense()) return fill(self, 0);
  void* address = self.mutable_data_ptr();
  streamUsing(self).run(
      [&](auto handle) { return megcoreMemset(handle, address, 0, self.nbytes()); });
  return self;
}

c10::Scalar item(const at::Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "a tensor with no elements has no value");
  at::Tensor onHost = at::empty({}, self.options().device(c10::kCPU));
  return copy(onHost, self.as_strided({}, {}), false).item();
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("copy_", copy);
  library.impl("fill_.Scalar", fill);
  library.impl("zero_", zero);
  library.impl("_local_scalar_dense", item);
}

}  // namespace
}  // namespace megcore::pytorch
