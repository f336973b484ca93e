// Holds devices/cuda/declarations.h against the toolkit's cuda.h. Types and constants are checked
// by compiling, and symbol names by running.
#include <cstddef>
#include <cstdint>
#include <cstdio>

#ifndef MEGCORE_HAVE_CUDA_H

int main() {
  puts("skipped: the CUDA toolkit is not installed");
  return 0;
}

#else

#include <cstring>
#include <type_traits>

// Handles are the same types on both sides.
struct CUctx_st;
struct CUstream_st;
struct CUevent_st;
struct CUlib_st;
struct CUkern_st;
struct CUfunc_st;

namespace ours {
#include "devices/cuda/declarations.h"
}

#include <cuda.h>

namespace {

// Our spelling of one of the driver's types.
template <typename T, typename = void>
struct Spelled {
  using type = T;
};
template <typename T>
using spelled = typename Spelled<T>::type;
template <typename T>
struct Spelled<T, std::enable_if_t<std::is_enum_v<T> > > {
  using type = std::underlying_type_t<T>;
};
template <typename T>
struct Spelled<T*> {
  using type = spelled<T>*;
};
template <typename Result, typename... Parameters>
struct Spelled<Result(Parameters...)> {
  using type = spelled<Result>(spelled<Parameters>...);
};
template <>
struct Spelled<const CUmemAllocationProp> {
  using type = const ours::CUmemAllocationProp;
};
template <>
struct Spelled<CUmemLocation> {
  using type = ours::CUmemLocation;
};
template <>
struct Spelled<const CUmemAccessDesc> {
  using type = const ours::CUmemAccessDesc;
};
template <>
struct Spelled<const CUDA_MEMCPY2D> {
  using type = const ours::CUDA_MEMCPY2D;
};

#define SAME_VALUE(name) static_assert(static_cast<long>(ours::name) == static_cast<long>(::name))
#define SAME_FIELD(type, field)                                           \
  static_assert(sizeof(ours::type) == sizeof(::type) &&                   \
                offsetof(ours::type, field) == offsetof(::type, field) && \
                sizeof(ours::type::field) == sizeof(::type::field))

SAME_VALUE(CUDA_SUCCESS);
SAME_VALUE(CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(CUDA_ERROR_DEINITIALIZED);
SAME_VALUE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
SAME_VALUE(CUDA_ERROR_UNKNOWN);
SAME_VALUE(CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_VALUE(CU_STREAM_CAPTURE_STATUS_NONE);
SAME_VALUE(CUDA_ERROR_STUB_LIBRARY);
SAME_VALUE(CUDA_ERROR_NO_DEVICE);
SAME_VALUE(CUDA_ERROR_INVALID_DEVICE);
SAME_VALUE(CUDA_ERROR_ECC_UNCORRECTABLE);
SAME_VALUE(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
SAME_VALUE(CUDA_ERROR_NVLINK_UNCORRECTABLE);
SAME_VALUE(CUDA_ERROR_NOT_READY);
SAME_VALUE(CUDA_ERROR_ILLEGAL_ADDRESS);
SAME_VALUE(CUDA_ERROR_LAUNCH_TIMEOUT);
SAME_VALUE(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
SAME_VALUE(CUDA_ERROR_CONTEXT_IS_DESTROYED);
SAME_VALUE(CUDA_ERROR_ASSERT);
SAME_VALUE(CUDA_ERROR_TOO_MANY_PEERS);
SAME_VALUE(CUDA_ERROR_HARDWARE_STACK_ERROR);
SAME_VALUE(CUDA_ERROR_ILLEGAL_INSTRUCTION);
SAME_VALUE(CUDA_ERROR_MISALIGNED_ADDRESS);
SAME_VALUE(CUDA_ERROR_INVALID_ADDRESS_SPACE);
SAME_VALUE(CUDA_ERROR_INVALID_PC);
SAME_VALUE(CUDA_ERROR_LAUNCH_FAILED);
SAME_VALUE(CUDA_ERROR_MPS_CLIENT_TERMINATED);
SAME_VALUE(CUDA_ERROR_EXTERNAL_DEVICE);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
SAME_VALUE(CU_STREAM_NON_BLOCKING);
SAME_VALUE(CU_STREAM_WAIT_VALUE_GEQ);
SAME_VALUE(CU_STREAM_WAIT_VALUE_EQ);
SAME_VALUE(CU_STREAM_WAIT_VALUE_AND);
SAME_VALUE(CU_STREAM_WAIT_VALUE_NOR);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS);
SAME_VALUE(CU_EVENT_BLOCKING_SYNC);
SAME_VALUE(CU_EVENT_DISABLE_TIMING);
SAME_VALUE(CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME_VALUE(CU_MEMORYTYPE_DEVICE);
SAME_VALUE(CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_VALUE(CU_MEM_LOCATION_TYPE_DEVICE);
SAME_VALUE(CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME_VALUE(CU_MEM_ALLOC_GRANULARITY_MINIMUM);
SAME_VALUE(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
SAME_VALUE(CUDA_ERROR_NOT_PERMITTED);
SAME_VALUE(CUDA_ERROR_INVALID_VALUE);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
SAME_VALUE(CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
SAME_VALUE(CU_POINTER_ATTRIBUTE_IS_MANAGED);
SAME_VALUE(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME_VALUE(CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME_VALUE(CU_MEM_ACCESS_FLAGS_PROT_READ);
SAME_VALUE(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
SAME_VALUE(CU_MEM_ATTACH_GLOBAL);
SAME_VALUE(CU_MEM_ADVISE_SET_READ_MOSTLY);
SAME_VALUE(CU_MEM_ADVISE_UNSET_READ_MOSTLY);
SAME_VALUE(CU_MEM_ADVISE_SET_PREFERRED_LOCATION);
SAME_VALUE(CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION);
SAME_VALUE(CU_MEM_ADVISE_SET_ACCESSED_BY);
SAME_VALUE(CU_MEM_ADVISE_UNSET_ACCESSED_BY);
static_assert(ours::MC_CU_MEMHOSTREGISTER_PORTABLE == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(ours::MC_CU_MEMHOSTREGISTER_DEVICEMAP == CU_MEMHOSTREGISTER_DEVICEMAP);
static_assert(ours::MC_CU_MEMHOSTREGISTER_IOMEMORY == CU_MEMHOSTREGISTER_IOMEMORY);
static_assert(ours::MC_CU_MEMHOSTREGISTER_READ_ONLY == CU_MEMHOSTREGISTER_READ_ONLY);
SAME_VALUE(CUDA_ERROR_NOT_SUPPORTED);
SAME_VALUE(CU_DEVICE_ATTRIBUTE_MAX_PITCH);
SAME_VALUE(CU_POINTER_ATTRIBUTE_CONTEXT);
SAME_VALUE(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME_VALUE(CU_MEMORYTYPE_HOST);
SAME_VALUE(CU_MEMORYTYPE_UNIFIED);
#if CUDA_VERSION >= 12080
SAME_VALUE(CU_MEM_LOCATION_TYPE_HOST);
SAME_VALUE(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
SAME_FIELD(CUmemcpyAttributes, srcAccessOrder);
template <>
struct Spelled<CUmemcpyAttributes> {
  using type = ours::CUmemcpyAttributes;
};
SAME_VALUE(CUDA_ERROR_CONTAINED);
SAME_VALUE(CUDA_ERROR_TENSOR_MEMORY_LEAK);
#endif
static_assert(ours::MC_CU_MEMHOSTALLOC_PORTABLE == CU_MEMHOSTALLOC_PORTABLE);

SAME_FIELD(CUmemLocation, type);
SAME_FIELD(CUmemLocation, id);
SAME_FIELD(CUmemAllocationProp, type);
SAME_FIELD(CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(CUmemAllocationProp, location);
SAME_FIELD(CUmemAllocationProp, win32HandleMetaData);
SAME_FIELD(CUmemAllocationProp, allocFlags);
SAME_FIELD(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable);
SAME_FIELD(CUmemAccessDesc, location);
SAME_FIELD(CUmemAccessDesc, flags);
SAME_FIELD(CUDA_MEMCPY2D, srcMemoryType);
SAME_FIELD(CUDA_MEMCPY2D, srcHost);
SAME_FIELD(CUDA_MEMCPY2D, srcDevice);
SAME_FIELD(CUDA_MEMCPY2D, srcPitch);
SAME_FIELD(CUDA_MEMCPY2D, dstMemoryType);
SAME_FIELD(CUDA_MEMCPY2D, dstHost);
SAME_FIELD(CUDA_MEMCPY2D, dstDevice);
SAME_FIELD(CUDA_MEMCPY2D, dstPitch);
SAME_FIELD(CUDA_MEMCPY2D, WidthInBytes);
SAME_FIELD(CUDA_MEMCPY2D, Height);

int failures = 0;

void expect(bool condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "differs from cuda.h: %s\n", what);
  ++failures;
}

// cuda.h turns a plain name into the symbol of its current version with a macro. A name that it
// leaves alone is current. cuEventElapsedTime got a new one after 12.0, which we cannot rely on.
void expectCurrent(const char* symbol, const char* expanded) {
  expect(strcmp(symbol, expanded) == 0 || strcmp(symbol, "cuEventElapsedTime") == 0, symbol);
}

#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)

}  // namespace

// In our namespace the parameter lists mean our types, and `::` reaches the driver's function.
namespace ours {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SAME_TYPE(symbol, parameters) \
  static_assert(std::is_same_v<spelled<decltype(::symbol)>, CUresult parameters>, #symbol);
// NOLINTEND(bugprone-macro-parentheses)
MC_CUDA_FUNCTIONS(SAME_TYPE)
#if CUDA_VERSION >= 13000
MC_CUDA_13_FUNCTIONS(SAME_TYPE)
#endif
}  // namespace ours

int main() {
#define CURRENT(symbol, parameters) expectCurrent(#symbol, EXPANDED(symbol));
  MC_CUDA_FUNCTIONS(CURRENT)
  // A versioned symbol also has to be the one that its plain name stands for.
#define LATEST(name) expect(strcmp(EXPANDED(name), #name "_v2") == 0, #name)
  LATEST(cuDevicePrimaryCtxRelease);
  LATEST(cuCtxPushCurrent);
  LATEST(cuCtxPopCurrent);
  LATEST(cuMemGetInfo);
  LATEST(cuMemAlloc);
  LATEST(cuMemFree);
  LATEST(cuMemHostRegister);
  LATEST(cuMemcpy2DAsync);
  LATEST(cuStreamDestroy);
  LATEST(cuStreamWriteValue64);
  LATEST(cuStreamWaitValue64);
  LATEST(cuEventDestroy);
  expect(reinterpret_cast<size_t>(CU_STREAM_LEGACY) == ours::MC_CU_STREAM_LEGACY, "legacy stream");
  expect(reinterpret_cast<size_t>(CU_STREAM_PER_THREAD) == ours::MC_CU_STREAM_PER_THREAD,
         "per-thread stream");
  return failures == 0 ? 0 : 1;
}

#endif
