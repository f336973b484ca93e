/* Events, all of the primary context. */
#include "devices/cuda/queue.h"

static megcoreStatus_t create_event(void* device, int timed, void** created) {
  /* The core has done its own spinning when it enters the driver's wait, so that one sleeps. */
  const unsigned flags = CU_EVENT_BLOCKING_SYNC | (timed ? 0 : CU_EVENT_DISABLE_TIMING);
  CUevent event = NULL;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuEventCreate(&event, flags));
  *created = event;
  return mc_cuda_check_creation(code, "cuEventCreate");
}

static void destroy_event(void* device, void* event) {
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuEventDestroy_v2(event));
  mc_cuda_check_release(code, "cuEventDestroy");
}

/* Another thread may have recorded the bridge again by now. That point is as good: it too lies
 * within this call. */
static CUresult relay_record(const mc_cuda_queue* queue, CUevent event) {
  const CUresult code = mc_cu.cuStreamWaitEvent(queue->relay, queue->bridge, 0);
  return code == CUDA_SUCCESS ? mc_cu.cuEventRecord(event, queue->relay) : code;
}

/* A live event can be an invalid value only if it was recorded in a capture that has ended. */
static CUresult explain(CUresult code) {
  return code == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_CAPTURED_EVENT : code;
}

static megcoreStatus_t enqueue_wait(void* device, void* target, void* event) {
  mc_cuda_queue* queue = target;
  mc_cuda_expect_capture(&queue->capture);
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue),
             mc_cu.cuStreamWaitEvent(queue->stream, event, 0));
  return mc_cuda_check(explain(code), "cuStreamWaitEvent");
}

static megcoreStatus_t record_across(const mc_cuda_device* device, const mc_cuda_queue* queue,
                                     CUevent event) {
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue),
             mc_cu.cuEventRecord(queue->bridge, queue->stream));
  if (code == CUDA_SUCCESS) {
    MC_CUDA_IN(code, mc_cuda_bind_to_submit(device->context, true), relay_record(queue, event));
  }
  /* The relay has joined the stream's capture, which cannot end until it is joined back. Declining
   * instead would strand a stream that has itself joined a capture. */
  if (code == CUDA_SUCCESS && mc_cuda_is_capturing(queue)) {
    MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue),
               mc_cu.cuStreamWaitEvent(queue->stream, event, 0));
  }
  return mc_cuda_check(explain(code), "cuEventRecord");
}

static megcoreStatus_t record_event(void* device, void* target, void* event) {
  const mc_cuda_queue* queue = target;
  if (queue->bridge != NULL) return record_across(device, queue, event);
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue), mc_cu.cuEventRecord(event, queue->stream));
  return mc_cuda_check(code, "cuEventRecord");
}

static megcoreStatus_t query_event(void* opened, void* event) {
  mc_cuda_device* device = opened;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuEventQuery(event));
  if (code == CUDA_ERROR_NOT_READY || mc_cuda_callbacks_outlast(&device->callbacks, code)) {
    return megcoreNotReady;
  }
  return mc_cuda_check(explain(code), "cuEventQuery");
}

static megcoreStatus_t synchronize_event(void* device, void* event) {
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuEventSynchronize(event));
  return mc_cuda_check_wait(device, explain(code), "cuEventSynchronize");
}

static megcoreStatus_t elapsed(void* device, void* start, void* end, int64_t* nanoseconds) {
  float milliseconds = 0;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             mc_cu.cuEventElapsedTime(&milliseconds, start, end));
  *nanoseconds = (int64_t)((double)milliseconds * 1e6);
  return mc_cuda_check(explain(code), "cuEventElapsedTime");
}

void mc_cuda_add_event_slots(megcoreBackend_t* table) {
  table->createEvent = create_event;
  table->destroyEvent = destroy_event;
  table->recordEvent = record_event;
  table->enqueueWait = enqueue_wait;
  table->queryEvent = query_event;
  table->synchronizeEvent = synchronize_event;
  table->elapsed = elapsed;
}
