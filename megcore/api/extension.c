/* Backends' tables of extra functions. */
#include <stdio.h>
#include <string.h>

#include <megcore_native.h>

#include "megcore/api/call.h"

static megcoreStatus_t get(const mc_call* call, const char* name, megcoreExtension_t* extension) {
  if (name == NULL) return mc_fail_null("name");
  if (extension == NULL) return mc_fail_null("extension");
  const char* dot = strchr(name, '.');
  if (dot == NULL) return mc_invalid("\"%.64s\" is not of the form backend.table", name);
  char prefix[2 * MC_BACKEND_NAME_SIZE];
  snprintf(prefix, sizeof prefix, "%.*s", (int)(dot - name), name);
  mc_backend* backend = call->device != NULL ? call->device->backend : NULL;
  if (backend == NULL) {
    const megcoreStatus_t status = mc_backend_find(prefix, &backend);
    if (status != megcoreSuccess) return status;
  }
  const bool may_have = strcmp(backend->table.name, prefix) == 0 && backend->table.extension;
  const void* table = may_have ? backend->table.extension(dot + 1) : NULL;
  if (table == NULL) {
    return mc_fail(megcoreErrorUnsupported, "backend %s has no extension \"%.64s\"",
                   backend->table.name, name);
  }
  if (call->device != NULL && mc_device_is_unusable(call->device)) {
    return mc_fail_unusable(call->device->unusable);
  }
  *extension =
      (megcoreExtension_t){.table = table,
                           .device = call->device != NULL ? call->device->native : NULL,
                           .queue = call->queue != NULL ? call->queue->timeline.stream : NULL};
  return megcoreSuccess;
}

megcoreStatus_t megcoreGetExtension(const char* name, megcoreDeviceHandle_t device,
                                    megcoreComputingHandle_t computing,
                                    megcoreExtension_t* extension) {
  mc_call call = {.name = __func__};
  if (computing != NULL) {
    mc_begin_computing(&call, __func__, computing, MC_READS);
  } else if (device != NULL) {
    mc_begin_device(&call, __func__, device, MC_READS);
  }
  if (call.status == megcoreSuccess) call.status = get(&call, name, extension);
  return mc_end(&call);
}
