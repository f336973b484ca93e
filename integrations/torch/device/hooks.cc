// What PyTorch asks of a device outside operators and streams.
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "generator.h"
#include "memory.h"
#include "storage.h"

namespace megcore::pytorch {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return deviceCount() > 0; }
  c10::DeviceIndex deviceCount() const override { return pytorch::deviceCount(); }
  bool hasPrimaryContext(c10::DeviceIndex index) const override { return index < deviceCount(); }

  c10::DeviceIndex getCurrentDevice() const override { return currentDeviceIndex(); }
  void setCurrentDevice(c10::DeviceIndex index) const override { exchangeDevice(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return std::exchange(currentDeviceIndex(), deviceAt(index).id().index());
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return deviceAt(index).generator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return newGenerator(deviceAt(index).id());
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return pinnedAllocator(); }
  bool isPinnedPtr(const void* address) const override { return devicePinning(address) != nullptr; }

  c10::Device getDeviceFromPtr(void* address) const override {
    const Device* device = deviceHolding(address);
    TORCH_CHECK(device != nullptr, "the address ", address, " is in no tensor of a megcore device");
    return device->id();
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resizeStorage(storage, bytes);
  }
};

const bool hooksAreRegistered = (at::RegisterPrivateUse1HooksInterface(new Hooks), true);

}  // namespace
}  // namespace megcore::pytorch
