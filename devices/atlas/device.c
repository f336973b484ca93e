#include "devices/atlas/device.h"

#include <string.h>

const char* mc_atlas_soc_name(void) {
  const char* name = mc_acl.aclrtGetSocName();
  return name != NULL ? name : "Ascend";
}

bool mc_atlas_is_of(const char* soc, const char* family) {
  return strncmp(soc, family, strlen(family)) == 0;
}

/* With nothing after the B, the name is that of the first generation. */
bool mc_atlas_is_a2_or_a3(const char* soc) {
  return mc_atlas_is_of(soc, "Ascend910_93") ||
         (mc_atlas_is_of(soc, "Ascend910B") && strcmp(soc, "Ascend910B") != 0);
}

bool mc_atlas_is_a2_or_later(const char* soc) {
  return mc_atlas_is_a2_or_a3(soc) || mc_atlas_is_of(soc, "Ascend950");
}

aclrtContext mc_atlas_current_context(void) {
  aclrtContext context = NULL;
  return mc_acl_worked(mc_acl.aclrtGetCurrentContext(&context)) ? context : NULL;
}

int mc_atlas_current_ordinal(void) {
  int32_t ordinal = -1;
  return mc_acl_worked(mc_acl.aclrtGetDevice(&ordinal)) ? ordinal : -1;
}

mc_atlas_scope mc_atlas_bind(const mc_atlas_device* device, const mc_atlas_queue* queue) {
  aclrtContext wanted = queue != NULL ? queue->context : device->context;
  aclrtContext found = mc_atlas_current_context();
  mc_atlas_scope scope = {.status = megcoreSuccess};
  if (found == wanted) return scope;
  const aclError code = mc_acl.aclrtSetCurrentContext(wanted);
  if (!mc_acl_worked(code)) {
    scope.status = mc_atlas_services->fail(
        megcoreErrorDeviceLost,
        "aclrtSetCurrentContext returned %s (%d); the program has destroyed the context, reset the "
        "device or finalized ACL while megcore was using it",
        mc_acl_error_name(code), code);
    return scope;
  }
  /* ACL cannot go back to having no context. Such a thread keeps the device's rather than a
   * borrowed one, which its owner may destroy. */
  scope.restore = found == NULL && wanted != device->context ? device->context : found;
  return scope;
}

void mc_atlas_allow_blocking(const mc_atlas_device* device, mc_atlas_scope* scope) {
  scope->capture_mode = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
  scope->is_relaxed =
      device->has_graphs && MC_ACL_TRY(aclmdlRICaptureThreadExchangeMode, &scope->capture_mode);
}

megcoreStatus_t mc_atlas_unbind(const mc_atlas_scope* scope) {
  int mode = scope->capture_mode;
  if (scope->is_relaxed) MC_ACL_WARN(aclmdlRICaptureThreadExchangeMode, &mode);
  if (scope->restore != NULL) MC_ACL_WARN(aclrtSetCurrentContext, scope->restore);
  return scope->status;
}

/* A forced reset or aclFinalize since the last open leaves a stale handle, whose address another
 * device's context may have taken. */
static bool still_has_context(const mc_atlas_device* device) {
  return mc_acl_worked(mc_acl.aclrtSetCurrentContext(device->context)) &&
         mc_atlas_current_ordinal() == device->ordinal;
}

megcoreStatus_t mc_atlas_retain_context(mc_atlas_device* device) {
  mc_atlas_scope scope = {.restore = mc_atlas_current_context()};
  if (device->context != NULL) {
    if (still_has_context(device)) return mc_atlas_unbind(&scope);
    device->context = NULL;
    atomic_store(&device->peers, 0);
    atomic_store(&device->claimed_peers, 0);
    atomic_store(&device->has_idle_stream, false);
    mc_acl_restart();
  }
  /* Each aclrtSetDevice adds a reference, so this is the only one. */
  scope.status = MC_ACL(aclrtSetDevice, device->ordinal);
  if (scope.status == megcoreSuccess) {
    scope.status = MC_ACL(aclrtGetCurrentContext, &device->context);
  }
  return mc_atlas_unbind(&scope);
}
