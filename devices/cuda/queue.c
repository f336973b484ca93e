/* Streams, our own and borrowed, and the work that goes on them. */
#include "devices/cuda/queue.h"

#include "hal/host/alloc.h"
#include "hal/host/thread.h"

/* The driver's numbers run the other way. Clamping comes first, since INT_MIN has no negation. */
static int driver_priority(const mc_cuda_device* device, int priority) {
  if (priority > -device->greatest_priority) return device->greatest_priority;
  if (priority < -device->least_priority) return device->least_priority;
  return -priority;
}

static megcoreStatus_t create_queue_with_priority(void* opened, int priority, void** created) {
  const mc_cuda_device* device = opened;
  mc_cuda_queue* queue = mc_alloc(sizeof *queue);
  if (queue == NULL) return mc_cuda_no_host_memory();
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             priority == 0
                 ? mc_cu.cuStreamCreate(&queue->stream, CU_STREAM_NON_BLOCKING)
                 : mc_cu.cuStreamCreateWithPriority(&queue->stream, CU_STREAM_NON_BLOCKING,
                                                    driver_priority(device, priority)));
  if (code != CUDA_SUCCESS) {
    mc_free(queue);
    return mc_cuda_check_creation(code,
                                  priority == 0 ? "cuStreamCreate" : "cuStreamCreateWithPriority");
  }
  queue->context = device->context;
  queue->owned = true;
  queue->probe = device->service;
  *created = queue;
  return megcoreSuccess;
}

static megcoreStatus_t create_queue(void* device, void** created) {
  return create_queue_with_priority(device, 0, created);
}

static void destroy_queue(void* opened, void* destroyed) {
  mc_cuda_device* device = opened;
  mc_cuda_queue* queue = destroyed;
  mc_cuda_callbacks_detach(&device->callbacks, queue);
  CUresult code;
  if (queue->bridge != NULL) {
    MC_CUDA_IN(code, mc_cuda_bind_queue_relaxed(device, queue),
               mc_cu.cuEventDestroy_v2(queue->bridge));
    mc_cuda_check_release(code, "cuEventDestroy");
  }
  if (queue->probe != NULL && queue->probe != device->service) {
    MC_CUDA_IN(code, mc_cuda_bind_queue_relaxed(device, queue),
               mc_cu.cuStreamDestroy_v2(queue->probe));
    mc_cuda_check_release(code, "cuStreamDestroy");
  }
  CUstream own = queue->owned ? queue->stream : queue->relay;
  if (own != NULL) {
    MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuStreamDestroy_v2(own));
    mc_cuda_check_release(code, "cuStreamDestroy");
  }
  mc_free(queue);
}

megcoreStatus_t mc_cuda_check_wait(mc_cuda_device* device, CUresult code, const char* what) {
  if (code == CUDA_SUCCESS) return megcoreSuccess;
  for (int64_t nap = 0; mc_cuda_callbacks_outlast(&device->callbacks, code);)
    mc_nap(&nap, MC_FOREVER);
  return mc_cuda_fail(code, what);
}

static megcoreStatus_t synchronize_queue(void* device, void* awaited) {
  const mc_cuda_queue* queue = awaited;
  if (mc_cuda_is_capturing(queue)) {
    return mc_cuda_services->fail(megcoreErrorCapture,
                                  "a wait for the stream would spoil a capture");
  }
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue_relaxed(device, queue),
             mc_cu.cuStreamSynchronize(queue->stream));
  if (code == CUDA_SUCCESS && queue->relay != NULL) {
    MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuStreamSynchronize(queue->relay));
  }
  return mc_cuda_check_wait(device, code, "cuStreamSynchronize");
}

/* A query would spoil a capture. The wait that follows then gives the reason. */
static int queue_may_be_idle(void* device, void* asked) {
  const mc_cuda_queue* queue = asked;
  if (mc_cuda_is_capturing(queue)) return 1;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue_relaxed(device, queue), mc_cu.cuStreamQuery(queue->stream));
  return code != CUDA_ERROR_NOT_READY;
}

static megcoreStatus_t enqueue_copy(void* device, void* target, const megcoreBackendCopy_t* copy) {
  const mc_cuda_queue* queue = target;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue), mc_cuda_start_copy(copy, queue->stream));
  return mc_cuda_check(code, "cuMemcpyAsync");
}

static megcoreStatus_t enqueue_fill(void* device, void* target, const megcoreBackendFill_t* fill) {
  const mc_cuda_queue* queue = target;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue), mc_cuda_start_fill(fill, queue->stream));
  return mc_cuda_check(code, "cuMemsetAsync");
}

static bool is_on_device(const mc_cuda_device* device, CUcontext context) {
  if (context == device->context) return true;
  CUdevice id = 0;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind(context, false), mc_cu.cuCtxGetDevice(&id));
  return code == CUDA_SUCCESS && id == device->id;
}

static megcoreStatus_t refuse(const char* reason) {
  return mc_cuda_services->fail(megcoreErrorInvalidArgument, "%s", reason);
}

static megcoreStatus_t find_context(const mc_cuda_device* device,
                                    const megcoreNativeQueue_t* native, CUcontext* context) {
  const uintptr_t special = (uintptr_t)native->stream;
  if (special == MC_CU_STREAM_PER_THREAD) {
    return refuse("cudaStreamPerThread is a different stream on each thread; create a stream");
  }
  *context = native->context;
  if (special > MC_CU_STREAM_LEGACY) {
    CUresult code;
    MC_CUDA_IN(code, mc_cuda_bind(device->context, false),
               mc_cu.cuStreamGetCtx(native->stream, context));
    if (code != CUDA_SUCCESS) return mc_cuda_fail(code, "cuStreamGetCtx");
    if (native->context != NULL && native->context != *context) {
      return refuse("the stream does not belong to the context that came with it");
    }
  } else if (*context == NULL) {
    /* Each context has a default stream. The thread's counts only if it is on this device. */
    if (mc_cu.cuCtxGetCurrent(context) != CUDA_SUCCESS || *context == NULL ||
        !is_on_device(device, *context)) {
      *context = device->context;
    }
  }
  return is_on_device(device, *context) ? megcoreSuccess
                                        : refuse("the stream belongs to another device");
}

/* `stream` stays null after a failure. */
static megcoreStatus_t add_stream(CUcontext context, CUstream* stream) {
  CUstream made = NULL;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind(context, false),
             mc_cu.cuStreamCreate(&made, CU_STREAM_NON_BLOCKING));
  if (code == CUDA_SUCCESS) *stream = made;
  return mc_cuda_check_creation(code, "cuStreamCreate");
}

static megcoreStatus_t build_bridge(const mc_cuda_device* device, mc_cuda_queue* queue) {
  CUevent bridge = NULL;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue_relaxed(device, queue),
             mc_cu.cuEventCreate(&bridge, CU_EVENT_DISABLE_TIMING));
  if (code != CUDA_SUCCESS) return mc_cuda_check_creation(code, "cuEventCreate");
  queue->bridge = bridge;
  const megcoreStatus_t status = add_stream(device->context, &queue->relay);
  return status == megcoreSuccess ? add_stream(queue->context, &queue->probe) : status;
}

static megcoreStatus_t import_queue(void* opened, const megcoreNativeQueue_t* native,
                                    void** imported) {
  mc_cuda_device* device = opened;
  mc_cuda_queue* queue = mc_alloc(sizeof *queue);
  if (queue == NULL) return mc_cuda_no_host_memory();
  queue->stream = native->stream;
  queue->probe = device->service;
  mc_cuda_expect_capture(&queue->capture);
  megcoreStatus_t status = find_context(device, native, &queue->context);
  if (status == megcoreSuccess && queue->context != device->context) {
    status = build_bridge(device, queue);
  }
  if (status != megcoreSuccess) {
    destroy_queue(device, queue);
    return status;
  }
  *imported = queue;
  return megcoreSuccess;
}

static void export_queue(void* device, void* exported, megcoreNativeQueue_t* native) {
  (void)device;
  mc_cuda_queue* queue = exported;
  mc_cuda_expect_capture(&queue->capture);
  *native = (megcoreNativeQueue_t){queue->context, queue->stream};
}

static megcoreStatus_t enter(void* device, void* queue, megcoreStatus_t (*function)(void* user),
                             void* user) {
  const mc_cuda_binding binding = mc_cuda_bind_queue(device, queue);
  if (binding.code != CUDA_SUCCESS) return mc_cuda_fail(binding.code, "cuCtxPushCurrent");
  const megcoreStatus_t status = function(user);
  mc_cuda_unbind(binding);
  return status;
}

void mc_cuda_add_queue_slots(megcoreBackend_t* table) {
  table->createQueue = create_queue;
  table->createQueueWithPriority = create_queue_with_priority;
  table->destroyQueue = destroy_queue;
  table->synchronizeQueue = synchronize_queue;
  table->queueMayBeIdle = queue_may_be_idle;
  table->enqueueCopy = enqueue_copy;
  table->enqueueFill = enqueue_fill;
  table->importQueue = import_queue;
  table->exportQueue = export_queue;
  table->enter = enter;
}
