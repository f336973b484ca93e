// Runs on the CPU each operator that has no kernel for the device.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_FALLBACK_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_FALLBACK_H_

#include <ATen/core/operator_name.h>

#include <cstdint>
#include <unordered_map>

namespace megcore::pytorch {

using FallbackCounts = std::unordered_map<c10::OperatorName, int64_t>;

void countFallback(const c10::OperatorName& name);
FallbackCounts fallbackCounts(bool resets);

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_FALLBACK_H_
