/* An open OpenCL device, and the slots that work on its memory. */
#ifndef MEGCORE_DEVICES_OPENCL_DEVICE_H_
#define MEGCORE_DEVICES_OPENCL_DEVICE_H_

#include <stdbool.h>

#include "devices/opencl/runtime.h"

typedef struct mc_cl_kernels mc_cl_kernels;

typedef struct {
  cl_device_id id;
  cl_context context;
  cl_command_queue service;        /* for blocking calls, which must not wait for users' queues */
  bool can_hold_queues;            /* behind a host function, without holding up whoever submits */
  _Atomic(mc_cl_kernels*) kernels; /* null until a strided copy needs them */
} mc_cl_device;

/* These put one command on `queue`, neither flushing nor waiting. */
megcoreStatus_t mc_cl_start_copy(cl_command_queue queue, const megcoreBackendCopy_t* copy,
                                 cl_event* event);
megcoreStatus_t mc_cl_start_fill(cl_command_queue queue, const megcoreBackendFill_t* fill,
                                 cl_event* event);

/* Waits for a command, releases its event, and returns the command's own code. */
cl_int mc_cl_finish(cl_event event);

/* Each fills in the slots of one file. */
void mc_cl_memory_slots(megcoreBackend_t* table);
void mc_cl_queue_slots(megcoreBackend_t* table);
void mc_cl_strided_slots(megcoreBackend_t* table);
void mc_cl_event_slots(megcoreBackend_t* table);
void mc_cl_callback_slots(megcoreBackend_t* table);

#endif
