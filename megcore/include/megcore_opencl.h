/* Mixing megcore with OpenCL calls. Header-only, and valid as C11 and C++14. The OpenCL objects
 * that these calls give are borrowed: retain one to keep it past its handle or allocation.
 *
 * In a module of the format "opencl-c", get_work_dim() is always 3, and an empty range arrives as
 * null and 0. A kernel with reqd_work_group_size takes only that block. A grid has fewer than 2^32
 * blocks in all, and a driver may allow fewer still. A device with no compiler takes no format. */
#ifndef MEGCORE_OPENCL_H_
#define MEGCORE_OPENCL_H_

#include <CL/cl.h>
#include <stdio.h>

#include "megcore.h"
#include "megcore_opencl_table.h"

/* Either output may be null. */
static inline megcoreStatus_t megcoreGetOpenCLContext(megcoreDeviceHandle_t device,
                                                      cl_context* context, cl_device_id* id) {
  if (!device) {
    return megcoreSetLastError(megcoreErrorInvalidDeviceHandle,
                               "megcoreGetOpenCLContext: the device handle is null");
  }
  megcoreExtension_t extension;
  const megcoreStatus_t status = megcoreGetExtension("opencl.interop", device, NULL, &extension);
  if (status != megcoreSuccess) return status;
  const megcoreOpenCLTable_t* interop = (const megcoreOpenCLTable_t*)extension.table;
  if (context) *context = (cl_context)interop->getContext(extension.device);
  if (id) *id = (cl_device_id)interop->getId(extension.device);
  return megcoreSuccess;
}

/* Opens the device `id` in the caller's context, which megcore retains, so that the caller's
 * queues, programs and buffers mix with megcore's. Refused while the device is open in another
 * context. */
static inline megcoreStatus_t megcoreOpenOpenCLDevice(megcoreDeviceHandle_t* device,
                                                      cl_context context, cl_device_id id) {
  megcoreExtension_t extension;
  megcoreStatus_t status = megcoreGetExtension("opencl.interop", NULL, NULL, &extension);
  if (status != megcoreSuccess) return status;
  const megcoreOpenCLTable_t* interop = (const megcoreOpenCLTable_t*)extension.table;
  const int ordinal = device ? interop->offerContext(context, id) : -1;
  if (ordinal < 0) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreOpenOpenCLDevice: needs an output, a context, and a whole "
                               "device (not a sub-device) of OpenCL 1.2 or later");
  }
  char spec[32];
  snprintf(spec, sizeof spec, "opencl:%d", ordinal);
  megcoreDeviceHandle_t opened = NULL;
  status = megcoreOpenDevice(&opened, spec);
  interop->offerContext(NULL, NULL);
  if (status != megcoreSuccess) return status;

  cl_context actual = NULL;
  megcoreGetOpenCLContext(opened, &actual, NULL);
  if (actual != context) {
    megcoreDestroyDeviceHandle(opened);
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreOpenOpenCLDevice: the device is already open in another "
                               "context; release its handles, events and memory first");
  }
  *device = opened;
  return megcoreSuccess;
}

/* Wraps an in-order queue of the device's context. Without CL_QUEUE_PROFILING_ENABLE, events are
 * timed by host functions. */
static inline megcoreStatus_t megcoreCreateComputingHandleWithOpenCLQueue(
    megcoreComputingHandle_t* computing, megcoreDeviceHandle_t device, unsigned flags,
    cl_command_queue queue) {
  const megcoreStatus_t status = megcoreGetOpenCLContext(device, NULL, NULL);
  if (status != megcoreSuccess) return status;
  const megcoreNativeQueue_t native = {NULL, queue};
  return megcoreCreateComputingHandleWithNativeQueue(computing, device, flags, &native);
}

/* Commands put on the queue stay in order with megcore's. */
static inline megcoreStatus_t megcoreGetOpenCLQueue(megcoreComputingHandle_t computing,
                                                    cl_command_queue* queue) {
  if (!queue) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreGetOpenCLQueue: `queue` is null");
  }
  megcoreExtension_t extension;
  megcoreStatus_t status = megcoreGetExtension("opencl.interop", NULL, computing, &extension);
  if (status != megcoreSuccess) return status;
  megcoreNativeQueue_t native;
  status = megcoreGetNativeQueue(computing, &native);
  if (status == megcoreSuccess) *queue = (cl_command_queue)native.stream;
  return status;
}

/* The buffer behind an address of the device, and the offset into it in bytes. */
static inline megcoreStatus_t megcoreGetOpenCLBuffer(megcoreDeviceHandle_t device,
                                                     const void* address, cl_mem* buffer,
                                                     size_t* offset) {
  if (!buffer || !offset) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreGetOpenCLBuffer: `buffer` or `offset` is null");
  }
  megcoreStatus_t status = megcoreGetOpenCLContext(device, NULL, NULL);
  if (status != megcoreSuccess) return status;
  megcoreNativeMemory_t native;
  status = megcoreGetNativeMemory(device, address, &native);
  if (status != megcoreSuccess) return status;
  /* Only pinned memory is known to the backend by its own address. */
  if ((uintptr_t)native.allocation + native.offset == (uintptr_t)address) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreGetOpenCLBuffer: the address is host memory");
  }
  *buffer = (cl_mem)native.allocation;
  *offset = native.offset;
  return megcoreSuccess;
}

#endif /* MEGCORE_OPENCL_H_ */
