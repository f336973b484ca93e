// Helpers for the tests of buffers, command lists and callbacks.
#ifndef TESTS_CONFORMANCE_COMPOSING_H_
#define TESTS_CONFORMANCE_COMPOSING_H_

#include <chrono>
#include <thread>

#include "tests/conformance/fixture.h"

namespace conformance {

using Buffer = megcoreBuffer_t;
using List = megcoreCommandList_t;

inline Buffer newBuffer(Comp computing, size_t size, unsigned flags = 0) {
  Buffer buffer = nullptr;
  EXPECT_OK(megcoreCreateBuffer(&buffer, computing, size, flags));
  return buffer;
}

inline Buffer viewOf(Buffer buffer, size_t offset, size_t size) {
  Buffer view = nullptr;
  EXPECT_OK(megcoreCreateBufferView(&view, buffer, offset, size));
  return view;
}

inline uint8_t* use(Comp computing, Buffer buffer, megcoreAccess_t access) {
  void* address = nullptr;
  EXPECT_OK(megcoreUseBuffer(computing, buffer, access, &address));
  return static_cast<uint8_t*>(address);
}

inline megcoreBufferInfo_t describe(Buffer buffer) {
  megcoreBufferInfo_t info = {sizeof info};
  EXPECT_OK(megcoreGetBufferInfo(buffer, &info));
  return info;
}

inline void overwrite(Comp computing, Buffer buffer, int value) {
  EXPECT_OK(megcoreMemset(computing, use(computing, buffer, megcoreAccessWrite), value,
                          describe(buffer).sizeInBytes));
}

inline Bytes contentOf(Comp computing, Buffer buffer) {
  return Fixture::download(computing, use(computing, buffer, megcoreAccessRead),
                           describe(buffer).sizeInBytes);
}

inline void destroy(std::initializer_list<Buffer> buffers) {
  for (Buffer buffer : buffers) EXPECT_OK(megcoreDestroyBuffer(buffer));
}

inline List recordList(Dev device, const std::function<void(Comp)>& body) {
  Comp recorder = nullptr;
  List list = nullptr;
  EXPECT_OK(megcoreBeginCommandList(&recorder, device));
  body(recorder);
  EXPECT_OK(megcoreEndCommandList(recorder, &list));
  return list;
}

inline size_t liveBytes(Dev device) {
  megcoreMemoryStats_t stats = {sizeof stats};
  EXPECT_OK(megcoreGetMemoryStats(device, &stats));
  return stats.liveBytes;
}

using Count = std::atomic<int>;

inline void countCall(void* count) {
  ++*static_cast<Count*>(count);
}

// Calls nothing of megcore's, so the callbacks must come by themselves. The supervisor ends a
// wait that is in vain.
inline void awaitCount(const Count& count, int target) {
  while (count < target) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace conformance

#endif  // TESTS_CONFORMANCE_COMPOSING_H_
