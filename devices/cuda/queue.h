#ifndef MEGCORE_DEVICES_CUDA_QUEUE_H_
#define MEGCORE_DEVICES_CUDA_QUEUE_H_

#include "devices/cuda/device.h"

struct mc_cuda_queue {
  CUcontext context;
  CUstream stream;
  bool owned;
  /* An event can be recorded only on a stream of its own context, and ours are the primary one's,
   * because they outlive any queue. For a stream of another context, a record goes through `bridge`
   * (that context's) to `relay` (the primary one's). Both are null otherwise. */
  CUevent bridge;
  CUstream relay;
  /* These two are under the lock of the device's callbacks. */
  size_t uses;         /* its unfinished callbacks, and the watcher's query */
  uint64_t last_round; /* in which the watcher asked about it */
};

static inline mc_cuda_binding mc_cuda_bind_queue(const mc_cuda_device* device,
                                                 const mc_cuda_queue* queue) {
  return mc_cuda_bind(queue->context, queue->context == device->context);
}

/* mc_cuda_check for the result of a wait: sleeps while callbacks outlast it. */
megcoreStatus_t mc_cuda_check_wait(mc_cuda_device* device, CUresult code, const char* what);

#endif
