// What a framework itself does with a vendor's runtime, for the tests of its allocator.
#ifndef MEGCORE_TESTS_FRAMEWORKS_ALLOCATOR_SUPPORT_H_
#define MEGCORE_TESTS_FRAMEWORKS_ALLOCATOR_SUPPORT_H_

#include <gtest/gtest.h>
#include <megcore.h>
#include <unistd.h>

#include <string>

#include "tests/runtimes/cuda/api.h"

template <typename Action>
testing::AssertionResult throws(const char* text, Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    if (std::string(error.what()).find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "threw: " << error.what();
  }
  return testing::AssertionFailure() << "did not throw";
}

// CUDA's memory goes back on another thread, which a slow machine may keep waiting.
template <typename Condition>
bool eventually(Condition condition) {
  for (int naps = 0; naps < 5000 && !condition(); ++naps) usleep(1000);
  return condition();
}

namespace cuda {

inline void setDevice(int device) {
  CUcontext context = nullptr;
  EXPECT_EQ(cuInit(0), CUDA_SUCCESS);
  EXPECT_EQ(cuDevicePrimaryCtxRetain(&context, device), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxSetCurrent(context), CUDA_SUCCESS);
}

inline void* newStream() {
  CUstream stream = nullptr;
  EXPECT_EQ(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  return stream;
}

inline void fill(void* address, int value, void* stream) {
  EXPECT_EQ(cuMemsetD8Async(CUdeviceptr(address), value, 64, CUstream(stream)), CUDA_SUCCESS);
}

inline int read(void* address, void* stream) {
  unsigned char byte = 0;
  EXPECT_EQ(cuMemcpyAsync(CUdeviceptr(&byte), CUdeviceptr(address), 1, CUstream(stream)),
            CUDA_SUCCESS);
  EXPECT_EQ(cuStreamSynchronize(CUstream(stream)), CUDA_SUCCESS);
  return byte;
}

inline void pause(void* stream, bool paused) {
  cuda_standin::pause(CUstream(stream), paused);
}

}  // namespace cuda

#endif  // MEGCORE_TESTS_FRAMEWORKS_ALLOCATOR_SUPPORT_H_
