// megcore's handles for a framework's devices and streams.
#ifndef MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_STREAMS_H_
#define MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_STREAMS_H_

#include <map>
#include <mutex>
#include <tuple>

#include "vendor.h"

namespace megcore::pytorch::pools {

using Guard = std::lock_guard<std::mutex>;

// Every device's default stream is null, so a stream is named with its device.
struct Stream {
  int ordinal;
  void* native;

  bool operator<(const Stream& other) const {
    return std::tie(ordinal, native) < std::tie(other.ordinal, other.native);
  }
  bool operator==(const Stream& other) const {
    return ordinal == other.ordinal && native == other.native;
  }
};

// A handle is made at its first use and never destroyed, so a stream must outlive the process.
class Streams {
 public:
  explicit Streams(const Vendor& vendor) : vendor_(vendor) {}

  const Vendor& vendor() const { return vendor_; }
  megcoreDeviceHandle_t device(int ordinal);
  // By ordinal. Questions go through this, so that they start no context on a device.
  std::map<int, megcoreDeviceHandle_t> openDevices();
  megcoreComputingHandle_t computing(Stream stream);

  // Needs no handle for the stream.
  uint64_t captureOf(Stream stream);
  bool anyIsCapturing();

  // Has megcoreFree on that device cover the work so far of another device's stream. Blocks neither
  // the caller nor any of the framework's streams.
  void coverForeign(int ordinal, Stream foreign);

  // The first waits for the streams that have handles, and the second for all.
  void synchronizeKnown();
  void synchronizeAll();

 private:
  std::map<Stream, megcoreComputingHandle_t> known();
  megcoreComputingHandle_t follower(int ordinal);

  const Vendor& vendor_;
  std::mutex lock_;
  std::map<int, megcoreDeviceHandle_t> devices_;
  std::map<Stream, megcoreComputingHandle_t> streams_;
  std::map<int, megcoreComputingHandle_t> followers_;  // which only wait for other devices
};

}  // namespace megcore::pytorch::pools

#endif  // MEGCORE_INTEGRATIONS_TORCH_ALLOCATOR_STREAMS_H_
