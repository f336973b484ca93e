#ifndef MEGCORE_DEVICES_OPENCL_QUEUE_H_
#define MEGCORE_DEVICES_OPENCL_QUEUE_H_

#include "devices/opencl/device.h"
#include "devices/opencl/history.h"
#include "hal/plugin/worker.h"

typedef struct {
  cl_command_queue native;
  bool profiling;
  mc_cl_history* history;
  mc_worker* worker; /* null until the first callback; set during a submission */
} mc_cl_queue;

/* Ends a submission, and then flushes: a driver may otherwise sit on the commands for ever, and
 * another queue may not wait for them. Returns `status`. */
megcoreStatus_t mc_cl_queue_end(mc_cl_queue* queue, megcoreStatus_t status);

/* Puts one command on `queue`, neither flushing nor waiting. */
typedef megcoreStatus_t (*mc_cl_starter)(cl_command_queue queue, const void* request,
                                         cl_event* event);

/* Submits one command. With a null `queue` it uses the device's own, and waits for the command. */
megcoreStatus_t mc_cl_submit(const mc_cl_device* device, mc_cl_queue* queue, mc_cl_starter start,
                             const void* request);

/* The enqueueCallback slot. */
megcoreStatus_t mc_cl_enqueue_callback(void* device, void* wrapped,
                                       megcoreBackendCallback_t callback, void* user);

#endif
