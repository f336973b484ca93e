#include "fallback.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "arguments.h"
#include "devices.h"
#include "generator.h"
#include "mirror.h"

namespace megcore::pytorch {
namespace {

std::mutex countsLock;
FallbackCounts& counts = *new FallbackCounts;

void requirePlain(const c10::OperatorHandle& op, const at::Tensor& tensor) {
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == c10::kStrided && !tensor.is_quantized(),
                              op.operator_name(),
                              " has a sparse or quantized tensor, which a megcore device ",
                              "cannot hold; run it on the CPU");
}

// Scalars, indices and lengths may be on the CPU, as some operators let them be on CUDA.
bool mayStayOnHost(const at::Tensor& tensor) {
  return tensor.is_cpu() && !tensor.is_nested() &&
         (tensor.dim() == 0 || tensor.numel() == 0 ||
          c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true));
}

// That of the first tensor on a device, or else the one that is asked for, or else a generator's.
Device& deviceFor(c10::ArrayRef<c10::IValue> values) {
  std::optional<c10::Device> found;
  const auto consider = [&](c10::Device device) {
    if (!found && device.type() == kType) found = device;
  };
  for (const c10::IValue& value : values) {
    forEachTensor(value, [&](const at::Tensor& tensor) { consider(tensor.device()); });
  }
  for (const c10::IValue& value : values) {
    if (value.isDevice()) consider(value.toDevice());
    if (value.isGenerator()) consider(value.toGenerator().device());
  }
  return deviceOf(found.value_or(kType));
}

bool takesGenerator(const c10::Argument& argument) {
  const auto optional = argument.type()->cast<c10::OptionalType>();
  return (optional ? optional->getElementType() : argument.type())->kind() ==
         c10::TypeKind::GeneratorType;
}

// Batch normalisation updates its statistics, although the older of its schemas do not say so.
bool updatesStatistics(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> values) {
  if (schema.name() == "aten::batch_norm_update_stats") return true;
  return schema.name() == "aten::native_batch_norm" &&
         values[schema.argumentIndexWithName("training").value()].toBool();
}

class Call {
 public:
  Call(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> values)
      : op_(op),
        device_(deviceFor(values)),
        updatesStatistics_(updatesStatistics(op.schema(), values)) {
    for (const c10::IValue& value : values) {
      forEachTensor(value, [&](const at::Tensor& tensor) { add(tensor); });
    }
  }

  void moveToHost(const c10::Argument& argument, c10::IValue& value) {
    if (takesGenerator(argument)) {
      value = hostGenerator(value.isNone() ? device_.generator() : value.toGenerator());
    } else if (value.isDevice() && value.toDevice().type() == kType) {
      value = c10::Device(c10::kCPU);
    }
    replaceTensors(value, [&](const at::Tensor& tensor) {
      if (tensor.is_cpu()) return tensor;
      if (isWritten(argument)) written_.push_back(tensor);
      return mirror_.twin(tensor, /*isRead=*/!isOnlyWritten(argument));
    });
  }

  void writeBack() {
    for (const at::Tensor& tensor : written_) mirror_.writeBack(tensor);
  }

  void moveToDevice(const c10::Argument& result, c10::IValue& value) const {
    replaceTensors(value, [&](const at::Tensor& tensor) {
      requirePlain(op_, tensor);
      const bool isArgumentOnHost = result.alias_info() && isOnHost(tensor);
      return isArgumentOnHost ? tensor : mirror_.toDevice(tensor, device_.id());
    });
  }

 private:
  void add(const at::Tensor& tensor) {
    requirePlain(op_, tensor);
    if (mayStayOnHost(tensor)) return onHost_.push_back(tensor);
    TORCH_CHECK(tensor.device() == device_.id(),
                "Expected all tensors to be on the same device, but ", op_.operator_name(),
                " found ", device_.id(), " and ", tensor.device());
    mirror_.add(tensor);
  }

  bool isOnHost(const at::Tensor& tensor) const {
    return std::any_of(onHost_.begin(), onHost_.end(),
                       [&](const at::Tensor& given) { return given.is_alias_of(tensor); });
  }

  bool isWritten(const c10::Argument& argument) const {
    return (argument.alias_info() && argument.alias_info()->isWrite()) ||
           (updatesStatistics_ &&
            (argument.name() == "running_mean" || argument.name() == "running_var"));
  }

  // A schema calls any keyword argument that is changed an output. Only PyTorch's own operators
  // promise not to read such a one.
  bool isOnlyWritten(const c10::Argument& argument) const {
    return argument.is_out() && op_.operator_name().getNamespace() == "aten";
  }

  const c10::OperatorHandle& op_;
  Device& device_;
  const bool updatesStatistics_;
  Mirror mirror_;
  std::vector<at::Tensor> onHost_;
  std::vector<at::Tensor> written_;
};

template <c10::DispatchKey hostKey = c10::DispatchKey::CPU>
void fallBack(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasComputedKernelForDispatchKey(hostKey), op.operator_name(),
                              " has no kernel for megcore or for the CPU");
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  const size_t first = stack->size() - arguments.size();
  Call call(op, torch::jit::last(stack, arguments.size()));
  for (size_t i = 0; i < arguments.size(); ++i) call.moveToHost(arguments[i], (*stack)[first + i]);
  {
    // The program may have autocast on for its own work on the CPU.
    const c10::impl::ExcludeDispatchKeyGuard guard(c10::DispatchKey::AutocastCPU);
    op.redispatchBoxed(c10::DispatchKeySet(hostKey), stack);
  }
  call.writeBack();
  const std::vector<c10::Argument>& results = op.schema().returns();
  for (size_t i = 0; i < results.size(); ++i) call.moveToDevice(results[i], (*stack)[first + i]);
  countFallback(op.operator_name());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<fallBack<>>());
}

// PyTorch has kernels of these for any device, so they would not reach the fallback. Those of the
// norms and addr take many steps that would each fall back, those of the losses warn that their
// output was resized, and the others only throw.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  for (const char* name : {"convolution", "_convolution", "convolution_backward",
                           "native_layer_norm", "native_group_norm", "addr", "addr.out", "mse_loss",
                           "smooth_l1_loss", "conj_physical_", "mode.values"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<fallBack<>>());
  }
}

// nn.TransformerEncoder runs these on a nested tensor when it evaluates a padded batch.
TORCH_LIBRARY_IMPL(aten, NestedTensorPrivateUse1, library) {
  for (const char* name : {"_transformer_encoder_layer_fwd", "to_padded_tensor"}) {
    library.impl(
        name,
        torch::CppFunction::makeFromBoxedFunction<fallBack<c10::DispatchKey::NestedTensorCPU>>());
  }
}

}  // namespace

void countFallback(const c10::OperatorName& name) {
  const std::lock_guard guard(countsLock);
  ++counts[name];
}

FallbackCounts fallbackCounts(bool resets) {
  const std::lock_guard guard(countsLock);
  return resets ? std::exchange(counts, {}) : counts;
}

}  // namespace megcore::pytorch
