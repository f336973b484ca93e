/* Device handles. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <megcore_device.h>

#include "megcore/api/call.h"

static void finalize(void* object) {
  mc_device_drop_handle(((mc_device_handle*)object)->device);
}

static mc_table_storage storage;
mc_table mc_device_table = {"device handle", megcoreErrorInvalidDeviceHandle, 0xd1000000,
                            1 << 20,         sizeof(mc_device_handle),        finalize,
                            &storage};

static megcoreStatus_t create(const mc_spec* spec, unsigned flags, megcoreDeviceHandle_t* created) {
  megcoreStatus_t status = megcoreSuccess;
  mc_device_handle* handle = mc_table_create(&mc_device_table, &status);
  if (handle == NULL) return status;
  handle->id = spec->ordinal;
  handle->flags = flags;
  status = mc_device_open(spec, &handle->device);
  if (status == megcoreSuccess) {
    *created = mc_table_publish(handle);
    MC_OBSERVE(handle(&handle->slot, *created, handle->device));
  } else {
    mc_table_discard(handle);
  }
  return status;
}

megcoreStatus_t megcoreOpenDevice(megcoreDeviceHandle_t* device, const char* spec) {
  if (device == NULL) return mc_report(__func__, NULL, mc_fail_null("device"));
  const char* setting = spec == NULL ? getenv("MEGCORE_DEVICE") : NULL;
  const bool from_setting = setting != NULL && *setting != '\0';
  if (spec == NULL) spec = from_setting ? setting : "cpu";
  mc_spec parsed = {0};
  megcoreStatus_t status = mc_spec_parse(spec, &parsed);
  MC_OBSERVE(call(__func__, __builtin_return_address(0)));
  if (status == megcoreSuccess) status = create(&parsed, 0, device);
  if (status != megcoreSuccess && from_setting) {
    mc_set_message("MEGCORE_DEVICE is \"%.128s\": %s", setting, mc_message());
  }
  return mc_report(__func__, parsed.backend != NULL ? parsed.backend->table.name : NULL, status);
}

megcoreStatus_t megcoreCreateDeviceHandle(megcoreDeviceHandle_t* device, megcorePlatform_t platform,
                                          int deviceID, unsigned flags) {
  if (device == NULL) return mc_report(__func__, NULL, mc_fail_null("device"));
  mc_backend* backend = NULL;
  const megcoreStatus_t status = mc_backend_find_platform(platform, &backend);
  if (status != megcoreSuccess) return mc_report(__func__, NULL, status);
  MC_OBSERVE(call(__func__, __builtin_return_address(0)));
  mc_spec spec;
  mc_spec_init(&spec, backend, deviceID);
  return mc_report(__func__, backend->table.name, create(&spec, flags, device));
}

megcoreStatus_t megcoreDestroyDeviceHandle(megcoreDeviceHandle_t device) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS)) call.status = mc_table_close(call.object);
  return mc_end(&call);
}

megcoreStatus_t megcoreGetPlatform(megcoreDeviceHandle_t device, megcorePlatform_t* platform) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS) &&
      mc_require(&call, platform, "platform")) {
    *platform = call.device->slots.platform;
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetDeviceID(megcoreDeviceHandle_t device, int* deviceID) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS) &&
      mc_require(&call, deviceID, "deviceID")) {
    *deviceID = ((mc_device_handle*)call.object)->id;
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetDeviceFlags(megcoreDeviceHandle_t device, unsigned* flags) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS) && mc_require(&call, flags, "flags")) {
    *flags = ((mc_device_handle*)call.object)->flags;
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreGetMemAlignment(megcoreDeviceHandle_t device, size_t* alignment) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS) &&
      mc_require(&call, alignment, "alignment")) {
    *alignment = call.device->limits.alignment;
  }
  return mc_end(&call);
}

static megcoreStatus_t enable_peer(mc_device* device, mc_device* peer) {
  if (peer == device) return megcoreSuccess;
  if (peer->unusable != megcoreSuccess) return mc_fail_unusable(peer->unusable);
  if (peer->backend != device->backend || device->slots.enablePeer == NULL ||
      peer->slots.enablePeer == NULL) {
    return mc_fail(megcoreErrorUnsupported, "there is no direct link to %s", peer->name);
  }
  return device->slots.enablePeer(device->native, peer->native);
}

megcoreStatus_t megcoreEnablePeerAccess(megcoreDeviceHandle_t device, megcoreDeviceHandle_t peer) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    mc_device_handle* held = mc_table_acquire(&mc_device_table, peer);
    call.status = held != NULL ? enable_peer(call.device, held->device) : mc_device_table.invalid;
    if (held != NULL) mc_table_release(held);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreActivate(megcoreDeviceHandle_t device) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) && call.device->slots.activate != NULL) {
    call.device->has_native_writers = true;
    call.status = call.device->slots.activate(call.device->native);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreDeactivate(megcoreDeviceHandle_t device) {
  mc_call call;
  mc_begin_device(&call, __func__, device, MC_READS);
  return mc_end(&call);
}

static megcoreStatus_t get_info(mc_device* device, megcoreDeviceInfo_t* theirs) {
  mc_releases_collect(device);
  megcoreBackendProperties_t properties;
  const megcoreStatus_t status = mc_device_describe(device, &properties);
  if (status != megcoreSuccess) return status;
  const size_t capacity = properties.totalBytes != 0 ? properties.totalBytes : SIZE_MAX;
  const size_t largest = mc_min(device->limits.maxAllocation, capacity);
  const bool is_bounded = largest <= PTRDIFF_MAX / 2;
  megcoreDeviceInfo_t info = {.ordinal = device->ordinal,
                              .cores = properties.cores,
                              .cacheBytes = properties.cacheBytes,
                              .freeBytes = properties.freeBytes,
                              .totalBytes = properties.totalBytes,
                              .maxAllocationBytes = is_bounded ? largest : 0,
                              .alignment = device->limits.alignment};
  snprintf(info.backend, sizeof info.backend, "%s", device->slots.name);
  snprintf(info.name, sizeof info.name, "%s", properties.name[0] ? properties.name : device->name);
  snprintf(info.busId, sizeof info.busId, "%s", properties.busId);
  snprintf(info.architecture, sizeof info.architecture, "%.31s", properties.architecture);
  return mc_struct_write(&info, sizeof info, MC_SIZE_THROUGH(megcoreDeviceInfo_t, alignment),
                         theirs, "info");
}

megcoreStatus_t megcoreGetDeviceInfo(megcoreDeviceHandle_t device, megcoreDeviceInfo_t* info) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) call.status = get_info(call.device, info);
  return mc_end(&call);
}

megcoreStatus_t megcoreGetFeatureSupport(megcoreDeviceHandle_t device, megcoreFeature_t feature,
                                         megcoreSupport_t* support) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS) && mc_require(&call, support, "support")) {
    *support = mc_device_support(call.device, feature);
  }
  return mc_end(&call);
}
