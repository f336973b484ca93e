// The tensors in an argument or a result of any operator.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_ARGUMENTS_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_ARGUMENTS_H_

#include <ATen/core/ivalue.h>

namespace megcore::pytorch {

inline bool mayHoldTensors(const c10::IValue& value) {
  return value.isTensorList() || value.isOptionalTensorList();
}

template <typename Visit>
void forEachTensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!mayHoldTensors(value)) return;
  for (const c10::IValue& item : value.toListRef()) forEachTensor(item, visit);
}

template <typename Replace>
void replaceTensors(c10::IValue& value, const Replace& replace) {
  if (value.isTensor() && value.toTensor().defined()) value = replace(value.toTensor());
  if (!mayHoldTensors(value)) return;
  // The list itself may be the caller's.
  const c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) {
    c10::IValue item = list.get(i);
    replaceTensors(item, replace);
    list.set(i, std::move(item));
  }
  value = list;
}

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_ARGUMENTS_H_
