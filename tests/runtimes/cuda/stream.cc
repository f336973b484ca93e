// Streams, events and callbacks.
#include <algorithm>

#include "tests/runtimes/cuda/driver.h"

namespace cuda_standin {
namespace {

bool isDefault(CUstream stream) {
  return reinterpret_cast<uintptr_t>(stream) <= 1;
}

void orderAfter(CUstream later, CUstream earlier) {
  if (mc_engine_stream_pending(earlier->work) == 0) return;
  mc_engine_event* mark = mc_engine_event_create(driver().engine);
  mc_engine_enqueue_record(earlier->work, mark);
  mc_engine_enqueue_wait(later->work, mark);
  mc_engine_event_destroy(mark);
}

int greatestPriority(CUcontext context) {
  return driver().visible[context->device] == 7 ? 0 : -5;
}

CUresult createStream(const char* symbol, CUstream* stream, unsigned flags, int priority) {
  const Call call(symbol, Call::kContext);
  if (!call) return call.result;
  mc_engine_stream* work = mc_engine_stream_create(driver().engine, call.context->device, 0);
  if (work == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *stream = new CUstream_st{call.context, work, (flags & CU_STREAM_NON_BLOCKING) == 0,
                            std::clamp(priority, greatestPriority(call.context), 0)};
  driver().streams.insert(*stream);
  return CUDA_SUCCESS;
}

struct Callback {
  CUcontext context;
  CUhostFn function;
  void* user;
};

int runCallback(void* user, int /*failure*/) {
  const Callback callback = *static_cast<Callback*>(user);
  delete static_cast<Callback*>(user);
  const std::lock_guard<std::mutex> turn(callback.context->callbackTurn);
  if (callback.context->fault != CUDA_SUCCESS) return 0;
  stopIfHeld(kHostFunction);
  callback.function(callback.user);
  return 0;
}

thread_local CUstreamCaptureMode captureMode{};

bool spoilsCapture(CUstream queried) {
  const auto isCapturing = [](CUstream stream) { return stream->capturing; };
  return queried->capturing ||
         (captureMode != CU_STREAM_CAPTURE_MODE_RELAXED &&
          std::any_of(driver().streams.begin(), driver().streams.end(), isCapturing));
}

int raiseFault(void* user, int /*failure*/) {
  const auto* fault = static_cast<std::pair<CUcontext, CUresult>*>(user);
  fault->first->fault = fault->second;
  mc_engine_drop_value_waits(driver().engine, fault->first->device);
  delete fault;
  return 0;
}

CUresult waitForEvent(const char* symbol, CUevent handle, int64_t timeout) {
  Call call(symbol, Call::kContext);
  CUevent event = call.event(handle);
  if (!call) return call.result;
  const bool pending = call.waitFor(event, timeout) == MC_ENGINE_NOT_READY;
  const CUresult fault = call.context->fault;
  if (fault == CUDA_SUCCESS && pending) return CUDA_ERROR_NOT_READY;
  return fault;
}

}  // namespace

CUstream Call::stream(CUstream handle) {
  if (result != CUDA_SUCCESS) return nullptr;
  if (isDefault(handle)) return &context->legacy;
  if (driver().streams.count(handle) == 0) {
    result = violation(CUDA_ERROR_INVALID_HANDLE, "not a live stream");
  } else if (handle->context != context) {
    result = violation(CUDA_ERROR_INVALID_HANDLE, "the stream's context is not current");
  }
  return result == CUDA_SUCCESS ? handle : nullptr;
}

CUevent Call::event(CUevent handle) {
  if (result == CUDA_SUCCESS && driver().events.count(handle) == 0) {
    result = violation(CUDA_ERROR_INVALID_HANDLE, "not a live event");
  }
  return result == CUDA_SUCCESS ? handle : nullptr;
}

mc_engine_stream* submitTo(CUstream stream) {
  CUstream legacy = &stream->context->legacy;
  if (stream == legacy) {
    for (CUstream other : driver().streams) {
      if (other->context == stream->context && other->blocking) orderAfter(legacy, other);
    }
  } else if (stream->blocking) {
    orderAfter(stream, legacy);
  }
  return stream->work;
}

CUresult fromEngine(int result) {
  if (result == MC_ENGINE_OK) return CUDA_SUCCESS;
  if (result == MC_ENGINE_NO_MEMORY) return CUDA_ERROR_OUT_OF_MEMORY;
  return CUDA_ERROR_INVALID_VALUE;
}

void pause(CUstream stream, bool paused) {
  const Call call("pause", Call::kInit);
  mc_engine_stream_pause(isDefault(stream) ? call.context->legacy.work : stream->work, paused);
}

void capture(CUstream stream, bool capturing) {
  const Call call("capture", Call::kInit);
  stream->capturing = capturing;
}

CUresult submitFault(CUstream stream, CUresult code) {
  return fromEngine(mc_engine_enqueue_task(submitTo(stream), raiseFault,
                                           new std::pair(stream->context, code), nullptr, 0));
}

void enqueueFault(CUstream stream, CUresult code) {
  const Call call(__func__, Call::kInit);
  submitFault(stream, code);
}

}  // namespace cuda_standin

using namespace cuda_standin;

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  const Call call(__func__, Call::kContext);
  if (!call) return call.result;
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = greatestPriority(call.context);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return createStream(__func__, stream, flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return createStream(__func__, stream, flags, priority);
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  Call call(__func__, Call::kContext);
  CUstream stream = call.stream(handle);
  if (!call) return call.result;
  *priority = stream->priority;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  Call call(__func__, Call::kContext);
  if (isDefault(handle)) return call.violation(CUDA_ERROR_INVALID_HANDLE, "the default stream");
  CUstream stream = call.stream(handle);
  if (!call) return call.result;
  mc_engine_stream_destroy(stream->work);
  driver().streams.erase(stream);
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  const Call call(__func__, Call::kContext);
  if (!call) return call.result;
  if (!isDefault(stream) && driver().streams.count(stream) == 0) {
    return call.violation(CUDA_ERROR_INVALID_HANDLE, "not a live stream");
  }
  *context = isDefault(stream) ? call.context : stream->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const Call call(__func__, Call::kInit);
  if (!call) return call.result;
  if (!isDefault(stream) && driver().streams.count(stream) == 0) {
    return call.violation(CUDA_ERROR_INVALID_HANDLE, "not a live stream");
  }
  const bool capturing = !isDefault(stream) && stream->capturing;
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (capturing) *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
  Call call(__func__, Call::kContext);
  CUstream stream = call.stream(handle);
  if (!call) return call.result;
  call.waitFor(stream);
  return call.context->fault;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent awaited, unsigned flags) {
  Call call(__func__, Call::kContext);
  CUstream stream = call.stream(handle);
  CUevent event = call.event(awaited);
  if (!call) return call.result;
  if (flags != 0) return call.violation(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
  return fromEngine(mc_engine_enqueue_wait(submitTo(stream), event->mark));
}

CUresult cuStreamQuery(CUstream handle) {
  Call call(__func__, Call::kContext);
  CUstream stream = call.stream(handle);
  if (!call) return call.result;
  if (spoilsCapture(stream)) return call.violation(CUDA_ERROR_NOT_PERMITTED, "spoils a capture");
  const bool pending = call.waitFor(stream, MC_ENGINE_POLL) == MC_ENGINE_NOT_READY;
  const CUresult fault = call.context->fault;
  if (fault == CUDA_SUCCESS && pending) return CUDA_ERROR_NOT_READY;
  return fault;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  const Call call(__func__, Call::kInit);
  if (call) std::swap(*mode, captureMode);
  return call.result;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* user) {
  Call call(__func__, Call::kContext);
  CUstream stream = call.stream(handle);
  if (!call) return call.result;
  if (stream->capturing) return call.violation(CUDA_ERROR_NOT_PERMITTED, "joins a graph");
  auto* callback = new Callback{call.context, function, user};
  const int result = mc_engine_enqueue_callback(submitTo(stream), runCallback, callback);
  if (result != MC_ENGINE_OK) delete callback;
  return fromEngine(result);
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  const Call call(__func__, Call::kContext);
  if (!call) return call.result;
  mc_engine_event* mark = mc_engine_event_create(driver().engine);
  if (mark == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *event = new CUevent_st{call.context, mark, (flags & CU_EVENT_DISABLE_TIMING) == 0};
  driver().events.insert(*event);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle) {
  Call call(__func__, Call::kContext);
  CUevent event = call.event(handle);
  if (!call) return call.result;
  mc_engine_event_destroy(event->mark);
  driver().events.erase(event);
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent recorded, CUstream handle) {
  Call call(__func__, Call::kContext);
  CUstream stream = call.stream(handle);
  CUevent event = call.event(recorded);
  if (!call) return call.result;
  if (event->context != stream->context) {
    return call.violation(CUDA_ERROR_INVALID_HANDLE, "the event is of another context");
  }
  return fromEngine(mc_engine_enqueue_record(submitTo(stream), event->mark));
}

CUresult cuEventQuery(CUevent event) {
  return waitForEvent(__func__, event, MC_ENGINE_POLL);
}

CUresult cuEventSynchronize(CUevent event) {
  return waitForEvent(__func__, event, MC_ENGINE_FOREVER);
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  Call call(__func__, Call::kContext);
  if (call.event(start) == nullptr || call.event(end) == nullptr) return call.result;
  const mc_engine_event_state from = mc_engine_event_peek(start->mark);
  const mc_engine_event_state to = mc_engine_event_peek(end->mark);
  if (!start->timed || !end->timed || !from.recorded || !to.recorded) {
    return call.violation(CUDA_ERROR_INVALID_HANDLE, "an event is untimed or was never recorded");
  }
  if (from.pending || to.pending) return CUDA_ERROR_NOT_READY;
  *milliseconds = static_cast<float>(to.time - from.time) / 1e6F;
  return CUDA_SUCCESS;
}
