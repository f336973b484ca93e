/* Finishing, running and destroying command lists. */
#include <megcore_command_list.h>

#include "megcore/api/attachment.h"
#include "megcore/api/compose/buffer.h"
#include "megcore/api/compose/recording.h"
#include "megcore/memory/allocation.h"
#include "megcore/memory/mapping.h"
#include "megcore/memory/registration.h"

typedef struct {
  mc_slot slot;
  mc_recording recording;
  size_t threads; /* as the recorder told its users */
  /* Stands for what all runs share. Each run declares a use of it, so the recorder's attachments
   * go after the last one, and runs that write to arena blocks take turns. */
  mc_storage* shared;
  _Atomic uint32_t turn; /* see begin_turn */
  _Atomic uint32_t waiting;
} command_list;

static void finalize(void* object) {
  command_list* list = object;
  mc_recording_destroy(&list->recording);
  mc_storage_release(list->shared);
}

static mc_table_storage storage;
static mc_table lists = {.noun = "command list",
                         .invalid = megcoreErrorInvalidArgument,
                         .tag = 0xcd,
                         .capacity = 1 << 20,
                         .object_size = sizeof(command_list),
                         .finalize = finalize,
                         .storage = &storage};

megcoreStatus_t megcoreBeginCommandList(megcoreComputingHandle_t* recorder,
                                        megcoreDeviceHandle_t device) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) &&
      mc_require(&call, recorder, "recorder")) {
    const mc_queue_request request = {.kind = megcoreComputingRecorder};
    call.status = mc_computing_create(call.device, device, 0, &request, recorder);
  }
  return mc_end(&call);
}

static megcoreStatus_t take_over(command_list* list, mc_computing_handle* recorder) {
  list->shared = mc_storage_create(recorder->queue->device);
  if (list->shared == NULL) return megcoreErrorMemoryAllocation;
  const megcoreStatus_t status = mc_table_close(recorder);
  if (status != megcoreSuccess) {
    mc_storage_release(list->shared);
    return status;
  }
  mc_table_wait_until_alone(recorder);
  list->recording = mc_recorder_take(recorder->queue);
  list->threads = recorder->queue->threads;
  list->shared->user = recorder->attachments;
  if (list->shared->user != NULL) list->shared->release = mc_attachments_destroy;
  mc_queue_close(recorder->queue);
  return megcoreSuccess;
}

static megcoreStatus_t end(mc_computing_handle* recorder, megcoreCommandList_t* ended) {
  if (recorder->queue->kind != megcoreComputingRecorder) {
    return mc_fail(megcoreErrorInvalidComputingHandle,
                   "the handle did not come from megcoreBeginCommandList");
  }
  void* list = NULL;
  megcoreStatus_t status = mc_table_create(&lists, &list);
  if (status != megcoreSuccess) return status;
  status = take_over(list, recorder);
  if (status == megcoreSuccess) {
    *ended = mc_table_publish(list);
  } else {
    mc_table_discard(list);
  }
  return status;
}

megcoreStatus_t megcoreEndCommandList(megcoreComputingHandle_t recorder,
                                      megcoreCommandList_t* list) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, recorder, MC_ACTS) && mc_require(&call, list, "list")) {
    call.status = end(call.object, list);
  }
  return mc_end(&call);
}

static megcoreStatus_t check_queue(const command_list* list, mc_queue* queue) {
  if (queue->device != list->shared->device) {
    return mc_fail(megcoreErrorInvalidArgument, "the command list was recorded for %s",
                   list->shared->device->name);
  }
  /* Other queues never have more threads at work than a recorder reports. */
  if (list->recording.has_parallel_jobs && queue->kind == megcoreComputingDispatcher &&
      queue->threads > list->threads) {
    return mc_fail(
        megcoreErrorUnsupported,
        "the list's parallel jobs expect at most %zu threads, and the dispatcher has %zu",
        list->threads, queue->threads);
  }
  return mc_failure_report(queue, MC_LATEST);
}

static megcoreStatus_t check_memory(const mc_array* recorded) {
  for (size_t i = 0; i < recorded->count; ++i) {
    const mc_recorded_memory* memory = (mc_recorded_memory*)recorded->items + i;
    const uint64_t identity =
        memory->registered_for != NULL
            ? mc_registration_identity(memory->registered_for, memory->address)
            : mc_memory_identity(memory->address);
    if (identity != memory->identity) {
      return mc_fail(megcoreErrorInvalidArgument,
                     "command %zu touches %p, which has been freed or unregistered, or is asleep; "
                     "a list keeps only "
                     "declared buffers and arena blocks alive",
                     memory->command, memory->address);
    }
  }
  return megcoreSuccess;
}

static megcoreStatus_t check_mapping(void* context, const megcoreRange_t* range, mc_side side) {
  (void)context, (void)side;
  const bool writes = range->access & megcoreAccessWrite;
  return mc_mapping_check(range->address, range->sizeInBytes, writes, writes ? "dst" : "src");
}

static megcoreStatus_t check_mappings(const mc_recording* recording) {
  for (size_t i = 0; recording->has_mappings && i < recording->commands.count; ++i) {
    const mc_command* command = (mc_command*)recording->commands.items + i;
    const megcoreStatus_t status = mc_command_visit_memory(command, check_mapping, NULL);
    if (status != megcoreSuccess) return mc_fail(status, "command %zu: %s", i, mc_message());
  }
  return megcoreSuccess;
}

static megcoreStatus_t declare_uses(const command_list* list, mc_queue* queue,
                                    megcoreComputingHandle_t computing) {
  const mc_recording* recording = &list->recording;
  const bool has_scratch = recording->blocks.count > 0;
  megcoreStatus_t status = megcoreSuccess;
  if (has_scratch || list->shared->release != NULL) {
    status = mc_view_use((mc_view){.storage = list->shared, .size = 1}, queue, computing,
                         has_scratch ? megcoreAccessWrite : megcoreAccessRead);
  }
  for (size_t i = 0; i < recording->uses.count && status == megcoreSuccess; ++i) {
    const mc_recorded_use* use = (mc_recorded_use*)recording->uses.items + i;
    status = mc_view_use(use->view, queue, computing, use->access);
  }
  return status;
}

/* Whether a failure of the queued work is already known is a matter of timing, so it must not
 * decide whether the rest of the host functions run. */
static megcoreStatus_t submit_all(const mc_array* commands, mc_queue* queue) {
  for (size_t i = 0; i < commands->count; ++i) {
    const mc_command* command = (mc_command*)commands->items + i;
    const megcoreStatus_t status = mc_queue_submit(queue, command);
    if (status != megcoreSuccess &&
        (mc_command_always_runs(command) || !mc_failure_any(&queue->failure))) {
      return mc_fail(status, "command %zu of %zu: %s", i, commands->count, mc_message());
    }
  }
  return megcoreSuccess;
}

/* A use ends at what its queue has when the next is declared, so a run that shares arena blocks has
 * to be submitted whole before the next begins. A thread that a fork left behind holds no turn. */
static void begin_turn(command_list* list) {
  const uint32_t taken = mc_process_forks() + 1;
  while (atomic_exchange(&list->turn, taken) == taken) {
    ++list->waiting;
    mc_futex_wait(&list->turn, taken, MC_FOREVER);
    --list->waiting;
  }
}

static void end_turn(command_list* list) {
  list->turn = 0;
  if (list->waiting > 0) mc_futex_wake(&list->turn, 1);
}

static megcoreStatus_t run(mc_queue* queue, megcoreComputingHandle_t computing,
                           megcoreCommandList_t handle) {
  command_list* list = mc_table_acquire(&lists, handle);
  if (list == NULL) return lists.invalid;
  const bool takes_turns = list->recording.blocks.count > 0;
  if (takes_turns) begin_turn(list);
  megcoreStatus_t status = check_queue(list, queue);
  if (status == megcoreSuccess) status = check_memory(&list->recording.memory);
  if (status == megcoreSuccess) status = check_mappings(&list->recording);
  if (status == megcoreSuccess) status = declare_uses(list, queue, computing);
  if (status == megcoreSuccess) status = submit_all(&list->recording.commands, queue);
  if (takes_turns) end_turn(list);
  mc_table_release(list);
  return status;
}

megcoreStatus_t megcoreRunCommandList(megcoreComputingHandle_t computing,
                                      megcoreCommandList_t list) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    call.status = run(call.queue, computing, list);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreDestroyCommandList(megcoreCommandList_t list) {
  mc_call call = {.name = __func__};
  if (list != NULL && mc_begin(&call, __func__, &lists, list)) {
    call.status = mc_table_close(call.object);
  }
  return mc_end(&call);
}
