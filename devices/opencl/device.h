/* An open OpenCL device, and the slots that work on its memory. */
#ifndef MEGCORE_DEVICES_OPENCL_DEVICE_H_
#define MEGCORE_DEVICES_OPENCL_DEVICE_H_

#include <stdbool.h>

#include "devices/opencl/runtime.h"

typedef struct mc_cl_kernels mc_cl_kernels;

enum { MC_CL_OWN_PROGRAMS = 3 };

typedef struct {
  cl_device_id id;
  cl_context context;
  cl_command_queue service; /* for blocking calls, which must not wait for users' queues */
  bool can_hold_queues;     /* behind a host function, without holding up whoever submits */
  /* On a CPU, the bytes of a tile, and a group of the plugin's kernels has one work-item. Else 0.
   */
  uint32_t serial_tile;
  cl_device_fp_config arithmetic;                      /* of floats */
  _Atomic(mc_cl_kernels*) kernels[MC_CL_OWN_PROGRAMS]; /* null until a call needs them */
} mc_cl_device;

/* The launch slot. */
megcoreStatus_t mc_cl_launch(void* device, void* queue, const megcoreBackendLaunch_t* launch);

/* Waits for a command, releases its event, and returns the command's own code. */
cl_int mc_cl_finish(cl_event event);

/* Each fills in the slots of one file. */
void mc_cl_add_memory_slots(megcoreBackend_t* table);
void mc_cl_add_fill_slots(megcoreBackend_t* table);
void mc_cl_add_queue_slots(megcoreBackend_t* table);
void mc_cl_add_strided_slots(megcoreBackend_t* table);
void mc_cl_add_reduce_slots(megcoreBackend_t* table);
void mc_cl_add_module_slots(megcoreBackend_t* table);
void mc_cl_add_event_slots(megcoreBackend_t* table);
void mc_cl_add_callback_slots(megcoreBackend_t* table);

#endif
