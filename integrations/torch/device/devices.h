// The registered devices, their streams, and which of those each thread is using.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_DEVICES_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_DEVICES_H_

#include <ATen/core/Generator.h>
#include <c10/core/Stream.h>

#include <array>
#include <atomic>
#include <mutex>
#include <vector>

#include "stream.h"

namespace megcore::pytorch {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
constexpr int kMaxDevices = 64;

// Never destroyed, because PyTorch has no way to take a device or a stream back.
class Device {
 public:
  Device(const std::string& spec, c10::DeviceIndex index);

  c10::Device id() const { return {kType, index_}; }
  megcoreDeviceHandle_t handle() const { return handle_; }
  const at::Generator& generator() const { return generator_; }

  Stream& stream(c10::StreamId id);
  // As on CUDA, each priority has a fixed number of streams, which are given out in turn.
  c10::StreamId nextStream(bool isUrgent);
  std::vector<Stream*> usedStreams() const;

  c10::StreamId currentStreamId() const;
  Stream& currentStream() { return stream(currentStreamId()); }
  void setCurrentStream(c10::StreamId id);

  // Throws one failure, however many streams it has reached.
  void synchronize();
  void close();

 private:
  static constexpr int kStreamsForEachPriority = 32;

  const c10::DeviceIndex index_;
  const at::Generator generator_;
  megcoreDeviceHandle_t handle_ = nullptr;
  std::mutex lock_;  // for making streams
  std::array<std::atomic<Stream*>, 1 + 2 * kStreamsForEachPriority> streams_{};
  std::array<std::atomic<unsigned>, 2> streamsGiven_{};
};

// Calls must not overlap.
Device& addDevice(const std::string& spec);
c10::DeviceIndex deviceCount();

// -1 is the current one. Throws for an index that has not been registered.
Device& deviceAt(c10::DeviceIndex index);
Device& deviceOf(c10::Device device);
Stream& streamOf(c10::Stream stream);

c10::DeviceIndex& currentDeviceIndex();

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_DEVICES_H_
