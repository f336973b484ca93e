#include "megcore/memory/options.h"

#include <stdio.h>

#include <megcore_special_memory.h>

#include "hal/host/alloc.h"
#include "hal/host/text.h"
#include "megcore/api/call.h"
#include "megcore/base/structs.h"
#include "megcore/memory/allocation.h"
#include "megcore/memory/mapping.h"
#include "megcore/memory/pool/reclaim.h"
#include "megcore/memory/region/backing.h"

static const char* const flag_names[] = {"megcoreMemoryCached", "megcoreMemoryPeerVisible",
                                         "megcoreMemoryShareable", "megcoreMemoryManaged"};
enum { FLAG_COUNT = sizeof flag_names / sizeof *flag_names };

megcoreStatus_t mc_fail_absent(megcoreFeature_t feature) {
  return mc_fail(megcoreErrorUnsupported,
                 "this device, or its driver or runtime, lacks the feature \"%s\"",
                 megcoreGetFeatureName(feature));
}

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
    return mc_fail(megcoreErrorInvalidArgument, "options->flags has unknown bits: 0x%x",
                   options->flags);
  }
  if (options->pageSize != 0 && !mc_is_power_of_two(options->pageSize)) {
    return mc_fail(megcoreErrorInvalidArgument, "options->pageSize is %zu, not a power of two",
                   options->pageSize);
  }
  if (options->flags & megcoreMemoryManaged &&
      (options->flags != megcoreMemoryManaged || options->pageSize != 0)) {
    return mc_fail(megcoreErrorInvalidArgument, "megcoreMemoryManaged takes no other option");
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

typedef struct {
  mc_demand demand;
  mc_region* region;
  const megcoreMemoryOptions_t* options;
  mc_options_slot slot;
} request;

static megcoreStatus_t attempt(mc_demand* demand) {
  const request* wanted = MC_CONTAINER(demand, request, demand);
  megcoreStatus_t status = mc_demand_fit_limit(demand, demand->size);
  if (status != megcoreSuccess) return status;
  ++demand->device->account.backend_calls;
  status = wanted->slot(demand->device->native, demand->size, wanted->options,
                        &wanted->region->allocation);
  if (status == megcoreSuccess) mc_backing_charge(wanted->region, demand->size);
  return status;
}

megcoreStatus_t mc_options_take(mc_region* region, size_t size,
                                const megcoreMemoryOptions_t* options, mc_options_slot slot) {
  mc_device* device = region->device;
  request wanted = {.demand = {.device = device,
                               .size = size,
                               .is_too_large = size > device->limits.maxAllocation,
                               .attempt = attempt},
                    .region = region,
                    .options = options,
                    .slot = slot};
  mc_releases_collect(device);
  return mc_demand_meet(&wanted.demand);
}

typedef struct {
  mc_region region;
  megcoreMemoryOptions_t options;
} allocation;

megcoreMemoryOptions_t mc_options_of(const mc_region* region) {
  return ((const allocation*)region)->options;
}

static void destroy(mc_region* region) {
  region->device->slots.free(region->device->native, region->allocation, region->charged);
  mc_backing_uncharge(region, region->charged);
  mc_free(region);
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

static megcoreStatus_t allocate(mc_device* device, size_t size,
                                const megcoreMemoryOptions_t* options, void** address) {
  static const mc_region_ops ops = {.destroy = destroy};
  allocation* made = mc_alloc(sizeof *made);
  if (made == NULL) return mc_fail_host_memory();
  mc_region* region = &made->region;
  made->options = *options;
  region->ops = &ops;
  region->device = device;
  region->size = size;
  region->is_managed = (options->flags & megcoreMemoryManaged) != 0;
  const megcoreStatus_t status = mc_options_take(
      region, backend_size(device, size, options->pageSize), options, device->slots.allocateWith);
  if (status != megcoreSuccess) {
    mc_free(made);
    return status;
  }
  region->base = region->allocation;
  *address = region->base;
  mc_memory_publish(region);
  return megcoreSuccess;
}

static megcoreStatus_t allocate_with(mc_device* device, size_t size,
                                     const megcoreMemoryOptions_t* theirs, void** address) {
  megcoreMemoryOptions_t options;
  const megcoreStatus_t status = mc_options_read(device, theirs, &options);
  if (status != megcoreSuccess) return status;
  if (address == NULL || size == 0 || (options.flags == 0 && options.pageSize == 0)) {
    return mc_memory_allocate(device, MC_REGION_DEVICE, size, address);
  }
  if (options.flags & megcoreMemoryShareable) {
    return mc_mapping_allocate(device, size, &options, address);
  }
  return allocate(device, size, &options, address);
}

megcoreStatus_t megcoreMallocWithOptions(megcoreDeviceHandle_t device, void** address,
                                         size_t sizeInBytes,
                                         const megcoreMemoryOptions_t* options) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    call.status = allocate_with(call.device, sizeInBytes, options, address);
  }
  return mc_end(&call);
}
