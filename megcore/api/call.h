/* The frame of a public call that takes a handle:
 *
 *   mc_call call;
 *   if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) call.status = work(call.queue);
 *   return mc_end(&call);
 *
 * Code inside the frame never calls the public API, so the error handler runs once, and last. */
#ifndef MEGCORE_API_CALL_H_
#define MEGCORE_API_CALL_H_

#include "megcore/base/error.h"
#include "megcore/base/table.h"
#include "megcore/device/device.h"
#include "megcore/diagnostics/fault/fault.h"
#include "megcore/queue/queue.h"

typedef struct {
  mc_slot slot;
  mc_device* device;
  int id;
  unsigned flags;
} mc_device_handle;

typedef struct {
  mc_slot slot;
  mc_queue* queue;
  megcoreDeviceHandle_t device_handle;
  unsigned flags;
  _Atomic(struct mc_attachment*) attachments;
  _Atomic(struct mc_loan*) loan; /* null unless it belongs to a pool */
} mc_computing_handle;

/* The bodies of the public calls, for the pools and recorders that make handles of their own. */
megcoreStatus_t mc_computing_async_request(const mc_device* device, unsigned threads,
                                           mc_queue_request* request);
megcoreStatus_t mc_computing_create(mc_device* device, megcoreDeviceHandle_t device_handle,
                                    unsigned flags, const mc_queue_request* request,
                                    megcoreComputingHandle_t* created);
megcoreStatus_t mc_computing_destroy(mc_computing_handle* handle);

extern mc_table mc_device_table;
extern mc_table mc_computing_table;

typedef enum {
  MC_READS, /* allowed anywhere, and on a barred device */
  MC_ACTS,  /* submits, allocates, waits or calls the backend */
} mc_call_mode;

typedef struct {
  const char* name;
  megcoreStatus_t status;
  void* object;      /* the handle's, kept alive until mc_end */
  mc_device* device; /* null if the handle was bad */
  mc_queue* queue;   /* of a computing handle or an event */
} mc_call;

/* For every function between a public one and mc_begin, which takes the return address. */
#define MC_BEGINS static inline __attribute__((always_inline))

MC_BEGINS bool mc_begin(mc_call* call, const char* name, mc_table* table, const void* handle) {
  MC_OBSERVE(call(name, __builtin_return_address(0)));
  *call = (mc_call){.name = name, .object = mc_table_acquire(table, handle)};
  if (call->object == NULL) call->status = table->invalid;
  return call->object != NULL;
}

/* Checks the call's mode, once `device` and any `queue` are set. */
static inline bool mc_permit(mc_call* call, mc_call_mode mode) {
  if (mode == MC_READS) return true;
  const megcoreStatus_t barred = call->queue ? mc_queue_barred(call->queue) : call->device->barred;
  if (mc_thread.in_host_function != 0) {
    call->status = mc_fail_in_host_function();
  } else if (barred != megcoreSuccess) {
    call->status = mc_fail_barred(barred);
  } else if (mc_faults_armed()) {
    call->status = mc_fault_at_call(call->name, call->device, call->queue);
  }
  return call->status == megcoreSuccess;
}

MC_BEGINS bool mc_begin_device(mc_call* call, const char* name, megcoreDeviceHandle_t handle,
                               mc_call_mode mode) {
  if (!mc_begin(call, name, &mc_device_table, handle)) return false;
  call->device = ((mc_device_handle*)call->object)->device;
  return mc_permit(call, mode);
}

MC_BEGINS bool mc_begin_computing(mc_call* call, const char* name, megcoreComputingHandle_t handle,
                                  mc_call_mode mode) {
  if (!mc_begin(call, name, &mc_computing_table, handle)) return false;
  call->queue = ((mc_computing_handle*)call->object)->queue;
  call->device = call->queue->device;
  return mc_permit(call, mode);
}

/* Fails the call if `pointer` is null. */
static inline bool mc_require(mc_call* call, const void* pointer, const char* argument) {
  if (pointer == NULL) call->status = mc_fail_null(argument);
  return pointer != NULL;
}

static inline megcoreStatus_t mc_end(mc_call* call) {
  if (call->object != NULL) mc_table_release(call->object);
  if (call->status != megcoreSuccess) {
    return mc_report(call->name, call->device != NULL ? call->device->name : NULL, call->status);
  }
  if (mc_thread.in_callback == 0) mc_run_deferred();
  return megcoreSuccess;
}

#endif
