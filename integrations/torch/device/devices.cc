#include "devices.h"

#include <ATen/CPUGeneratorImpl.h>

#include <exception>

#include "generator.h"

namespace megcore::pytorch {
namespace {

std::array<Device*, kMaxDevices> registered;
std::atomic<c10::DeviceIndex> registeredCount;

thread_local std::array<uint8_t, kMaxDevices> currentStreamIds;

}  // namespace

Device::Device(const std::string& spec, c10::DeviceIndex index)
    : index_(index), generator_(newGenerator(id())) {
  require(megcoreOpenDevice(&handle_, spec.c_str()));
  // So a torch.manual_seed from before the device was registered holds for it too.
  generator_.unsafeGetGeneratorImpl()->set_current_seed(
      at::detail::getDefaultCPUGenerator().current_seed());
}

Stream& Device::stream(c10::StreamId id) {
  TORCH_CHECK(static_cast<size_t>(id) < streams_.size(), this->id(), " has no stream ", id);
  std::atomic<Stream*>& slot = streams_[id];
  if (slot == nullptr) {
    const std::lock_guard guard(lock_);
    const int priority = id > kStreamsForEachPriority ? 1 : 0;
    if (slot == nullptr) {
      slot = new Stream(handle_, priority, c10::str("stream ", id, " of ", this->id()));
    }
  }
  return *slot;
}

c10::StreamId Device::nextStream(bool isUrgent) {
  const int first = isUrgent ? 1 + kStreamsForEachPriority : 1;
  return first + streamsGiven_[isUrgent]++ % kStreamsForEachPriority;
}

std::vector<Stream*> Device::usedStreams() const {
  std::vector<Stream*> used;
  for (Stream* stream : streams_) {
    if (stream != nullptr) used.push_back(stream);
  }
  return used;
}

c10::StreamId Device::currentStreamId() const {
  return currentStreamIds[index_];
}

void Device::setCurrentStream(c10::StreamId id) {
  stream(id);
  currentStreamIds[index_] = static_cast<uint8_t>(id);
}

void Device::synchronize() {
  std::exception_ptr first;
  for (Stream* stream : usedStreams()) {
    try {
      stream->synchronize();
    } catch (const c10::Error&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

void Device::close() {
  for (Stream* stream : usedStreams()) stream->close();
  megcoreDestroyDeviceHandle(handle_);
}

Device& addDevice(const std::string& spec) {
  const c10::DeviceIndex index = registeredCount;
  TORCH_CHECK(index < kMaxDevices, "megcore gives PyTorch at most ", kMaxDevices, " devices");
  registered[index] = new Device(spec, index);
  ++registeredCount;
  return *registered[index];
}

c10::DeviceIndex deviceCount() {
  return registeredCount;
}

Device& deviceAt(c10::DeviceIndex index) {
  if (index == -1) index = currentDeviceIndex();
  TORCH_CHECK(index >= 0 && index < deviceCount(), "there is no device megcore:", +index,
              "; megcore.torch.register_device has made ", +deviceCount());
  return *registered[index];
}

Device& deviceOf(c10::Device device) {
  TORCH_CHECK(device.type() == kType, "expected a megcore device, but got ", device);
  return deviceAt(device.index());
}

Stream& streamOf(c10::Stream stream) {
  return deviceOf(stream.device()).stream(stream.id());
}

c10::DeviceIndex& currentDeviceIndex() {
  thread_local c10::DeviceIndex index = 0;
  return index;
}

}  // namespace megcore::pytorch
