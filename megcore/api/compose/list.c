/* Finishing, running and destroying command lists. */
#include <string.h>

#include <megcore_command_list.h>

#include "megcore/api/arguments.h"
#include "megcore/api/compose/buffer.h"
#include "megcore/api/compose/recording.h"
#include "megcore/memory/allocation.h"
#include "megcore/memory/registration.h"

typedef struct {
  mc_slot slot;
  mc_recording recording;
  size_t threads; /* as the recorder told its users */
  /* Stands for what all runs share. Each run declares a use of it, so the recorder's attachments
   * go after the last one, and runs that write to arena blocks take turns. */
  mc_storage* shared;
  _Atomic uint32_t lock; /* see lock_list */
  _Atomic uint32_t waiting;
} command_list;

static void finalize(void* object) {
  command_list* list = object;
  mc_recording_destroy(&list->recording);
  mc_storage_release(list->shared);
}

static mc_table_storage storage;
static mc_table lists = {"command list", megcoreErrorInvalidArgument, 0xcd000000,
                         1 << 20,        sizeof(command_list),        finalize,
                         &storage};

megcoreStatus_t megcoreBeginCommandList(megcoreComputingHandle_t* recorder,
                                        megcoreDeviceHandle_t device) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) &&
      mc_require(&call, recorder, "recorder")) {
    const mc_queue_request request = {.ops = &mc_recorder_queue_ops};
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
  if (!mc_queue_is_recorder(recorder->queue)) {
    return mc_fail(megcoreErrorInvalidComputingHandle,
                   "the handle did not come from megcoreBeginCommandList");
  }
  megcoreStatus_t status = mc_failure_report(&recorder->queue->timeline, MC_LATEST);
  command_list* list = status == megcoreSuccess ? mc_table_create(&lists, &status) : NULL;
  if (list == NULL) return status;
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
    return mc_invalid("the command list was recorded for %s", list->shared->device->name);
  }
  /* Other queues never have more threads at work than a recorder reports. */
  if (list->recording.has_parallel_jobs && queue->ops == &mc_dispatcher_queue_ops &&
      mc_queue_threads(queue) > list->threads) {
    return mc_fail(
        megcoreErrorUnsupported,
        "the list's parallel jobs expect at most %zu threads, and the dispatcher has %zu",
        list->threads, mc_queue_threads(queue));
  }
  return mc_failure_report(&queue->timeline, MC_LATEST);
}

static megcoreStatus_t check_memory(const mc_array* recorded) {
  for (size_t i = 0; i < recorded->count; ++i) {
    const mc_recorded_memory* memory = (mc_recorded_memory*)recorded->items + i;
    const mc_region* registration =
        memory->registered_for != NULL
            ? mc_registration_find(memory->registered_for, memory->address)
            : NULL;
    const uint64_t identity =
        registration != NULL ? registration->identity : mc_memory_identity(memory->address);
    if (identity != memory->identity) {
      return mc_invalid(
          "command %zu touches %p, which has been freed or unregistered, or is asleep; "
          "a list keeps only "
          "declared buffers and arena blocks alive",
          memory->command, memory->address);
    }
  }
  return megcoreSuccess;
}

static megcoreStatus_t check_touch(void* device, const mc_touch* touch) {
  const bool writes = touch->access & megcoreAccessWrite;
  const char* argument = writes ? "dst" : "src";
  const mc_place place = {(char*)touch->address, mc_regions_find(touch->address)};
  const megcoreStatus_t status =
      place.region != NULL ? mc_place_check(place, touch->size, writes, argument) : megcoreSuccess;
  return status == megcoreSuccess && writes
             ? mc_registrations_check_write(device, touch->address, touch->size, argument)
             : status;
}

static megcoreStatus_t check_access(const mc_recording* recording, mc_device* device) {
  const bool may_have_changed = recording->has_special_memory || mc_read_only_registrations > 0;
  for (size_t i = 0; may_have_changed && i < recording->commands.count; ++i) {
    const mc_command* command = (mc_command*)recording->commands.items + i;
    megcoreStatus_t status = mc_command_visit_memory(command, check_touch, device);
    if (status == megcoreSuccess && command->operation->traits.src_access != 0)
      status = mc_check_apart(command->dst.address, command->src.address, command->size);
    if (status != megcoreSuccess) return mc_fail(status, "command %zu: %s", i, mc_message());
  }
  return megcoreSuccess;
}

/* The recorded uses, and last that of what all runs share, which is empty if they share nothing. */
static mc_recorded_use use_at(const command_list* list, size_t index) {
  const mc_recording* recording = &list->recording;
  if (index < recording->uses.count) return ((mc_recorded_use*)recording->uses.items)[index];
  const bool has_scratch = recording->blocks.count > 0;
  return (mc_recorded_use){
      {.storage = list->shared, .size = has_scratch || list->shared->release != NULL},
      has_scratch ? megcoreAccessWrite : megcoreAccessRead};
}

/* Before any use is declared, so the checker is told which waits those will bring. */
static megcoreStatus_t admit(const command_list* list, mc_queue* queue,
                             const mc_command* commands) {
  mc_array awaited = {0};
  bool is_whole = true;
  for (size_t i = 0; mc_is_on(MC_CHECKER) && i <= list->recording.uses.count; ++i) {
    const mc_recorded_use use = use_at(list, i);
    const mc_use wanted = {.end.timeline = &queue->timeline,
                           .from = use.view.offset,
                           .to = use.view.offset + use.view.size,
                           .writes = use.access & megcoreAccessWrite};
    is_whole &= mc_uses_list_conflicts(&use.view.storage->uses, &wanted, &awaited);
  }
  mc_timeline** end =
      awaited.count > 0 ? mc_array_append(&awaited, sizeof(mc_timeline*)) : &(mc_timeline*){NULL};
  if (end != NULL) *end = NULL;
  const megcoreStatus_t status =
      is_whole && end != NULL
          ? mc_queue_admit_all(queue, commands, list->recording.commands.count, awaited.items)
          : mc_fail_host_memory();
  mc_free(awaited.items);
  return status;
}

static megcoreStatus_t submit(const command_list* list, mc_queue* queue,
                              megcoreComputingHandle_t computing, const mc_command* commands) {
  megcoreStatus_t status = admit(list, queue, commands);
  for (size_t i = 0; i <= list->recording.uses.count && status == megcoreSuccess; ++i) {
    const mc_recorded_use use = use_at(list, i);
    if (use.view.size > 0) status = mc_view_use(use.view, queue, computing, use.access);
  }
  return status == megcoreSuccess
             ? mc_queue_submit_all(queue, commands, list->recording.commands.count)
             : status;
}

/* Memory may have moved since the recording, as when its pool has slept. Other threads may be
 * running the list, so it is a copy that is brought up to date. */
static megcoreStatus_t resolve_and_submit(const command_list* list, mc_queue* queue,
                                          megcoreComputingHandle_t computing) {
  const mc_recording* recording = &list->recording;
  const size_t count = recording->commands.count;
  if (!recording->needs_resolving) return submit(list, queue, computing, recording->commands.items);
  mc_command* commands = mc_alloc_aligned(16, count * sizeof *commands + recording->payload_bytes);
  if (commands == NULL) return mc_fail_host_memory();
  memcpy(commands, recording->commands.items, count * sizeof *commands);
  char* payload = (char*)(commands + count);
  megcoreStatus_t status = megcoreSuccess;
  for (mc_command* each = commands; each < commands + count && status == megcoreSuccess; ++each) {
    if (each->operation->resolve == NULL) continue;
    if (each->payload_size > 0) each->payload = memcpy(payload, each->payload, each->payload_size);
    payload += mc_round_up(each->payload_size, 16);
    status = each->operation->resolve(queue->device, each);
  }
  if (status == megcoreSuccess) status = submit(list, queue, computing, commands);
  mc_free(commands);
  return status;
}

/* A use ends at what its queue has when the next is declared, so a run that shares arena blocks has
 * to be submitted whole before the next begins. A thread that a fork left behind holds no lock. */
static void lock_list(command_list* list) {
  const uint32_t taken = mc_forks + 1;
  while (atomic_exchange(&list->lock, taken) == taken) {
    ++list->waiting;
    mc_futex_wait(&list->lock, taken, MC_FOREVER);
    --list->waiting;
  }
}

static void unlock_list(command_list* list) {
  list->lock = 0;
  if (list->waiting > 0) mc_futex_wake(&list->lock, 1);
}

static megcoreStatus_t run(mc_queue* queue, megcoreComputingHandle_t computing,
                           megcoreCommandList_t handle) {
  command_list* list = mc_table_acquire(&lists, handle);
  if (list == NULL) return lists.invalid;
  const bool is_exclusive = list->recording.blocks.count > 0;
  if (is_exclusive) lock_list(list);
  megcoreStatus_t status = check_queue(list, queue);
  if (status == megcoreSuccess) status = check_memory(&list->recording.memory);
  if (status == megcoreSuccess) status = check_access(&list->recording, queue->device);
  if (status == megcoreSuccess) status = resolve_and_submit(list, queue, computing);
  if (is_exclusive) unlock_list(list);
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
  return mc_destroy(__func__, &lists, list);
}
