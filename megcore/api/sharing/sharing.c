/* Exports and imports. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <megcore_sharing.h>

#include "megcore/api/call.h"
#include "megcore/api/sharing/grants.h"
#include "megcore/api/sharing/socket.h"
#include "megcore/memory/mapping.h"
#include "megcore/memory/options.h"

_Static_assert(sizeof(megcoreShareToken_t) == MC_TOKEN_BYTES, "users hold whole tokens");

static megcoreStatus_t grant_token(mc_physical* physical, int process, megcoreShareToken_t* out) {
  if (physical->is_imported) return mc_invalid("imported memory cannot be exported again");
  if ((physical->record.options.flags & megcoreMemoryShareable) == 0) {
    return mc_invalid("the memory lacks megcoreMemoryShareable");
  }
  mc_token token = {.version = MC_TOKEN_VERSION, .exporter = (uint32_t)getpid()};
  (void)snprintf(token.backend, sizeof token.backend, "%s", physical->record.device->slots.name);
  const megcoreStatus_t status = mc_grants_add(physical, process, &token);
  if (status == megcoreSuccess) mc_token_write(&token, out->bytes);
  return status;
}

static megcoreStatus_t export_at(mc_device* device, const void* address, int process,
                                 megcoreShareToken_t* token) {
  if (process <= 0 && process != MEGCORE_ANY_PROCESS) {
    return mc_invalid("`processId` is %d; give the importer's, or MEGCORE_ANY_PROCESS", process);
  }
  mc_physical* physical = NULL;
  void* start = NULL;
  megcoreStatus_t status = mc_mapping_join(device, address, &physical, &start);
  if (status != megcoreSuccess) return status;
  status = start == address
               ? grant_token(physical, process, token)
               : mc_invalid("a token opens all of the memory, so export %p and send the offset %td",
                            start, (const char*)address - (const char*)start);
  mc_physical_leave(physical, NULL);
  return status;
}

MC_INLINE bool begin_sharing(mc_call* call, const char* name, megcoreDeviceHandle_t device) {
  if (!mc_begin_device(call, name, device, MC_ACTS)) return false;
  if (call->device->slots.exportPhysical == NULL) {
    call->status = mc_fail_absent(megcoreFeatureSharing);
  }
  return call->status == megcoreSuccess;
}

megcoreStatus_t megcoreExportMemory(megcoreDeviceHandle_t device, const void* address,
                                    int processId, megcoreShareToken_t* token) {
  mc_call call;
  if (begin_sharing(&call, __func__, device) && mc_require(&call, token, "token")) {
    call.status = export_at(call.device, address, processId, token);
  }
  return mc_end(&call);
}

static megcoreStatus_t read_token(const mc_device* device, const void* bytes, size_t size,
                                  mc_token* token) {
  switch (mc_token_parse(bytes, size, token)) {
    case MC_TOKEN_GOOD:
      if (strcmp(token->backend, device->slots.name) == 0) return megcoreSuccess;
      return mc_invalid("the token is for memory of the backend \"%s\"; import it on such a device",
                        token->backend);
    case MC_TOKEN_OTHER_VERSION:
      return mc_fail(megcoreErrorUnsupported,
                     "the token has format version %u, and this library reads version %d",
                     token->version, MC_TOKEN_VERSION);
    case MC_TOKEN_WRONG_SIZE:
      return mc_invalid("the token %s: it has %zu bytes, not %d",
                        size < MC_TOKEN_BYTES ? "is truncated" : "is too long", size,
                        MC_TOKEN_BYTES);
    case MC_TOKEN_DAMAGED:
      return mc_invalid("the token is damaged");
    default:
      return mc_invalid("these bytes are not from megcoreExportMemory");
  }
}

static megcoreStatus_t check_reply(const mc_device* device, const mc_share_reply* reply) {
  const bool has_pages = reply->page_size == 0 || mc_is_power_of_two(reply->page_size);
  if (reply->requested == 0 || reply->requested > reply->size || reply->size > PTRDIFF_MAX ||
      !has_pages) {
    return mc_fail(megcoreErrorBackend, "the exporter's reply makes no sense");
  }
  if (reply->size % device->limits.pageSize == 0) return megcoreSuccess;
  return mc_fail(megcoreErrorUnsupported, "the memory is not whole pages of this device");
}

static megcoreStatus_t fetch(mc_device* device, const mc_token* token, mc_physical** physical) {
  mc_share_reply reply;
  megcoreBackendShare_t share = {.descriptor = -1};
  megcoreStatus_t status =
      mc_socket_ask(token, device->limits.processId, &reply, &share.descriptor);
  if (status != megcoreSuccess) return status;
  status = check_reply(device, &reply);
  if (status == megcoreSuccess) {
    const megcoreMemoryOptions_t options = {sizeof options, reply.flags | megcoreMemoryShareable,
                                            reply.page_size};
    share.number = reply.number;
    status = mc_physical_import(device, reply.requested, reply.size, &options, &share, physical);
  }
  if (share.descriptor >= 0) close(share.descriptor);
  return status;
}

static megcoreStatus_t import(mc_device* device, const void* bytes, size_t token_size,
                              void** address, size_t* size) {
  mc_token token;
  mc_physical* physical = NULL;
  megcoreStatus_t status = read_token(device, bytes, token_size, &token);
  if (status == megcoreSuccess) status = mc_grants_join(device, &token, &physical);
  if (status == megcoreSuccess && physical == NULL) status = fetch(device, &token, &physical);
  if (status != megcoreSuccess) return status;
  status = mc_mapping_add_whole(physical, address);
  if (status == megcoreSuccess && size != NULL) *size = physical->requested;
  mc_physical_leave(physical, NULL);
  return status;
}

megcoreStatus_t megcoreImportMemory(megcoreDeviceHandle_t device, void** address,
                                    size_t* sizeInBytes, const void* token, size_t tokenBytes) {
  mc_call call;
  if (begin_sharing(&call, __func__, device) && mc_require(&call, address, "address") &&
      mc_require(&call, token, "token")) {
    call.status = import(call.device, token, tokenBytes, address, sizeInBytes);
  }
  return mc_end(&call);
}
