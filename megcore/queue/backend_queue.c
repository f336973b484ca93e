/* A queue that the backend runs. What it cannot take is done by the caller, after draining it, so
 * on return each command is either on the backend's queue or finished. */
#include "megcore/queue/backend_queue.h"

#include <string.h>

#include "hal/host/alloc.h"
#include "hal/host/thread.h"
#include "megcore/base/error.h"
#include "megcore/queue/copy/enqueue.h"
#include "megcore/queue/operations/operations.h"
#include "megcore/timeline/marks.h"

/* A command on its way to a backend's callback, followed by its payload. */
typedef struct {
  alignas(16) mc_command command;
  mc_queue* queue;
  uint64_t sequence;
} parcel;

static megcoreStatus_t start(mc_queue* queue, const mc_queue_request* request) {
  mc_marks* marks = mc_alloc(sizeof *marks);
  if (marks == NULL) return mc_fail_host_memory();
  queue->state = marks;
  const mc_device* device = queue->device;
  const megcoreStatus_t status =
      request->borrowed != NULL
          ? device->slots.importQueue(device->native, request->borrowed, &queue->backend_queue)
          : device->slots.createQueue(device->native, &queue->backend_queue);
  if (status == megcoreSuccess && device->slots.exportQueue != NULL) {
    device->slots.exportQueue(device->native, queue->backend_queue, &queue->native);
  }
  return status;
}

static void stop(mc_queue* queue) {
  mc_marks_stop(queue);
  queue->device->slots.destroyQueue(queue->device->native, queue->backend_queue);
}

static megcoreStatus_t drain(mc_queue* queue) {
  /* The backend's own wait may spin. */
  if (queue->lent.spin_ns == 0) mc_stamp_wait(mc_queue_stamp(queue), MC_FOREVER);
  return mc_marks_drain(queue);
}

static void open_parcel(void* user, megcoreStatus_t status) {
  parcel* received = user;
  if (status != megcoreSuccess) mc_failure_set(received->queue, received->sequence, status);
  mc_command_run(received->queue, &received->command, received->sequence);
  mc_free(received);
}

megcoreStatus_t mc_backend_queue_call_back(mc_queue* queue, const mc_command* command) {
  const mc_device* device = queue->device;
  if (device->slots.enqueueCallback == NULL) return mc_queue_run_blocking(queue, command);
  parcel* sent = mc_alloc_aligned(alignof(parcel), sizeof *sent + command->payload_size);
  if (sent == NULL) return mc_fail_host_memory();
  sent->command = *command;
  sent->queue = queue;
  if (command->payload_size > 0) {
    sent->command.payload = memcpy(sent + 1, command->payload, command->payload_size);
  }
  mc_light_lock_take(&queue->order_lock);
  sent->sequence = queue->submitted + 1;
  const megcoreStatus_t status =
      device->slots.enqueueCallback(device->native, queue->backend_queue, open_parcel, sent);
  if (status == megcoreSuccess) ++queue->submitted;
  mc_light_lock_drop(&queue->order_lock);
  if (status == megcoreSuccess) return status;
  /* A runtime that has failed takes no more callbacks, and the function must still run. */
  mc_free(sent);
  return mc_queue_run_blocking(queue, command);
}

static megcoreStatus_t execute_parcel(void* user) {
  parcel* inside = user;
  mc_command_run(inside->queue, &inside->command, inside->sequence);
  return megcoreSuccess;
}

megcoreStatus_t mc_backend_queue_count(mc_queue* queue, megcoreStatus_t status) {
  const uint64_t sequence = queue->submitted + 1;
  if (status == megcoreErrorDeviceLost) mc_failure_set(queue, sequence, status);
  ++queue->submitted;
  return status;
}

static megcoreStatus_t launch_natively(mc_queue* queue, const mc_command* command) {
  const mc_device* device = queue->device;
  mc_light_lock_take(&queue->order_lock);
  parcel inside = {*command, queue, queue->submitted + 1};
  const megcoreStatus_t status = mc_backend_queue_count(
      queue, device->slots.enter(device->native, queue->backend_queue, execute_parcel, &inside));
  mc_light_lock_drop(&queue->order_lock);
  return status;
}

static megcoreStatus_t transfer(mc_queue* queue, const mc_command* command) {
  mc_queued_transfer plan;
  const mc_venue venue = mc_enqueue_plan(queue->device, command, &plan);
  if (venue == MC_VENUE_CALLBACK) return mc_backend_queue_call_back(queue, command);
  if (venue == MC_VENUE_CALLER) return mc_queue_run_blocking(queue, command);
  mc_light_lock_take(&queue->order_lock);
  const megcoreStatus_t status = mc_backend_queue_count(
      queue, mc_enqueue(queue->device, queue->backend_queue, command, &plan));
  mc_light_lock_drop(&queue->order_lock);
  return status == megcoreErrorUnsupported ? mc_queue_run_blocking(queue, command) : status;
}

static bool wait_in_backend(mc_queue* queue, mc_stamp stamp, bool order_only) {
  /* An event outlives its device, which may have had no queues of its own then. */
  if (stamp.queue->device != queue->device || stamp.queue->ops != queue->ops) return false;
  mc_light_lock_take(&queue->order_lock);
  const bool queued =
      (order_only || mc_failure_add_wait((mc_stamp){queue, queue->submitted + 1}, stamp)) &&
      mc_marks_enqueue_wait(queue, stamp);
  ++queue->submitted;
  mc_light_lock_drop(&queue->order_lock);
  return queued;
}

static megcoreStatus_t wait_for(mc_queue* queue, const mc_command* command) {
  if (wait_in_backend(queue, command->wait, command->order_only)) {
    mc_queue_release(command->wait.queue);
    return megcoreSuccess;
  }
  const megcoreStatus_t status = mc_command_execute(queue, command, megcoreSuccess);
  if (status != megcoreSuccess) {
    mc_light_lock_take(&queue->order_lock);
    mc_failure_set(queue, ++queue->submitted, status);
    mc_light_lock_drop(&queue->order_lock);
  }
  return megcoreSuccess;
}

static megcoreStatus_t submit(mc_queue* queue, const mc_command* command) {
  if (mc_command_is_copy(command) || command->op == MC_OP_FILL) return transfer(queue, command);
  if (mc_command_is_stream_operation(command)) return mc_stream_submit(queue, command);
  if (command->op == MC_OP_WAIT) return wait_for(queue, command);
  if (command->op == MC_OP_KERNEL && queue->device->slots.enter != NULL) {
    return launch_natively(queue, command);
  }
  return mc_backend_queue_call_back(queue, command);
}

const mc_queue_ops mc_backend_queue_ops = {.start = start,
                                           .stop = stop,
                                           .submit = submit,
                                           .record = mc_marks_record,
                                           .drain = drain,
                                           .wait = mc_marks_wait,
                                           .pin = mc_marks_pin};
