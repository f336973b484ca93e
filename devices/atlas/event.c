/* Events. Only the Ex family (CANN 8) can be recorded again while a wait for it is queued. The
 * older one needs a reset that is unsafe with several waiters, so there each record gets a new
 * event. The old one is retired until no stream refers to it: Huawei's own PyTorch adapter takes
 * the same care, because such a runtime may hand its number out again.
 *
 * ACL ties an event to a capture until that ends, even if it is recorded elsewhere meanwhile, and
 * then forgets the record and calls the event complete. So we remember it, and give the next record
 * outside that capture a new event. The old one is retired too, because destroying it would change
 * the open capture from another thread, with no lock. */
#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"
#include "hal/host/thread.h"

/* The program's other libraries draw on the same events, and recording an Ex event blocks while
 * none is free. So we take a quarter of the chip's, and never need many. */
#define BUDGET_SHARE 4
#define MAX_BUDGET 4096
/* How long a wait polls before it starts to nap. ACL's own never stops. */
#define SPIN_NS 2000000

struct mc_atlas_native_event {
  mc_atlas_native_event* next;
  aclrtEvent handle;
  bool recorded;
  aclmdlRI capture; /* that may hold the latest record, or null */
};

/* From the A2 on, a query calls a timed event pending until a thread of ACL's has fetched its time,
 * even if a stream that waited for it has since been synchronized. So there the time goes to an
 * event of its own, the clock, which takes none of the chip's supply. */
typedef struct atlas_event {
  mc_atlas_native_event* native;
  uint32_t flags;
  mc_atlas_queue* queue; /* of the latest record */
  struct atlas_event* clock;
} atlas_event;

static pthread_mutex_t retired_lock = PTHREAD_MUTEX_INITIALIZER;

static aclrtEvent handle_of(const void* event) {
  return ((const atlas_event*)event)->native->handle;
}

static void destroy_native(mc_atlas_native_event* native, bool bound) {
  if (bound) MC_ACL_WARN(aclrtDestroyEvent, native->handle);
  mc_free(native);
}

static bool in_use(const mc_atlas_native_event* native) {
  int record = ACL_EVENT_RECORDED_STATUS_COMPLETE;
  int waits = ACL_EVENT_WAIT_STATUS_COMPLETE;
  mc_acl_worked(mc_acl.aclrtQueryEventStatus(native->handle, &record));
  mc_acl_worked(mc_acl.aclrtQueryEventWaitStatus(native->handle, &waits));
  return record != ACL_EVENT_RECORDED_STATUS_COMPLETE || waits != ACL_EVENT_WAIT_STATUS_COMPLETE;
}

static bool is_in_open_capture(const mc_atlas_native_event* native) {
  if (native->capture == NULL) return false;
  int record = 0;
  const aclError code = mc_acl.aclrtQueryEventStatus(native->handle, &record);
  return !mc_acl_worked(code) && code == ACL_ERROR_RT_EVENT_CAPTURED;
}

static void push_retired(mc_atlas_device* device, mc_atlas_native_event* native) {
  pthread_mutex_lock(&retired_lock);
  native->next = NULL;
  *(device->retired_count++ == 0 ? &device->retired : &device->last_retired->next) = native;
  device->last_retired = native;
  pthread_mutex_unlock(&retired_lock);
}

static mc_atlas_native_event* pop_retired(mc_atlas_device* device) {
  pthread_mutex_lock(&retired_lock);
  mc_atlas_native_event* native = device->retired;
  if (native != NULL) {
    device->retired = native->next;
    --device->retired_count;
  }
  pthread_mutex_unlock(&retired_lock);
  return native;
}

static void release_native(mc_atlas_device* device, mc_atlas_native_event* native) {
  if (device->reusable_events ? is_in_open_capture(native) : native->recorded && in_use(native)) {
    push_retired(device, native);
  } else {
    destroy_native(native, true);
  }
}

/* Looks at two for each new event, so the list shrinks at a bounded cost. False if it is full. */
static bool sweep_retired(mc_atlas_device* device) {
  for (int i = 0; i < 2; ++i) {
    mc_atlas_native_event* native = pop_retired(device);
    if (native == NULL) return true;
    release_native(device, native);
  }
  pthread_mutex_lock(&retired_lock);
  const bool has_room = device->retired_count < device->max_retired;
  pthread_mutex_unlock(&retired_lock);
  return has_room;
}

void mc_atlas_drop_retired_events(mc_atlas_device* device) {
  if (device->retired == NULL) return;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  while (device->retired != NULL) {
    destroy_native(pop_retired(device), scope.status == megcoreSuccess);
  }
  mc_atlas_unbind(&scope);
}

static megcoreStatus_t no_host_memory(void) {
  return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory for an event");
}

static megcoreStatus_t renew_in_context(mc_atlas_device* device, atlas_event* event) {
  if (!sweep_retired(device)) {
    return mc_atlas_services->fail(megcoreErrorResourceLimit, "too many events are waited for");
  }
  mc_atlas_native_event* native = mc_alloc(sizeof *native);
  if (native == NULL) return no_host_memory();
  const megcoreStatus_t status =
      device->reusable_events ? MC_ACL(aclrtCreateEventExWithFlag, &native->handle, event->flags)
                              : MC_ACL(aclrtCreateEventWithFlag, &native->handle, event->flags);
  if (status != megcoreSuccess) {
    mc_free(native);
    return status;
  }
  if (event->native != NULL) release_native(device, event->native);
  event->native = native;
  return megcoreSuccess;
}

/* Always in the device's context: an event may outlive a borrowed one. */
static megcoreStatus_t renew(mc_atlas_device* device, atlas_event* event) {
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = renew_in_context(device, event);
  return mc_atlas_unbind(&scope);
}

static megcoreStatus_t create_one(mc_atlas_device* device, uint32_t flags, atlas_event** made) {
  atlas_event* event = mc_alloc(sizeof *event);
  if (event == NULL) return no_host_memory();
  event->flags = flags;
  const megcoreStatus_t status = renew(device, event);
  if (status == megcoreSuccess) {
    *made = event;
  } else {
    mc_free(event);
  }
  return status;
}

static void destroy_one(mc_atlas_device* device, atlas_event* event) {
  if (event == NULL) return;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) {
    release_native(device, event->native);
  } else {
    destroy_native(event->native, false);
  }
  mc_atlas_unbind(&scope);
  mc_free(event);
}

static void destroy_event(void* device, void* event) {
  destroy_one(device, ((atlas_event*)event)->clock);
  destroy_one(device, event);
}

static megcoreStatus_t create_event(void* opened, int timed, void** made) {
  mc_atlas_device* device = opened;
  const bool has_clock = timed && device->polls_events;
  const uint32_t flags = ACL_EVENT_SYNC | (timed && !has_clock ? ACL_EVENT_TIME_LINE : 0);
  atlas_event* clock = NULL;
  atlas_event* event = NULL;
  megcoreStatus_t status =
      has_clock ? create_one(device, ACL_EVENT_TIME_LINE, &clock) : megcoreSuccess;
  if (status == megcoreSuccess) status = create_one(device, flags, &event);
  if (event == NULL) {
    destroy_one(device, clock);
    return status;
  }
  event->clock = clock;
  *made = event;
  return megcoreSuccess;
}

static bool can_record_again(const mc_atlas_native_event* native, mc_atlas_queue* queue) {
  if (native->capture != NULL) return native->capture == mc_atlas_captured_graph(queue);
  return !native->recorded || queue->device->reusable_events;
}

static megcoreStatus_t record_one(mc_atlas_device* device, mc_atlas_queue* queue,
                                  atlas_event* event) {
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  if (!can_record_again(event->native, queue)) scope.status = renew(device, event);
  if (scope.status == megcoreSuccess)
    scope.status = MC_ACL(aclrtRecordEvent, handle_of(event), queue->stream);
  if (scope.status == megcoreSuccess) {
    event->native->recorded = true;
    event->queue = queue;
    /* Asked afterwards, since another thread may begin a capture at any time. */
    aclmdlRI capture = mc_atlas_captured_graph(queue);
    if (capture != NULL) event->native->capture = capture;
  }
  return mc_atlas_unbind(&scope);
}

/* The clock goes first, so that `elapsed` waits for nothing on the device. */
static megcoreStatus_t record_event(void* device, void* queue, void* made) {
  atlas_event* event = made;
  const megcoreStatus_t status =
      event->clock != NULL ? record_one(device, queue, event->clock) : megcoreSuccess;
  return status == megcoreSuccess ? record_one(device, queue, event) : status;
}

bool mc_atlas_current_context_owns(mc_atlas_device* device, aclrtStream stream) {
  atlas_event event = {.flags = ACL_EVENT_SYNC};
  if (renew(device, &event) != megcoreSuccess || event.native == NULL) return true;
  /* A wait for an Ex event with no record queues nothing, so it cannot harm a capture. */
  const bool owns = device->reusable_events
                        ? MC_ACL_TRY(aclrtStreamWaitEvent, stream, handle_of(&event))
                        : MC_ACL_TRY(aclrtRecordEvent, handle_of(&event), stream);
  event.native->recorded = owns;
  release_native(device, event.native);
  return owns;
}

static megcoreStatus_t refuse_captured(void) {
  return mc_atlas_services->fail(megcoreErrorCapture,
                                 "the event was recorded in a graph's capture, and means nothing "
                                 "outside that");
}

/* ACL would spoil both captures for a wait between two, and ignore one whose capture has ended. */
static megcoreStatus_t wait_in_context(mc_atlas_queue* queue, const mc_atlas_native_event* native) {
  aclmdlRI own = native->capture != NULL ? mc_atlas_captured_graph(queue) : NULL;
  if (own != NULL && own != native->capture) return refuse_captured();
  const megcoreStatus_t status = MC_ACL(aclrtStreamWaitEvent, queue->stream, native->handle);
  if (status != megcoreSuccess || own == native->capture) return status;
  return mc_atlas_captured_graph(queue) == native->capture ? megcoreSuccess : refuse_captured();
}

static megcoreStatus_t enqueue_wait(void* device, void* queue, void* made) {
  const atlas_event* event = made;
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status == megcoreSuccess) scope.status = wait_in_context(queue, event->native);
  return mc_atlas_unbind(&scope);
}

megcoreStatus_t mc_atlas_order(mc_atlas_device* device, mc_atlas_queue* earlier,
                               mc_atlas_queue* later) {
  atlas_event* event = NULL;
  megcoreStatus_t status = create_one(device, ACL_EVENT_SYNC, &event);
  if (event == NULL) return status;
  status = record_one(device, earlier, event);
  if (status == megcoreSuccess) status = enqueue_wait(device, later, event);
  destroy_one(device, event);
  return status;
}

static megcoreStatus_t query(const atlas_event* event) {
  if (event->native->capture != NULL) return refuse_captured();
  int state = 0;
  const megcoreStatus_t status = MC_ACL(aclrtQueryEventStatus, handle_of(event), &state);
  if (status != megcoreSuccess) return status;
  return state == ACL_EVENT_RECORDED_STATUS_COMPLETE ? megcoreSuccess : megcoreNotReady;
}

/* aclrtSynchronizeEvent sees a stream's progress only between tasks, so it overlooks an event that
 * a value wait follows, until that wait has passed. Anyone may queue one at any time. */
static megcoreStatus_t poll_event(const atlas_event* event) {
  mc_spin spin = {.limit = SPIN_NS};
  for (int64_t nap = 0;;) {
    const megcoreStatus_t status = query(event);
    if (status != megcoreNotReady) return status;
    if (nap != 0 || !mc_spin_again(&spin)) mc_nap(&nap, MC_FOREVER);
  }
}

static megcoreStatus_t await(const mc_atlas_device* device, const atlas_event* event) {
  if (device->polls_events || event->native->capture != NULL) return poll_event(event);
  return mc_acl_check("aclrtSynchronizeEvent",
                      mc_atlas_wait(event->queue, mc_acl.aclrtSynchronizeEvent, handle_of(event)));
}

static megcoreStatus_t query_event(void* opened, void* event) {
  const mc_atlas_device* device = opened;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = query(event);
  /* A query never tells of failed work, and a synchronize may. If it does not, the failure waits
   * for the stream's own synchronize. */
  if (scope.status == megcoreSuccess && !device->polls_events) scope.status = await(device, event);
  return mc_atlas_unbind(&scope);
}

static megcoreStatus_t synchronize_event(void* device, void* event) {
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = await(device, event);
  return mc_atlas_unbind(&scope);
}

static const atlas_event* clock_of(const atlas_event* event) {
  return event->clock != NULL ? event->clock : event;
}

static megcoreStatus_t elapsed(void* opened, void* first, void* last, int64_t* nanoseconds) {
  const mc_atlas_device* device = opened;
  const atlas_event* start = clock_of(first);
  const atlas_event* end = clock_of(last);
  float milliseconds = 0;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  /* They may be complete before ACL has fetched their times, which it does in order. */
  if (scope.status == megcoreSuccess) {
    scope.status =
        device->polls_events ? poll_event(end) : MC_ACL(aclrtSynchronizeEvent, handle_of(end));
  }
  if (scope.status == megcoreSuccess) {
    scope.status = MC_ACL(aclrtEventElapsedTime, &milliseconds, handle_of(start), handle_of(end));
  }
  if (scope.status == megcoreSuccess) *nanoseconds = (int64_t)((double)milliseconds * 1e6);
  return mc_atlas_unbind(&scope);
}

/* limits->eventBudget arrives as the chip's whole supply. */
void mc_atlas_probe_events(mc_atlas_device* device, megcoreBackendLimits_t* limits) {
  aclrtEvent event = NULL;
  device->reusable_events = MC_ACL_TRY(aclrtCreateEventExWithFlag, &event, ACL_EVENT_SYNC);
  if (device->reusable_events) MC_ACL_WARN(aclrtDestroyEvent, event);

  size_t supply = limits->eventBudget;
  uint32_t available = 0;
  if (MC_ACL_TRY(aclrtGetEventAvailNum, &available) && available < supply) supply = available;
  const size_t share = supply / BUDGET_SHARE + 1; /* 0 would mean no limit */
  limits->eventBudget = share < MAX_BUDGET ? share : MAX_BUDGET;
  device->max_retired = limits->eventBudget;
}

void mc_atlas_add_event_slots(megcoreBackend_t* table) {
  table->createEvent = create_event;
  table->destroyEvent = destroy_event;
  table->recordEvent = record_event;
  table->enqueueWait = enqueue_wait;
  table->queryEvent = query_event;
  table->synchronizeEvent = synchronize_event;
  table->elapsed = elapsed;
}
