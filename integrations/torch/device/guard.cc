// What torch.Stream, torch.Event, torch.accelerator and autograd ask of a device.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <memory>
#include <mutex>
#include <utility>

#include "devices.h"
#include "memory.h"

namespace megcore::pytorch {
namespace {

// megcore's events never change, so recording one of PyTorch's again makes another. A second thread
// may still be waiting for the former.
class LatestEvent {
 public:
  std::shared_ptr<const Event> get() {
    const std::lock_guard guard(lock_);
    return event_;
  }
  void set(std::shared_ptr<const Event> event) {
    const std::lock_guard guard(lock_);
    event_.swap(event);
  }

 private:
  std::mutex lock_;
  std::shared_ptr<const Event> event_;
};

class GuardImpl final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return pytorch::deviceCount(); }
  c10::DeviceCapability getDeviceCapability(c10::Device) const override {
    c10::DeviceCapability capability;
    auto& types = capability.capability_data.supported_scalar_types;
    types.has_QInt8 = types.has_QUInt8 = types.has_QInt32 = 0;
    types.has_QUInt4x2 = types.has_QUInt2x4 = 0;
    return capability;
  }

  c10::Device getDevice() const override { return {kType, currentDeviceIndex()}; }
  void setDevice(c10::Device device) const override { exchangeDevice(device); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kType, std::exchange(currentDeviceIndex(), deviceOf(device).id().index())};
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) currentDeviceIndex() = device.index();
  }

  c10::Stream getStream(c10::Device device) const override {
    return named(device, deviceOf(device).currentStreamId());
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return named(device, 0); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool isHighPriority) const override {
    return named(device, deviceOf(device).nextStream(isHighPriority));
  }
  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return getStreamFromGlobalPool(device, priority < 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream former = getStream(stream.device());
    deviceOf(stream.device()).setCurrentStream(stream.id());
    return former;
  }

  bool queryStream(const c10::Stream& stream) const override {
    return Event(streamOf(stream), 0).isReached(0);
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    streamOf(stream).synchronize();
  }
  void synchronizeDevice(c10::DeviceIndex index) const override { deviceAt(index).synchronize(); }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    recordUse(data.get(), streamOf(stream));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex,
              c10::EventFlag flag) const override {
    const unsigned flags = flag == c10::EventFlag::BACKEND_DEFAULT ? megcoreEventTiming : 0;
    auto fresh = std::make_shared<const Event>(streamOf(stream), flags);
    if (*event == nullptr) *event = new LatestEvent;
    static_cast<LatestEvent*>(*event)->set(std::move(fresh));
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<LatestEvent*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr) asEvent(event)->holdBack(streamOf(stream));
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || asEvent(event)->isReached(0);
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) asEvent(event)->isReached(-1);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return asEvent(start)->millisecondsUntil(*asEvent(end));
  }

 private:
  static std::shared_ptr<const Event> asEvent(void* event) {
    return static_cast<LatestEvent*>(event)->get();
  }
  static c10::Stream named(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, deviceOf(device).id(), id);
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, GuardImpl);

}  // namespace
}  // namespace megcore::pytorch
