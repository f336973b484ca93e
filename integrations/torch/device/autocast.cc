// torch.autocast, with PyTorch's own lists of which operators take which precision on CUDA.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "arguments.h"
#include "devices.h"

namespace megcore::pytorch {
namespace {

enum class Precision { kLower, kFloat, kWidest };

c10::ScalarType typeFor(Precision precision, c10::ArrayRef<c10::IValue> values) {
  if (precision == Precision::kFloat) return c10::kFloat;
  c10::ScalarType type = at::autocast::get_autocast_dtype(kType);
  if (precision == Precision::kLower) return type;
  for (const c10::IValue& value : values) {
    forEachTensor(value,
                  [&](const at::Tensor& x) { type = at::autocast::prioritize(type, x, kType); });
  }
  return type;
}

template <Precision precision>
void castAndCall(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(c10::DispatchKey::AutocastPrivateUse1);
  const size_t count = op.schema().arguments().size();
  const c10::ScalarType type = typeFor(precision, torch::jit::last(stack, count));
  for (size_t i = stack->size() - count; i < stack->size(); ++i) {
    replaceTensors((*stack)[i],
                   [&](const at::Tensor& x) { return at::autocast::cached_cast(type, x, kType); });
  }
  op.callBoxed(stack);
}

// Each name is "operator" or "operator, overload".
template <Precision precision>
void castFor(torch::Library& library, std::initializer_list<std::string> names) {
  for (std::string name : names) {
    if (const size_t comma = name.find(", "); comma != std::string::npos)
      name.replace(comma, 2, ".");
    library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<castAndCall<precision>>());
  }
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
#define MEGCORE_NAME(...) #__VA_ARGS__,
  castFor<Precision::kLower>(library, {AT_FORALL_LOWER_PRECISION_FP(MEGCORE_NAME)});
  castFor<Precision::kFloat>(library, {AT_FORALL_FP32(MEGCORE_NAME)});
  castFor<Precision::kFloat>(library, {AT_FORALL_FP32_SET_OPT_DTYPE(MEGCORE_NAME)});
  castFor<Precision::kWidest>(library, {AT_FORALL_PROMOTE(MEGCORE_NAME)});
#undef MEGCORE_NAME
  castFor<Precision::kFloat>(library,
                             {"norm.Scalar", "norm.ScalarOpt_dim", "binary_cross_entropy"});
}

}  // namespace
}  // namespace megcore::pytorch
