/* Making, describing and destroying computing handles. */
#include <megcore_computing.h>
#include <megcore_dispatch.h>
#include <megcore_native.h>

#include "megcore/api/attachment.h"
#include "megcore/api/call.h"
#include "megcore/base/shortcut.h"
#include "megcore/base/structs.h"

enum { MAX_SPIN_NS = 1000000000 };

static mc_table_storage storage;
mc_table mc_computing_table = {.noun = "computing handle",
                               .invalid = megcoreErrorInvalidComputingHandle,
                               .tag = 0xc1,
                               .capacity = MC_MAX_COMPUTING_HANDLES,
                               .object_size = sizeof(mc_computing_handle),
                               .storage = &storage};

megcoreStatus_t mc_computing_create(mc_device* device, megcoreDeviceHandle_t device_handle,
                                    unsigned flags, const mc_queue_request* request,
                                    megcoreComputingHandle_t* created) {
  if (created == NULL) return mc_fail_null("computing");
  void* object = NULL;
  megcoreStatus_t status = mc_table_create(&mc_computing_table, &object);
  if (status != megcoreSuccess) return status;
  mc_computing_handle* handle = object;
  handle->device_handle = device_handle;
  handle->flags = flags;
  status = mc_queue_open(device, request, &handle->queue);
  if (status != megcoreSuccess) {
    mc_table_discard(handle);
    return status;
  }
  megcoreComputingHandle_t published = mc_table_publish(handle);
  if (request->kind == megcoreComputingInline) {
    handle->queue->shortcut = mc_shortcut_word(published);
    mc_shortcut_open(published);
  }
  *created = published;
  return megcoreSuccess;
}

static bool is_cpu(const mc_device* device) {
  return device->slots.platform == megcorePlatformCPU;
}

static megcoreComputingKind_t queue_kind(const mc_device* device) {
  return device->slots.createQueue != NULL ? megcoreComputingBackendQueue
                                           : megcoreComputingHostQueue;
}

megcoreStatus_t megcoreCreateComputingHandle(megcoreComputingHandle_t* computing,
                                             megcoreDeviceHandle_t device, unsigned flags) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    const bool runs_inline = is_cpu(call.device) && mc_device_is_host(call.device);
    const mc_queue_request request = {.kind = runs_inline ? megcoreComputingInline
                                                          : queue_kind(call.device)};
    call.status = mc_computing_create(call.device, device, flags, &request, computing);
  }
  return mc_end(&call);
}

megcoreStatus_t mc_computing_async_request(const mc_device* device, unsigned threads,
                                           mc_queue_request* request) {
  *request =
      (mc_queue_request){.kind = queue_kind(device), .threads = is_cpu(device) ? threads : 0};
  if (request->threads <= MEGCORE_MAX_THREADS) return megcoreSuccess;
  return mc_fail(megcoreErrorInvalidArgument, "`threads` is %u, and the limit is %d", threads,
                 MEGCORE_MAX_THREADS);
}

megcoreStatus_t megcoreCreateAsyncComputingHandle(megcoreComputingHandle_t* computing,
                                                  megcoreDeviceHandle_t device, unsigned threads) {
  mc_call call;
  if (!mc_begin_device(&call, __func__, device, MC_ACTS)) return mc_end(&call);
  mc_queue_request request;
  call.status = mc_computing_async_request(call.device, threads, &request);
  if (call.status == megcoreSuccess) {
    call.status = mc_computing_create(call.device, device, 0, &request, computing);
  }
  return mc_end(&call);
}

static megcoreStatus_t read_dispatcher(const mc_device* device, const megcoreDispatcher_t* theirs,
                                       megcoreDispatcher_t* ours) {
  if (!is_cpu(device)) return mc_fail(megcoreErrorUnsupported, "only the CPU takes a dispatcher");
  const megcoreStatus_t status = mc_struct_read(
      ours, sizeof *ours, MC_SIZE_THROUGH(megcoreDispatcher_t, release), theirs, "dispatcher");
  if (status != megcoreSuccess) return status;
  if (ours->dispatch == NULL) return mc_fail_null("dispatcher->dispatch");
  return ours->synchronize == NULL ? mc_fail_null("dispatcher->synchronize") : megcoreSuccess;
}

megcoreStatus_t megcoreCreateComputingHandleWithDispatcher(megcoreComputingHandle_t* computing,
                                                           megcoreDeviceHandle_t device,
                                                           unsigned flags,
                                                           const megcoreDispatcher_t* dispatcher) {
  mc_call call;
  if (!mc_begin_device(&call, __func__, device, MC_ACTS)) return mc_end(&call);
  megcoreDispatcher_t copy;
  call.status = read_dispatcher(call.device, dispatcher, &copy);
  if (call.status == megcoreSuccess) {
    const mc_queue_request request = {.kind = megcoreComputingDispatcher, .dispatcher = &copy};
    call.status = mc_computing_create(call.device, device, flags, &request, computing);
  }
  return mc_end(&call);
}

static bool require_native_queues(mc_call* call) {
  if (call->device->slots.importQueue != NULL) return true;
  call->status = mc_fail(megcoreErrorUnsupported, "this device has no native queues");
  return false;
}

megcoreStatus_t megcoreCreateComputingHandleWithNativeQueue(megcoreComputingHandle_t* computing,
                                                            megcoreDeviceHandle_t device,
                                                            unsigned flags,
                                                            const megcoreNativeQueue_t* native) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) && mc_require(&call, native, "native") &&
      require_native_queues(&call)) {
    const mc_queue_request request = {.kind = megcoreComputingBackendQueue, .borrowed = native};
    call.status = mc_computing_create(call.device, device, flags, &request, computing);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetNativeQueue(megcoreComputingHandle_t computing,
                                      megcoreNativeQueue_t* native) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_READS) &&
      mc_require(&call, native, "native") && require_native_queues(&call)) {
    call.status = mc_queue_require_live(call.queue, "work on a native queue");
    if (call.status != megcoreSuccess) return mc_end(&call);
    call.queue->exposed = true;
    mc_observed_device_expose(&call.device->observed);
    *native = call.queue->native;
  }
  return mc_end(&call);
}

megcoreStatus_t mc_computing_destroy(mc_computing_handle* handle) {
  if (mc_thread.in_host_function != 0) return mc_fail_in_host_function();
  mc_queue* queue = handle->queue;
  const bool reachable = mc_queue_barred(queue) == megcoreSuccess;
  /* While the handle is still valid, since its host functions may read it. */
  if (reachable) mc_queue_drain(queue);
  const megcoreStatus_t status = mc_table_close(handle);
  if (status != megcoreSuccess) return status;
  if (queue->shortcut != NULL) *queue->shortcut = 0;
  mc_table_wait_until_alone(handle);
  /* Calls that raced with this one may have submitted more. */
  if (reachable && queue->completed != queue->submitted) mc_queue_drain(queue);
  MC_OBSERVE(seen(queue, NULL));
  /* At exit, host functions that use the attachments may still be running. */
  if (mc_queue_barred(queue) != megcoreErrorNotPermitted)
    mc_attachments_destroy(handle->attachments);
  mc_queue_close(queue);
  return megcoreSuccess;
}

megcoreStatus_t megcoreDestroyComputingHandle(megcoreComputingHandle_t computing) {
  mc_call call;
  if (!mc_begin_computing(&call, __func__, computing, MC_READS)) return mc_end(&call);
  if (((mc_computing_handle*)call.object)->loan != NULL) {
    call.status =
        mc_fail(megcoreErrorInvalidArgument,
                "the handle is a pool's; give it back with megcoreReleaseComputingHandle");
  } else {
    call.status = mc_computing_destroy(call.object);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetDeviceHandle(megcoreComputingHandle_t computing,
                                       megcoreDeviceHandle_t* device) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_READS) &&
      mc_require(&call, device, "device")) {
    *device = ((mc_computing_handle*)call.object)->device_handle;
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetComputingFlags(megcoreComputingHandle_t computing, unsigned* flags) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_READS) &&
      mc_require(&call, flags, "flags")) {
    *flags = ((mc_computing_handle*)call.object)->flags;
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetComputingInfo(megcoreComputingHandle_t computing,
                                        megcoreComputingInfo_t* info) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_READS)) {
    const megcoreComputingInfo_t ours = {.kind = call.queue->kind,
                                         .platform = call.device->slots.platform,
                                         .threads = is_cpu(call.device) ? call.queue->threads : 1};
    call.status = mc_struct_write(&ours, sizeof ours,
                                  MC_SIZE_THROUGH(megcoreComputingInfo_t, threads), info, "info");
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreSetSpinTime(megcoreComputingHandle_t computing, int64_t nanoseconds) {
  mc_call call;
  if (!mc_begin_computing(&call, __func__, computing, MC_READS)) return mc_end(&call);
  if (nanoseconds < 0 || nanoseconds > MAX_SPIN_NS) {
    call.status = mc_fail(megcoreErrorInvalidArgument, "`nanoseconds` is %lld; use 0 to %d",
                          (long long)nanoseconds, MAX_SPIN_NS);
  } else {
    call.queue->lent.spin_ns = nanoseconds;
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreSynchronize(megcoreComputingHandle_t computing) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = mc_queue_synchronize(call.queue);
  }
  return mc_end(&call);
}

void mc_computing_handles_at_fork(mc_fork_phase phase) {
  /* A fork from inside a callback has the forking thread's own references to keep. */
  if (phase == MC_FORK_CHILD && mc_thread.in_callback == 0) {
    mc_table_forget_references(&mc_computing_table);
  }
}
