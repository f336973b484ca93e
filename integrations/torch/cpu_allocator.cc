// PyTorch's CPU allocator on megcore's default pool. PyTorch has no stable C++ interface, so this
// is compiled against the installation that loads it. Needs PyTorch 2.3 or later.
#include <c10/core/CPUAllocator.h>
#include <megcore.h>

#include <mutex>

namespace {

// Set once and never released: tensors are still freed while the process exits.
megcoreDeviceHandle_t device;
megcoreComputingHandle_t inlineHandle;
c10::DeleterFnPtr formerRawDeleter;

void release(void* address) {
  if (address == nullptr) return;
  c10::profiledCPUMemoryReporter().Delete(address);
  megcoreFreeAsync(inlineHandle, address);
}

// Users of the raw interface, such as oneDNN, free through whichever allocator is current, also
// what they took from the one before.
void releaseRaw(void* address) {
  if (address == nullptr) return;
  megcorePointerInfo_t info{};
  info.structSize = sizeof info;
  if (megcoreGetPointerInfo(device, address, &info) == megcoreSuccess &&
      info.kind == megcorePointerDevice) {
    release(address);
  } else if (formerRawDeleter != nullptr) {
    formerRawDeleter(address);
  }
}

class PoolAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    void* address = nullptr;
    const megcoreStatus_t status = megcoreMallocAsync(inlineHandle, &address, size);
    if (status == megcoreErrorMemoryAllocation) {
      c10::profiledCPUMemoryReporter().OutOfMemory(size);
      // Libraries that retry with a smaller batch look for these words.
      TORCH_CHECK_WITH(OutOfMemoryError, false,
                       "DefaultCPUAllocator: can't allocate memory: ", megcoreGetLastError());
    }
    TORCH_CHECK(status == megcoreSuccess, megcoreGetLastError());
    c10::DataPtr owner(address, address, release, c10::Device(c10::DeviceType::CPU));
    c10::profiledCPUMemoryReporter().New(address, size);
    return owner;
  }

  c10::DeleterFnPtr raw_deleter() const override { return releaseRaw; }

  void copy_data(void* dst, const void* src, size_t size) const override {
    default_copy_data(dst, src, size);
  }
};

}  // namespace

// Tensors made from now on come from the pool, and earlier ones stay valid. Call it while no other
// thread uses PyTorch. A second call does nothing.
extern "C" MEGCORE_API megcoreStatus_t megcoreTorchUseCpuAllocator() {
  static std::mutex lock;
  static auto* const allocator = new PoolAllocator;
  const std::lock_guard<std::mutex> guard(lock);
  if (c10::GetCPUAllocator() == allocator) return megcoreSuccess;

  megcoreStatus_t status = device ? megcoreSuccess : megcoreOpenDevice(&device, "cpu");
  if (status == megcoreSuccess && !inlineHandle) {
    status = megcoreCreateComputingHandle(&inlineHandle, device, 0);
  }
  if (status != megcoreSuccess) return status;
  formerRawDeleter = c10::GetCPUAllocator()->raw_deleter();
  c10::SetAllocator(c10::DeviceType::CPU, allocator);
  if (c10::GetCPUAllocator() == allocator) return megcoreSuccess;
  return megcoreSetLastError(megcoreErrorNotPermitted,
                             "PyTorch already has a CPU allocator of a higher priority");
}
