// Start-up, devices, contexts, and the log of violations.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/runtimes/cuda/driver.h"

namespace cuda_standin {
namespace {

constexpr uint64_t kCapacity = uint64_t{16} << 30;

// Apart from the driver's state, because the engine reports faults while either lock is held.
struct Log {
  std::mutex lock;
  std::string violations;
};

Log& theLog() {
  static Log* const log = new Log;
  return *log;
}

std::atomic<pid_t> owner{0};  // the process that called cuInit

// Plain data, so that it is still there for calls made while a thread or the process ends.
constexpr size_t kMaxDepth = 32;
thread_local CUcontext stack[kMaxDepth];
thread_local size_t depth = 0;

[[noreturn]] void die(const std::string& violations) {
  fflush(stdout);
  fprintf(stderr, "CUDA stand-in violations:\n%s", violations.c_str());
  _exit(1);
}

// An empty `symbol` stands for all. Needs the driver's lock.
size_t callsSoFar(const std::string& symbol) {
  size_t sum = 0;
  for (const auto& [name, count] : driver().calls) {
    if (symbol.empty() || symbol == name) sum += count;
  }
  return sum;
}

// Needs the driver's lock.
CUresult countCall(const char* symbol) {
  ++driver().calls[symbol];
  static const char* const refused = getenv("CUDA_STANDIN_REFUSE");
  if (refused != nullptr && strcmp(refused, symbol) == 0) return CUDA_ERROR_NOT_SUPPORTED;
  for (const auto& [name, failure] : driver().failures) {
    if (name == symbol && failure.first == callsSoFar(name)) return failure.second;
  }
  return CUDA_SUCCESS;
}

bool isKnown(CUcontext context) {
  for (CUctx_st& primary : driver().primaries) {
    if (context == &primary) return true;
  }
  return driver().otherContexts.count(context) != 0;
}

int physicalDevice(const std::string& entry) {
  for (int i = 0; i < kPhysicalDevices; ++i) {
    const std::string uuid = "GPU-" + std::to_string(i) + "0000000-0000-0000-0000-000000000000";
    if (entry == std::to_string(i) || (entry.size() > 4 && uuid.rfind(entry, 0) == 0)) return i;
  }
  return -1;
}

// The list ends at its first bad entry, and a repeated one spoils it.
CUresult readVisibleDevices(std::vector<int>& visible) {
  const char* setting = getenv("CUDA_VISIBLE_DEVICES");
  const std::string list = std::string(setting != nullptr ? setting : "0,1,2,3,4,5,6,7") + ",";
  visible.clear();
  for (size_t at = 0; at < list.size(); at = list.find(',', at) + 1) {
    const int device = physicalDevice(list.substr(at, list.find(',', at) - at));
    if (device < 0) break;
    if (std::count(visible.begin(), visible.end(), device) != 0) return CUDA_ERROR_INVALID_DEVICE;
    visible.push_back(device);
  }
  return visible.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

void onFault(void* /*user*/, int device, const char* message) {
  logViolation(std::string("device fault: ") + message);
  if (device >= 0) driver().primaries[device].fault = CUDA_ERROR_ILLEGAL_ADDRESS;
}

void start(CUcontext context, CUdevice device) {
  context->device = device;
  context->active = true;
  ++context->starts;
  context->legacy = {context, mc_engine_stream_create(driver().engine, device, 0), true};
}

// Releases everything of the context, and describes what it found.
std::string dropResources(CUcontext context) {
  Driver& state = driver();
  std::string found = dropPages(context);
  for (CUstream stream : std::set<CUstream>(state.streams)) {
    if (stream->context != context) continue;
    found += " a stream;";
    mc_engine_stream_destroy(stream->work);
    state.streams.erase(stream);
    delete stream;
  }
  for (CUevent event : std::set<CUevent>(state.events)) {
    if (event->context != context) continue;
    found += " an event;";
    mc_engine_event_destroy(event->mark);
    state.events.erase(event);
    delete event;
  }
  for (CUgraphExec instance : std::set<CUgraphExec>(state.instances)) {
    if (instance->context != context) continue;
    found += " an executable graph;";
    dropInstance(instance);
  }
  for (CUmodule module : std::set<CUmodule>(context->modules)) {
    found += " a module;";
    dropModule(context, module);
  }
  for (const auto& [address, allocation] : std::map<CUdeviceptr, Allocation>(state.allocations)) {
    if (allocation.context != context) continue;
    found += " " + std::to_string(allocation.size) + " bytes;";
    mc_engine_free(state.engine, pointer(address));
    state.allocations.erase(address);
  }
  return found;
}

void stop(Call& call, CUcontext context) {
  if (!context->active) return;
  const std::string leaks = dropResources(context);
  // A faulted context refuses to release anything.
  if (!leaks.empty() && context->fault == CUDA_SUCCESS) {
    call.violation(CUDA_SUCCESS, "the context ends with a leak:" + leaks);
  }
  mc_engine_stream_destroy(context->legacy.work);
  context->active = false;
  context->fault = CUDA_SUCCESS;
  context->peers.clear();
  context->loaded.clear();
  for (CUctx_st& other : driver().primaries) other.peers.erase(context);
}

bool areLinked(CUdevice a, CUdevice b) {
  return a != b && driver().visible[a] / 2 == driver().visible[b] / 2;
}

__attribute__((destructor)) void checkAtExit() {
  if (owner != getpid()) return;
  const std::lock_guard<std::mutex> lock(driver().lock);
  for (const CUctx_st& primary : driver().primaries) {
    if (primary.references == 0) continue;
    logViolation("leak: the context of device " + std::to_string(primary.device) +
                 " is still retained at exit");
  }
  if (!driver().graphs.empty()) logViolation("leak: a graph");
  if (!driver().userObjects.empty()) logViolation("leak: a user object");
  const std::string violations = takeViolations();
  if (!violations.empty()) die(violations);
}

}  // namespace

Driver& driver() {
  static Driver* const state = new Driver;
  return *state;
}

void logViolation(const std::string& what) {
  const std::lock_guard<std::mutex> lock(theLog().lock);
  theLog().violations += what + "\n";
}

int driverVersion() {
  const char* setting = getenv("CUDA_STANDIN_VERSION");
  return setting != nullptr ? std::stoi(setting) : 12000;
}

Call::Call(const char* symbol, Needs needs) : symbol_(symbol) {
  // At once, because a forked child seldom reaches the check at exit.
  if (owner != 0 && owner != getpid()) die(std::string(symbol) + ": called after a fork\n");
  stopIfHeld(symbol);
  lock_ = std::unique_lock<std::mutex>(driver().lock);
  context = depth > 0 ? stack[depth - 1] : nullptr;
  const CUresult injected = countCall(symbol);
  if (driver().engine == nullptr) {
    if (needs != kNothing) result = CUDA_ERROR_NOT_INITIALIZED;
  } else if (mc_engine_in_callback(driver().engine)) {
    result = violation(CUDA_ERROR_NOT_PERMITTED, "called from a callback");
  } else if (needs >= kSubmission && context == nullptr) {
    result = violation(CUDA_ERROR_INVALID_CONTEXT, "the thread has no context");
  } else if (needs >= kSubmission && !context->active) {
    result = violation(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the thread's context has ended");
  } else if (needs >= kSubmission) {
    result = context->fault;
  }
  if (result == CUDA_SUCCESS) result = injected;
  if (needs == kContext) isSafe();
}

CUresult Call::violation(CUresult code, const std::string& what) const {
  logViolation(std::string(symbol_) + ": " + what);
  return code;
}

bool Call::device(CUdevice id) {
  if (result == CUDA_SUCCESS && (id < 0 || id >= static_cast<int>(driver().visible.size()))) {
    result = violation(CUDA_ERROR_INVALID_DEVICE, "no such device");
  }
  return result == CUDA_SUCCESS;
}

void Call::waitForDevice(CUdevice id) {
  lock_.unlock();
  mc_engine_device_wait(driver().engine, id);
  lock_.lock();
}

CUresult Call::answer(int outcome) const {
  if (outcome == MC_ENGINE_OK) return CUDA_SUCCESS;
  if (outcome == MC_ENGINE_NO_MEMORY) return CUDA_ERROR_OUT_OF_MEMORY;
  if (outcome == MC_ENGINE_NOT_READY) return CUDA_ERROR_NOT_READY;
  return mc_engine_is_capture_error(outcome) ? refusal(fromCaptureError(outcome))
                                             : CUDA_ERROR_INVALID_VALUE;
}

int Call::waitFor(CUstream target, int64_t timeout) {
  mc_engine_stream* work = submitTo(target);
  lock_.unlock();
  const int outcome = mc_engine_stream_wait(work, timeout);
  lock_.lock();
  return outcome;
}

int Call::waitFor(CUevent target, int64_t timeout) {
  lock_.unlock();
  const int outcome = mc_engine_event_wait(target->mark, timeout);
  lock_.lock();
  return outcome;
}

std::string takeViolations() {
  const std::lock_guard<std::mutex> lock(theLog().lock);
  std::string taken;
  taken.swap(theLog().violations);
  return taken;
}

size_t calls(const std::string& symbol) {
  const std::lock_guard<std::mutex> lock(driver().lock);
  return callsSoFar(symbol);
}

void failCall(const std::string& symbol, CUresult code, size_t skip) {
  const std::lock_guard<std::mutex> lock(driver().lock);
  driver().failures[symbol] = {callsSoFar(symbol) + skip + 1, code};
}

size_t contextStarts(CUdevice device) {
  const std::lock_guard<std::mutex> lock(driver().lock);
  return driver().primaries[device].starts;
}

bool contextIsActive(CUdevice device) {
  const std::lock_guard<std::mutex> lock(driver().lock);
  return driver().primaries[device].active;
}

CUcontext createContext(CUdevice device) {
  Call call(__func__, Call::kInit);
  if (!call.device(device)) return nullptr;
  CUcontext context = *driver().otherContexts.insert(new CUctx_st).first;
  start(context, device);
  return context;
}

void destroyContext(CUcontext context) {
  Call call(__func__, Call::kInit);
  call.waitForDevice(context->device);
  stop(call, context);
}

}  // namespace cuda_standin

using namespace cuda_standin;

CUresult cuInit(unsigned flags) {
  const Call call(__func__, Call::kNothing);
  if (!call) return call.result;
  if (flags != 0) return call.violation(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
  Driver& state = driver();
  if (state.engine != nullptr) return CUDA_SUCCESS;
  const CUresult result = readVisibleDevices(state.visible);
  if (result != CUDA_SUCCESS) return result;
  const mc_engine_config config{static_cast<int>(state.visible.size()), kCapacity, 1, onFault,
                                nullptr};
  state.engine = mc_engine_create(&config);
  owner = getpid();
  return state.engine != nullptr ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuDriverGetVersion(int* version) {
  const Call call(__func__, Call::kNothing);
  *version = driverVersion();
  return call.result;
}

CUresult cuGetErrorName(CUresult code, const char** name) {
  const Call call(__func__, Call::kNothing);
  static const struct {
    CUresult code;
    const char* name;
  } names[] = {{CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
               {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
               {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
               {CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE"},
               {CUDA_ERROR_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"},
               {CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"}};
  *name = nullptr;
  for (const auto& entry : names) {
    if (entry.code == code) *name = entry.name;
  }
  if (*name == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return call.result;
}

CUresult cuGetErrorString(CUresult /*code*/, const char** text) {
  const Call call(__func__, Call::kNothing);
  *text = "from the stand-in driver";
  return call.result;
}

CUresult cuDeviceGetCount(int* count) {
  const Call call(__func__, Call::kInit);
  if (call) *count = static_cast<int>(driver().visible.size());
  return call.result;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  Call call(__func__, Call::kInit);
  if (call.device(ordinal)) *device = ordinal;
  return call.result;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  Call call(__func__, Call::kInit);
  if (call.device(device)) snprintf(name, size, "Stand-in GPU %d", driver().visible[device]);
  return call.result;
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  Call call(__func__, Call::kInit);
  if (call.device(device)) snprintf(id, size, "0000:%02x:00.0", driver().visible[device]);
  return call.result;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  Call call(__func__, Call::kInit);
  if (!call.device(device)) return call.result;
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, kMaxBlock[0]},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, kMaxBlock[1]},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, kMaxBlock[2]},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, kMaxGrid[0]},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, kMaxGrid[1]},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, kMaxGrid[2]},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, chipOf(device) / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, chipOf(device) % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, mostSharedBytes(device)},
      {CU_DEVICE_ATTRIBUTE_MAX_PITCH, kMaxPitch},
      {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512},
      {CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, 32},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 80},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 6 << 20},
      {CU_DEVICE_ATTRIBUTE_INTEGRATED, driver().visible[device] == 6},
      {CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
       driver().visible[device] == 4},
      {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, driver().visible[device] != 5},
      {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
       !hasAliases() || driver().visible[device] != driver().visible.back()},
      {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
       driver().visible[device] != 6},
      {CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, driver().visible[device] < 6},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, driver().visible[device] != 7},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, driver().visible[device] != 7}};
  const auto found = values.find(attribute);
  if (found == values.end()) return call.violation(CUDA_ERROR_NOT_SUPPORTED, "not modelled");
  *value = found->second;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* linked, CUdevice device, CUdevice peer) {
  Call call(__func__, Call::kInit);
  if (call.device(device) && call.device(peer)) *linked = areLinked(device, peer);
  return call.result;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  Call call(__func__, Call::kInit);
  if (!call.device(device) || !call.isSafe()) return call.result;
  CUcontext primary = &driver().primaries[device];
  if (!primary->active) start(primary, device);
  ++primary->references;
  *context = primary;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  Call call(__func__, Call::kInit);
  if (!call.device(device) || !call.isSafe()) return call.result;
  CUcontext primary = &driver().primaries[device];
  if (primary->references == 1) call.waitForDevice(device);
  if (primary->references == 0) return call.violation(CUDA_ERROR_INVALID_CONTEXT, "not retained");
  if (--primary->references == 0) stop(call, primary);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  Call call(__func__, Call::kInit);
  if (!call.device(device)) return call.result;
  call.waitForDevice(device);
  stop(call, &driver().primaries[device]);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  Call call(__func__, Call::kInit);
  if (!call.device(device)) return call.result;
  *flags = 0;
  *active = driver().primaries[device].active;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  Call call(__func__, Call::kContext);
  if (call) call.waitForDevice(call.context->device);
  return call.result;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  const Call call(__func__, Call::kInit);
  if (call) *context = call.context;
  return call.result;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  const Call call(__func__, Call::kInit);
  if (!call) return call.result;
  if (context != nullptr && !isKnown(context)) {
    return call.violation(CUDA_ERROR_INVALID_CONTEXT, "not a context");
  }
  if (depth > 0) --depth;
  if (context != nullptr) stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  const Call call(__func__, Call::kInit);
  if (!call) return call.result;
  if (!isKnown(context)) return call.violation(CUDA_ERROR_INVALID_CONTEXT, "not a context");
  if (depth == kMaxDepth) return call.violation(CUDA_ERROR_INVALID_VALUE, "pushes without pops");
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  const Call call(__func__, Call::kInit);
  if (!call) return call.result;
  if (depth == 0) return call.violation(CUDA_ERROR_INVALID_CONTEXT, "nothing to pop");
  *context = stack[--depth];
  return CUDA_SUCCESS;
}

// The way to ask whether the thread has a context, so lacking one is no violation.
CUresult cuCtxGetDevice(CUdevice* device) {
  const Call call(__func__, Call::kInit);
  if (!call) return call.result;
  if (call.context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (!call.context->active) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  *device = call.context->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  const Call call(__func__, Call::kContext);
  if (!call) return call.result;
  if (flags != 0 || !isKnown(peer) || !peer->active) {
    return call.violation(CUDA_ERROR_INVALID_CONTEXT, "bad flags or peer");
  }
  if (!areLinked(call.context->device, peer->device)) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  return call.context->peers.insert(peer).second ? CUDA_SUCCESS
                                                 : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}
