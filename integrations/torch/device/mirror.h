// Stand-ins on the CPU for the device tensors of one operator.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_MIRROR_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_MIRROR_H_

#include <ATen/core/Tensor.h>

#include <vector>

namespace megcore::pytorch {

// A twin has its tensor's strides, and twins share memory just where their tensors do. So a kernel
// of the CPU gives the result, the layout and the errors that it would give for tensors of its own.
class Mirror {
 public:
  // Every tensor is added before the first twin is asked for.
  void add(const at::Tensor& tensor);

  // Unless `isRead`, the kernel must write every element.
  at::Tensor twin(const at::Tensor& tensor, bool isRead);

  // Gives the tensor the elements of its twin, and the layout if the kernel has changed that.
  // It is not a nested one.
  void writeBack(const at::Tensor& tensor);

  // For what the kernel returned: a twin's tensor, a view of one, or else a new tensor on `device`.
  at::Tensor toDevice(const at::Tensor& result, c10::Device device) const;

 private:
  // The part of a storage that the tensors cover, in bytes.
  struct Span {
    c10::Storage onDevice;
    size_t begin;
    size_t end;
    c10::Storage onHost;
  };
  struct Pair {
    at::Tensor tensor;
    at::Tensor twin;
    bool isDownloaded;
  };

  Span* spanOf(const at::Tensor& tensor);
  Pair& pairOf(const at::Tensor& tensor);

  std::vector<Span> spans_;
  std::vector<Pair> pairs_;
};

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_MIRROR_H_
