/* The table, opening and closing, and the record of violations. */
#include "devices/sim/backend.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "devices/sim/device.h"
#include "hal/host/alloc.h"
#include "hal/host/follow.h"

_Static_assert(MEGCORE_SIM_POISON == MC_ENGINE_POISON, "users are told the engine's poison");

const megcoreBackendServices_t* mc_sim_services;
static _Atomic uint64_t violations;
static _Atomic unsigned turns;

/* The open devices share an engine, so that peers can reach each other's memory. It goes with the
 * last of them. Only open and close, which never overlap, write this. */
static struct {
  mc_engine* engine;
  pid_t process;
  _Atomic(sim_device*) devices[SIM_DEVICES];
} shared;

static void record_violation(int ordinal, const char* message) {
  violations += 1;
  mc_sim_services->log(megcoreLogError, "sim:%d: contract violation: %s", ordinal, message);
}

static void on_fault(void* user, int ordinal, const char* message) {
  (void)user;
  record_violation(ordinal, message);
}

megcoreStatus_t mc_sim_violation(const sim_device* device, const char* format, ...) {
  char message[256];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  record_violation(device->ordinal, message);
  mc_sim_services->fail(megcoreErrorInternalError, "contract violation: %s", message);
  return megcoreErrorInternalError;
}

megcoreStatus_t mc_sim_admit(sim_device* device, const char* slot, uint32_t group) {
  device->counters[megcoreSimCalls] += 1;
  if ((device->settings.limits.missingGroups & group) != 0) {
    return mc_sim_violation(device, "%s was called, but the device lacks its group", slot);
  }
  if (mc_engine_in_callback(device->engine)) {
    return mc_sim_violation(device, "%s was called from a callback", slot);
  }
  return megcoreSuccess;
}

megcoreStatus_t mc_sim_no_host_memory(void) {
  return mc_sim_services->fail(megcoreErrorMemoryAllocation, "out of host memory");
}

/* For count, open and close, which must take turns. */
static void begin_turn(int ordinal) {
  if (turns++ != 0) record_violation(ordinal, "count, open and close overlap");
}

static megcoreStatus_t count_devices(int* count) {
  begin_turn(0);
  *count = SIM_DEVICES;
  turns -= 1;
  return megcoreSuccess;
}

static bool start_engine(void) {
  if (shared.process != getpid()) {
    /* A parent's engine has no threads here, and may be locked. */
    shared.process = getpid();
    shared.engine = NULL;
    for (int i = 0; i < SIM_DEVICES; ++i) shared.devices[i] = NULL;
  }
  if (shared.engine == NULL) {
    shared.engine = mc_engine_create(&(mc_engine_config){
        .devices = SIM_DEVICES, .on_fault = on_fault, .records_need_joining = true});
  }
  return shared.engine != NULL;
}

static megcoreStatus_t make_device(int ordinal, const uint64_t* options, void** opened,
                                   megcoreBackendLimits_t* limits) {
  const sim_device stranger = {.ordinal = ordinal};
  if (ordinal < 0 || ordinal >= SIM_DEVICES) return mc_sim_violation(&stranger, "no such ordinal");
  sim_settings settings;
  const megcoreStatus_t status = mc_sim_read_options(options, &settings);
  if (status != megcoreSuccess) return status;
  sim_device* device = mc_alloc(sizeof *device);
  if (device == NULL || !start_engine()) {
    mc_free(device);
    return mc_sim_no_host_memory();
  }
  if (shared.devices[ordinal] != NULL) {
    mc_free(device);
    return mc_sim_violation(&stranger, "the device was opened twice");
  }
  device->engine = shared.engine;
  device->process = shared.process;
  device->ordinal = ordinal;
  device->settings = settings;
  pthread_mutex_init(&device->registrations_lock, NULL);
  pthread_mutex_init(&device->objects_lock, NULL);
  device->activity_at_open = mc_engine_get_activity(device->engine, ordinal);
  mc_engine_configure(device->engine, ordinal, settings.capacity, settings.seed);
  shared.devices[ordinal] = device;
  *limits = settings.limits;
  *opened = device;
  return megcoreSuccess;
}

static megcoreStatus_t open_device(int ordinal, const uint64_t* options, void** opened,
                                   megcoreBackendLimits_t* limits) {
  begin_turn(ordinal);
  const megcoreStatus_t status = make_device(ordinal, options, opened, limits);
  turns -= 1;
  return status;
}

static void check_for_leaks(sim_device* device) {
  const uint64_t queues = device->counters[megcoreSimQueues];
  const uint64_t events = device->counters[megcoreSimEvents];
  const mc_engine_usage usage = mc_engine_get_usage(device->engine, device->ordinal);
  if (device->physical_count != 0 || device->registrations != NULL) {
    mc_sim_violation(device, "closed with physical memory or a registration");
  }
  if (device->counters[megcoreSimGraphs] != 0) mc_sim_violation(device, "closed with a graph");
  if (queues == 0 && events == 0 && usage.blocks == 0) return;
  mc_sim_violation(device, "closed with %zu allocations, %" PRIu64 " queues and %" PRIu64 " events",
                   usage.blocks, queues, events);
  mc_engine_free_all(device->engine, device->ordinal);
  const uint64_t left = mc_engine_get_usage(device->engine, device->ordinal).used;
  mc_engine_charge(device->engine, device->ordinal, -(int64_t)left);
}

static void close_device(void* opened) {
  sim_device* device = opened;
  if (device->process != getpid()) return;
  begin_turn(device->ordinal);
  const bool admitted = mc_sim_admit(device, "close", 0) == megcoreSuccess;
  mc_sim_close_streams(device);
  mc_sim_close_graphs(device);
  check_for_leaks(device);
  shared.devices[device->ordinal] = NULL;
  bool last = true;
  for (int i = 0; i < SIM_DEVICES; ++i) {
    sim_device* other = shared.devices[i];
    if (other == NULL) continue;
    other->peers &= ~(1U << device->ordinal);
    last = false;
  }
  mc_free(device);
  /* From a callback, the engine would wait for this very thread. */
  if (last && admitted) {
    mc_engine_destroy(shared.engine);
    shared.engine = NULL;
  }
  turns -= 1;
}

static int lacks(void* opened, size_t slot) {
  const sim_device* device = opened;
  if (slot == offsetof(megcoreBackend_t, captureOf)) return !device->settings.has_graphs;
  if (slot == offsetof(megcoreBackend_t, queueMayBeIdle))
    return !device->settings.has_spinning_waits;
  return slot == offsetof(megcoreBackend_t, createQueueWithPriority) &&
         !device->settings.has_priorities;
}

static megcoreStatus_t describe(void* opened, megcoreBackendProperties_t* properties) {
  sim_device* device = opened;
  const megcoreStatus_t status = mc_sim_admit(device, "describe", 0);
  if (status != megcoreSuccess) return status;
  const mc_engine_usage usage = mc_engine_get_usage(device->engine, device->ordinal);
  (void)snprintf(properties->name, sizeof properties->name, "Simulated accelerator");
  properties->cacheBytes = device->settings.cache_size;
  properties->totalBytes = usage.capacity;
  properties->freeBytes = usage.capacity - usage.used;
  return megcoreSuccess;
}

static megcoreStatus_t enable_peer(void* opened, void* opened_peer) {
  sim_device* device = opened;
  const sim_device* peer = opened_peer;
  const megcoreStatus_t status = mc_sim_admit(device, "enablePeer", megcoreGroupPeers);
  if (status != megcoreSuccess) return status;
  int ordinal = 0;
  while (ordinal < SIM_DEVICES && shared.devices[ordinal] != peer) ++ordinal;
  if (peer == NULL || peer == device || ordinal == SIM_DEVICES) {
    return mc_sim_violation(device, "enablePeer was not given another open sim device");
  }
  /* A copy could not suit both kinds of address. */
  const uint32_t addressing = megcoreLimitOpaque | megcoreLimitHostMemory;
  if ((peer->settings.limits.missingGroups & megcoreGroupPeers) != 0 ||
      ((peer->settings.limits.flags ^ device->settings.limits.flags) & addressing) != 0) {
    return mc_sim_services->fail(megcoreErrorUnsupported, "sim:%d is not linked to sim:%d",
                                 device->ordinal, ordinal);
  }
  device->peers |= 1U << ordinal;
  return megcoreSuccess;
}

static megcoreStatus_t get_counter(void* opened, megcoreSimCounter_t counter, uint64_t* value) {
  sim_device* device = opened;
  if ((unsigned)counter >= SIM_COUNTERS) return megcoreErrorInvalidArgument;
  if (counter == megcoreSimSubmissions || counter == megcoreSimGraphLaunches) {
    const mc_engine_activity now = mc_engine_get_activity(device->engine, device->ordinal);
    *value = counter == megcoreSimSubmissions
                 ? now.submissions - device->activity_at_open.submissions
                 : now.launches - device->activity_at_open.launches;
  } else {
    *value = device->counters[counter];
  }
  return megcoreSuccess;
}

static uint64_t get_violation_count(void) {
  return violations;
}

static const void* find_extension(const char* name) {
  static const megcoreSimTable_t control = {
      .structSize = sizeof control,
      .pause = mc_sim_pause,
      .injectFailure = mc_sim_inject_failure,
      .getCounter = get_counter,
      .getViolationCount = get_violation_count,
  };
  static const mc_follow_table follower = {mc_sim_follow};
  if (strcmp(name, MC_FOLLOW_EXTENSION) == 0) return &follower;
  if (strcmp(name, "framework") == 0) return &mc_sim_framework;
  return strcmp(name, "control") == 0 ? &control : NULL;
}

static megcoreBackend_t table = {
    .structSize = sizeof table,
    .abi = MEGCORE_BACKEND_ABI,
    .flags = megcoreBackendSurvivesFork,
    .name = "sim",
    .options = mc_sim_options,
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .describe = describe,
    .extension = find_extension,
    .enablePeer = enable_peer,
    .lacks = lacks,
    .changeOption = mc_sim_change_option,
};

const megcoreBackend_t* mc_sim_backend(const megcoreBackendServices_t* services) {
  mc_sim_services = services;
  mc_sim_add_memory_slots(&table);
  mc_sim_add_page_slots(&table);
  mc_sim_add_copy_slots(&table);
  mc_sim_add_special_memory_slots(&table);
  mc_sim_add_queue_slots(&table);
  mc_sim_add_stream_operation_slots(&table);
  mc_sim_add_strided_slots(&table);
  mc_sim_add_graph_slots(&table);
  return &table;
}
