/* Host functions and parallel jobs. */
#include <megcore_dispatch.h>

#include "megcore/api/call.h"
#include "megcore/queue/operations/operations.h"

megcoreStatus_t megcoreDispatch(megcoreComputingHandle_t computing, megcoreHostFunction_t function,
                                void* user) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    const mc_command command = {&mc_host_function_operation, .host_function = function,
                                .user = user};
    call.status = function ? mc_queue_submit(call.queue, &command) : mc_fail_null("function");
  }
  return mc_end(&call);
}

static megcoreStatus_t dispatch_parallel(mc_queue* queue, const mc_command* command) {
  if (!queue->device->is_cpu) {
    return mc_fail(megcoreErrorUnsupported, "parallel dispatch is for the CPU; launch a kernel");
  }
  if (command->item_function == NULL) return mc_fail_null("function");
  return command->count == 0 ? megcoreSuccess : mc_queue_submit(queue, command);
}

megcoreStatus_t megcoreDispatchParallel(megcoreComputingHandle_t computing,
                                        megcoreParallelFunction_t function, void* user,
                                        size_t count) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    const mc_command command = {&mc_parallel_job_operation, .item_function = function, .user = user,
                                .count = count};
    call.status = dispatch_parallel(call.queue, &command);
  }
  return mc_end(&call);
}
