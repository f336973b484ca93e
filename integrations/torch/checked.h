// megcore calls that throw. With MEGCORE_WITH_C10 the exceptions are PyTorch's own, so that running
// out of memory can be caught as usual; without it, no header of PyTorch's is needed.
#ifndef MEGCORE_INTEGRATIONS_TORCH_CHECKED_H_
#define MEGCORE_INTEGRATIONS_TORCH_CHECKED_H_

#include <megcore.h>

#include <stdexcept>
#include <string>

#ifdef MEGCORE_WITH_C10
#include <c10/util/Exception.h>
#endif

namespace megcore::pytorch {

[[noreturn]] inline void fail([[maybe_unused]] megcoreStatus_t status, const std::string& message) {
#ifdef MEGCORE_WITH_C10
  TORCH_CHECK_WITH(OutOfMemoryError, status != megcoreErrorMemoryAllocation, message);
  TORCH_CHECK(false, message);
#else
  throw std::runtime_error(message);
#endif
}

inline void require(megcoreStatus_t status) {
  if (status != megcoreSuccess) fail(status, megcoreGetLastError());
}

inline megcoreMemoryStats_t memoryStats(megcoreDeviceHandle_t device) {
  megcoreMemoryStats_t stats{};
  stats.structSize = sizeof stats;
  require(megcoreGetMemoryStats(device, &stats));
  return stats;
}

inline megcoreDeviceInfo_t deviceInfo(megcoreDeviceHandle_t device) {
  megcoreDeviceInfo_t info{};
  info.structSize = sizeof info;
  require(megcoreGetDeviceInfo(device, &info));
  return info;
}

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_CHECKED_H_
