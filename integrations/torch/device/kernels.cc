// The host module of the operators in megcore/torch/_kernels.py, which has their OpenCL C.
#include <megcore.h>

#include <algorithm>

namespace megcore::pytorch {
namespace {

template <typename Value>
Value* argumentOf(const megcoreBlock_t* block, size_t index) {
  return static_cast<Value*>(block->arguments[index].address);
}

// The threads of a block along the first axis, as far as they are below `count`.
std::pair<size_t, size_t> threadsBelow(const megcoreBlock_t* block, size_t count) {
  const size_t first = static_cast<size_t>(block->index[0]) * block->block[0];
  return {first, std::min<size_t>(first + block->block[0], count)};
}

megcoreStatus_t addKernel(const megcoreBlock_t* block) {
  auto* out = argumentOf<float>(block, 0);
  const auto* a = argumentOf<const float>(block, 1);
  const auto* b = argumentOf<const float>(block, 2);
  const float alpha = *argumentOf<const float>(block, 3);
  const auto [first, end] = threadsBelow(block, *argumentOf<const uint64_t>(block, 4));
  for (size_t i = first; i < end; ++i) out[i] = a[i] + alpha * b[i];
  return megcoreSuccess;
}

// A thread has one element of `out`, which is a batch of matrices.
megcoreStatus_t matmulKernel(const megcoreBlock_t* block) {
  const uint64_t rows = *argumentOf<const uint64_t>(block, 3);
  const uint64_t inner = *argumentOf<const uint64_t>(block, 4);
  const uint64_t columns = *argumentOf<const uint64_t>(block, 5);
  const auto [first, end] = threadsBelow(block, *argumentOf<const uint64_t>(block, 6));
  // Taking the block's part of one row at a time lets the compiler use vectors.
  for (size_t i = first; i < end;) {
    const size_t row = i / columns;
    const size_t width = std::min(end, (row + 1) * columns) - i;
    float* out = argumentOf<float>(block, 0) + i;
    const float* a = argumentOf<const float>(block, 1) + row * inner;
    const float* b = argumentOf<const float>(block, 2) + row / rows * inner * columns + i % columns;
    std::fill_n(out, width, 0.0F);
    for (size_t k = 0; k < inner; ++k, b += columns) {
      const float factor = a[k];
      for (size_t j = 0; j < width; ++j) out[j] += factor * b[j];
    }
    i += width;
  }
  return megcoreSuccess;
}

}  // namespace
}  // namespace megcore::pytorch

const megcoreHostKernel_t megcoreHostKernels[] = {
    {"add", megcore::pytorch::addKernel, 5, nullptr},
    {"matmul", megcore::pytorch::matmulKernel, 7, nullptr},
    {},
};
