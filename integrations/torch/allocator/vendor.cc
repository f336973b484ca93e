// In both runtimes, 0 means success, and as a state that nothing is being captured. Neither
// captures on the null stream.
#include "vendor.h"

#include <dlfcn.h>

#include <cstdlib>
#include <initializer_list>

#include "../checked.h"

namespace megcore::pytorch::pools {
namespace {

// Null if the runtime has no such function.
void* findLoaded(const char* variable, std::initializer_list<const char*> libraries,
                 const char* symbol) {
  const char* chosen = secure_getenv(variable);
  for (const char* name : libraries) {
    void* library = dlopen(chosen && *chosen ? chosen : name, RTLD_NOW | RTLD_NOLOAD);
    if (void* function = library ? dlsym(library, symbol) : nullptr) return function;
  }
  return nullptr;
}

void* findInCuda(const char* symbol) {
  return findLoaded("MEGCORE_CUDA_LIBRARY", {"libcuda.so.1"}, symbol);
}

void* findInAcl(const char* symbol) {
  return findLoaded("MEGCORE_ACL_LIBRARY", {"libacl_rt.so", "libascendcl.so"}, symbol);
}

// The arguments must have the parameters' very types. A missing function gives -1.
template <typename... Arguments>
int call(void* function, Arguments... arguments) {
  return function ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
}

void requireWait(int code) {
  if (code == 0) return;
  fail(megcoreErrorBackend,
       "cannot wait for the device before reusing its memory: error " + std::to_string(code));
}

uint64_t cudaCaptureOf(void* stream) {
  static void* const isCapturing = findInCuda("cuStreamIsCapturing");
  static void* const describe = findInCuda("cuStreamGetCaptureInfo_v2");
  int state = 0;
  if (!stream || call(isCapturing, stream, &state) != 0 || state == 0) return 0;
  uint64_t id = 0;  // a spoilt capture has none
  void* const unasked = nullptr;
  call(describe, stream, &state, &id, unasked, unasked, unasked);
  return id + 1;
}

int cudaSynchronize(void* context) {
  const int pushed = call(findInCuda("cuCtxPushCurrent_v2"), context);
  if (pushed != 0) return pushed;
  const int code = call(findInCuda("cuCtxSynchronize"));
  call(findInCuda("cuCtxPopCurrent_v2"), &context);
  return code;
}

// A GPU may work on a peer's memory without ever having allocated any.
void cudaSynchronizeAll(const std::set<void*>& contexts) {
  for (void* context : contexts) requireWait(cudaSynchronize(context));
  int count = 0;
  requireWait(call(findInCuda("cuDeviceGetCount"), &count));
  for (int device = 0; device < count; ++device) {
    unsigned flags = 0;
    int isActive = 0;
    requireWait(call(findInCuda("cuDevicePrimaryCtxGetState"), device, &flags, &isActive));
    if (!isActive) continue;
    void* primary = nullptr;
    requireWait(call(findInCuda("cuDevicePrimaryCtxRetain"), &primary, device));
    const int code = contexts.count(primary) != 0 ? 0 : cudaSynchronize(primary);
    call(findInCuda("cuDevicePrimaryCtxRelease_v2"), device);
    requireWait(code);
  }
}

uint64_t aclCaptureOf(void* stream) {
  static void* const describe = findInAcl("aclmdlRICaptureGetInfo");
  int state = 0;
  void* graph = nullptr;
  if (!stream || call(describe, stream, &state, &graph) != 0 || state == 0) return 0;
  return reinterpret_cast<uintptr_t>(graph) + 1;
}

void aclSynchronizeAll(const std::set<void*>& contexts) {
  void* const setContext = findInAcl("aclrtSetCurrentContext");
  void* former = nullptr;
  if (call(findInAcl("aclrtGetCurrentContext"), &former) != 0) former = nullptr;
  for (void* context : contexts) {
    int code = call(setContext, context);
    if (code == 0) code = call(findInAcl("aclrtSynchronizeDevice"));
    if (former) call(setContext, former);
    requireWait(code);
  }
}

}  // namespace

const Vendor kCudaVendor = {megcorePlatformCUDA, "CUDA out of memory. ", cudaCaptureOf,
                            cudaSynchronizeAll};
const Vendor kAscendVendor = {megcorePlatformAtlas, "NPU out of memory. ", aclCaptureOf,
                              aclSynchronizeAll};

}  // namespace megcore::pytorch::pools
