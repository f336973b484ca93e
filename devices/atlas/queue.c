/* Streams, our own and borrowed ones. A stream takes work only while the context that created it is
 * current. Ours stay in ACL's default mode, in which they go on after a failed task: the other mode
 * would stop every stream of the context, the program's too. */

#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"
#include "hal/host/thread.h"

enum { LEAST_URGENT = 7 };

static megcoreStatus_t new_queue(const mc_atlas_device* device, aclrtContext context,
                                 aclrtStream stream, bool borrowed, void** made) {
  mc_atlas_queue* queue = mc_alloc(sizeof *queue);
  if (queue == NULL) {
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory for a queue");
  }
  queue->device = device;
  queue->context = context;
  queue->stream = stream;
  queue->borrowed = borrowed;
  pthread_mutex_init(&queue->launch_lock, NULL);
  mc_atlas_track_queue(queue);
  *made = queue;
  return megcoreSuccess;
}

/* ACL's default, 0, is already its most urgent, and it refuses a number out of range. */
static megcoreStatus_t create_stream(int priority, aclrtStream* stream) {
  if (priority >= 0) return MC_ACL(aclrtCreateStream, stream);
  const uint32_t level = priority < -LEAST_URGENT ? LEAST_URGENT : (uint32_t)-priority;
  return MC_ACL(aclrtCreateStreamWithConfig, stream, level, 0);
}

static megcoreStatus_t create_queue_with_priority(void* opened, int priority, void** made) {
  const mc_atlas_device* device = opened;
  aclrtStream stream = NULL;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = create_stream(priority, &stream);
  if (scope.status == megcoreSuccess) {
    scope.status = new_queue(device, device->context, stream, false, made);
    if (scope.status != megcoreSuccess) MC_ACL_WARN(aclrtDestroyStream, stream);
  }
  return mc_atlas_unbind(&scope);
}

megcoreStatus_t mc_atlas_create_queue(void* device, void** made) {
  return create_queue_with_priority(device, 0, made);
}

static void destroy_one(mc_atlas_queue* queue) {
  if (queue == NULL || !mc_atlas_untrack_queue(queue)) return;
  const mc_atlas_scope scope = mc_atlas_bind(queue->device, queue);
  const bool bound = scope.status == megcoreSuccess;
  mc_atlas_unsubscribe(queue, bound);
  if (bound && !queue->borrowed) MC_ACL_WARN(aclrtDestroyStream, queue->stream);
  mc_atlas_unbind(&scope);
  pthread_mutex_destroy(&queue->launch_lock);
  mc_free(queue);
}

static void destroy_queue(void* device, void* queue) {
  (void)device;
  destroy_one(((mc_atlas_queue*)queue)->side);
  destroy_one(queue);
}

bool mc_atlas_is_idle(aclrtStream stream) {
  int state = ACL_STREAM_STATUS_COMPLETE;
  return MC_ACL_TRY(aclrtStreamQuery, stream, &state) && state == ACL_STREAM_STATUS_COMPLETE;
}

static megcoreStatus_t synchronize_in_context(mc_atlas_queue* queue) {
  const aclError code = mc_atlas_wait(queue, mc_acl.aclrtSynchronizeStream, queue->stream);
  if (code != ACL_SUCCESS) return mc_acl_check("aclrtSynchronizeStream", code);
  /* On an idle stream the other waiters are about to return, perhaps with our work's failure. */
  for (int64_t nap = 0; atomic_load(&queue->waiters) > 0 && mc_atlas_is_idle(queue->stream);) {
    mc_nap(&nap, MC_FOREVER);
  }
  return mc_acl_check("another wait for the stream", atomic_load(&queue->fault));
}

static megcoreStatus_t synchronize_stream(mc_atlas_queue* queue) {
  mc_atlas_scope scope = mc_atlas_bind(queue->device, queue);
  if (scope.status == megcoreSuccess) scope.status = synchronize_in_context(queue);
  return mc_atlas_unbind(&scope);
}

/* A failure does not cross an event, so the side stream is asked for its own. */
static megcoreStatus_t synchronize_queue(void* device, void* opened) {
  (void)device;
  mc_atlas_queue* queue = opened;
  mc_atlas_queue* side = queue->side;
  const megcoreStatus_t status = synchronize_stream(queue);
  return status == megcoreSuccess && side != NULL ? synchronize_stream(side) : status;
}

/* On these, aclrtSynchronizeStream returns without waiting. */
static bool cannot_be_waited_for(aclrtStream stream) {
  uint32_t flags = 0;
  return stream != NULL && MC_ACL_TRY(aclrtStreamGetFlags, stream, &flags) &&
         (flags & (ACL_STREAM_PERSISTENT | ACL_STREAM_CPU_SCHEDULE | ACL_STREAM_DEVICE_USE_ONLY)) !=
             0;
}

/* Null if the stream can be borrowed in this context, and otherwise why not. */
static const char* objection(mc_atlas_device* device, aclrtContext context, aclrtStream stream) {
  aclrtContext found = mc_atlas_current_context();
  if (!MC_ACL_TRY(aclrtSetCurrentContext, context)) return "the context does not exist";
  const char* reason = NULL;
  if (mc_atlas_current_ordinal() != device->ordinal) {
    reason = "the context is another device's";
  } else if (cannot_be_waited_for(stream)) {
    reason = "the host cannot wait for a persistent, CPU-scheduled or device-only stream";
  } else if (stream != NULL && !mc_atlas_current_context_owns(device, stream)) {
    reason = "it is not a live stream of the context; name its own, or make that current first";
  }
  MC_ACL_WARN(aclrtSetCurrentContext, found != NULL ? found : device->context);
  return reason;
}

static megcoreStatus_t import_queue(void* opened, const megcoreNativeQueue_t* native, void** made) {
  mc_atlas_device* device = opened;
  aclrtContext context = native->context != NULL ? native->context : mc_atlas_current_context();
  if (context == NULL) context = device->context;
  const char* reason = objection(device, context, native->stream);
  if (reason != NULL && native->context == NULL && context != device->context) {
    context = device->context;
    reason = objection(device, context, native->stream);
  }
  if (reason != NULL) {
    return mc_atlas_services->fail(megcoreErrorInvalidArgument, "cannot borrow stream %p: %s",
                                   native->stream, reason);
  }
  return new_queue(device, context, native->stream, true, made);
}

static void export_queue(void* device, void* opened, megcoreNativeQueue_t* native) {
  (void)device;
  const mc_atlas_queue* queue = opened;
  native->context = queue->context;
  native->stream = queue->stream;
}

static _Thread_local mc_atlas_queue* entered;

mc_atlas_queue* mc_atlas_entered_queue(void) {
  return entered;
}

static megcoreStatus_t enter(void* device, void* opened, megcoreStatus_t (*function)(void* user),
                             void* user) {
  mc_atlas_queue* queue = opened;
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  /* The function may change the context, also where we did not have to. */
  if (scope.restore == NULL) scope.restore = queue->context;
  mc_atlas_queue* outer = entered;
  entered = queue;
  scope.status = function(user);
  entered = outer;
  return mc_atlas_unbind(&scope);
}

/* The manuals reserve the priority on every other chip, so a trial's success would prove nothing.
 */
void mc_atlas_probe_queues(mc_atlas_device* device, const char* soc) {
  device->has_priorities =
      mc_acl.aclrtCreateStreamWithConfig != NULL && mc_atlas_is_of(soc, "Ascend310P");
}

void mc_atlas_add_queue_slots(megcoreBackend_t* table) {
  table->createQueue = mc_atlas_create_queue;
  table->createQueueWithPriority = create_queue_with_priority;
  table->destroyQueue = destroy_queue;
  table->synchronizeQueue = synchronize_queue;
  table->importQueue = import_queue;
  table->exportQueue = export_queue;
  table->enter = enter;
}
