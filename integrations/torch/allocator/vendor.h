// The few things that the allocator asks of a vendor's runtime directly.
#ifndef MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_VENDOR_H_
#define MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_VENDOR_H_

#include <megcore.h>

#include <cstdint>
#include <set>

namespace megcore::pytorch::pools {

// Its functions use the runtime that megcore has loaded, so a device must be open.
struct Vendor {
  megcorePlatform_t platform;
  // How the framework's error begins. Libraries that retry with a smaller batch look for it.
  const char* outOfMemory;
  // A number for the capture that the stream is in, or 0.
  uint64_t (*captureOf)(void* stream);
  // Waits for every stream, known to megcore or not, of these contexts and of any other that the
  // runtime can list. Throws if that fails.
  void (*synchronizeAll)(const std::set<void*>& contexts);
};

extern const Vendor kCudaVendor;
extern const Vendor kAscendVendor;

}  // namespace megcore::pytorch::pools

#endif  // MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_VENDOR_H_
