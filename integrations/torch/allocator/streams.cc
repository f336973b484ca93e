#include "streams.h"

#include "../checked.h"

namespace megcore::pytorch::pools {
namespace {

// Creating may wait for the device, so it happens outside the lock, and the loser of a race
// destroys its handle.
template <typename Key, typename Handle, typename Create>
Handle findOrCreate(std::mutex& lock, std::map<Key, Handle>& table, Key key, Create create,
                    megcoreStatus_t (*destroy)(Handle)) {
  std::unique_lock<std::mutex> guard(lock);
  if (const auto found = table.find(key); found != table.end()) return found->second;
  guard.unlock();
  Handle made = nullptr;
  require(create(&made));
  guard.lock();
  const Handle kept = table.emplace(key, made).first->second;
  guard.unlock();
  if (kept != made) destroy(made);
  return kept;
}

}  // namespace

megcoreDeviceHandle_t Streams::device(int ordinal) {
  const auto open = [&](megcoreDeviceHandle_t* made) {
    return megcoreCreateDeviceHandle(made, vendor_.platform, ordinal);
  };
  return findOrCreate(lock_, devices_, ordinal, open, megcoreDestroyDeviceHandle);
}

std::map<int, megcoreDeviceHandle_t> Streams::openDevices() {
  const Guard guard(lock_);
  return devices_;
}

megcoreComputingHandle_t Streams::computing(Stream stream) {
  const auto wrap = [&](megcoreComputingHandle_t* made) {
    const megcoreNativeQueue_t native = {nullptr, stream.native};
    return megcoreCreateComputingHandleWithNativeQueue(made, device(stream.ordinal), 0, &native);
  };
  return findOrCreate(lock_, streams_, stream, wrap, megcoreDestroyComputingHandle);
}

megcoreComputingHandle_t Streams::follower(int ordinal) {
  const auto create = [&](megcoreComputingHandle_t* made) {
    return megcoreCreateComputingHandle(made, device(ordinal));
  };
  return findOrCreate(lock_, followers_, ordinal, create, megcoreDestroyComputingHandle);
}

std::map<Stream, megcoreComputingHandle_t> Streams::known() {
  const Guard guard(lock_);
  return streams_;
}

uint64_t Streams::captureOf(Stream stream) {
  device(stream.ordinal);
  return vendor_.captureOf(stream.native);
}

bool Streams::anyIsCapturing() {
  for (const auto& [stream, handle] : known()) {
    if (vendor_.captureOf(stream.native) != 0) return true;
  }
  return false;
}

void Streams::coverForeign(int ordinal, Stream foreign) {
  megcoreComputingHandle_t waiter = follower(ordinal);
  megcoreEvent_t event = nullptr;
  require(megcoreRecordEvent(computing(foreign), &event, 0));
  const megcoreStatus_t status = megcoreWaitEvent(waiter, event);
  megcoreDestroyEvent(event);
  require(status);
}

void Streams::synchronizeKnown() {
  for (const auto& [stream, handle] : known()) require(megcoreSynchronize(handle));
  std::unique_lock<std::mutex> guard(lock_);
  const auto followers = followers_;
  guard.unlock();
  for (const auto& [ordinal, handle] : followers) require(megcoreSynchronize(handle));
}

void Streams::synchronizeAll() {
  std::set<void*> contexts;
  for (const auto& [stream, handle] : known()) {
    megcoreNativeQueue_t native;
    require(megcoreGetNativeQueue(handle, &native));
    contexts.insert(native.context);
  }
  vendor_.synchronizeAll(contexts);
}

}  // namespace megcore::pytorch::pools
