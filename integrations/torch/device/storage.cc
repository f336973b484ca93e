#include "storage.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/resize_cpu_dispatch.h>
#include <ATen/ops/set_cpu_dispatch.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <algorithm>

#include "memory.h"

namespace megcore::pytorch {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

c10::Device placeOf(std::optional<c10::Device> device, std::optional<bool> isPinned) {
  TORCH_CHECK(!isPinned.value_or(false), "only tensors on the CPU can be pinned");
  return deviceOf(device.value_or(kType)).id();
}

// torch.use_deterministic_algorithms asks for this.
bool fillsNewMemory() {
  return at::globalContext().deterministicAlgorithms() &&
         at::globalContext().deterministicFillUninitializedMemory();
}

at::Tensor filledIfAsked(at::Tensor tensor) {
  if (fillsNewMemory()) at::native::fill_empty_deterministic_(tensor);
  return tensor;
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> type,
                 std::optional<c10::Layout>, std::optional<c10::Device> device,
                 std::optional<bool> isPinned, std::optional<c10::MemoryFormat> format) {
  const c10::DeviceGuard guard(placeOf(device, isPinned));
  return filledIfAsked(at::detail::empty_generic(sizes, deviceAllocator(), kKeys,
                                                 c10::dtype_or_default(type), format));
}

at::Tensor emptyStrided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                        std::optional<c10::ScalarType> type, std::optional<c10::Layout>,
                        std::optional<c10::Device> device, std::optional<bool> isPinned) {
  return filledIfAsked(
      emptyOn(placeOf(device, isPinned), sizes, strides, c10::dtype_or_default(type)));
}

// The CPU's kernels for these two touch the memory only when it is too small.

const at::Tensor& resize(const at::Tensor& self, c10::IntArrayRef sizes,
                         std::optional<c10::MemoryFormat> format) {
  const auto formerBytes = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != sizes || format) {
    makeRoom(self.storage(), sizes, {}, self.element_size(), self.storage_offset());
  }
  at::cpu::resize_(self, sizes, format);
  return fillsNewMemory() ? at::native::fill_resize_deterministic_(self, formerBytes) : self;
}

at::Tensor& setStorage(at::Tensor& self, c10::Storage storage, int64_t offset,
                       c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  TORCH_CHECK(storage.device() == self.device(), "cannot set the storage of a tensor on ",
              self.device(), " to one on ", storage.device());
  makeRoom(storage, sizes, strides, self.element_size(), offset);
  return at::cpu::set_(self, std::move(storage), offset, sizes, strides);
}

at::Tensor& setNothing(at::Tensor& self) {
  return setStorage(self, emptyOn(self.device(), {0}, {1}, self.scalar_type()).storage(), 0, {0},
                    {1});
}

// Module.to can then move a parameter in place, so tied weights and optimizers keep up with it.
bool canSwapData(const at::Tensor& self, const at::Tensor& from) {
  const auto isPlain = [](const at::Tensor& tensor) {
    return tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_quantized() &&
           (tensor.is_cpu() || tensor.is_cuda() || tensor.is_privateuseone());
  };
  return isPlain(self) && isPlain(from);
}

void recordStream(at::Tensor& self, c10::Stream stream) {
  recordUse(self.storage().data(), streamOf(stream));
}

// For kernels of the CPU that touch no memory themselves.
void borrowKernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", emptyStrided);
  library.impl("resize_", resize);
  library.impl("set_", setNothing);
  library.impl("set_.source_Storage_storage_offset", setStorage);
  library.impl("_has_compatible_shallow_copy_type", canSwapData);
  library.impl("record_stream", recordStream);
  // native_dropout takes no generator. It calls bernoulli_, which does.
  for (const char* name :
       {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
        "set_.source_Storage", "set_.source_Tensor", "is_set_to", "native_dropout"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<borrowKernel>());
  }
}

}  // namespace

at::Tensor emptyOn(c10::Device device, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                   c10::ScalarType type) {
  const c10::DeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, deviceAllocator(), kKeys, type);
}

void resizeStorage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr fresh = deviceAllocator()->allocate(bytes);
  deviceAllocator()->copy_data(fresh.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(fresh));
  storage.set_nbytes(bytes);
}

void makeRoom(const c10::Storage& storage, c10::IntArrayRef sizes, c10::IntArrayRef strides,
              size_t elementSize, int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  TORCH_CHECK(offset >= 0, "the storage offset ", offset, " is negative");
  if (std::count(sizes.begin(), sizes.end(), 0) > 0) return;
  const size_t bytes = strides.empty()
                           ? at::detail::computeStorageNbytesContiguous(sizes, elementSize, offset)
                           : at::detail::computeStorageNbytes(sizes, strides, elementSize, offset);
  if (bytes > storage.nbytes()) resizeStorage(storage, bytes);
}

}  // namespace megcore::pytorch
