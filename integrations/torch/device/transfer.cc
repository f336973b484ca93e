#include "transfer.h"

#include <c10/util/SmallVector.h>

#include <algorithm>

#include "memory.h"

namespace megcore::pytorch {
namespace {

bool isOneRun(const at::Tensor& dst, const at::Tensor& src) {
  return (dst.is_contiguous() && src.is_contiguous()) ||
         (dst.is_non_overlapping_and_dense() && dst.strides() == src.strides());
}

void queueStrided(Stream& stream, const at::Tensor& dst, const at::Tensor& src,
                  megcoreMemcpyKind_t kind) {
  const ptrdiff_t element = dst.element_size();
  c10::SmallVector<megcoreCopyAxis_t, 8> axes;
  for (int64_t i = 0; i < dst.dim(); ++i) {
    if (dst.size(i) == 1 || dst.stride(i) == 0) continue;
    axes.push_back(
        {static_cast<size_t>(dst.size(i)), dst.stride(i) * element, src.stride(i) * element});
  }
  megcoreStridedCopy_t copy{};
  copy.structSize = sizeof copy;
  copy.dst = dst.mutable_data_ptr();
  copy.src = src.const_data_ptr();
  copy.kind = kind;
  copy.elementSize = element;
  copy.rank = axes.size();
  copy.axes = axes.data();
  stream.run([&](auto handle) { return megcoreCopyStrided(handle, &copy); });
}

// `bytes` is 0 for a copy that is not one run.
void queueCopy(Stream& stream, const at::Tensor& dst, const at::Tensor& src, size_t bytes,
               megcoreMemcpyKind_t kind) {
  if (bytes == 0) return queueStrided(stream, dst, src, kind);
  void* to = dst.mutable_data_ptr();
  const void* from = src.const_data_ptr();
  stream.run([&](auto handle) { return megcoreMemcpy(handle, to, from, bytes, kind); });
}

void copyBetweenDevices(const at::Tensor& dst, const at::Tensor& src, size_t bytes) {
  Stream& receiver = streamUsing(dst);
  Stream& sender = streamUsing(src);
  if (&receiver == &sender)
    return queueCopy(receiver, dst, src, bytes, megcoreMemcpyDeviceToDevice);
  // As on CUDA, the copy takes its place in the current streams of both devices.
  Event(sender, 0).holdBack(receiver);
  queueCopy(receiver, dst, src, bytes, megcoreMemcpyDefault);
  Event(receiver, 0).holdBack(sender);
}

}  // namespace

Stream& streamUsing(const at::Tensor& tensor) {
  Stream& stream = deviceOf(tensor.device()).currentStream();
  recordUse(tensor.storage().data(), stream);
  return stream;
}

size_t spanBytes(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return 0;
  int64_t last = 0;
  for (int64_t i = 0; i < tensor.dim(); ++i) last += (tensor.size(i) - 1) * tensor.stride(i);
  return (last + 1) * tensor.element_size();
}

bool mayOverlapItself(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return false;
  c10::SmallVector<std::pair<int64_t, int64_t>, 8> axes;
  for (int64_t i = 0; i < tensor.dim(); ++i) {
    if (tensor.size(i) > 1 && tensor.stride(i) > 0)
      axes.emplace_back(tensor.stride(i), tensor.size(i));
  }
  std::sort(axes.begin(), axes.end());
  int64_t last = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= last) return true;
    last += (size - 1) * stride;
  }
  return false;
}

void transfer(const at::Tensor& dst, const at::Tensor& src, TransferOptions options) {
  if (dst.numel() == 0) return;
  const size_t bytes = options.includesGaps || isOneRun(dst, src) ? spanBytes(dst) : 0;
  if (!dst.is_cpu() && !src.is_cpu()) return copyBetweenDevices(dst, src, bytes);

  const bool isUpload = src.is_cpu();
  const at::Tensor& onHost = isUpload ? src : dst;
  const at::Tensor& onDevice = isUpload ? dst : src;
  Stream& stream = streamUsing(onDevice);
  // Freeing pinned memory waits only for the device that it is pinned for.
  const bool canLeave =
      !options.waits && devicePinning(onHost.const_data_ptr()) == &deviceOf(onDevice.device());
  if (isUpload && !options.waits && !canLeave && bytes > 0 && bytes <= MEGCORE_MAX_UPLOAD_BYTES) {
    void* to = dst.mutable_data_ptr();
    const void* from = src.const_data_ptr();
    return stream.run([&](auto handle) { return megcoreUpload(handle, to, from, bytes); });
  }
  const megcoreMemcpyKind_t down =
      options.onlyCarries ? megcoreMemcpyDeviceToHostAsIs : megcoreMemcpyDeviceToHost;
  queueCopy(stream, dst, src, bytes, isUpload ? megcoreMemcpyHostToDevice : down);
  if (!canLeave) stream.synchronize();
}

}  // namespace megcore::pytorch
