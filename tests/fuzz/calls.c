/* Sequences of calls on sim, with stale handles, wrong kinds, wild sizes, injected faults and a
 * framework's captures. Any call may be refused. None may crash, hang or break the backend's
 * contract, and at the end the device must close. */
#include <megcore_sim.h>
#include <stdio.h>

#include "megcore/device/device.h"
#include "tests/fuzz/fuzz.h"

/* So that an address with an offset is still inside its allocation. */
enum { MIN_BYTES = 16 };
enum { PLACES = 3, MAX_MADE = 512, MAX_CALLS = 200, HOST_BYTES = 4096, MAX_NAPS = 200000 };

typedef enum { HANDLE, EVENT, MEMORY, POOL, ARENA, PLAN, BUFFER, LIST, KINDS } kind;

static const uint8_t* input;
static size_t input_left;
static Dev device;

/* Destroyed objects stay in `recent`, to be used again. */
static void* recent[KINDS][PLACES];
static struct {
  kind of;
  void* object;
} made[MAX_MADE];
static size_t made_count;

/* A framework's stream, which a handle borrows, and its latest graph. */
static megcoreSimStream_t stream;
static megcoreSimGraph_t graph;
static bool is_capturing;
/* A graph may be launched only while all that it touches is there. */
static bool has_released_memory;
static _Atomic int functions_alive;

static unsigned next(void) {
  if (input_left == 0) return 0;
  --input_left;
  return *input++;
}

static size_t some_size(void) {
  const unsigned byte = next();
  if (byte >= 248) return (SIZE_MAX >> (byte - 248) / 4) - byte % 4 * 100;
  return byte < 200 ? byte : (size_t)1 << byte % 23;
}

static void* some(kind of) {
  const unsigned byte = next();
  return recent[byte >= 250 && of != MEMORY ? byte % KINDS : of][byte % PLACES];
}

static bool is_live(const void* memory) {
  for (size_t i = 0; i < made_count; ++i) {
    if (made[i].of == MEMORY && made[i].object == memory) return true;
  }
  return false;
}

/* Freed pinned memory would pass for pageable, which megcore cannot check. */
static char* some_address(void) {
  char* memory = some(MEMORY);
  return is_live(memory) && memory != NULL ? memory + next() % MIN_BYTES : NULL;
}

static bool works(megcoreStatus_t status) {
  CHECK(status != megcoreErrorInternalError);
  CHECK(status == megcoreSuccess || status == megcoreNotReady ||
        strncmp(megcoreGetLastError(), "megcore", 7) == 0);
  return status == megcoreSuccess;
}

/* A refused call leaves its output alone. */
static void keep(kind of, megcoreStatus_t status, void* const* object) {
  if (!works(status)) {
    CHECK(*object == NULL);
    return;
  }
  recent[of][next() % PLACES] = made[made_count].object = *object;
  made[made_count++].of = of;
}

static void forget(kind of, const void* object) {
  for (size_t i = 0; i < made_count; ++i) {
    if (made[i].of == of && made[i].object == object) made[i].object = NULL;
  }
}

static megcoreStatus_t destroy(kind of, void* object) {
  if (of == HANDLE) return megcoreDestroyComputingHandle(object);
  if (of == EVENT) return megcoreDestroyEvent(object);
  if (of == MEMORY) return megcoreFree(device, object);
  if (of == POOL) return megcoreDestroyPool(object);
  if (of == ARENA) return megcoreDestroyArena(object);
  if (of == PLAN) return megcoreDestroyCopyPlan(object);
  return of == BUFFER ? megcoreDestroyBuffer(object) : megcoreDestroyCommandList(object);
}

static void destroy_something(void) {
  const kind of = next() % KINDS;
  void* object = some(of);
  /* A stale address may be a buffer's by now. */
  if (of == MEMORY && !is_live(object)) return;
  has_released_memory |= of != EVENT && of != PLAN && of != LIST;
  if (works(destroy(of, object))) forget(of, object);
}

/* Random strides would nearly always overlap, so these nest, but for one. Valid until the next. */
static void set_deep_axes(megcoreStridedCopy_t* copy) {
  static megcoreCopyAxis_t axes[MEGCORE_MAX_TENSOR_RANK + 1];
  const size_t long_axes = next() % 13;
  ptrdiff_t stride = (ptrdiff_t)(copy->elementSize %= 4);
  copy->rank = next() % (COUNT_OF(axes) + 1);
  copy->axes = axes;
  for (size_t i = 0; i < copy->rank; ++i) {
    const bool is_long = copy->rank - i <= long_axes;
    axes[i] = (megcoreCopyAxis_t){1 + is_long, stride, is_long ? (ptrdiff_t)(next() % 128) : -1};
    stride *= (ptrdiff_t)axes[i].size;
  }
  megcoreCopyAxis_t* wild = &axes[next() % COUNT_OF(axes)];
  wild->size = some_size();
  wild->dstStride = (ptrdiff_t)some_size();
}

static megcoreStridedCopy_t some_layout(void) {
  megcoreStridedCopy_t copy = {.structSize = sizeof copy};
  copy.dst = some_address();
  copy.src = some_address();
  copy.kind = megcoreMemcpyDeviceToDevice;
  copy.elementSize = next() % 18;
  copy.rank = next() % 32 == 31 ? next() % (MEGCORE_MAX_COPY_RANK + 2) : next() % 4;
  for (size_t i = 0; i < copy.rank && i < MEGCORE_MAX_COPY_RANK; ++i) {
    copy.shape[i] = next() % 6;
    copy.dstStrides[i] = (ptrdiff_t)some_size();
    copy.srcStrides[i] = (ptrdiff_t)(next() ^ 128) - 128;
  }
  if (next() % 3 == 1) set_deep_axes(&copy);
  if (next() % 16 == 1) copy.structSize = offsetof(megcoreStridedCopy_t, axes);
  return copy;
}

static void create_something(void) {
  void* created = NULL;
  void* out = &created;
  Comp computing = some(HANDLE);
  const size_t size = some_size();
  const size_t room = size < MIN_BYTES ? MIN_BYTES : size;
  const unsigned flags = next() % 3;
  switch (next() % 13) {
    case 0:
      keep(HANDLE, megcoreCreateAsyncComputingHandle(out, device, flags), out);
      break;
    case 1:
      keep(HANDLE, megcoreBeginCommandList(out, device), out);
      break;
    case 2:
      keep(EVENT, megcoreRecordEvent(computing, out, flags), out);
      break;
    case 3:
      keep(MEMORY, megcoreMalloc(device, out, room), out);
      break;
    case 4:
      keep(MEMORY, megcoreMallocHost(device, out, room), out);
      break;
    case 5:
      keep(MEMORY, megcoreMallocAsync(computing, out, room), out);
      break;
    case 6:
      keep(MEMORY, megcoreMallocFromPool(computing, some(POOL), out, room), out);
      break;
    case 7:
      keep(POOL, (flags == 0 ? megcoreOpenDefaultPool : megcoreCreatePool)(out, device), out);
      break;
    case 8:
      keep(ARENA, megcoreCreateArena(out, computing, size), out);
      break;
    case 9: {
      const megcoreStridedCopy_t copy = some_layout();
      keep(PLAN, megcorePlanCopy(device, &copy, out, NULL), out);
      break;
    }
    case 10:
      keep(BUFFER, megcoreCreateBuffer(out, computing, size, flags), out);
      break;
    case 11:
      keep(BUFFER, megcoreCreateBufferView(out, some(BUFFER), flags, size), out);
      break;
    default:
      keep(LIST, megcoreEndCommandList(computing, out), out);
      if (created != NULL) forget(HANDLE, computing);
  }
}

static void copy_something(void) {
  static unsigned char host[HOST_BYTES];
  Comp computing = some(HANDLE);
  char* one = some_address();
  char* other = some_address();
  const size_t size = some_size();
  const unsigned detail = next();
  switch (next() % 11) {
    case 0:
      works(megcoreMemcpy(computing, one, other, size, detail % 4));
      break;
    case 1:
      works(megcoreMemcpy(computing, one, host, size % HOST_BYTES, detail % 4));
      break;
    case 2:
      works(megcoreMemcpy(computing, host, one, size % HOST_BYTES, detail % 4));
      break;
    case 3:
      works(megcoreFill(computing, one, "0123456789abcdefg", detail % 18, size));
      break;
    case 4: {
      const megcoreStridedCopy_t copy = some_layout();
      works(megcoreCopyStrided(computing, &copy));
      break;
    }
    case 5:
      works(megcoreCopyPlanned(computing, some(PLAN), one, other));
      break;
    case 6: {
      const megcoreCopyEntry_t entries[] = {{one, other, size}, {some_address(), other, detail}};
      works(megcoreCopyBatch(computing, entries, COUNT_OF(entries), megcoreMemcpyDefault));
      break;
    }
    case 7:
      works(megcoreReduce(computing, one, other, size, detail % 10, detail / 10 % 4));
      break;
    case 8:
      /* Too large a size must be refused before any byte is read. */
      works(megcoreUpload(computing, one, host,
                          size > MEGCORE_MAX_UPLOAD_BYTES ? size : size % HOST_BYTES));
      break;
    case 9: {
      unsigned char pattern[MEGCORE_MAX_PATTERN_BYTES];
      const size_t pattern_size = detail % (sizeof pattern + 2);
      for (size_t i = 0; i < sizeof pattern; ++i) pattern[i] = (unsigned char)i;
      works(megcoreFill(computing, one, pattern, pattern_size, size * pattern_size));
      break;
    }
    default:
      works(megcoreWriteValue(computing, one, size));
  }
}

static megcoreStatus_t return_status(void* status, megcoreStatus_t so_far) {
  (void)so_far;
  return (megcoreStatus_t)(uintptr_t)status;
}

static void order_something(void) {
  Comp computing = some(HANDLE);
  const unsigned detail = next();
  void* address = NULL;
  switch (next() % 8) {
    case 0:
      works(megcoreWaitEvent(computing, some(EVENT)));
      break;
    case 1:
      works(megcoreSynchronizeEvent(some(EVENT), (int)(detail % 3) - 2));
      break;
    case 2:
      works(megcoreSynchronize(computing));
      break;
    case 3:
      address = (void*)(uintptr_t)(detail < 200 ? megcoreSuccess : megcoreErrorBackend);
      works(megcoreDispatch(computing, return_status, address));
      break;
    case 4:
      if (works(megcoreUseBuffer(computing, some(BUFFER), 2 + detail % 3, &address))) {
        works(megcoreMemset(computing, address, 1, 1));
      }
      break;
    case 5:
      works(megcoreUseBuffer(computing, some(BUFFER), megcoreAccessRead, NULL));
      break;
    case 6:
      works(megcoreRunCommandList(computing, some(LIST)));
      break;
    default:
      has_released_memory = true;
      works(megcoreGetWorkspace(some(ARENA), &address, some_size()));
  }
}

/* A free in stream order must come after every use, so the handle first waits for all others. */
static void free_in_order(void) {
  Comp computing = some(HANDLE);
  void* memory = some(MEMORY);
  bool is_ordered = is_live(memory);
  for (size_t i = 0; i < made_count && is_ordered; ++i) {
    megcoreComputingInfo_t info = {.structSize = sizeof info};
    megcoreEvent_t event = NULL;
    if (made[i].of != HANDLE || made[i].object == NULL) continue;
    OK(megcoreGetComputingInfo(made[i].object, &info));
    if (info.kind == megcoreComputingRecorder) continue;
    is_ordered = works(megcoreRecordEvent(made[i].object, &event, 0)) &&
                 works(megcoreWaitEvent(computing, event));
    OK(megcoreDestroyEvent(event));
  }
  has_released_memory |= is_ordered;
  if (is_ordered && works(megcoreFreeAsync(computing, memory))) forget(MEMORY, memory);
}

static void manage_something(void) {
  static const char* const rules[] = {"", "any:3", "any:2,async", "any:9,lose"};
  const size_t size = some_size();
  switch (next() % 7) {
    case 0:
      works(megcoreTrimMemory(device, size));
      break;
    case 1:
      works(megcoreSetMemoryLimit(device, size));
      break;
    case 2:
      works(megcoreSetPoolLimit(some(POOL), size));
      break;
    case 3:
      has_released_memory = true;
      works(megcoreSleepPool(some(POOL), size % 3));
      break;
    case 4:
      works(megcoreWakePool(some(POOL)));
      break;
    case 5:
      OK(megcoreSetFaults(rules[size % COUNT_OF(rules)]));
      break;
    default:
      free_in_order();
  }
}

static void begin_or_end_capture(void) {
  if (is_capturing) {
    /* It fails if a handle has not joined back. */
    const megcoreStatus_t status = megcoreSimEndCapture(device, stream, &graph);
    CHECK(status == megcoreSuccess || status == megcoreErrorCapture);
    is_capturing = false;
    return;
  }
  OK(megcoreSimDestroyGraph(device, graph));
  graph = NULL;
  has_released_memory = false;
  is_capturing = works(megcoreSimBeginCapture(device, stream, next() % 3));
}

/* It waits, so that no later free has to be ordered after it. */
static void launch_graph(void) {
  if (graph == NULL || has_released_memory) return;
  if (works(megcoreSimLaunchGraph(device, stream, graph)))
    works(megcoreSimSynchronizeStream(device, stream));
}

static void use_temporary(Comp computing) {
  void* block = NULL;
  const size_t size = some_size();
  if (!works(megcoreMallocAsync(computing, &block, size))) return;
  works(megcoreMemset(computing, block, 1, size));
  if (!works(megcoreFreeAsync(computing, block))) OK(megcoreFree(device, block));
}

static void order_two(Comp first, Comp second) {
  megcoreEvent_t event = NULL;
  if (works(megcoreRecordEvent(first, &event, 0))) works(megcoreWaitEvent(second, event));
  OK(megcoreDestroyEvent(event));
}

static void check_alive(void* user) {
  (void)user;
  CHECK(functions_alive > 0);
}

static void count_destroyed(void* user) {
  (void)user;
  CHECK(functions_alive-- > 0);
}

static void graph_something(void) {
  Comp computing = some(HANDLE);
  megcoreCommandListInfo_t info = {.structSize = sizeof info};
  switch (next() % 8) {
    case 0:
      begin_or_end_capture();
      break;
    case 1:
      launch_graph();
      break;
    case 2:
      use_temporary(computing);
      break;
    case 3:
      order_two(computing, some(HANDLE));
      break;
    case 4:
      works(megcoreSetGraphPool(computing, some(POOL)));
      break;
    case 5:
      ++functions_alive;
      functions_alive -=
          !works(megcoreDispatchRepeatable(computing, check_alive, NULL, count_destroyed));
      break;
    case 6:
      works(megcoreMakeGraph(some(LIST)));
      break;
    default:
      if (works(megcoreGetCommandListInfo(some(LIST), &info))) CHECK(info.graphs <= info.launches);
  }
}

/* An ordinary handle, one on the framework's stream, and perhaps a recorder. */
static void create_first_objects(void) {
  OK(megcoreSimCreateStream(device, &stream));
  const megcoreNativeQueue_t native = {.stream = stream};
  Comp* handles = (Comp*)recent[HANDLE];
  OK(megcoreCreateComputingHandle(&handles[0], device, 0));
  OK(megcoreCreateComputingHandleWithNativeQueue(&handles[1], device, 0, &native));
  OK(next() % 2 ? megcoreBeginCommandList(&handles[2], device)
                : megcoreCreateComputingHandle(&handles[2], device, 0));
  for (size_t i = 0; i < PLACES; ++i) {
    OK(megcoreMalloc(device, &recent[MEMORY][i], HOST_BYTES));
    made[made_count].of = HANDLE;
    made[made_count++].object = recent[HANDLE][i];
    made[made_count].of = MEMORY;
    made[made_count++].object = recent[MEMORY][i];
  }
}

static bool any_device_is_open(void) {
  const mc_device* each = mc_devices();
  while (each != NULL && each->references == 0) each = each->next;
  return each != NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const limits[] = {
      "any_rank,spinning_waits,slow_pageable",
      "opaque,pinned_only,copy_granularity=4,event_budget=2",
      "pages=off,queued_alignment=64,strided_kernel=off,watch_captures=off",
      "fill=off,queued_fill=off,host_functions=off,timing=off"};
  static void (*const actions[])(void) = {
      create_something, create_something, copy_something,    copy_something,  order_something,
      order_something,  manage_something, destroy_something, graph_something, graph_something};
  silence_errors();
  input = data;
  input_left = size;
  memset(recent, 0, sizeof recent);
  const unsigned choice = next();
  char spec[128];
  snprintf(spec, sizeof spec, "sim,memory=16M,seed=%u,%s", choice, limits[choice % 4]);
  OK(megcoreOpenDevice(&device, spec));
  create_first_objects();
  for (int i = 0; i < MAX_CALLS && input_left > 0; ++i) actions[next() % COUNT_OF(actions)]();
  OK(megcoreSetFaults(NULL));
  if (is_capturing) begin_or_end_capture();
  OK(megcoreSimDestroyGraph(device, graph));
  graph = NULL;
  for (; made_count > 0; --made_count) {
    void* object = made[made_count - 1].object;
    if (object != NULL) OK(destroy(made[made_count - 1].of, object));
  }
  OK(megcoreDestroyDeviceHandle(device));
  for (int naps = 0; any_device_is_open() || functions_alive > 0; ++naps) {
    CHECK(naps < MAX_NAPS);
    nap();
  }
  check_no_violations();
  return 0;
}
