#include "megcore/memory/physical.h"

#include "hal/host/descriptor.h"
#include "megcore/memory/allocation.h"
#include "megcore/memory/options.h"
#include "megcore/memory/pool/policy.h"
#include "megcore/memory/region/backing.h"

void mc_physical_release(mc_physical* physical) {
  mc_region* record = &physical->record;
  mc_device* device = record->device;
  if (--physical->references > 0 || mc_device_is_unusable(device)) return;
  ++device->account->backend_calls;
  device->slots.destroyPhysical(device->native, record->allocation, record->size);
  mc_backing_uncharge(record, record->charged);
  mc_free(physical);
}

static void release_record(mc_region* record) {
  mc_physical_release((mc_physical*)record);
}

static mc_physical* describe(mc_device* device, size_t requested, size_t size,
                             const megcoreMemoryOptions_t* options) {
  static _Atomic uint64_t named;
  static const mc_region_ops ops = {.destroy = release_record};
  mc_physical* physical = mc_alloc(sizeof *physical);
  if (physical == NULL) return NULL;
  physical->record.ops = &ops;
  physical->record.device = device;
  physical->record.size = size;
  physical->requested = requested;
  physical->record.options = *options;
  physical->name = UINT64_C(1) << 63 | atomic_fetch_add(&named, mc_min(size, MC_MAX_POOLED));
  physical->references = 1;
  physical->users = 1;
  return physical;
}

megcoreStatus_t mc_physical_create(mc_device* device, size_t requested, size_t size,
                                   const megcoreMemoryOptions_t* options, mc_physical** created) {
  if (size <= PTRDIFF_MAX) size = mc_round_up(size, mc_options_granularity(device, options));
  mc_physical* physical = describe(device, requested, size, options);
  if (physical == NULL) return mc_fail_host_memory();
  const megcoreStatus_t status = mc_memory_take(device, size, options, device->slots.createPhysical,
                                                &(mc_region*){&physical->record});
  if (status != megcoreSuccess) {
    mc_free(physical);
    return status;
  }
  mc_device_retain(device);
  ++device->account->other_allocations;
  mc_live_meter* live = &device->account->live[MC_REGION_DEVICE];
  mc_live_change(live, false, requested);
  mc_atomic_raise(&live->peak, mc_live_now(live));
  MC_OBSERVE(reserved_bytes(device, MC_REGION_DEVICE));
  *created = physical;
  return megcoreSuccess;
}

megcoreStatus_t mc_physical_import(mc_device* device, size_t requested, size_t size,
                                   const megcoreMemoryOptions_t* options,
                                   const megcoreBackendShare_t* share, mc_physical** imported) {
  mc_physical* physical = describe(device, requested, size, options);
  if (physical == NULL) return mc_fail_host_memory();
  ++device->account->backend_calls;
  mc_streams_plug();
  const megcoreStatus_t status =
      device->slots.importPhysical(device->native, share, size, &physical->record.allocation);
  mc_streams_unplug();
  if (status != megcoreSuccess) {
    mc_free(physical);
    return status;
  }
  physical->is_imported = true;
  mc_device_retain(device);
  *imported = physical;
  return megcoreSuccess;
}

void mc_physical_leave(mc_physical* physical, mc_timeline* timeline) {
  if (--physical->users > 0) return;
  if (physical->revoke != NULL) physical->revoke(physical);
  if (!physical->is_imported) {
    mc_account* account = physical->record.device->account;
    ++account->other_frees;
    mc_live_change(&account->live[MC_REGION_DEVICE], false, -physical->requested);
    MC_OBSERVE(reserved_bytes(physical->record.device, MC_REGION_DEVICE));
  }
  mc_release(&physical->record, timeline);
}
