#include "megcore/device/contract.h"

#include <string.h>

#include "megcore/base/error.h"
#include "megcore/base/numbers.h"
#include "megcore/base/structs.h"
#include "megcore/device/backend.h"

enum {
  REQUIRED = 0,
  NEED_QUEUES = megcoreGroupQueuedFill | megcoreGroupHostFunctions | megcoreGroupTiming |
                megcoreGroupNative | megcoreGroupValues | megcoreGroupReduce,
  MAX_COPY_GRANULARITY = 4096,
  ALL_PATTERNS = 1 | 2 | 4 | 8 | 16,
};

typedef struct {
  const char* name;
  size_t offset;
  uint32_t group;
} slot_entry;

#define SLOT(name, group) \
  { #name, offsetof(megcoreBackend_t, name), group }

static const slot_entry grouped_slots[] = {
    SLOT(count, REQUIRED),
    SLOT(open, REQUIRED),
    SLOT(close, REQUIRED),
    SLOT(allocate, REQUIRED),
    SLOT(free, REQUIRED),
    SLOT(copy, REQUIRED),
    SLOT(allocateHost, megcoreGroupPinned),
    SLOT(freeHost, megcoreGroupPinned),
    SLOT(fill, megcoreGroupFill),
    SLOT(createQueue, megcoreGroupQueues),
    SLOT(destroyQueue, megcoreGroupQueues),
    SLOT(synchronizeQueue, megcoreGroupQueues),
    SLOT(enqueueCopy, megcoreGroupQueues),
    SLOT(createEvent, megcoreGroupQueues),
    SLOT(destroyEvent, megcoreGroupQueues),
    SLOT(recordEvent, megcoreGroupQueues),
    SLOT(enqueueWait, megcoreGroupQueues),
    SLOT(queryEvent, megcoreGroupQueues),
    SLOT(synchronizeEvent, megcoreGroupQueues),
    SLOT(enqueueFill, megcoreGroupQueuedFill),
    SLOT(enqueueCallback, megcoreGroupHostFunctions),
    SLOT(elapsed, megcoreGroupTiming),
    SLOT(importQueue, megcoreGroupNative),
    SLOT(exportQueue, megcoreGroupNative),
    SLOT(enter, megcoreGroupNative),
    SLOT(enablePeer, megcoreGroupPeers),
    SLOT(reserve, megcoreGroupPages),
    SLOT(unreserve, megcoreGroupPages),
    SLOT(commit, megcoreGroupPages),
    SLOT(decommit, megcoreGroupPages),
    SLOT(copy2D, megcoreGroupCopy2D),
    SLOT(copyBatch, megcoreGroupBatch),
    SLOT(copyStrided, megcoreGroupStrided),
    SLOT(writeValue, megcoreGroupValues),
    SLOT(enqueueValueWait, megcoreGroupValues),
    SLOT(enqueueReduce, megcoreGroupReduce),
    SLOT(controlCache, megcoreGroupCache),
    SLOT(allocateWith, megcoreGroupOptions),
    SLOT(registerHost, megcoreGroupRegistration),
    SLOT(unregisterHost, megcoreGroupRegistration),
    SLOT(createPhysical, megcoreGroupMappings),
    SLOT(destroyPhysical, megcoreGroupMappings),
    SLOT(map, megcoreGroupMappings),
    SLOT(protect, megcoreGroupMappings),
    SLOT(unmap, megcoreGroupMappings),
    SLOT(exportPhysical, megcoreGroupSharing),
    SLOT(importPhysical, megcoreGroupSharing),
};
enum { GROUPED_SLOTS = sizeof grouped_slots / sizeof *grouped_slots };

static bool is_filled(const megcoreBackend_t* table, const slot_entry* slot) {
  void* function = NULL;
  memcpy(&function, (const char*)table + slot->offset, sizeof function);
  return function != NULL;
}

static megcoreStatus_t check_slot(const megcoreBackend_t* table, const slot_entry* slot) {
  if (is_filled(table, slot)) {
    if ((slot->group & NEED_QUEUES) == 0 || table->createQueue != NULL) return megcoreSuccess;
    return mc_fail(megcoreErrorInvalidPlugin,
                   "backend \"%s\" has `%s`, which needs the queues group", table->name,
                   slot->name);
  }
  if (slot->group == REQUIRED) {
    return mc_fail(megcoreErrorInvalidPlugin, "backend \"%s\" lacks the required slot `%s`",
                   table->name, slot->name);
  }
  for (const slot_entry* other = grouped_slots; other < grouped_slots + GROUPED_SLOTS; ++other) {
    if (other->group == slot->group && is_filled(table, other)) {
      return mc_fail(megcoreErrorInvalidPlugin,
                     "backend \"%s\" fills in half a group: it has `%s` but not `%s`", table->name,
                     other->name, slot->name);
    }
  }
  return megcoreSuccess;
}

static bool is_valid_name(const char* name) {
  return name != NULL && name[0] >= 'a' && name[0] <= 'z' && strlen(name) < MC_BACKEND_NAME_SIZE &&
         name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")] == '\0';
}

static megcoreStatus_t count_options(const megcoreBackend_t* table, size_t* count) {
  for (*count = 0; table->options != NULL && table->options[*count].name != NULL; ++*count) {
    if (*count == MEGCORE_BACKEND_MAX_OPTIONS) {
      return mc_fail(megcoreErrorInvalidPlugin, "backend \"%s\" has more than %d options",
                     table->name, MEGCORE_BACKEND_MAX_OPTIONS);
    }
  }
  return megcoreSuccess;
}

megcoreStatus_t mc_contract_read_table(const megcoreBackend_t* given, megcoreBackend_t* table,
                                       size_t* option_count) {
  if (given == NULL) return mc_fail(megcoreErrorInvalidPlugin, "the entry function gave no table");
  if (given->structSize >= MC_SIZE_THROUGH(megcoreBackend_t, abi) &&
      given->abi != MEGCORE_BACKEND_ABI) {
    return mc_fail(megcoreErrorInvalidPlugin,
                   "the table is for major version %u of the backend ABI, and this library has "
                   "version %d; rebuild the plugin",
                   given->abi, MEGCORE_BACKEND_ABI);
  }
  if (given->structSize < MC_SIZE_THROUGH(megcoreBackend_t, copy)) {
    return mc_fail(megcoreErrorInvalidPlugin,
                   "the table's structSize is %zu, too small for the required slots",
                   given->structSize);
  }
  memset(table, 0, sizeof *table);
  memcpy(table, given, mc_round_down(mc_min(given->structSize, sizeof *table), sizeof(void*)));
  if (!is_valid_name(table->name)) {
    return mc_fail(
        megcoreErrorInvalidPlugin,
        "the backend's name \"%.64s\" must be 1 to 31 of a-z, 0-9 and _, starting with a "
        "letter",
        table->name != NULL ? table->name : "");
  }
  if (table->platform == 0) table->platform = megcorePlatformOther;
  for (size_t i = 0; i < GROUPED_SLOTS; ++i) {
    const megcoreStatus_t status = check_slot(table, &grouped_slots[i]);
    if (status != megcoreSuccess) return status;
  }
  return count_options(table, option_count);
}

/* Takes away the groups and allocation options that rest on something that the device lacks. */
static void limit_special_memory(megcoreBackendLimits_t* limits, megcoreBackend_t* slots) {
  uint32_t* missing = &limits->missingGroups;
  if (limits->flags & megcoreLimitOpaque) slots->locate = NULL;
  if (!slots->allocateWith || limits->flags & megcoreLimitOpaque) *missing |= megcoreGroupOptions;
  if (!slots->allocateHost || *missing & megcoreGroupPinned) *missing |= megcoreGroupRegistration;
  if (!slots->map || !slots->reserve || *missing & megcoreGroupPages) {
    *missing |= megcoreGroupMappings;
  }
  if (!slots->exportPhysical || *missing & megcoreGroupMappings) *missing |= megcoreGroupSharing;
  if (*missing & megcoreGroupOptions) {
    limits->memoryFlags = 0;
    limits->memoryPageSizes = 0;
  }
  limits->memoryFlags &= ~(uint32_t)megcoreMemoryShareable;
  if ((*missing & megcoreGroupSharing) == 0) limits->memoryFlags |= megcoreMemoryShareable;
}

static void clear_missing_groups(megcoreBackendLimits_t* limits, megcoreBackend_t* slots) {
  if (limits->missingGroups & megcoreGroupQueues) limits->missingGroups |= NEED_QUEUES;
  if (limits->pageSize == 0 || limits->flags & megcoreLimitOpaque) {
    limits->missingGroups |= megcoreGroupPages;
  }
  if (limits->flags & megcoreLimitOpaque) slots->identify = NULL;
  limit_special_memory(limits, slots);
  for (size_t i = 0; i < GROUPED_SLOTS; ++i) {
    if (grouped_slots[i].group & limits->missingGroups) {
      memset((char*)slots + grouped_slots[i].offset, 0, sizeof(void*));
    }
  }
}

static megcoreStatus_t fail_limit(const char* name, const char* rule) {
  return mc_fail(megcoreErrorInvalidPlugin, "the backend's limit `%s` must %s", name, rule);
}

megcoreStatus_t mc_contract_apply_limits(megcoreBackendLimits_t* limits, megcoreBackend_t* slots) {
  clear_missing_groups(limits, slots);
  const struct {
    const char* name;
    size_t* value;
  } units[] = {{"alignment", &limits->alignment},
               {"copyGranularity", &limits->copyGranularity},
               {"queuedAlignment", &limits->queuedAlignment},
               {"pageSize", &limits->pageSize}};
  for (size_t i = 0; i < sizeof units / sizeof *units; ++i) {
    if (*units[i].value == 0) *units[i].value = 1;
    if (!mc_is_power_of_two(*units[i].value)) return fail_limit(units[i].name, "be a power of two");
  }
  if (limits->copyGranularity > MAX_COPY_GRANULARITY) {
    return fail_limit("copyGranularity", "be at most 4096");
  }
  if (limits->maxAllocation == 0 || limits->maxAllocation > PTRDIFF_MAX) {
    limits->maxAllocation = PTRDIFF_MAX;
  }
  limits->maxAllocation = mc_round_down(limits->maxAllocation, limits->copyGranularity);
  if (limits->maxCopy == 0) limits->maxCopy = SIZE_MAX;
  limits->maxCopy = mc_round_down(limits->maxCopy, limits->copyGranularity);
  if (limits->maxCopy == 0) return fail_limit("maxCopy", "be at least copyGranularity");
  if (limits->maxWidth == 0) limits->maxWidth = SIZE_MAX;
  if (limits->maxHeight == 0) limits->maxHeight = SIZE_MAX;
  if (limits->maxPitch == 0) limits->maxPitch = SIZE_MAX;
  if (limits->maxBatch == 0) limits->maxBatch = SIZE_MAX;
  if (limits->eventBudget == 0) limits->eventBudget = SIZE_MAX;
  if (limits->fillPatterns == 0) limits->fillPatterns = ALL_PATTERNS;
  if (limits->flags & megcoreLimitPinnedOnly && slots->allocateHost == NULL) {
    return fail_limit("megcoreLimitPinnedOnly", "come with the pinned group");
  }
  return megcoreSuccess;
}

bool mc_contract_is_plain(const megcoreBackendLimits_t* limits, const megcoreBackend_t* slots) {
  return slots->platform == megcorePlatformCPU && slots->fill != NULL &&
         limits->flags == (megcoreLimitHostMemory | megcoreLimitConcurrent) &&
         limits->maxCopy == SIZE_MAX && limits->fillPatterns == ALL_PATTERNS;
}
