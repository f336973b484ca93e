// A PyTorch stream: a computing handle that is replaced when it fails.
#ifndef MEGCORE_INTEGRATIONS_TORCH_DEVICE_STREAM_H_
#define MEGCORE_INTEGRATIONS_TORCH_DEVICE_STREAM_H_

#include <megcore.h>

#include <mutex>
#include <shared_mutex>
#include <string>

#include "../c10_support.h"

namespace megcore::pytorch {

// Any thread may use one.
class Stream {
 public:
  Stream(megcoreDeviceHandle_t device, int priority, std::string label);

  megcoreDeviceHandle_t device() const { return device_; }

  // Calls `call(handle)`, and throws if that gives an error.
  template <typename Call>
  void run(Call call) {
    megcoreComputingHandle_t used = nullptr;
    const megcoreStatus_t status =
        tryRun([&](megcoreComputingHandle_t handle) { return call(used = handle); });
    if (status == megcoreSuccess) return;
    std::string message = megcoreGetLastError();
    // Libraries that retry with a smaller batch look for these words.
    if (status == megcoreErrorMemoryAllocation) message.insert(0, "megcore out of memory. ");
    reportFailure(used);
    fail(status, message);
  }

  // For destructors. A failure of the stream is left for the next `run` to report.
  template <typename Call>
  megcoreStatus_t tryRun(Call call) {
    const std::shared_lock guard(lock_);
    return call(handle_);
  }

  // Good until the stream next throws.
  megcoreComputingHandle_t handle();

  // Waits for `handle`. If its work has failed, gives the stream a new one and throws the failure.
  // Does nothing if it has been replaced, so that each failure is thrown once.
  void reportFailure(megcoreComputingHandle_t handle);

  void synchronize();
  // Leaves a failure for the stream's next call to throw.
  void waitQuietly();
  void close();

 private:
  megcoreStatus_t createHandle(megcoreComputingHandle_t* handle) const;

  const megcoreDeviceHandle_t device_;
  const int priority_;
  const std::string label_;
  std::shared_mutex lock_;  // shared while the handle is in use
  megcoreComputingHandle_t handle_ = nullptr;
};

// A point in a stream's work. One behind a failure that has been thrown counts as reached.
class Event {
 public:
  Event(Stream& stream, unsigned flags);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { megcoreDestroyEvent(event_); }

  // Whether it is reached within the time, which is as for megcoreSynchronizeEvent.
  bool isReached(int64_t timeoutNs) const;
  // Orders the later work of `waiter` after it.
  void holdBack(Stream& waiter) const;
  double millisecondsUntil(const Event& end) const;

 private:
  Stream& stream_;
  megcoreComputingHandle_t recordedOn_ = nullptr;
  megcoreEvent_t event_ = nullptr;
};

}  // namespace megcore::pytorch

#endif  // MEGCORE_INTEGRATIONS_TORCH_DEVICE_STREAM_H_
