/* Queues that complete each command before returning: the CPU's plain handle, and one that sits on
 * a client's dispatcher. They take no lock, and their sequence number moves only when they fail. */
#include "hal/host/alloc.h"
#include "hal/host/thread.h"
#include "megcore/api/event.h"
#include "megcore/base/error.h"
#include "megcore/queue/queue.h"

typedef struct {
  mc_queue* queue;
  const mc_command* command;
} task;

static megcoreStatus_t start(mc_queue* queue, const mc_queue_request* request) {
  queue->threads = 1;
  if (request->dispatcher == NULL) return megcoreSuccess;
  megcoreDispatcher_t* dispatcher = mc_alloc(sizeof *dispatcher);
  if (dispatcher == NULL) return mc_fail_host_memory();
  *dispatcher = *request->dispatcher;
  queue->state = dispatcher;
  queue->threads = mc_max(dispatcher->threads, 1);
  /* The client has chosen which threads do its work. */
  queue->lent.parallel.threads = 1;
  return megcoreSuccess;
}

static void stop(mc_queue* queue) {
  const megcoreDispatcher_t* dispatcher = queue->state;
  if (dispatcher == NULL || dispatcher->release == NULL) return;
  ++mc_thread.in_callback;
  dispatcher->release(dispatcher->user);
  --mc_thread.in_callback;
}

static megcoreStatus_t drain(mc_queue* queue) {
  const megcoreDispatcher_t* dispatcher = queue->state;
  if (dispatcher == NULL) return megcoreSuccess;
  const uint32_t failures = mc_thread.failures;
  ++mc_thread.in_callback;
  const megcoreStatus_t status = dispatcher->synchronize(dispatcher->user);
  --mc_thread.in_callback;
  return mc_callback_status(status, "the dispatcher's synchronize", failures);
}

static void fail_from_now(mc_queue* queue, megcoreStatus_t status) {
  const uint64_t sequence = queue->submitted + 1;
  mc_failure_set(queue, sequence, status);
  mc_atomic_raise(&queue->completed, sequence);
  mc_atomic_raise(&queue->submitted, sequence);
}

static void run(mc_queue* queue, const mc_command* command) {
  const megcoreStatus_t status =
      mc_command_execute(queue, command, mc_failure_peek(queue, MC_LATEST));
  if (status != megcoreSuccess && !mc_failure_any(&queue->failure)) fail_from_now(queue, status);
}

static void run_task(void* argument) {
  const task* pending = argument;
  run(pending->queue, pending->command);
}

static void run_item(void* argument, size_t index, size_t thread) {
  const mc_command* command = ((const task*)argument)->command;
  mc_enter_host_function();
  command->parallel.function(command->parallel.user, index, thread);
  mc_leave_host_function();
}

static megcoreStatus_t run_on_dispatcher(mc_queue* queue, const mc_command* command) {
  const megcoreDispatcher_t* dispatcher = queue->state;
  task pending = {queue, command};
  const bool in_parallel = command->op == MC_OP_PARALLEL && dispatcher->dispatchParallel != NULL;
  const uint32_t failures = mc_thread.failures;
  ++mc_thread.in_callback;
  megcoreStatus_t status = in_parallel
                               ? dispatcher->dispatchParallel(dispatcher->user, run_item, &pending,
                                                              command->parallel.count)
                               : dispatcher->dispatch(dispatcher->user, run_task, &pending);
  --mc_thread.in_callback;
  if (status != megcoreSuccess) return mc_callback_status(status, "the dispatcher", failures);
  /* The function has run by now, so this call can no longer be refused. */
  status = drain(queue);
  if (status != megcoreSuccess) fail_from_now(queue, status);
  return megcoreSuccess;
}

static megcoreStatus_t submit(mc_queue* queue, const mc_command* command) {
  const megcoreStatus_t status = drain(queue);
  if (status != megcoreSuccess) return status;
  if (mc_command_is_users(command) && queue->state != NULL)
    return run_on_dispatcher(queue, command);
  if (!mc_command_is_users(command) && !mc_command_always_runs(command)) {
    return mc_command_execute(queue, command, megcoreSuccess);
  }
  run(queue, command);
  return megcoreSuccess;
}

static megcoreStatus_t record(mc_queue* queue, mc_event* event) {
  const megcoreStatus_t status = drain(queue);
  event->stamp = mc_queue_stamp(queue);
  if (event->timed) event->time = mc_now();
  return status;
}

static bool wait(mc_queue* queue, uint64_t sequence, int64_t deadline) {
  (void)queue, (void)sequence, (void)deadline;
  return true;
}

const mc_queue_ops mc_inline_queue_ops = {
    .start = start, .stop = stop, .submit = submit, .record = record, .drain = drain, .wait = wait};
