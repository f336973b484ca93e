// A stand-in for the CUDA driver: the functions that megcore uses, and controls for tests.
//
// It takes the least convenient behaviour that the driver's manual allows. Work runs late, a
// pageable upload returns before its bytes arrive, releasing memory and loading a kernel wait for
// the whole device, and host functions run one at a time. After a fault every call of the context
// fails, waits included, and its host functions are skipped.
//
// Misuse and leaks are violations. One that no test has taken makes the process exit with 1.
//
// Captures follow the manual, which has no list of the calls that the modes forbid. Here those are
// all that use a context, except submissions and questions about an address or a stream's context.
// A graph holds no pageable copy, prefetch, batch or launch of a graph. Each refusal but a batch's
// spoils the capture, which is no violation. User objects are destroyed late, on another thread.
//
// There are 8 devices of 16 GiB, subject to CUDA_VISIBLE_DEVICES. Physical devices 2n and 2n + 1
// are peers, device 5 cannot register read-only pages, device 6 can neither export pages nor offer
// them for RDMA, and device 7 has no virtual memory management, value waits or stream priorities.
// The others have priorities 0 to -5, which change no order. Device 7 is an sm_75 with 64 KiB of
// shared memory, and the others are sm_90 with 227 KiB. Device 4 claims to use the host's page
// tables, and device 6 to be integrated.
//
// Of PTX it reads the header and the entries, and compiles nothing: a launch runs a twin (below). A
// cubin is checked for its chip and has no functions, and a fatbin must not be compressed.
//
// CUDA_STANDIN_VERSION sets the version, and with it the newest PTX: 12.0 and 8.0 by default.
// CUDA_DISABLE_PTX_JIT is heeded. CUDA_STANDIN_REFUSE names a symbol whose calls all fail, and
// CUDA_STANDIN_HANG one whose first call never returns. With CUDA_STANDIN_ALIASES, the last device
// cannot use the host's address of registered memory, so batches, value operations and kernels need
// another on every device. With CUDA_STANDIN_DROP_KERNELS, megcore's own kernels do nothing.
#ifndef MEGCORE_TESTS_RUNTIMES_CUDA_API_H_
#define MEGCORE_TESTS_RUNTIMES_CUDA_API_H_

#ifdef MEGCORE_HAVE_CUDA_H
#include <cuda.h>
// The header names the newer version, which drivers before 12.8 lack.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);
// Likewise, before 12.3.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                              uint64_t* id, CUgraph* graph,
                                              const CUgraphNode** nodes, size_t* nodeCount);
#else
#include "devices/cuda/declarations.h"
enum {
  CUDA_ERROR_NOT_INITIALIZED = 3,
  CUDA_ERROR_INVALID_CONTEXT = 201,
  CUDA_ERROR_INVALID_HANDLE = 400,
  CUDA_ERROR_ILLEGAL_STATE = 401,
  CUDA_ERROR_STREAM_CAPTURE_MERGE = 902,
  CUDA_ERROR_STREAM_CAPTURE_UNMATCHED = 903,
  CUDA_ERROR_STREAM_CAPTURE_UNJOINED = 904,
  CUDA_ERROR_STREAM_CAPTURE_ISOLATION = 905
};
#define MC_DECLARE(symbol, parameters) extern "C" CUresult symbol parameters;
MC_CUDA_FUNCTIONS(MC_DECLARE)
MC_CUDA_MODULE_FUNCTIONS(MC_DECLARE)
MC_CUDA_GRAPH_FUNCTIONS(MC_DECLARE)
MC_CUDA_13_FUNCTIONS(MC_DECLARE)
#undef MC_DECLARE
extern "C" CUresult cuDevicePrimaryCtxReset_v2(CUdevice device);
extern "C" CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active);
extern "C" CUresult cuCtxSynchronize();
extern "C" CUresult cuStreamGetPriority(CUstream stream, int* priority);
enum { CU_STREAM_CAPTURE_STATUS_INVALIDATED = 2 };
enum { CU_STREAM_CAPTURE_MODE_GLOBAL = 0, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1 };
#endif

#include <cstddef>
#include <string>

namespace cuda_standin {

// The violations since the last call, one to a line.
std::string takeViolations();
// Likewise the symbols that a capture has ruled out, which tells who spoilt one.
std::string takeRefusals();
// Driver calls so far, or those of one exported symbol.
size_t calls(const std::string& symbol = "");
// How often the device's primary context has been started, and whether it is up now.
size_t contextStarts(CUdevice device);
bool contextIsActive(CUdevice device);
size_t usedBytes(CUdevice device);
// About the mapping that starts at the address.
bool mayWrite(CUdevice device, CUdeviceptr mapping);
bool servesRdma(CUdeviceptr mapping);

// Lets `skip` calls of the symbol through, and fails the next.
void failCall(const std::string& symbol, CUresult code, size_t skip = 0);
// Keeps the next call of the symbol from starting until `resume`; `awaitHeld` waits for that call.
// kHostFunction holds the next host function that the driver has decided to run.
constexpr char kHostFunction[] = "a host function";
void hold(const std::string& symbol);
void awaitHeld(const std::string& symbol);
void resume(const std::string& symbol);
// The last that anyone created, which may have been destroyed.
CUstream newestStream();
void pause(CUstream stream, bool paused);
// Begins a capture in the global mode, or ends it and drops the graph. A spoilt one is a violation.
void capture(CUstream stream, bool capturing);
// A kernel that ends the stream's context with `code`.
void enqueueFault(CUstream stream, CUresult code);

// A context that is not the primary one. The driver's own call changes with each version.
CUcontext createContext(CUdevice device);
void destroyContext(CUcontext context);

// One thread of a launch. Threads run one after another, each to its end, and the first of a block
// runs last. So the twin of a kernel that has barriers does the whole block's work in that thread.
struct Thread {
  unsigned threadIdx[3];
  unsigned blockIdx[3];
  unsigned blockDim[3];
  unsigned gridDim[3];
  // One for each parameter of the entry. A device address in one, also as a struct's member, has
  // been replaced by a host pointer, which reaches up to 64 MiB onwards.
  const void* const* parameters;
  void* shared;  // the block's dynamic shared memory
  size_t sharedBytes;
  void* (*translate)(const void* address);  // the same for an address that is read from memory

  template <typename T>
  T parameter(size_t index) const {
    return *static_cast<const T*>(parameters[index]);
  }
};

// Host code that runs in place of the PTX entry of the same name. An entry needs none if its body
// begins with `ret` or `trap`. Launching any other without one is a violation.
struct Twin {
  using Function = void (*)(const Thread& thread);
  const char* name;
  Function function;
};

void addTwin(const Twin& twin);

}  // namespace cuda_standin

// For programs that do not link the stand-in: CUDA_STANDIN_TWINS names a shared library that
// defines this array, and ends it with a null name.
extern "C" const cuda_standin::Twin cudaStandinTwins[];

#endif
