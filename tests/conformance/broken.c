/* The plugin "broken": the simulated accelerator with one fault, chosen by a switch as in
 * "broken,dropped_wait". With no switch it is sound. broken_test.sh reads the table below, and
 * shows that the suite names the slot of each fault. */
#include <megcore_backend.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "devices/sim/backend.h"

typedef enum {
  /* Any slot can have these. */
  DOES_NOTHING,
  FAILS,
  CRASHES,
  HANGS,
  DEVICE_WAITS,
  /* Slots that move bytes. */
  SHORT_TAIL,
  OVERRUN,
  OVER_READ,
  WRITES_SOURCE,
  SIZE_16,
  SIZE_32,
  OFFSET_32,
  SOURCE_OFFSET_32,
  NO_OFFSET,
  COUNT_16,
  PITCH_16,
  PITCH_32,
  VALUE_32,
  TEARS,
  BYTE_PATTERN,
  SEEMS_ZERO,
  WRITES_GAPS,
  WRITES_BACK,
  RANK_9,
  RANK_32,
  /* Slots that get a queue. */
  OVERTAKES,
  PINNED_OVERTAKES,
  WIDEST_WAITS,
  SERVES_ONE,
  OVERFLOWS,
  LOOKS_EARLY,
  WAITS,
  DETACHES,
  REPEATS,
  SEEMS_BUSY,
  /* Captures and graphs. */
  HIDES_CAPTURE,
  SPOILS_CAPTURE,
  TOO_EARLY,
  /* Slots that make or describe something. */
  GIVES_LATEST,
  WRONG_ORDINAL,
  MISALIGNS,
  VAGUE_ERROR,
  KEEPS_PART,
  WRONG_UNIT,
  STAYS_CURRENT,
  SPINS
} harm_t;

typedef enum {
  ALWAYS,
  ONE_IN_16,
  IN_A_CROWD,
  ON_FRESH_THREADS,
  ON_ORDINAL_1,
  IN_A_RACE,
  IF_LARGE,
  PAST_32_BITS,
  IN_A_LARGE_RACE,
  FOR_A_PEER
} when_t;

typedef struct {
  const char* name;
  const char* slot;
  harm_t harm;
  when_t when;
} fault_t;

/* Under the name of a test suite that catches them. */
static const fault_t faults[] = {
    /* SlotDevice */
    {"spinning", "open", SPINS, ALWAYS},
    /* SlotAllocate */
    {"false_alignment", "allocate", MISALIGNS, ONE_IN_16},
    {"vague_exhaustion", "allocate", VAGUE_ERROR, ALWAYS},
    {"full_table", "allocate", GIVES_LATEST, IN_A_CROWD},
    {"allocation_32", "allocate", SIZE_32, ALWAYS},
    {"leaking_free", "free", DOES_NOTHING, ALWAYS},
    {"rare_leak", "free", DOES_NOTHING, ONE_IN_16},
    {"leaking_pinned", "freeHost", DOES_NOTHING, ONE_IN_16},
    {"huge_leak", "free", DOES_NOTHING, PAST_32_BITS},
    {"vague_pinned", "allocateHost", VAGUE_ERROR, ALWAYS},
    /* SlotCopy */
    {"short_copy", "copy", SHORT_TAIL, ALWAYS},
    {"over_read", "copy", OVER_READ, ALWAYS},
    {"copy_size_16", "copy", SIZE_16, ALWAYS},
    {"copy_size_32", "copy", SIZE_32, ALWAYS},
    {"offset_32", "copy", OFFSET_32, ALWAYS},
    {"rare_copy", "copy", DOES_NOTHING, ONE_IN_16},
    {"written_source", "copy", WRITES_SOURCE, ALWAYS},
    /* SlotQueue */
    {"overtaking_copy", "enqueueCopy", OVERTAKES, ALWAYS},
    {"rare_overtaking", "enqueueCopy", OVERTAKES, ONE_IN_16},
    {"waiting_copy", "enqueueCopy", WAITS, ALWAYS},
    {"overtaking_batch", "copyBatch", OVERTAKES, ONE_IN_16},
    {"shared_queue", "createQueue", GIVES_LATEST, IN_A_CROWD},
    {"leaking_queue", "destroyQueue", DOES_NOTHING, ALWAYS},
    {"early_synchronize", "synchronizeQueue", DOES_NOTHING, ALWAYS},
    {"rare_synchronize", "synchronizeQueue", DOES_NOTHING, ONE_IN_16},
    {"waiting_query", "queryEvent", WAITS, ALWAYS},
    {"early_callback", "enqueueCallback", OVERTAKES, ALWAYS},
    {"detached_callback", "enqueueCallback", DETACHES, ALWAYS},
    {"lost_callback", "enqueueCallback", DOES_NOTHING, ONE_IN_16},
    {"double_callback", "enqueueCallback", REPEATS, ONE_IN_16},
    {"waiting_wide_fill", "enqueueFill", WIDEST_WAITS, ALWAYS},
    {"early_pinned_word", "writeValue", PINNED_OVERTAKES, ALWAYS},
    {"large_copy_waits", "copy", DEVICE_WAITS, IF_LARGE},
    {"pinned_free_waits", "freeHost", DEVICE_WAITS, ALWAYS},
    {"full_ring", "enqueueFill", OVERFLOWS, ALWAYS},
    {"always_idle", "queueMayBeIdle", DOES_NOTHING, ALWAYS},
    {"seeming_work", "queueMayBeIdle", SEEMS_BUSY, ONE_IN_16},
    {"waiting_poll", "queueMayBeIdle", WAITS, ALWAYS},
    /* SlotEvent */
    {"shared_event", "createEvent", GIVES_LATEST, IN_A_CROWD},
    {"stale_record", "recordEvent", DOES_NOTHING, ONE_IN_16},
    {"dropped_wait", "enqueueWait", DOES_NOTHING, ALWAYS},
    {"rare_wait", "enqueueWait", DOES_NOTHING, ONE_IN_16},
    {"early_event", "queryEvent", DOES_NOTHING, ALWAYS},
    {"early_event_wait", "synchronizeEvent", DOES_NOTHING, ONE_IN_16},
    {"microseconds", "elapsed", WRONG_UNIT, ALWAYS},
    {"one_waiter", "enqueueWait", SERVES_ONE, ALWAYS},
    /* SlotEnqueueCopy */
    {"copy_overrun", "enqueueCopy", OVERRUN, ALWAYS},
    /* SlotFill */
    {"blocking_fill_tail", "fill", SHORT_TAIL, ALWAYS},
    {"crashing_fill", "fill", CRASHES, ALWAYS},
    {"fill_size_32", "enqueueFill", SIZE_32, ALWAYS},
    {"fill_overrun", "enqueueFill", OVERRUN, ALWAYS},
    {"byte_pattern", "enqueueFill", BYTE_PATTERN, ALWAYS},
    {"seeming_zero", "fill", SEEMS_ZERO, ALWAYS},
    /* SlotCopy2D */
    {"height_16", "copy2D", COUNT_16, ALWAYS},
    {"pitch_16", "copy2D", PITCH_16, ALWAYS},
    {"pitch_32", "copy2D", PITCH_32, ALWAYS},
    {"written_gaps", "copy2D", WRITES_GAPS, ALWAYS},
    {"hanging_rows", "copy2D", HANGS, ALWAYS},
    /* SlotBatch */
    {"batch_count_16", "copyBatch", COUNT_16, ALWAYS},
    /* SlotStrided */
    {"extent_16", "copyStrided", COUNT_16, ALWAYS},
    {"stride_32", "copyStrided", PITCH_32, ALWAYS},
    {"nine_axes", "copyStrided", RANK_9, ALWAYS},
    {"rank_32", "copyStrided", RANK_32, ALWAYS},
    /* SlotStream */
    {"half_value", "writeValue", VALUE_32, ALWAYS},
    {"reduce_tail", "enqueueReduce", SHORT_TAIL, ALWAYS},
    {"large_reduce", "enqueueReduce", SHORT_TAIL, IF_LARGE},
    /* SlotTurn */
    {"large_overtaking", "enqueueCopy", OVERTAKES, IF_LARGE},
    /* SlotFar */
    {"reduce_source_32", "enqueueReduce", SOURCE_OFFSET_32, ALWAYS},
    {"rows_source_32", "copy2D", SOURCE_OFFSET_32, ALWAYS},
    /* SlotValueWait */
    {"half_value_wait", "enqueueValueWait", VALUE_32, ALWAYS},
    {"rare_value_wait", "enqueueValueWait", DOES_NOTHING, ONE_IN_16},
    {"early_look", "enqueueValueWait", LOOKS_EARLY, ALWAYS},
    {"torn_word", "writeValue", TEARS, ALWAYS},
    /* SlotAddress */
    {"kernel_offset", "resolve", NO_OFFSET, ALWAYS},
    /* SlotPages */
    {"short_commit", "commit", SHORT_TAIL, ALWAYS},
    {"leaking_pages", "decommit", DOES_NOTHING, ALWAYS},
    {"partial_commit", "commit", KEEPS_PART, ALWAYS},
    {"decommit_32", "decommit", OFFSET_32, ALWAYS},
    /* SlotMapping */
    {"empty_mapping", "map", DOES_NOTHING, ONE_IN_16},
    {"leaking_physical", "destroyPhysical", DOES_NOTHING, ALWAYS},
    /* SlotThreads */
    {"one_thread", "allocate", FAILS, ON_FRESH_THREADS},
    {"racing_allocate", "allocate", FAILS, IN_A_RACE},
    {"racing_copy", "copy", DOES_NOTHING, IN_A_RACE},
    {"contextless_fill", "fill", DOES_NOTHING, ON_FRESH_THREADS},
    {"large_race", "copy", DOES_NOTHING, IN_A_LARGE_RACE},
    {"whole_words", "copy", WRITES_BACK, ALWAYS},
    /* SlotCrowd */
    {"crowded_copy", "copy", DOES_NOTHING, IN_A_CROWD},
    {"crowded_fill", "enqueueFill", FAILS, IN_A_CROWD},
    /* SlotOrdinals */
    {"wrong_ordinal", "allocate", WRONG_ORDINAL, ON_ORDINAL_1},
    {"second_device_copy", "copy", DOES_NOTHING, ON_ORDINAL_1},
    {"current_after_open", "open", STAYS_CURRENT, ALWAYS},
    {"current_after_refusal", "allocate", STAYS_CURRENT, PAST_32_BITS},
    {"leaking_close", "close", KEEPS_PART, ALWAYS},
    {"second_clock", "elapsed", WRONG_UNIT, ON_ORDINAL_1},
    {"dropped_peer_wait", "enqueueWait", DOES_NOTHING, FOR_A_PEER},
    {"blocking_peer_wait", "enqueueWait", WAITS, FOR_A_PEER},
    /* SlotCapture */
    {"unseen_capture", "captureOf", DOES_NOTHING, ALWAYS},
    {"one_capture_number", "captureOf", GIVES_LATEST, ALWAYS},
    {"threads_own_capture", "captureOf", DOES_NOTHING, ON_FRESH_THREADS},
    {"refused_capture", "beginCapture", FAILS, ALWAYS},
    {"vague_capture_error", "endCapture", VAGUE_ERROR, ALWAYS},
    {"captured_callback", "enqueueCallback", HIDES_CAPTURE, ALWAYS},
    {"complete_in_capture", "queryEvent", HIDES_CAPTURE, ALWAYS},
    /* SlotGraph */
    {"running_capture", "endCapture", TOO_EARLY, ALWAYS},
    {"lost_launch", "launchGraph", DOES_NOTHING, ONE_IN_16},
    {"waiting_launch", "launchGraph", WAITS, ALWAYS},
    {"overtaking_launch", "launchGraph", OVERTAKES, ONE_IN_16},
    {"uncaptured_rows", "copy2D", HIDES_CAPTURE, ALWAYS},
    {"spoiling_free", "free", SPOILS_CAPTURE, ALWAYS},
    {"leaking_graph", "destroyGraph", DOES_NOTHING, ONE_IN_16},
    /* SlotNode */
    {"lost_node", "captureCallback", DOES_NOTHING, ALWAYS},
    {"double_node", "captureCallback", REPEATS, ALWAYS},
    {"short_run_number", "launchGraph", VALUE_32, ALWAYS},
    {"early_watch", "watchCapture", TOO_EARLY, ALWAYS},
    {"lost_watch", "watchCapture", DOES_NOTHING, ALWAYS},
    {"double_watch", "watchCapture", REPEATS, ALWAYS},
};

enum { FAULT_COUNT = sizeof faults / sizeof faults[0], CROWD = 256, LARGE = 1 << 20 };

static const megcoreBackendServices_t* core;
static const megcoreBackend_t* sim;
static const fault_t* _Atomic chosen;
static void* _Atomic devices[2];
static atomic_int live_objects;
static atomic_int unsynchronized; /* fills */
static void* _Atomic awaited;     /* the event of the latest wait, until the next record */
static void* _Atomic recorder;    /* the device of the latest record */
static void* _Atomic called_back; /* the queue of the latest callback */
static void* _Atomic capturing;   /* the queue of the earliest capture that is still open */
static _Thread_local bool opened_here;
static _Thread_local int current_ordinal;

/* Whether another thread calls the slot while this one gives way. */
static bool races(void) {
  static atomic_int inside;
  const bool is_second = inside++ > 0;
  sched_yield();
  --inside;
  return is_second;
}

static bool one_in_16(void) {
  static _Atomic uint64_t calls;
  uint64_t mixed = (++calls + (uint64_t)getpid() * 7919) * UINT64_C(0x9e3779b97f4a7c15);
  mixed = (mixed ^ mixed >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
  return mixed >> 60 == 0;
}

static bool is_due(when_t when, const void* device, size_t size) {
  switch (when) {
    case ONE_IN_16:
      return one_in_16();
    case IN_A_CROWD:
      return live_objects > CROWD;
    case ON_FRESH_THREADS:
      return !opened_here;
    case ON_ORDINAL_1:
      return device == devices[1];
    case IN_A_RACE:
      return races();
    case IN_A_LARGE_RACE:
      return size >= LARGE && races();
    case IF_LARGE:
      return size >= LARGE;
    case PAST_32_BITS:
      return size > UINT32_MAX;
    case FOR_A_PEER:
      return device != recorder;
    default:
      return true;
  }
}

enum { NO_HARM = -1 };

/* The harm that this call of the slot does. It may not return. */
static int harm_at_size(const char* slot, const void* device, size_t size) {
  const fault_t* fault = chosen;
  if (fault == NULL || strcmp(fault->slot, slot) != 0 || !is_due(fault->when, device, size)) {
    return NO_HARM;
  }
  if (fault->harm == CRASHES) (void)raise(SIGSEGV);
  while (fault->harm == HANGS) pause();
  if (fault->harm == DEVICE_WAITS && called_back != NULL)
    sim->synchronizeQueue((void*)device, called_back);
  if (fault->harm == SPOILS_CAPTURE && capturing != NULL)
    sim->synchronizeQueue((void*)device, capturing);
  return (int)fault->harm;
}

static int harm_of(const char* slot, const void* device) {
  return harm_at_size(slot, device, 0);
}

static bool skips(int harm) {
  return harm == DOES_NOTHING || harm == FAILS;
}

static megcoreStatus_t skipped(int harm) {
  return harm == FAILS ? core->fail(megcoreErrorBackend, "something went wrong") : megcoreSuccess;
}

/* The queue that gets the work: null makes it a blocking call. */
static void* spoil_queue(int harm, void* device, void* queue) {
  if (harm == WAITS && queue != NULL) sim->synchronizeQueue(device, queue);
  if (harm == HIDES_CAPTURE && queue != NULL && sim->captureOf(device, queue) != 0) return NULL;
  return harm == OVERTAKES ? NULL : queue;
}

static size_t spoil_size(int harm, size_t size) {
  if (harm == SHORT_TAIL && size > 16) return size - size % 16;
  if (harm == OVERRUN) return (size + 15) / 16 * 16;
  const size_t cut = harm == SIZE_16 ? (uint16_t)size : harm == SIZE_32 ? (uint32_t)size : size;
  return cut != 0 ? cut : size;
}

static size_t spoil_count(int harm, size_t count) {
  return harm == COUNT_16 && (uint16_t)count > 1 ? (uint16_t)count : count;
}

static size_t spoil_pitch(int harm, size_t pitch) {
  return harm == PITCH_16 ? (uint16_t)pitch : harm == PITCH_32 ? (uint32_t)pitch : pitch;
}

static megcoreNativeMemory_t spoil_place(int harm, megcoreNativeMemory_t place) {
  if (harm == OFFSET_32) place.offset = (uint32_t)place.offset;
  if (harm == NO_OFFSET) place.offset = 0;
  return place;
}

static megcoreBackendCopy_t spoil_copy(int harm, megcoreBackendCopy_t copy) {
  if (harm == OVER_READ && copy.kind == megcoreMemcpyHostToDevice) {
    /* As a loop does that loads whole words from where the source starts. */
    (void)((volatile char*)copy.src.allocation)[copy.src.offset + (copy.size - 1) / 8 * 8 + 7];
  }
  if (harm == WRITES_SOURCE && copy.kind == megcoreMemcpyHostToDevice) {
    volatile char* first = (char*)copy.src.allocation + copy.src.offset;
    *first = *first;
  }
  if (harm == SOURCE_OFFSET_32) copy.src = spoil_place(OFFSET_32, copy.src);
  return (megcoreBackendCopy_t){spoil_place(harm, copy.dst), spoil_place(harm, copy.src),
                                spoil_size(harm, copy.size), copy.kind};
}

static megcoreBackendFill_t spoil_fill(int harm, megcoreBackendFill_t fill) {
  fill.dst = spoil_place(harm, fill.dst);
  fill.size = spoil_size(harm, fill.size);
  if (harm == BYTE_PATTERN || (harm == SEEMS_ZERO && memcmp(fill.pattern, "\0\0\0", 4) == 0))
    memset(fill.pattern, fill.pattern[0], sizeof fill.pattern);
  return fill;
}

static megcoreBackendValue_t spoil_value(int harm, megcoreBackendValue_t value) {
  value.word = spoil_place(harm, value.word);
  if (harm == VALUE_32) value.value = (uint32_t)value.value;
  return value;
}

/* Counts an object that a slot has made, or puts the one before it in its place. */
static megcoreStatus_t made(int harm, megcoreStatus_t status, void** object,
                            void* _Atomic* latest) {
  if (status != megcoreSuccess) return harm == VAGUE_ERROR ? skipped(FAILS) : status;
  ++live_objects;
  if (harm == GIVES_LATEST && *latest != NULL) *object = *latest;
  if (harm == MISALIGNS) *object = (char*)*object + 8;
  *latest = *object;
  return megcoreSuccess;
}

static bool releases(const char* slot, const void* device, size_t size) {
  --live_objects;
  return harm_at_size(slot, device, size) != DOES_NOTHING;
}

static bool start_thread(void* (*body)(void*), void* argument) {
  pthread_t thread;
  return pthread_create(&thread, NULL, body, argument) == 0 && pthread_detach(thread) == 0;
}

static void* spin(void* unused) {
  while (chosen != NULL) {
  }
  return unused;
}

/* The simulator has no context, so these two stand for one. */
static megcoreStatus_t activate(void* device) {
  current_ordinal = device == devices[1];
  return megcoreSuccess;
}

static int current(void) {
  return current_ordinal;
}

/* Some faults need what is off by default. */
static uint64_t value_of(const megcoreBackendOption_t* option) {
  static const char* const wanted[] = {"any_rank", "peer_waits", "spinning_waits"};
  for (size_t index = 0; index < sizeof wanted / sizeof *wanted; ++index) {
    if (strcmp(option->name, wanted[index]) == 0) return 1;
  }
  return option->defaultValue;
}

static megcoreStatus_t broken_open(int ordinal, const uint64_t* options, void** device,
                                   megcoreBackendLimits_t* limits) {
  for (int index = 0; index < FAULT_COUNT; ++index) {
    if (options[index] != 0) chosen = &faults[index];
  }
  opened_here = true;
  uint64_t defaults[MEGCORE_BACKEND_MAX_OPTIONS] = {0};
  for (int index = 0; sim->options[index].name != NULL; ++index) {
    defaults[index] = value_of(&sim->options[index]);
  }
  const megcoreStatus_t status = sim->open(ordinal, defaults, device, limits);
  if (status != megcoreSuccess) return status;
  if (devices[1] == *device) devices[1] = NULL;
  if (ordinal < 2) devices[ordinal] = *device;
  static bool spins;
  if (harm_of("open", *device) == SPINS && !spins) spins = start_thread(spin, NULL);
  return harm_of("open", *device) == STAYS_CURRENT ? activate(*device) : megcoreSuccess;
}

static void broken_close(void* device) {
  if (harm_of("close", device) == KEEPS_PART) (void)dup(STDERR_FILENO);
  sim->close(device);
}

static megcoreStatus_t broken_allocate(void* device, size_t size, void** allocation) {
  static void* _Atomic latest;
  const int harm = harm_at_size("allocate", device, size);
  if (harm == STAYS_CURRENT) activate(device);
  if (harm == FAILS) return skipped(harm);
  if (harm == WRONG_ORDINAL) device = devices[0];
  return made(harm, sim->allocate(device, spoil_size(harm, size), allocation), allocation, &latest);
}

static void broken_free(void* device, void* allocation, size_t size) {
  if (releases("free", device, size)) sim->free(device, allocation, size);
}

static megcoreStatus_t broken_allocate_host(void* device, size_t size, void** address,
                                            void** token) {
  static void* _Atomic latest;
  const int harm = harm_of("allocateHost", device);
  if (harm == FAILS) return skipped(harm);
  return made(harm, sim->allocateHost(device, spoil_size(harm, size), address, token), address,
              &latest);
}

static void broken_free_host(void* device, void* address, size_t size, void* token) {
  if (releases("freeHost", device, size)) sim->freeHost(device, address, size, token);
}

static void* broken_resolve(void* device, megcoreNativeMemory_t memory, size_t size) {
  return sim->resolve(device, spoil_place(harm_of("resolve", device), memory), size);
}

/* Reads the byte behind the destination, and writes it back afterwards. */
static megcoreStatus_t upload_with_neighbour(void* device, const megcoreBackendCopy_t* copy) {
  char byte = 0;
  const megcoreNativeMemory_t kept = {&byte, 0};
  const megcoreNativeMemory_t behind = {copy->dst.allocation, copy->dst.offset + copy->size};
  sim->copy(device, &(megcoreBackendCopy_t){kept, behind, 1, megcoreMemcpyDeviceToHost}, NULL);
  const megcoreStatus_t status = sim->copy(device, copy, NULL);
  sched_yield();
  sim->copy(device, &(megcoreBackendCopy_t){behind, kept, 1, megcoreMemcpyHostToDevice}, NULL);
  return status;
}

static megcoreStatus_t broken_copy(void* device, const megcoreBackendCopy_t* copy,
                                   const megcoreParallel_t* parallel) {
  const int harm = harm_at_size("copy", device, copy->size);
  const megcoreBackendCopy_t spoiled = spoil_copy(harm, *copy);
  if (harm == WRITES_BACK && copy->kind == megcoreMemcpyHostToDevice &&
      (copy->dst.offset + copy->size) % 4 != 0)
    return upload_with_neighbour(device, copy);
  return skips(harm) ? skipped(harm) : sim->copy(device, &spoiled, parallel);
}

static megcoreStatus_t broken_fill(void* device, const megcoreBackendFill_t* fill,
                                   const megcoreParallel_t* parallel) {
  const int harm = harm_of("fill", device);
  const megcoreBackendFill_t spoiled = spoil_fill(harm, *fill);
  return skips(harm) ? skipped(harm) : sim->fill(device, &spoiled, parallel);
}

static megcoreStatus_t broken_create_queue(void* device, void** queue) {
  static void* _Atomic latest;
  const int harm = harm_of("createQueue", device);
  if (harm == FAILS) return skipped(harm);
  return made(harm, sim->createQueue(device, queue), queue, &latest);
}

static megcoreStatus_t broken_create_urgent_queue(void* device, int priority, void** queue) {
  static void* _Atomic latest;
  return made(NO_HARM, sim->createQueueWithPriority(device, priority, queue), queue, &latest);
}

static void broken_destroy_queue(void* device, void* queue) {
  if (called_back == queue) called_back = NULL;
  if (releases("destroyQueue", device, 0)) sim->destroyQueue(device, queue);
}

static megcoreStatus_t broken_synchronize_queue(void* device, void* queue) {
  const int harm = harm_of("synchronizeQueue", device);
  unsynchronized = 0;
  return skips(harm) ? skipped(harm) : sim->synchronizeQueue(device, queue);
}

static int broken_queue_may_be_idle(void* device, void* queue) {
  const int harm = harm_of("queueMayBeIdle", device);
  spoil_queue(harm, device, queue);
  return harm != SEEMS_BUSY && (skips(harm) || sim->queueMayBeIdle(device, queue));
}

static megcoreStatus_t broken_enqueue_copy(void* device, void* queue,
                                           const megcoreBackendCopy_t* copy) {
  const int harm = harm_at_size("enqueueCopy", device, copy->size);
  const megcoreBackendCopy_t spoiled = spoil_copy(harm, *copy);
  if (skips(harm)) return skipped(harm);
  queue = spoil_queue(harm, device, queue);
  return queue ? sim->enqueueCopy(device, queue, &spoiled) : sim->copy(device, &spoiled, NULL);
}

static megcoreStatus_t broken_enqueue_fill(void* device, void* queue,
                                           const megcoreBackendFill_t* fill) {
  const int harm = harm_of("enqueueFill", device);
  if (harm == OVERFLOWS && ++unsynchronized > 1024) return megcoreSuccess;
  const megcoreBackendFill_t spoiled = spoil_fill(harm, *fill);
  if (skips(harm)) return skipped(harm);
  queue =
      spoil_queue(harm == WIDEST_WAITS && fill->patternSize == 16 ? WAITS : harm, device, queue);
  return queue ? sim->enqueueFill(device, queue, &spoiled) : sim->fill(device, &spoiled, NULL);
}

static megcoreStatus_t broken_create_event(void* device, int timed, void** event) {
  static void* _Atomic latest;
  const int harm = harm_of("createEvent", device);
  if (harm == FAILS) return skipped(harm);
  return made(harm, sim->createEvent(device, timed, event), event, &latest);
}

static void broken_destroy_event(void* device, void* event) {
  if (releases("destroyEvent", device, 0)) sim->destroyEvent(device, event);
}

static megcoreStatus_t broken_record_event(void* device, void* queue, void* event) {
  const int harm = harm_of("recordEvent", device);
  awaited = NULL;
  recorder = device;
  spoil_queue(harm, device, queue);
  return skips(harm) ? skipped(harm) : sim->recordEvent(device, queue, event);
}

static megcoreStatus_t broken_enqueue_wait(void* device, void* queue, void* event) {
  const int harm = harm_of("enqueueWait", device);
  if (harm == WAITS) return sim->synchronizeEvent(recorder, event);
  if (harm == SERVES_ONE && atomic_exchange(&awaited, event) == event) return megcoreSuccess;
  return skips(harm) ? skipped(harm) : sim->enqueueWait(device, queue, event);
}

static megcoreStatus_t broken_query_event(void* device, void* event) {
  const int harm = harm_of("queryEvent", device);
  if (harm == WAITS) return sim->synchronizeEvent(device, event);
  const megcoreStatus_t status = skips(harm) ? skipped(harm) : sim->queryEvent(device, event);
  return harm == HIDES_CAPTURE && status == megcoreErrorCapture ? megcoreSuccess : status;
}

static megcoreStatus_t broken_synchronize_event(void* device, void* event) {
  const int harm = harm_of("synchronizeEvent", device);
  return skips(harm) ? skipped(harm) : sim->synchronizeEvent(device, event);
}

typedef struct {
  megcoreBackendCallback_t callback;
  void* user;
} call_t;

static void* make_call(void* argument) {
  const call_t call = *(call_t*)argument;
  free(argument);
  call.callback(call.user, megcoreSuccess);
  return NULL;
}

static void make_call_on_new_thread(void* call, megcoreStatus_t status) {
  (void)status;
  if (!start_thread(make_call, call)) abort();
}

static megcoreStatus_t broken_enqueue_callback(void* device, void* queue,
                                               megcoreBackendCallback_t callback, void* user) {
  const int harm = harm_of("enqueueCallback", device);
  called_back = queue;
  if (skips(harm)) return skipped(harm);
  if (spoil_queue(harm, device, queue) == NULL) {
    callback(user, megcoreSuccess);
    return megcoreSuccess;
  }
  if (harm == REPEATS) sim->enqueueCallback(device, queue, callback, user);
  if (harm != DETACHES) return sim->enqueueCallback(device, queue, callback, user);
  call_t* call = malloc(sizeof *call);
  if (call == NULL) return core->fail(megcoreErrorMemoryAllocation, "out of host memory");
  *call = (call_t){callback, user};
  const megcoreStatus_t status = sim->enqueueCallback(device, queue, make_call_on_new_thread, call);
  if (status != megcoreSuccess) free(call);
  return status;
}

static megcoreStatus_t broken_elapsed(void* device, void* start, void* end, int64_t* nanoseconds) {
  const int harm = harm_of("elapsed", device);
  const megcoreStatus_t status = sim->elapsed(device, start, end, nanoseconds);
  if (status == megcoreSuccess && harm == WRONG_UNIT) *nanoseconds /= 1000;
  return skips(harm) ? skipped(harm) : status;
}

static megcoreStatus_t broken_commit(void* device, megcoreNativeMemory_t pages, size_t size) {
  const int harm = harm_of("commit", device);
  if (harm == SHORT_TAIL && size % (4 << 20) == 0) size /= 2;
  if (skips(harm)) return skipped(harm);
  const megcoreStatus_t status = sim->commit(device, spoil_place(harm, pages), size);
  if (status != megcoreSuccess && harm == KEEPS_PART) sim->commit(device, pages, 64 << 20);
  return status;
}

static void broken_decommit(void* device, megcoreNativeMemory_t pages, size_t size) {
  const int harm = harm_of("decommit", device);
  if (!skips(harm)) sim->decommit(device, spoil_place(harm, pages), size);
}

static megcoreStatus_t broken_copy_2d(void* device, void* queue,
                                      const megcoreBackendCopy2D_t* copy) {
  const int harm = harm_of("copy2D", device);
  megcoreBackendCopy2D_t spoiled = {spoil_copy(harm, copy->first), spoil_count(harm, copy->height),
                                    spoil_pitch(harm, copy->dstPitch),
                                    spoil_pitch(harm, copy->srcPitch)};
  if (harm == WRITES_GAPS && copy->dstPitch == copy->srcPitch) {
    const megcoreBackendCopy2D_t wide = {
        {copy->first.dst, copy->first.src, copy->dstPitch, copy->first.kind},
        copy->height - 1,
        copy->dstPitch,
        copy->srcPitch};
    if (wide.height > 1) sim->copy2D(device, queue, &wide);
  }
  if (skips(harm)) return skipped(harm);
  return sim->copy2D(device, spoil_queue(harm, device, queue), &spoiled);
}

static megcoreStatus_t broken_copy_batch(void* device, void* queue,
                                         const megcoreBackendCopy_t* copies, size_t count) {
  const int harm = harm_of("copyBatch", device);
  if (skips(harm)) return skipped(harm);
  return sim->copyBatch(device, spoil_queue(harm, device, queue), copies, spoil_count(harm, count));
}

static megcoreStatus_t broken_copy_strided(void* device, void* queue,
                                           const megcoreBackendStrided_t* copy) {
  const int harm = harm_of("copyStrided", device);
  megcoreBackendDeepStrided_t deep = {.copy = *copy};
  megcoreBackendStrided_t* spoiled = &deep.copy;
  const size_t most = harm == RANK_9 ? 9 : harm == RANK_32 ? 32 : MEGCORE_MAX_TENSOR_RANK;
  if (spoiled->rank > most) spoiled->rank = most;
  spoiled->units = 1;
  for (size_t i = 0; i < spoiled->rank; ++i) {
    megcoreCopyAxis_t axis = megcoreBackendGetAxis(copy, i);
    axis.size = spoil_count(harm, axis.size);
    axis.dstStride = (ptrdiff_t)spoil_pitch(harm, (size_t)axis.dstStride);
    spoiled->units *= axis.size;
    deep.axes[i] = axis;
    if (spoiled->rank > MEGCORE_BACKEND_MAX_AXES) continue;
    spoiled->shape[i] = axis.size;
    spoiled->dstStrides[i] = axis.dstStride;
    spoiled->srcStrides[i] = axis.srcStride;
  }
  if (skips(harm)) return skipped(harm);
  return sim->copyStrided(device, spoil_queue(harm, device, queue), spoiled);
}

static _Atomic uint64_t* pinned_word(const megcoreBackendValue_t* value) {
  return (void*)((char*)value->word.allocation + value->word.offset);
}

static void linger(void* unused, megcoreStatus_t status) {
  (void)unused, (void)status;
  usleep(100);
}

static megcoreStatus_t broken_write_value(void* device, void* queue,
                                          const megcoreBackendValue_t* value) {
  const int harm = harm_of("writeValue", device);
  const megcoreBackendValue_t spoiled = spoil_value(harm, *value);
  if (skips(harm)) return skipped(harm);
  if (harm == TEARS && value->onHost && value->value >> 32 == (uint32_t)value->value) {
    const megcoreBackendValue_t half = spoil_value(VALUE_32, *value);
    sim->writeValue(device, queue, &half);
    sim->enqueueCallback(device, queue, linger, NULL);
  }
  if (harm == PINNED_OVERTAKES && value->onHost) {
    *pinned_word(value) = value->value;
    return megcoreSuccess;
  }
  return sim->writeValue(device, spoil_queue(harm, device, queue), &spoiled);
}

static megcoreStatus_t broken_enqueue_value_wait(void* device, void* queue,
                                                 const megcoreBackendValue_t* value) {
  const int harm = harm_of("enqueueValueWait", device);
  const megcoreBackendValue_t spoiled = spoil_value(harm, *value);
  if (harm == LOOKS_EARLY && value->onHost && value->condition <= megcoreWaitEqual &&
      *pinned_word(value) == value->value)
    return megcoreSuccess;
  return skips(harm) ? skipped(harm) : sim->enqueueValueWait(device, queue, &spoiled);
}

static megcoreStatus_t broken_enqueue_reduce(void* device, void* queue,
                                             const megcoreBackendReduce_t* reduce) {
  const int harm = harm_at_size("enqueueReduce", device, reduce->size);
  megcoreBackendReduce_t spoiled = *reduce;
  spoiled.dst = spoil_place(harm, reduce->dst);
  if (harm == SOURCE_OFFSET_32) spoiled.src = spoil_place(OFFSET_32, reduce->src);
  spoiled.size = spoil_size(harm, reduce->size);
  spoil_queue(harm, device, queue);
  return skips(harm) ? skipped(harm) : sim->enqueueReduce(device, queue, &spoiled);
}

static megcoreStatus_t broken_map(void* device, megcoreNativeMemory_t pages, size_t size,
                                  void* physical) {
  const int harm = harm_of("map", device);
  return skips(harm) ? skipped(harm) : sim->map(device, pages, size, physical);
}

static void broken_destroy_physical(void* device, void* physical, size_t size) {
  if (!skips(harm_of("destroyPhysical", device))) sim->destroyPhysical(device, physical, size);
}

static uint64_t broken_capture_of(void* device, void* queue) {
  const int harm = harm_of("captureOf", device);
  const uint64_t number = skips(harm) ? 0 : sim->captureOf(device, queue);
  return harm == GIVES_LATEST ? number != 0 : number;
}

static megcoreStatus_t broken_begin_capture(void* device, void* queue) {
  const int harm = harm_of("beginCapture", device);
  if (skips(harm)) return skipped(harm);
  atomic_compare_exchange_strong(&capturing, &(void*){NULL}, queue);
  return sim->beginCapture(device, queue);
}

static megcoreStatus_t run_at_once(void* device, void* graph, megcoreBackendRun_t run) {
  void* queue = NULL;
  megcoreStatus_t status = sim->createQueue(device, &queue);
  if (status != megcoreSuccess) return status;
  status = sim->launchGraph(device, queue, graph, run);
  sim->synchronizeQueue(device, queue);
  sim->destroyQueue(device, queue);
  return status;
}

static megcoreStatus_t broken_end_capture(void* device, void* queue, void** graph) {
  const int harm = harm_of("endCapture", device);
  atomic_compare_exchange_strong(&capturing, &(void*){queue}, NULL);
  const megcoreStatus_t status = sim->endCapture(device, queue, graph);
  if (status != megcoreSuccess) return harm == VAGUE_ERROR ? skipped(FAILS) : status;
  return harm == TOO_EARLY ? run_at_once(device, *graph, (megcoreBackendRun_t){0}) : status;
}

static megcoreStatus_t broken_launch_graph(void* device, void* queue, void* graph,
                                           megcoreBackendRun_t run) {
  const int harm = harm_of("launchGraph", device);
  if (skips(harm)) return skipped(harm);
  if (harm == VALUE_32) run.number = (uint32_t)run.number;
  queue = spoil_queue(harm, device, queue);
  return queue ? sim->launchGraph(device, queue, graph, run) : run_at_once(device, graph, run);
}

static void broken_destroy_graph(void* device, void* graph) {
  if (!skips(harm_of("destroyGraph", device))) sim->destroyGraph(device, graph);
}

static megcoreStatus_t broken_capture_callback(void* device, void* queue,
                                               megcoreBackendNode_t function, void* user) {
  const int harm = harm_of("captureCallback", device);
  if (harm == REPEATS) sim->captureCallback(device, queue, function, user);
  return skips(harm) ? skipped(harm) : sim->captureCallback(device, queue, function, user);
}

static megcoreStatus_t broken_watch_capture(void* device, void* queue, void (*gone)(void* user),
                                            void* user) {
  const int harm = harm_of("watchCapture", device);
  if (harm == TOO_EARLY) {
    gone(user);
    return megcoreSuccess;
  }
  if (harm == REPEATS) sim->watchCapture(device, queue, gone, user);
  return skips(harm) ? skipped(harm) : sim->watchCapture(device, queue, gone, user);
}

static const megcoreBackendOption_t* list_options(void) {
  static megcoreBackendOption_t options[FAULT_COUNT + 1];
  for (int index = 0; index < FAULT_COUNT; ++index) {
    options[index] = (megcoreBackendOption_t){faults[index].name, megcoreOptionSwitch, 0};
  }
  return options;
}

const megcoreBackend_t* megcorePluginEntry(const megcoreBackendServices_t* services) {
  static megcoreBackend_t table;
  core = services;
  sim = mc_sim_backend(services);
  table = *sim;
  table.name = "broken";
  table.options = list_options();
  table.open = broken_open;
  table.close = broken_close;
  table.allocate = broken_allocate;
  table.free = broken_free;
  table.copy = broken_copy;
  table.activate = activate;
  table.current = current;
  table.resolve = broken_resolve;
  table.allocateHost = broken_allocate_host;
  table.freeHost = broken_free_host;
  table.fill = broken_fill;
  table.createQueue = broken_create_queue;
  table.createQueueWithPriority = broken_create_urgent_queue;
  table.destroyQueue = broken_destroy_queue;
  table.synchronizeQueue = broken_synchronize_queue;
  table.queueMayBeIdle = broken_queue_may_be_idle;
  table.enqueueCopy = broken_enqueue_copy;
  table.createEvent = broken_create_event;
  table.destroyEvent = broken_destroy_event;
  table.recordEvent = broken_record_event;
  table.enqueueWait = broken_enqueue_wait;
  table.queryEvent = broken_query_event;
  table.synchronizeEvent = broken_synchronize_event;
  table.enqueueFill = broken_enqueue_fill;
  table.enqueueCallback = broken_enqueue_callback;
  table.elapsed = broken_elapsed;
  table.commit = broken_commit;
  table.decommit = broken_decommit;
  table.copy2D = broken_copy_2d;
  table.copyBatch = broken_copy_batch;
  table.copyStrided = broken_copy_strided;
  table.writeValue = broken_write_value;
  table.enqueueValueWait = broken_enqueue_value_wait;
  table.enqueueReduce = broken_enqueue_reduce;
  table.map = broken_map;
  table.destroyPhysical = broken_destroy_physical;
  table.captureOf = broken_capture_of;
  table.beginCapture = broken_begin_capture;
  table.endCapture = broken_end_capture;
  table.launchGraph = broken_launch_graph;
  table.destroyGraph = broken_destroy_graph;
  table.captureCallback = broken_capture_callback;
  table.watchCapture = broken_watch_capture;
  return &table;
}
