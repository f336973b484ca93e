// The functions of megcore_pluggable.h.
#include <cstdlib>
#include <cstring>

#include "allocator/allocator.h"
#include "megcore_pluggable.h"

namespace megcore::pytorch::pools {
namespace {

// The hooks that would tell of a graph's pool are not among these functions.
[[noreturn]] void refuseCapture() {
  fail(megcoreErrorUnsupported,
       "megcore's pluggable allocator does not support graph capture or private memory pools; on "
       "CUDA call megcore.torch.use_cuda_allocator(), and otherwise turn graphs off");
}

// An operator that waits in torch_npu's task queue is not yet on its stream, so no wait covers it.
void requireNoTaskQueue() {
  static std::atomic<bool> isOff{false};
  if (isOff) return;
  const char* setting = getenv("TASK_QUEUE_ENABLE");
  isOff = setting != nullptr && strcmp(setting, "0") == 0;
  if (isOff) return;
  fail(megcoreErrorNotPermitted,
       "megcore's allocator needs torch_npu's task queue off; start the process with "
       "TASK_QUEUE_ENABLE=0");
}

// The frameworks do not say which stream is current at a free. That of the thread's latest
// allocation stands for it.
thread_local std::pair<const Allocator*, Stream> latest;

class Pluggable {
 public:
  explicit Pluggable(const Vendor& vendor) : allocator(vendor) {}

  void* allocate(size_t size, Stream stream) {
    if (size != 0 && allocator.streams().captureOf(stream) != 0) refuseCapture();
    void* address = allocator.allocate(size, stream);
    if (address != nullptr) latest = {&allocator, stream};
    return address;
  }

  void free(void* address, Stream stream) noexcept {
    if (address == nullptr) return;
    try {
      // A free on a capturing stream would leave the memory to a graph that has no pool of ours.
      if (!isToldOfStreams_ || allocator.streams().captureOf(stream) != 0) {
        allocator.recordStream(address, std::nullopt);
      }
      const auto current = [&](int ordinal) {
        return latest.first == &allocator && latest.second.ordinal == ordinal ? latest.second
                                                                              : stream;
      };
      if (allocator.free(address, current)) return;
      megcoreSetLastError(megcoreErrorInvalidArgument, "the allocator did not give this address");
    } catch (const std::exception& error) {
      megcoreSetLastError(megcoreErrorBackend, error.what());
    }
  }

  // Neither framework's hook says which device the stream is on.
  void recordStream(void* address) {
    isToldOfStreams_ = true;
    allocator.recordStream(address, std::nullopt);
  }

  Allocator allocator;

 private:
  std::atomic<bool> isToldOfStreams_{false};
};

Pluggable& cuda() {
  static auto* const pluggable = new Pluggable(kCudaVendor);
  return *pluggable;
}

Pluggable& npu() {
  static auto* const pluggable = new Pluggable(kAscendVendor);
  return *pluggable;
}

}  // namespace
}  // namespace megcore::pytorch::pools

using megcore::pytorch::pools::cuda;
using megcore::pytorch::pools::npu;

void* megcoreTorchCudaAlloc(size_t size, int device, void* stream) {
  return cuda().allocate(size, {device, stream});
}

void* megcoreTorchNpuAlloc(size_t size, int device, void* stream) {
  megcore::pytorch::pools::requireNoTaskQueue();
  return npu().allocate(size, {device, stream});
}

void megcoreTorchCudaFree(void* address, size_t /*size*/, int device, void* stream) noexcept {
  cuda().free(address, {device, stream});
}

void megcoreTorchNpuFree(void* address, size_t /*size*/, int device, void* stream) noexcept {
  npu().free(address, {device, stream});
}

void megcoreTorchCudaRecordStream(void* address, void* /*stream*/) {
  cuda().recordStream(address);
}

void megcoreTorchNpuRecordStream(void* address) {
  npu().recordStream(address);
}

void megcoreTorchCudaEmptyCache() {
  cuda().allocator.emptyCache();
}

void megcoreTorchNpuEmptyCache(bool checkError) {
  try {
    npu().allocator.emptyCache();
  } catch (const std::exception&) {
    if (checkError) throw;
  }
}

void megcoreTorchCudaSetFraction(double fraction, int device) {
  cuda().allocator.setFraction(device, fraction);
}

void megcoreTorchNpuSetFraction(double fraction, int device) {
  npu().allocator.setFraction(device, fraction);
}

void megcoreTorchRefuseCapture() {
  megcore::pytorch::pools::refuseCapture();
}
