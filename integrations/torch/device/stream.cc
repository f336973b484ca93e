#include "stream.h"

#include <utility>

namespace megcore::pytorch {

Stream::Stream(megcoreDeviceHandle_t device, int priority, std::string label)
    : device_(device), priority_(priority), label_(std::move(label)) {
  require(createHandle(&handle_));
}

megcoreStatus_t Stream::createHandle(megcoreComputingHandle_t* handle) const {
  megcoreComputingOptions_t options{};
  options.structSize = sizeof options;
  options.isAsync = 1;
  options.priority = priority_;
  const megcoreStatus_t status = megcoreCreateComputingHandleWithOptions(handle, device_, &options);
  if (status == megcoreSuccess) megcoreSetComputingLabel(*handle, label_.c_str());
  return status;
}

megcoreComputingHandle_t Stream::handle() {
  const std::shared_lock guard(lock_);
  return handle_;
}

void Stream::reportFailure(megcoreComputingHandle_t handle) {
  // Other threads go on using the stream during this wait, and its work may need one of them.
  const megcoreStatus_t status = tryRun([&](megcoreComputingHandle_t current) {
    return handle != nullptr && handle == current ? c::megcoreSynchronize(handle) : megcoreSuccess;
  });
  if (status == megcoreSuccess) return;
  TORCH_CHECK(status != megcoreErrorForked,
              "a forked process cannot use its parent's megcore devices. Keep its tensors on the "
              "CPU, or start it with multiprocessing's 'spawn' method");
  const std::string message = megcoreGetLastError();
  const std::unique_lock guard(lock_);
  if (handle != handle_) return;
  megcoreComputingHandle_t fresh = nullptr;
  // A lost device makes no handle, and goes on failing.
  if (createHandle(&fresh) != megcoreSuccess) fail(status, message);
  megcoreDestroyComputingHandle(std::exchange(handle_, fresh));
  fail(status, message + "\nThe work queued on " + label_ +
                   " since the failure was dropped. Its handle has been replaced, and the stream "
                   "can be used again.");
}

void Stream::synchronize() {
  run(c::megcoreSynchronize);
}

void Stream::waitQuietly() {
  tryRun(c::megcoreSynchronize);
}

void Stream::close() {
  const std::unique_lock guard(lock_);
  megcoreDestroyComputingHandle(std::exchange(handle_, nullptr));
}

Event::Event(Stream& stream, unsigned flags) : stream_(stream) {
  stream.run([&](megcoreComputingHandle_t handle) {
    recordedOn_ = handle;
    return megcoreRecordEvent(handle, &event_, flags);
  });
}

// A handle is waited for before it is replaced, so the events of a former one are over.

bool Event::isReached(int64_t timeoutNs) const {
  if (stream_.handle() != recordedOn_) return true;
  const megcoreStatus_t status = megcoreSynchronizeEvent(event_, timeoutNs);
  if (status != megcoreSuccess && status != megcoreNotReady) stream_.reportFailure(recordedOn_);
  return status != megcoreNotReady;
}

void Event::holdBack(Stream& waiter) const {
  if (stream_.handle() != recordedOn_) return;
  waiter.run([&](megcoreComputingHandle_t handle) { return megcoreWaitEvent(handle, event_); });
}

double Event::millisecondsUntil(const Event& end) const {
  int64_t nanoseconds = 0;
  require(megcoreGetElapsedTime(event_, end.event_, &nanoseconds));
  return static_cast<double>(nanoseconds) / 1e6;
}

}  // namespace megcore::pytorch
