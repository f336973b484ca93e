/* In-order command queues, our own and borrowed. */
#include "devices/opencl/queue.h"

#include <stdlib.h>

megcoreStatus_t mc_cl_queue_end(mc_cl_queue* queue, megcoreStatus_t status) {
  mc_cl_history_end(queue->history);
  /* The commands are queued and may yet run, so a failure here is the queue's, not the call's. */
  const cl_int code = clFlush(queue->native);
  if (code != CL_SUCCESS) mc_cl_history_fail(queue->history, code);
  return status;
}

megcoreStatus_t mc_cl_submit(const mc_cl_device* device, mc_cl_queue* queue, mc_cl_starter start,
                             const void* request) {
  cl_event event = NULL;
  if (queue == NULL) {
    const megcoreStatus_t status = start(device->service, request, &event);
    if (status != megcoreSuccess) return status;
    return mc_cl_check(mc_cl_finish(event), "the command failed");
  }
  megcoreStatus_t status = mc_cl_history_begin(queue->history);
  if (status != megcoreSuccess) return status;
  status = start(queue->native, request, &event);
  if (status == megcoreSuccess) mc_cl_history_add(queue->history, event);
  return mc_cl_queue_end(queue, status);
}

/* Takes over one reference to `native`. */
static megcoreStatus_t wrap(cl_command_queue native, void** wrapped) {
  mc_cl_queue* queue = calloc(1, sizeof *queue);
  if (queue != NULL) queue->history = mc_cl_history_create();
  if (queue == NULL || queue->history == NULL) {
    free(queue);
    clReleaseCommandQueue(native);
    return mc_cl_no_host_memory();
  }
  cl_command_queue_properties properties = 0;
  clGetCommandQueueInfo(native, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
  queue->native = native;
  queue->profiling = (properties & CL_QUEUE_PROFILING_ENABLE) != 0;
  *wrapped = queue;
  return megcoreSuccess;
}

static megcoreStatus_t create_queue(void* opened, void** queue) {
  const mc_cl_device* device = opened;
  cl_int code = CL_SUCCESS;
  cl_command_queue native =
      clCreateCommandQueue(device->context, device->id, CL_QUEUE_PROFILING_ENABLE, &code);
  if (code == CL_SUCCESS) return wrap(native, queue);
  return mc_cl_check_creation(code, "clCreateCommandQueue", megcoreErrorResourceLimit);
}

static void destroy_queue(void* device, void* wrapped) {
  (void)device;
  mc_cl_queue* queue = wrapped;
  mc_worker_stop(queue->worker);
  mc_cl_history_release(queue->history);
  clReleaseCommandQueue(queue->native);
  free(queue);
}

static megcoreStatus_t synchronize_queue(void* device, void* wrapped) {
  (void)device;
  mc_cl_queue* queue = wrapped;
  const uint64_t last = mc_cl_history_last(queue->history);
  const cl_int code = clFinish(queue->native); /* covers what users submit themselves */
  const cl_int failure = mc_cl_history_wait(queue->history, last);
  return failure != CL_SUCCESS ? mc_cl_history_check(failure) : mc_cl_check(code, "clFinish");
}

/* Why a user's queue cannot be used, or null. */
static const char* objection_to(const mc_cl_device* device, const megcoreNativeQueue_t* native) {
  cl_command_queue queue = native->stream;
  cl_context context = NULL;
  cl_device_id id = NULL;
  cl_command_queue_properties properties = 0;
  if (queue == NULL) return "is null, and OpenCL has no default queue";
  if (clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL) ||
      clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL) ||
      clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL)) {
    return "is not valid";
  }
  if (id != device->id) return "belongs to another device";
  if (native->context != NULL && native->context != context) {
    return "does not belong to the context that came with it";
  }
  if (context != device->context) {
    return "belongs to another context; create it in the one from megcoreGetOpenCLContext, or "
           "open the device with megcoreOpenOpenCLDevice";
  }
  if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) return "runs out of order";
  return NULL;
}

static megcoreStatus_t import_queue(void* device, const megcoreNativeQueue_t* native,
                                    void** queue) {
  const char* objection = objection_to(device, native);
  if (objection != NULL) {
    return mc_cl_services->fail(megcoreErrorInvalidArgument, "the command queue %s", objection);
  }
  const cl_int code = clRetainCommandQueue(native->stream);
  if (code != CL_SUCCESS) return mc_cl_check(code, "clRetainCommandQueue");
  return wrap(native->stream, queue);
}

static void export_queue(void* device, void* queue, megcoreNativeQueue_t* native) {
  native->context = ((const mc_cl_device*)device)->context;
  native->stream = ((const mc_cl_queue*)queue)->native;
}

static megcoreStatus_t enter(void* device, void* wrapped, megcoreStatus_t (*function)(void* user),
                             void* user) {
  (void)device;
  const mc_cl_queue* queue = wrapped;
  const megcoreStatus_t status = function(user);
  const cl_int code = clFlush(queue->native);
  return status != megcoreSuccess ? status : mc_cl_check(code, "clFlush");
}

void mc_cl_add_queue_slots(megcoreBackend_t* table) {
  table->createQueue = create_queue;
  table->destroyQueue = destroy_queue;
  table->synchronizeQueue = synchronize_queue;
  table->importQueue = import_queue;
  table->exportQueue = export_queue;
  table->enter = enter;
}
