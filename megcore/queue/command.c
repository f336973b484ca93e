#include "megcore/queue/command.h"

#include <string.h>

#include "hal/host/thread.h"
#include "megcore/api/event.h"
#include "megcore/base/error.h"
#include "megcore/queue/copy/batch.h"
#include "megcore/queue/copy/strided.h"
#include "megcore/queue/copy/transfer.h"
#include "megcore/queue/operations/operations.h"
#include "megcore/queue/queue.h"

static megcoreStatus_t call_function(const mc_command* command, megcoreStatus_t so_far) {
  const uint32_t failures = mc_thread.failures;
  mc_enter_host_function();
  const megcoreStatus_t status = command->call.function(command->call.user, so_far);
  mc_leave_host_function();
  return mc_callback_status(status, "a host function", failures);
}

static megcoreStatus_t call_kernel(const mc_queue* queue, const mc_command* command) {
  const megcoreResolvedRange_t* ranges = command->payload;
  const megcoreKernelContext_t context = {
      .structSize = sizeof context,
      .backend = queue->device->slots.name,
      .ordinal = queue->device->ordinal,
      .onHost = queue->device->slots.enter == NULL,
      .native = queue->native,
      .arguments = command->kernel.argument_bytes ? ranges + command->kernel.range_count : NULL,
      .argumentBytes = command->kernel.argument_bytes,
      .ranges = ranges,
      .rangeCount = command->kernel.range_count};
  const uint32_t failures = mc_thread.failures;
  mc_enter_host_function();
  const megcoreStatus_t status = command->kernel.function(&context);
  mc_leave_host_function();
  return mc_callback_status(status, "a kernel", failures);
}

static megcoreStatus_t run_parallel(const mc_queue* queue, const mc_command* command) {
  mc_enter_host_function();
  mc_thread_pool_run(mc_min(queue->threads, queue->lent.parallel.threads), queue->lent.spin_ns,
                     command->parallel.function, command->parallel.user, command->parallel.count);
  mc_leave_host_function();
  return megcoreSuccess;
}

static megcoreStatus_t wait_for(mc_stamp stamp, bool order_only) {
  const bool done = order_only && mc_stamp_wait(stamp, MC_FOREVER);
  megcoreStatus_t status = done ? megcoreSuccess : mc_stamp_outcome(stamp, MC_FOREVER);
  if (status != megcoreSuccess) {
    status = mc_fail(status, "it waited for an event of %s: %s", stamp.queue->device->name,
                     mc_message());
  }
  mc_queue_release(stamp.queue);
  return status;
}

/* The CPU's small commands are counted in nanoseconds, so these two skip the lowering where there
 * is nothing to lower. */
static megcoreStatus_t copy(const mc_queue* queue, const mc_command* command) {
  mc_device* device = queue->device;
  if (!device->is_plain || command->dst_side != MC_SIDE_LOCAL ||
      command->src_side != MC_SIDE_LOCAL) {
    return mc_transfer_copy(device, command, &queue->lent.parallel);
  }
  const megcoreBackendCopy_t plain = {{command->copy.dst.address, 0},
                                      {command->copy.src.address, 0},
                                      command->copy.size,
                                      megcoreMemcpyDeviceToDevice};
  return device->slots.copy(device->native, &plain, &queue->lent.parallel);
}

static megcoreStatus_t fill(const mc_queue* queue, const mc_command* command) {
  mc_device* device = queue->device;
  if (!device->is_plain) return mc_transfer_fill(device, command, &queue->lent.parallel);
  megcoreBackendFill_t plain = {
      {command->fill.dst.address, 0}, command->fill.size, command->pattern_size, {0}};
  memcpy(plain.pattern, command->fill.pattern, sizeof plain.pattern);
  return device->slots.fill(device->native, &plain, &queue->lent.parallel);
}

megcoreStatus_t mc_command_execute(mc_queue* queue, const mc_command* command,
                                   megcoreStatus_t so_far) {
  switch (command->op) {
    case MC_OP_COPY:
      return copy(queue, command);
    case MC_OP_FILL:
      return fill(queue, command);
    case MC_OP_COPY_STRIDED:
      return mc_strided_copy(queue->device, command, &queue->lent.parallel);
    case MC_OP_COPY_BATCH:
      return mc_batch_copy(queue->device, command, &queue->lent.parallel);
    case MC_OP_WRITE_VALUE:
    case MC_OP_WAIT_VALUE:
    case MC_OP_REDUCE:
    case MC_OP_CONTROL_CACHE:
    case MC_OP_EVICT_CACHE:
      return mc_stream_execute(queue, command);
    case MC_OP_PARALLEL:
      return run_parallel(queue, command);
    case MC_OP_KERNEL:
      return call_kernel(queue, command);
    case MC_OP_CALL:
      return call_function(command, so_far);
    case MC_OP_WAIT:
      return wait_for(command->wait, command->order_only);
    case MC_OP_TIMESTAMP:
      mc_event_set_time(command->timestamp, mc_now());
      break;
    case MC_OP_NOTHING:
      break;
  }
  return megcoreSuccess;
}

void mc_command_run(mc_queue* queue, const mc_command* command, uint64_t sequence) {
  const megcoreStatus_t so_far =
      mc_failure_any(&queue->failure) ? mc_failure_peek(queue, sequence) : megcoreSuccess;
  if (so_far != megcoreSuccess && !mc_command_always_runs(command)) return;
  const megcoreStatus_t status = mc_command_execute(queue, command, so_far);
  if (status != megcoreSuccess) mc_failure_set(queue, sequence, status);
}
