#include "devices/atlas/backend.h"

#include <megcore_atlas_table.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/atlas/slots.h"

enum { OPTION_REPORT_THREADS, OPTION_P2P, OPTION_CHIP_ARITHMETIC };

static const megcoreBackendOption_t options[] = {
    [OPTION_REPORT_THREADS] = {"report_threads", megcoreOptionSwitch, 0},
    [OPTION_P2P] = {"p2p", megcoreOptionSwitch, 0},
    [OPTION_CHIP_ARITHMETIC] = {"chip_arithmetic", megcoreOptionSwitch, 0},
    {NULL, megcoreOptionNumber, 0}};

/* What ACL documents for each chip but has no query for. */
typedef struct {
  const char* prefix; /* of the SoC name */
  size_t events;
  size_t tail_padding;
  bool needs_peer_memory; /* peers reach only memory of a P2P policy */
} chip;

static const chip chips[] = {{"Ascend950", 65536, 0, false},
                             {"Ascend910", 65535, 32, false},
                             {"Ascend310B", 65536, 32, false},
                             /* The 310P, whose limits are the tightest, and any unknown chip. */
                             {"", 1023, 32, true}};

static mc_atlas_device devices[MC_ATLAS_MAX_DEVICES];

static const chip* find_chip(void) {
  const char* name = mc_atlas_soc_name();
  const chip* found = chips;
  while (!mc_atlas_is_of(name, found->prefix)) ++found;
  return found;
}

static megcoreStatus_t count_devices(int* count) {
  const megcoreStatus_t status = mc_acl_start();
  if (status != megcoreSuccess) return status;
  uint32_t found = 0;
  aclError code = mc_acl.aclrtGetDeviceCount(&found);
  if (code == ACL_SUCCESS && found == 0) code = ACL_ERROR_RT_NO_DEVICE;
  if (code != ACL_SUCCESS) return mc_acl_fail_to_start("aclrtGetDeviceCount", code);
  *count = found < MC_ATLAS_MAX_DEVICES ? (int)found : MC_ATLAS_MAX_DEVICES;
  return megcoreSuccess;
}

static void probe(mc_atlas_device* device, megcoreBackendLimits_t* limits) {
  const chip* facts = find_chip();
  limits->flags = megcoreLimitConcurrent | megcoreLimitNoHostWords | megcoreLimitWholeCommits;
  limits->alignment = MC_ATLAS_ALIGNMENT;
  /* Manuals up to 9.0 require this in every direction, and the runtime does not check. */
  limits->queuedAlignment = MC_ATLAS_ALIGNMENT;
  limits->tailPadding = device->tail_padding = facts->tail_padding;
  limits->eventBudget = facts->events;

  int mode = ACL_HOST;
  device->shares_host_chip = MC_ACL_TRY(aclrtGetRunMode, &mode) && mode == ACL_DEVICE;
  device->reaches_peers = mc_acl.aclrtDeviceCanAccessPeer != NULL &&
                          mc_acl.aclrtDeviceEnablePeerAccess != NULL &&
                          (device->peer_memory || !facts->needs_peer_memory);
  if (!device->reaches_peers) limits->missingGroups |= megcoreGroupPeers;

  mc_atlas_probe_queues(device, mc_atlas_soc_name());
  mc_atlas_probe_events(device, limits);
  mc_atlas_probe_fills(limits);
  mc_atlas_probe_stream_operations(device, mc_atlas_soc_name(), limits);
  mc_atlas_probe_pieces(device, mc_atlas_soc_name(), limits);
  mc_atlas_probe_pages(device, limits);
  mc_atlas_probe_sharing(device, limits);
  mc_atlas_probe_special_memory(device, mc_atlas_soc_name(), limits);
  mc_atlas_probe_modules(limits);
  mc_atlas_probe_memory(device);
  mc_atlas_probe_registration(device, mc_atlas_soc_name(), limits);
}

static megcoreStatus_t open_device(int ordinal, const uint64_t* values, void** opened,
                                   megcoreBackendLimits_t* limits) {
  mc_atlas_device* device = &devices[ordinal];
  device->ordinal = ordinal;
  device->report_threads = values[OPTION_REPORT_THREADS] != 0;
  device->peer_memory = values[OPTION_P2P] != 0;
  device->chip_arithmetic = values[OPTION_CHIP_ARITHMETIC] != 0;
  const megcoreStatus_t status = mc_atlas_retain_context(device);
  if (status != megcoreSuccess) return status;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) {
    mc_atlas_probe_captures(device);
    mc_atlas_allow_blocking(device, &scope);
    probe(device, limits);
    mc_atlas_prepare_exit();
    *opened = device;
  }
  return mc_atlas_unbind(&scope);
}

/* The device stays set. Dropping the last reference would destroy the default context under every
 * thread that has it current, the program's own included. */
static void close_device(void* device) {
  mc_atlas_drop_retired_events(device);
  mc_atlas_drop_unwatched_nodes(device);
}

static int lacks(void* opened, size_t slot) {
  const mc_atlas_device* device = opened;
  if (slot == offsetof(megcoreBackend_t, loadModule)) return !mc_atlas_has_modules();
  if (slot == offsetof(megcoreBackend_t, captureOf)) return !device->has_graphs;
  return slot == offsetof(megcoreBackend_t, createQueueWithPriority) && !device->has_priorities;
}

/* The number that the device has without ASCEND_RT_VISIBLE_DEVICES. */
static long unfiltered_ordinal(int ordinal) {
  const char* entry = getenv("ASCEND_RT_VISIBLE_DEVICES");
  for (int i = 0; i < ordinal && entry != NULL; ++i) {
    entry = strchr(entry, ',');
    if (entry != NULL) ++entry;
  }
  if (entry == NULL) return ordinal;
  char* end = NULL;
  const long number = strtol(entry, &end, 10);
  return end != entry ? number : ordinal;
}

static size_t attribute(const mc_atlas_device* device, int which) {
  int64_t value = 0;
  const bool known = MC_ACL_TRY(aclrtGetDeviceInfo, (uint32_t)device->ordinal, which, &value);
  return known && value > 0 ? (size_t)value : 0;
}

/* Where the runtime does not say: the bytes that it takes to evict each chip's L2 cache. */
static size_t known_cache_size(void) {
  static const struct {
    const char* soc;
    size_t mebibytes;
  } sizes[] = {{"Ascend910B1", 192}, {"Ascend910B2", 192},   {"Ascend910B2C", 192},
               {"Ascend910B3", 200}, {"Ascend910B4-1", 200}, {"Ascend910B4", 100}};
  const char* name = mc_atlas_soc_name();
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; ++i) {
    if (strcmp(name, sizes[i].soc) == 0) return sizes[i].mebibytes << 20;
  }
  return 0;
}

static megcoreStatus_t describe(void* opened, megcoreBackendProperties_t* properties) {
  const mc_atlas_device* device = opened;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status != megcoreSuccess) return scope.status;
  snprintf(properties->name, sizeof properties->name, "%s (NPU %ld)", mc_atlas_soc_name(),
           unfiltered_ordinal(device->ordinal));
  snprintf(properties->architecture, sizeof properties->architecture, "%s", mc_atlas_soc_name());
  properties->cores = attribute(device, ACL_DEV_ATTR_AICORE_CORE_NUM);
  properties->cacheBytes = attribute(device, ACL_DEV_ATTR_L2_CACHE_SIZE);
  if (properties->cacheBytes == 0) properties->cacheBytes = known_cache_size();
  /* Chips with no HBM answer for their DDR. */
  scope.status =
      MC_ACL(aclrtGetMemInfo, ACL_HBM_MEM, &properties->freeBytes, &properties->totalBytes);
  return mc_atlas_unbind(&scope);
}

static megcoreStatus_t activate(void* device) {
  return mc_atlas_bind(device, NULL).status;
}

static int current(void) {
  const int ordinal = mc_atlas_current_ordinal();
  return ordinal < 0 ? 0 : ordinal;
}

static const void* extension(const char* name) {
  static const megcoreAtlasTable_t runtime = {sizeof runtime, mc_acl_assume_initialized,
                                              mc_acl_error_name, mc_atlas_get_variable};
  return strcmp(name, "runtime") == 0 ? &runtime : NULL;
}

const megcoreBackend_t* mc_atlas_backend(const megcoreBackendServices_t* services) {
  static megcoreBackend_t table = {.structSize = sizeof table,
                                   .abi = MEGCORE_BACKEND_ABI,
                                   .name = "atlas",
                                   .platform = megcorePlatformAtlas,
                                   .options = options,
                                   .count = count_devices,
                                   .open = open_device,
                                   .close = close_device,
                                   .describe = describe,
                                   .lacks = lacks,
                                   .activate = activate,
                                   .current = current,
                                   .extension = extension};
  mc_atlas_services = services;
  mc_atlas_add_memory_slots(&table);
  mc_atlas_add_copy_slots(&table);
  mc_atlas_add_piece_slots(&table);
  mc_atlas_add_fill_slots(&table);
  mc_atlas_add_stream_operation_slots(&table);
  mc_atlas_add_reduction_slots(&table);
  mc_atlas_add_page_slots(&table);
  mc_atlas_add_mapping_slots(&table);
  mc_atlas_add_special_memory_slots(&table);
  mc_atlas_add_registration_slots(&table);
  mc_atlas_add_peer_slots(&table);
  mc_atlas_add_queue_slots(&table);
  mc_atlas_add_event_slots(&table);
  mc_atlas_add_callback_slots(&table);
  mc_atlas_add_module_slots(&table);
  mc_atlas_add_capture_slots(&table);
  mc_atlas_add_graph_slots(&table);
  mc_atlas_add_node_slots(&table);
  return &table;
}
