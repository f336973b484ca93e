#include "megcore/memory/place.h"

#include "megcore/memory/registration.h"

static bool is_pinned_for(const mc_region* region, const mc_device* device) {
  return region != NULL && region->kind == MC_REGION_PINNED && region->device == device;
}

megcoreStatus_t mc_check_extent(const void* address, size_t size, const char* argument) {
  if (address == NULL) return mc_fail_null(argument);
  if (size <= PTRDIFF_MAX && (uintptr_t)address <= UINTPTR_MAX - size) return megcoreSuccess;
  return mc_invalid("%zu bytes at `%s` (%p) overflow the address space", size, argument, address);
}

MC_INLINE megcoreStatus_t check(const mc_region* region, const char* address, size_t size,
                                bool writes, const char* argument) {
  mc_pool_entry around = {region->base, region->size, NULL};
  if (region->range != NULL && !mc_device_is_unusable(region->device)) {
    const mc_pool_finding finding = mc_pool_find(region->range, address, &around);
    if (finding == MC_FOUND_ASLEEP) {
      return mc_fail(megcoreErrorNotPermitted,
                     "`%s` is in a pool that is asleep; call megcoreWakePool first", argument);
    }
    if (finding == MC_FOUND_NOTHING) {
      return mc_fail(
          MC_MISPLACED,
          "`%s` (%p) is in no allocation: it has been freed, or lies past the end of one", argument,
          (const void*)address);
    }
  }
  const size_t offset = (size_t)(address - around.address);
  if (size > around.size - offset) {
    if (size > PTRDIFF_MAX) return mc_check_extent(address, size, argument);
    return mc_fail(MC_MISPLACED, "`%s` runs past its allocation: %zu bytes at offset %zu of %zu",
                   argument, size, offset, around.size);
  }
  if (region->ops == NULL || region->ops->check == NULL) return megcoreSuccess;
  return region->ops->check(region, address, size, writes, argument);
}

megcoreStatus_t mc_place_check(mc_place place, size_t size, bool writes, const char* argument) {
  const megcoreStatus_t status = check(place.region, place.address, size, writes, argument);
  return status != MC_MISPLACED ? status : megcoreErrorInvalidArgument;
}

static megcoreStatus_t side_of_accelerator_memory(const mc_device* device, mc_region* region,
                                                  mc_expectation expected, const char* argument,
                                                  mc_side* side) {
  const bool local = region->device == device;
  if ((expected == MC_EXPECT_HOST && !region->is_managed) ||
      (expected == MC_EXPECT_OWN && !local)) {
    return mc_fail(MC_MISPLACED, "`%s` is memory of %s, but %s", argument, region->device->name,
                   expected == MC_EXPECT_HOST ? "`kind` says that it is the host's"
                                              : "the handle is on another device");
  }
  if (!local && mc_device_is_unusable(region->device))
    return mc_fail_unusable(region->device->unusable);
  if (!local) region->used_elsewhere = true;
  *side = local ? MC_SIDE_LOCAL : MC_SIDE_REMOTE;
  return megcoreSuccess;
}

static mc_side side_on_cpu(const mc_device* device, const mc_region* region,
                           mc_expectation expected) {
  if (expected == MC_EXPECT_DEVICE || expected == MC_EXPECT_OWN) return MC_SIDE_LOCAL;
  if (is_pinned_for(region, device)) return MC_SIDE_PINNED;
  const bool is_own = region != NULL && region->device == device;
  return expected == MC_EXPECT_ANY && is_own ? MC_SIDE_LOCAL : MC_SIDE_PAGEABLE;
}

static megcoreStatus_t side_of_host_memory(const mc_device* device, const mc_region* region,
                                           mc_expectation expected, const char* argument,
                                           mc_side* side) {
  *side = is_pinned_for(region, device) ? MC_SIDE_PINNED : MC_SIDE_PAGEABLE;
  /* The CPU device's memory is a device side too, in a copy between devices. */
  if (expected == MC_EXPECT_DEVICE && region->kind == MC_REGION_PINNED) {
    return mc_fail(MC_MISPLACED,
                   "`%s` is pinned host memory, but `kind` says that it is a device's", argument);
  }
  if (expected == MC_EXPECT_OWN && *side != MC_SIDE_PINNED) {
    return mc_fail(MC_MISPLACED,
                   "`%s` is host memory of %s, and not pinned for the handle's device", argument,
                   region->device->name);
  }
  return megcoreSuccess;
}

static megcoreStatus_t side_of_unknown(const mc_device* device, const void* address,
                                       mc_expectation expected, const char* argument,
                                       mc_side* side) {
  const bool takes_foreign = device->slots.identify != NULL;
  int on_device = expected == MC_EXPECT_DEVICE || expected == MC_EXPECT_OWN;
  if (on_device && !takes_foreign) {
    return mc_fail(MC_MISPLACED,
                   "`%s` (%p) is not device memory: it is the host's, or has been freed", argument,
                   address);
  }
  if (expected == MC_EXPECT_ANY && takes_foreign) {
    const megcoreStatus_t status = device->slots.identify(device->native, address, &on_device);
    if (status != megcoreSuccess) {
      return mc_fail(status, "cannot tell where `%s` lies, so give the kind of copy: %s", argument,
                     mc_message());
    }
  }
  *side = on_device ? MC_SIDE_LOCAL : MC_SIDE_PAGEABLE;
  return megcoreSuccess;
}

static megcoreStatus_t find(mc_device* device, mc_place* place, size_t size, mc_expectation use,
                            const char* argument, mc_side* side) {
  const mc_expectation expected = use % MC_TO_WRITE;
  const bool writes = use & MC_TO_WRITE;
  const char* address = place->address;
  mc_region* region = mc_regions_find(address);
  megcoreStatus_t status = mc_check_extent(address, size, argument);
  if (status == megcoreSuccess && region != NULL)
    status = check(region, address, size, writes, argument);
  if (status == megcoreSuccess && writes && mc_read_only_registrations > 0) {
    status = mc_registrations_check_write(device, address, size, argument);
  }
  if (status != megcoreSuccess) return status;
  if (region == NULL && !(use & MC_WITH_GAPS) &&
      !mc_hit_holds(mc_regions_around(address), address, size)) {
    return mc_fail(MC_MISPLACED, "`%s` (%p) starts outside an allocation, and runs into it",
                   argument, (const void*)address);
  }
  const bool on_cpu = device->is_host;
  if ((region == NULL || region->is_on_host) && expected != MC_EXPECT_DEVICE &&
      !(on_cpu && expected == MC_EXPECT_OWN) &&
      (place->region = mc_registration_find(device, address)) != NULL) {
    *side = MC_SIDE_PINNED;
    return check(place->region, address, size, writes, argument);
  }
  if (on_cpu && (region == NULL || region->is_on_host)) {
    *side = side_on_cpu(device, region, expected);
    return megcoreSuccess;
  }
  if (region == NULL) return side_of_unknown(device, address, expected, argument, side);
  status = region->is_on_host
               ? side_of_host_memory(device, region, expected, argument, side)
               : side_of_accelerator_memory(device, region, expected, argument, side);
  if (status == megcoreSuccess && *side != MC_SIDE_PAGEABLE) place->region = region;
  return status;
}

megcoreStatus_t mc_place_find(mc_device* device, const void* address, size_t size,
                              mc_expectation expected, const char* argument, mc_place* place,
                              mc_side* side) {
  *place = (mc_place){(char*)address, NULL};
  const megcoreStatus_t status = find(device, place, size, expected, argument, side);
  if (status != MC_MISPLACED) return status;
  return mc_is_on(MC_CHECKER) ? mc_assembly.hooks->explain_place(device, address, size, argument)
                              : megcoreErrorInvalidArgument;
}
