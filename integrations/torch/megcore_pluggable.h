// The functions that PyTorch's CUDAPluggableAllocator and torch_npu's NPUPluggableAllocator load.
// They use each device's default pool, and may be called from any thread. A stream that is passed
// to any of them must live as long as the process, as PyTorch's own do.
//
// PyTorch's pluggable allocator has no statistics, which rules out cudnn.benchmark, and does not
// open a pool to a second GPU. Allocating on another stream during a capture may spoil the capture.
#ifndef MEGCORE_PLUGGABLE_H_
#define MEGCORE_PLUGGABLE_H_

#include <megcore_cdefs.h>

extern "C" {

// Memory for the stream's later work; null only for size 0. Throws on failure, because neither
// framework checks the result. A stream that is capturing a graph is refused, and so is Ascend
// unless TASK_QUEUE_ENABLE is 0.
MEGCORE_API void* megcoreTorchCudaAlloc(size_t size, int device, void* stream);
MEGCORE_API void* megcoreTorchNpuAlloc(size_t size, int device, void* stream);

// These take four arguments, although the frameworks' docstrings show three.
// `stream` is that of the allocation. Destructors call these, so a failure is only logged. They
// never wait. Memory that other streams may use is held. Once there are 64 MiB or 4096 blocks of
// it, or memory runs out, an allocation waits for all devices and releases it. On Ascend those are
// the devices that have allocated. `stream` must have waited for any other stream's use before the
// free, unless that use is recorded or the hook for recording is not set. The stream of the
// calling thread's latest allocation counts as recorded.
MEGCORE_API void megcoreTorchCudaFree(void* address, size_t size, int device,
                                      void* stream) noexcept;
MEGCORE_API void megcoreTorchNpuFree(void* address, size_t size, int device, void* stream) noexcept;

// The rest are for the allocator object's optional hooks.

// Tensor.record_stream. Neither reads a second argument, which does not name its device. Until the
// first call, every allocation counts as used by other streams: so after setting the hook, call it
// once with null.
MEGCORE_API void megcoreTorchCudaRecordStream(void* address, void* stream);
MEGCORE_API void megcoreTorchNpuRecordStream(void* address);

// empty_cache: waits for the streams unless one captures, and gives all unused memory back.
MEGCORE_API void megcoreTorchCudaEmptyCache();
// torch_npu passes false where it cannot take an exception.
MEGCORE_API void megcoreTorchNpuEmptyCache(bool checkError);

// set_per_process_memory_fraction.
MEGCORE_API void megcoreTorchCudaSetFraction(double fraction, int device);
MEGCORE_API void megcoreTorchNpuSetFraction(double fraction, int device);

// For the hook that starts a graph capture or a private pool. Reads no argument, and throws.
[[noreturn]] MEGCORE_API void megcoreTorchRefuseCapture();
}

#endif  // MEGCORE_PLUGGABLE_H_
