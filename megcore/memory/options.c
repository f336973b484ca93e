#include "megcore/memory/options.h"

#include <stdio.h>

#include <megcore_special_memory.h>

#include "hal/host/text.h"
#include "megcore/memory/allocation.h"
#include "megcore/memory/region/backing.h"

static const char* const flag_names[] = {"megcoreMemoryCached", "megcoreMemoryPeerVisible",
                                         "megcoreMemoryShareable", "megcoreMemoryManaged"};
enum { FLAG_COUNT = sizeof flag_names / sizeof *flag_names };

static megcoreStatus_t fail_page_size(const mc_device* device, size_t wanted) {
  char offered[256] = "";
  size_t used = 0;
  for (size_t size = 1; size != 0 && used < sizeof offered; size <<= 1) {
    if ((device->limits.memoryPageSizes & size) == 0) continue;
    used += (size_t)snprintf(offered + used, sizeof offered - used, "%s%s", used ? ", " : "",
                             mc_format_size(size).text);
  }
  return mc_fail(megcoreErrorUnsupported, "the device has no `pageSize` of %s; it offers %s",
                 mc_format_size(wanted).text, used > 0 ? offered : "no choice");
}

static megcoreStatus_t check_sense(const megcoreMemoryOptions_t* options) {
  if (options->flags >> FLAG_COUNT != 0) {
    return mc_invalid("options->flags has unknown bits: 0x%x", options->flags);
  }
  if (options->pageSize != 0 && !mc_is_power_of_two(options->pageSize)) {
    return mc_invalid("options->pageSize is %zu, not a power of two", options->pageSize);
  }
  if (options->flags & megcoreMemoryManaged &&
      (options->flags != megcoreMemoryManaged || options->pageSize != 0)) {
    return mc_invalid("megcoreMemoryManaged takes no other option");
  }
  return megcoreSuccess;
}

megcoreStatus_t mc_options_read(const mc_device* device, const megcoreMemoryOptions_t* theirs,
                                megcoreMemoryOptions_t* options) {
  *options = (megcoreMemoryOptions_t){.structSize = sizeof *options};
  if (theirs == NULL) return megcoreSuccess;
  megcoreStatus_t status =
      mc_struct_read(options, sizeof *options, MC_SIZE_THROUGH(megcoreMemoryOptions_t, pageSize),
                     theirs, "options");
  if (status == megcoreSuccess) status = check_sense(options);
  if (status != megcoreSuccess) return status;
  options->structSize = sizeof *options;
  const unsigned lacking = options->flags & ~device->limits.memoryFlags;
  if (lacking != 0) {
    return mc_fail(megcoreErrorUnsupported, "this device, or its driver or runtime, lacks %s",
                   flag_names[__builtin_ctz(lacking)]);
  }
  if (options->pageSize & ~device->limits.memoryPageSizes) {
    return fail_page_size(device, options->pageSize);
  }
  return megcoreSuccess;
}

static void destroy(mc_region* region) {
  region->device->slots.free(region->device->native, region->allocation, region->charged);
  mc_backing_uncharge(region, region->charged);
  mc_region_destroy(region);
}

/* Fills whole pages, but leaves room for the padding that the runtime adds, or that would take a
 * page of its own. */
static size_t backend_size(const mc_device* device, size_t size, size_t page_size) {
  if (size > PTRDIFF_MAX) return size;
  const size_t padding = device->limits.tailPadding;
  if (page_size != 0 && size % page_size != 0) {
    size = mc_round_up(size + padding, page_size) - padding;
  }
  return mc_round_up(size, device->limits.copyGranularity);
}

megcoreStatus_t mc_options_allocate(mc_device* device, size_t size,
                                    const megcoreMemoryOptions_t* options, void** address) {
  static const mc_region_ops ops = {.destroy = destroy};
  mc_region* region = mc_region_create(device, MC_REGION_DEVICE, size);
  if (region == NULL) return megcoreErrorMemoryAllocation;
  region->options = *options;
  region->ops = &ops;
  region->is_managed = (options->flags & megcoreMemoryManaged) != 0;
  const megcoreStatus_t status =
      mc_memory_take(device, backend_size(device, size, options->pageSize), options,
                     device->slots.allocateWith, &region);
  if (status != megcoreSuccess) {
    mc_region_destroy(region);
    return status;
  }
  region->base = region->allocation;
  *address = mc_memory_publish(region);
  return megcoreSuccess;
}
