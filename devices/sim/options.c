/* The spec's options, and the limits that they make. */
#include <inttypes.h>

#include "devices/sim/device.h"

enum {
  MEMORY,
  SEED,
  MAX_QUEUES,
  CACHE_SIZE,
  ALIGNMENT,
  TAIL_PADDING,
  MAX_ALLOCATION,
  MAX_COPY,
  COPY_GRANULARITY,
  QUEUED_ALIGNMENT,
  EVENT_BUDGET,
  PAGE_BYTES,
  FILL_PATTERNS,
  OPAQUE,
  HOST_MEMORY,
  CONCURRENT,
  PINNED_ONLY,
  DEVICE_COPY,
  BLOCKING_UPLOAD,
  BLOCKING_DOWNLOAD,
  BLOCKING_DEVICE_COPY,
  BLOCKING_FREE,
  PINNED,
  FILL,
  QUEUES,
  QUEUED_FILL,
  HOST_FUNCTIONS,
  TIMING,
  VALUES,
  REDUCE,
  CACHE_HINTS,
  PEERS,
  PAGES,
  COPY_2D,
  BATCH,
  STRIDED_KERNEL,
  MAX_WIDTH,
  MAX_HEIGHT,
  MAX_PITCH,
  MAX_BATCH,
  MISSING_2D_WAYS,
  MISSING_BATCH_WAYS,
  REFUSE_PIECES,
  SHARING,
  PRIORITIES,
  MODULES,
  NATIVE_QUEUES,
  GRAPHS,
  WATCH_CAPTURES,
  SLOW_PAGEABLE,
  ANY_RANK,
  PEER_WAITS,
  SPINNING_WAITS,
  OPTION_COUNT
};

enum {
  ALL_PATTERNS = 1 | 2 | 4 | 8 | 16,
  ALL_WAYS = 2 * megcoreWayQueuedDeviceCopy - 1,
  LONGEST_PATTERN = 16,
  MOST_GRANULARITY = 4096,
  LEAST_PAGE = 4096,
  MOST_ALIGNMENT = 1 << 30,
};

/* Most of these set the limit or the group of the same name, and a limit of 0 is none. The
 * others:
 * - fill_patterns is a sum of pattern sizes, and missing_*_ways of bits such as
 *   megcoreWayUpload.
 * - cache_size is only reported, and so sets what megcoreEvictCache fills.
 * - refuse_pieces keeps the 2D, batch and kernel slots, which answer megcoreErrorUnsupported.
 * - spinning_waits imitates a runtime whose wait for a stream spins.
 * - watch_captures=off imitates one that cannot tell when a program's graph is gone. */
const megcoreBackendOption_t mc_sim_options[OPTION_COUNT + 1] = {
    [MEMORY] = {"memory", megcoreOptionSize, UINT64_C(32) << 30},
    [SEED] = {"seed", megcoreOptionNumber, 0},
    [MAX_QUEUES] = {"max_queues", megcoreOptionNumber, 0},
    [CACHE_SIZE] = {"cache_size", megcoreOptionSize, 1 << 20},
    [ALIGNMENT] = {"alignment", megcoreOptionSize, 256},
    [TAIL_PADDING] = {"tail_padding", megcoreOptionSize, 0},
    [MAX_ALLOCATION] = {"max_allocation", megcoreOptionSize, 0},
    [MAX_COPY] = {"max_copy", megcoreOptionSize, 0},
    [COPY_GRANULARITY] = {"copy_granularity", megcoreOptionSize, 0},
    [QUEUED_ALIGNMENT] = {"queued_alignment", megcoreOptionSize, 0},
    [EVENT_BUDGET] = {"event_budget", megcoreOptionNumber, 0},
    [PAGE_BYTES] = {"page_size", megcoreOptionSize, 2 << 20},
    [FILL_PATTERNS] = {"fill_patterns", megcoreOptionNumber, ALL_PATTERNS},
    [OPAQUE] = {"opaque", megcoreOptionSwitch, 0},
    [HOST_MEMORY] = {"host_memory", megcoreOptionSwitch, 0},
    [CONCURRENT] = {"concurrent", megcoreOptionSwitch, 1},
    [PINNED_ONLY] = {"pinned_only", megcoreOptionSwitch, 0},
    [DEVICE_COPY] = {"device_copy", megcoreOptionSwitch, 1},
    [BLOCKING_UPLOAD] = {"blocking_upload", megcoreOptionSwitch, 0},
    [BLOCKING_DOWNLOAD] = {"blocking_download", megcoreOptionSwitch, 0},
    [BLOCKING_DEVICE_COPY] = {"blocking_device_copy", megcoreOptionSwitch, 0},
    [BLOCKING_FREE] = {"blocking_free", megcoreOptionSwitch, 0},
    [PINNED] = {"pinned", megcoreOptionSwitch, 1},
    [FILL] = {"fill", megcoreOptionSwitch, 1},
    [QUEUES] = {"queues", megcoreOptionSwitch, 1},
    [QUEUED_FILL] = {"queued_fill", megcoreOptionSwitch, 1},
    [HOST_FUNCTIONS] = {"host_functions", megcoreOptionSwitch, 1},
    [TIMING] = {"timing", megcoreOptionSwitch, 1},
    [VALUES] = {"values", megcoreOptionSwitch, 1},
    [REDUCE] = {"reduce", megcoreOptionSwitch, 1},
    [CACHE_HINTS] = {"cache_hints", megcoreOptionSwitch, 1},
    [PEERS] = {"peers", megcoreOptionSwitch, 1},
    [PAGES] = {"pages", megcoreOptionSwitch, 1},
    [COPY_2D] = {"copy_2d", megcoreOptionSwitch, 1},
    [BATCH] = {"batch", megcoreOptionSwitch, 1},
    [STRIDED_KERNEL] = {"strided_kernel", megcoreOptionSwitch, 1},
    [MAX_WIDTH] = {"max_width", megcoreOptionSize, 0},
    [MAX_HEIGHT] = {"max_height", megcoreOptionNumber, 0},
    [MAX_PITCH] = {"max_pitch", megcoreOptionSize, 0},
    [MAX_BATCH] = {"max_batch", megcoreOptionNumber, 0},
    [MISSING_2D_WAYS] = {"missing_2d_ways", megcoreOptionNumber, 0},
    [MISSING_BATCH_WAYS] = {"missing_batch_ways", megcoreOptionNumber, 0},
    [REFUSE_PIECES] = {"refuse_pieces", megcoreOptionSwitch, 0},
    [SHARING] = {"sharing", megcoreOptionSwitch, 1},
    [PRIORITIES] = {"priorities", megcoreOptionSwitch, 1},
    [MODULES] = {"modules", megcoreOptionSwitch, 1},
    [NATIVE_QUEUES] = {"native_queues", megcoreOptionSwitch, 1},
    [GRAPHS] = {"graphs", megcoreOptionSwitch, 1},
    [WATCH_CAPTURES] = {"watch_captures", megcoreOptionSwitch, 1},
    [SLOW_PAGEABLE] = {"slow_pageable", megcoreOptionSwitch, 0},
    [ANY_RANK] = {"any_rank", megcoreOptionSwitch, 0},
    [PEER_WAITS] = {"peer_waits", megcoreOptionSwitch, 0},
    [SPINNING_WAITS] = {"spinning_waits", megcoreOptionSwitch, 0},
};

static const char* const code_formats[] = {"host", NULL};

static uint32_t bit_if(bool condition, uint32_t bit) {
  return condition ? bit : 0;
}

static uint32_t limit_flags(const uint64_t* options) {
  return bit_if(options[OPAQUE], megcoreLimitOpaque) |
         bit_if(options[HOST_MEMORY], megcoreLimitHostMemory) |
         bit_if(options[CONCURRENT], megcoreLimitConcurrent) |
         bit_if(options[PINNED_ONLY], megcoreLimitPinnedOnly) |
         bit_if(!options[DEVICE_COPY], megcoreLimitNoDeviceCopy) |
         bit_if(options[BLOCKING_UPLOAD], megcoreLimitBlockingUpload) |
         bit_if(options[BLOCKING_DOWNLOAD], megcoreLimitBlockingDownload) |
         bit_if(options[BLOCKING_DEVICE_COPY], megcoreLimitBlockingDeviceCopy) |
         bit_if(options[BLOCKING_FREE], megcoreLimitBlockingFree) |
         bit_if(options[SLOW_PAGEABLE], megcoreLimitSlowPageable) |
         bit_if(options[ANY_RANK], megcoreLimitAnyRank) |
         bit_if(options[PEER_WAITS], megcoreLimitPeerWaits);
}

static uint32_t missing_groups(const uint64_t* options) {
  const bool queues = options[QUEUES];
  const bool pages = options[PAGES] && !options[OPAQUE] && !options[HOST_MEMORY];
  return bit_if(!options[PINNED], megcoreGroupPinned) | bit_if(!options[FILL], megcoreGroupFill) |
         bit_if(!queues, megcoreGroupQueues) |
         bit_if(!queues || !options[QUEUED_FILL], megcoreGroupQueuedFill) |
         bit_if(!queues || !options[HOST_FUNCTIONS], megcoreGroupHostFunctions) |
         bit_if(!queues || !options[TIMING], megcoreGroupTiming) |
         bit_if(!queues || !options[NATIVE_QUEUES], megcoreGroupNative) |
         bit_if(!queues || !options[VALUES], megcoreGroupValues) |
         bit_if(!queues || !options[REDUCE], megcoreGroupReduce) |
         bit_if(!options[CACHE_HINTS], megcoreGroupCache) |
         bit_if(!options[PEERS], megcoreGroupPeers) |
         bit_if(!options[COPY_2D], megcoreGroupCopy2D) |
         bit_if(!options[BATCH], megcoreGroupBatch) |
         bit_if(!options[STRIDED_KERNEL], megcoreGroupStrided) |
         bit_if(options[OPAQUE], megcoreGroupOptions) |
         bit_if(!options[PINNED], megcoreGroupRegistration) |
         bit_if(!pages || !options[SHARING], megcoreGroupSharing) |
         bit_if(!pages, megcoreGroupPages | megcoreGroupMappings);
}

static megcoreStatus_t check_ranges(const uint64_t* options) {
  static const struct {
    int option;
    bool power_of_two;
    uint64_t least;
    uint64_t most;
  } ranges[] = {
      {ALIGNMENT, true, 1, MOST_ALIGNMENT},        {COPY_GRANULARITY, true, 0, MOST_GRANULARITY},
      {QUEUED_ALIGNMENT, true, 0, MOST_ALIGNMENT}, {PAGE_BYTES, true, LEAST_PAGE, MOST_ALIGNMENT},
      {TAIL_PADDING, false, 0, MOST_ALIGNMENT},    {FILL_PATTERNS, false, 1, ALL_PATTERNS},
      {MISSING_2D_WAYS, false, 0, ALL_WAYS},       {MISSING_BATCH_WAYS, false, 0, ALL_WAYS},
  };
  for (size_t i = 0; i < sizeof ranges / sizeof *ranges; ++i) {
    const uint64_t value = options[ranges[i].option];
    if (value < ranges[i].least || value > ranges[i].most ||
        (ranges[i].power_of_two && (value & (value - 1)) != 0)) {
      return mc_sim_services->fail(
          megcoreErrorInvalidArgument, "%s=%" PRIu64 " must be %sfrom %" PRIu64 " to %" PRIu64,
          mc_sim_options[ranges[i].option].name, value,
          ranges[i].power_of_two ? "a power of two " : "", ranges[i].least, ranges[i].most);
    }
  }
  return megcoreSuccess;
}

static const char* find_conflict(const uint64_t* options) {
  if (options[PINNED_ONLY] && !options[PINNED]) return "pinned_only needs pinned=on";
  if (options[MAX_COPY] != 0 &&
      (options[MAX_COPY] < LONGEST_PATTERN || options[MAX_COPY] < options[COPY_GRANULARITY])) {
    return "max_copy must be at least 16, and at least copy_granularity";
  }
  if (options[HOST_MEMORY] && (options[OPAQUE] || options[PINNED_ONLY] || !options[DEVICE_COPY] ||
                               options[COPY_GRANULARITY] > 1)) {
    return "host_memory excludes opaque, pinned_only, device_copy=off and copy_granularity";
  }
  return NULL;
}

int mc_sim_change_option(void* opened, size_t option, const uint64_t* value) {
  sim_device* device = opened;
  if (option == SEED && value != NULL) {
    device->settings.seed = *value;
    mc_engine_configure(device->engine, device->ordinal, device->settings.capacity, *value);
  }
  return option == SEED;
}

megcoreStatus_t mc_sim_read_options(const uint64_t* options, sim_settings* settings) {
  const megcoreStatus_t status = check_ranges(options);
  if (status != megcoreSuccess) return status;
  const char* conflict = find_conflict(options);
  if (conflict != NULL) return mc_sim_services->fail(megcoreErrorInvalidArgument, "%s", conflict);
  settings->capacity = options[MEMORY];
  settings->seed = options[SEED];
  settings->cache_size = options[CACHE_SIZE];
  settings->max_queues = options[MAX_QUEUES];
  settings->refuses_pieces = options[REFUSE_PIECES];
  settings->has_priorities = options[PRIORITIES];
  settings->has_graphs = options[GRAPHS] && options[QUEUES];
  settings->watches_captures = options[WATCH_CAPTURES];
  settings->has_spinning_waits = options[SPINNING_WAITS];
  settings->limits = (megcoreBackendLimits_t){
      .structSize = sizeof(megcoreBackendLimits_t),
      .flags = limit_flags(options),
      .missingGroups = missing_groups(options),
      .alignment = options[ALIGNMENT],
      .tailPadding = options[TAIL_PADDING],
      .maxAllocation = options[MAX_ALLOCATION],
      .maxCopy = options[MAX_COPY],
      .copyGranularity = options[COPY_GRANULARITY],
      .queuedAlignment = options[QUEUED_ALIGNMENT],
      .eventBudget = options[EVENT_BUDGET],
      .pageSize = options[PAGE_BYTES],
      .memoryFlags = megcoreMemoryCached | megcoreMemoryPeerVisible | megcoreMemoryManaged,
      .memoryPageSizes = LEAST_PAGE | options[PAGE_BYTES],
      .fillPatterns = (uint32_t)options[FILL_PATTERNS],
      .missing2DWays = (uint32_t)options[MISSING_2D_WAYS],
      .missingBatchWays = (uint32_t)options[MISSING_BATCH_WAYS],
      .maxWidth = options[MAX_WIDTH],
      .maxHeight = options[MAX_HEIGHT],
      .maxPitch = options[MAX_PITCH],
      .maxBatch = options[MAX_BATCH],
      .codeFormats = options[MODULES] ? code_formats : NULL,
  };
  return megcoreSuccess;
}
