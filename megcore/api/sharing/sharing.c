/* Exports and imports. A token names a grant, and while a process has any grant, a thread of its
 * own sleeps on a socket and hands the memory to the importers that the grants admit. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <megcore_sharing.h>

#include "hal/host/alloc.h"
#include "megcore/api/call.h"
#include "megcore/api/sharing/socket.h"
#include "megcore/memory/lock.h"
#include "megcore/memory/mapping.h"
#include "megcore/memory/options.h"

_Static_assert(sizeof(megcoreShareToken_t) == MC_TOKEN_BYTES, "users hold whole tokens");

typedef struct mc_grant {
  struct mc_grant* next;
  struct mc_grant** link; /* what points to this one */
  struct mc_grant* next_of_memory;
  mc_physical* physical;
  mc_nonce key;
  int process;
} mc_grant;

/* Under the special lock. The thread closes its socket once that is no longer this one. */
static mc_grant* grants;
static int served = -1;
static mc_nonce served_name;

static void stop_if_idle(void) {
  if (grants != NULL || served < 0) return;
  shutdown(served, SHUT_RDWR);
  served = -1;
}

static void remove_grants(mc_physical* physical) {
  while (physical->grants != NULL) {
    mc_grant* grant = physical->grants;
    physical->grants = grant->next_of_memory;
    *grant->link = grant->next;
    if (grant->next != NULL) grant->next->link = grant->link;
    mc_free(grant);
  }
}

void mc_grants_revoke(mc_physical* physical) {
  remove_grants(physical);
  stop_if_idle();
}

/* The socket is the parent's: shutting it down would end the parent's service, and keeping it would
 * leave importers waiting once the parent is gone. */
void mc_grants_forget(void) {
  if (served >= 0) close(served);
  served = -1;
  while (grants != NULL) remove_grants(grants->physical);
}

/* Takes as long whatever the first difference. */
static bool same_nonce(const mc_nonce* a, const mc_nonce* b) {
  unsigned differences = 0;
  for (size_t i = 0; i < sizeof a->bytes; ++i) differences |= a->bytes[i] ^ b->bytes[i];
  return differences == 0;
}

/* Needs the lock. Gives null, with the status set, unless the key admits the process. */
static mc_physical* admit(const mc_nonce* key, const mc_sender* sender, megcoreStatus_t* status) {
  const mc_grant* grant = grants;
  while (grant != NULL && !same_nonce(&grant->key, key)) grant = grant->next;
  if (grant == NULL || grant->physical->users == 0 ||
      mc_device_is_barred(grant->physical->record.device)) {
    *status = megcoreErrorInvalidArgument;
  } else if (!sender->is_our_user ||
             (grant->process != MEGCORE_ANY_PROCESS && grant->process != sender->process)) {
    *status = megcoreErrorNotPermitted;
  } else {
    *status = megcoreSuccess;
    return grant->physical;
  }
  return NULL;
}

static megcoreStatus_t fail_admission(megcoreStatus_t status, const mc_sender* sender) {
  if (status == megcoreErrorNotPermitted) {
    return mc_fail(status, "the token was made for another process than %d", (int)sender->process);
  }
  return mc_fail(status, "the token is stale: the memory has been freed");
}

static megcoreStatus_t prepare_reply(const mc_share_request* request, const mc_sender* sender,
                                     mc_share_reply* reply, megcoreBackendShare_t* share) {
  megcoreStatus_t status = megcoreSuccess;
  mc_special_lock();
  mc_physical* physical = admit(&request->key, sender, &status);
  mc_device* device = physical != NULL ? physical->record.device : NULL;
  if (physical != NULL) {
    ++physical->references;
    mc_device_retain(device);
  }
  mc_special_unlock();
  if (physical == NULL) return fail_admission(status, sender);
  status = device->slots.exportPhysical(device->native, physical->record.allocation,
                                        request->process, share);
  *reply = (mc_share_reply){.flags = physical->options.flags,
                            .page_size = physical->options.pageSize,
                            .requested = physical->requested,
                            .size = physical->record.size,
                            .number = share->number};
  /* Before the reply, so that whoever hears from the importer finds nothing held here. */
  mc_physical_release(physical);
  mc_device_release(device);
  return status;
}

static void answer(int socket, const mc_share_request* request, const mc_sender* sender) {
  mc_share_reply reply = {0};
  megcoreBackendShare_t share = {.descriptor = -1};
  const megcoreStatus_t status = prepare_reply(request, sender, &reply, &share);
  /* Unread replies fill our buffer, so another user gets one only by showing a real key. */
  if (!sender->is_our_user && status != megcoreErrorNotPermitted) return;
  reply.status = status;
  if (status != megcoreSuccess) {
    (void)snprintf(reply.text, sizeof reply.text, "%.400s", mc_message());
    share.descriptor = -1;
  }
  mc_courier_reply(socket, sender, &reply, share.descriptor);
  if (share.descriptor >= 0) close(share.descriptor);
}

static void* serve(void* argument) {
  const int socket = (int)(intptr_t)argument;
  for (;;) {
    mc_share_request request;
    mc_sender sender;
    if (mc_courier_receive(socket, &request, &sender)) answer(socket, &request, &sender);
    mc_special_lock();
    const bool is_over = served != socket;
    if (is_over) close(socket);
    mc_special_unlock();
    if (is_over) return NULL;
  }
}

/* Needs the lock, which also keeps a fork from copying a socket that is not yet `served`. */
static megcoreStatus_t start_serving(void) {
  if (served >= 0) return megcoreSuccess;
  int socket = -1;
  megcoreStatus_t status = mc_courier_open(&served_name, &socket);
  if (status != megcoreSuccess) return status;
  status = mc_spawn("megcore-share", serve, (void*)(intptr_t)socket, NULL);
  if (status == megcoreSuccess) {
    served = socket;
  } else {
    close(socket);
  }
  return status;
}

/* Needs the lock. Exporting again to the same process gives the same grant. */
static megcoreStatus_t find_or_add_grant(mc_physical* physical, int process, mc_nonce* key) {
  mc_grant* grant = physical->grants;
  while (grant != NULL && grant->process != process) grant = grant->next_of_memory;
  if (grant != NULL) {
    *key = grant->key;
    return megcoreSuccess;
  }
  grant = mc_alloc(sizeof *grant);
  if (grant == NULL) return mc_fail_host_memory();
  megcoreStatus_t status = mc_nonce_draw(key);
  if (status == megcoreSuccess) status = start_serving();
  if (status != megcoreSuccess) {
    mc_free(grant);
    return status;
  }
  *grant = (mc_grant){grants, &grants, physical->grants, physical, *key, process};
  if (grants != NULL) grants->link = &grant->next;
  grants = physical->grants = grant;
  return megcoreSuccess;
}

static megcoreStatus_t grant_token(mc_physical* physical, int process, megcoreShareToken_t* out) {
  if (physical->is_imported) {
    return mc_fail(megcoreErrorInvalidArgument, "imported memory cannot be exported again");
  }
  if ((physical->options.flags & megcoreMemoryShareable) == 0) {
    return mc_fail(megcoreErrorInvalidArgument, "the memory lacks megcoreMemoryShareable");
  }
  mc_token token = {.version = MC_TOKEN_VERSION, .exporter = (uint32_t)getpid()};
  (void)snprintf(token.backend, sizeof token.backend, "%s", physical->record.device->slots.name);
  mc_special_lock();
  const megcoreStatus_t status = find_or_add_grant(physical, process, &token.key);
  token.socket = served_name;
  mc_special_unlock();
  if (status == megcoreSuccess) mc_token_write(&token, out->bytes);
  return status;
}

static megcoreStatus_t export_at(mc_device* device, const void* address, int process,
                                 megcoreShareToken_t* token) {
  if (process <= 0 && process != MEGCORE_ANY_PROCESS) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "`processId` is %d; give the importer's, or MEGCORE_ANY_PROCESS", process);
  }
  mc_physical* physical = NULL;
  void* start = NULL;
  megcoreStatus_t status = mc_mapping_join(device, address, &physical, &start);
  if (status != megcoreSuccess) return status;
  status = start == address
               ? grant_token(physical, process, token)
               : mc_fail(megcoreErrorInvalidArgument,
                         "a token opens all of the memory, so export %p and send the offset %td",
                         start, (const char*)address - (const char*)start);
  mc_physical_leave(physical);
  return status;
}

MC_BEGINS bool begin_sharing(mc_call* call, const char* name, megcoreDeviceHandle_t device) {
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
      return mc_fail(megcoreErrorInvalidArgument,
                     "the token is for memory of the backend \"%s\"; import it on such a device",
                     token->backend);
    case MC_TOKEN_OTHER_VERSION:
      return mc_fail(megcoreErrorUnsupported,
                     "the token has format version %u, and this library reads version %d",
                     token->version, MC_TOKEN_VERSION);
    case MC_TOKEN_WRONG_SIZE:
      return mc_fail(megcoreErrorInvalidArgument, "the token %s: it has %zu bytes, not %d",
                     size < MC_TOKEN_BYTES ? "is truncated" : "is too long", size, MC_TOKEN_BYTES);
    case MC_TOKEN_DAMAGED:
      return mc_fail(megcoreErrorInvalidArgument, "the token is damaged");
    default:
      return mc_fail(megcoreErrorInvalidArgument, "these bytes are not from megcoreExportMemory");
  }
}

/* Not every runtime lets a process import its own memory, so that is mapped a second time. Leaves
 * *physical null, and succeeds, if the token is not from this process. */
static megcoreStatus_t join_own(const mc_device* device, const mc_token* token,
                                mc_physical** physical) {
  const mc_sender self = {.process = getpid(), .is_our_user = true};
  megcoreStatus_t status = megcoreSuccess;
  mc_special_lock();
  const bool is_ours = served >= 0 && same_nonce(&token->socket, &served_name);
  mc_physical* found = is_ours ? admit(&token->key, &self, &status) : NULL;
  const mc_device* owner = found != NULL ? found->record.device : device;
  if (found != NULL && owner == device) {
    ++found->users;
    *physical = found;
  }
  mc_special_unlock();
  if (status != megcoreSuccess) return fail_admission(status, &self);
  if (owner == device) return megcoreSuccess;
  return mc_fail(megcoreErrorInvalidArgument,
                 "the memory is this process's own, on %s; import it there, or copy from it",
                 owner->name);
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
      mc_courier_ask(token, device->limits.processId, &reply, &share.descriptor);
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
  if (status == megcoreSuccess) status = join_own(device, &token, &physical);
  if (status == megcoreSuccess && physical == NULL) status = fetch(device, &token, &physical);
  if (status != megcoreSuccess) return status;
  status = mc_mapping_add_whole(physical, address);
  if (status == megcoreSuccess && size != NULL) *size = physical->requested;
  mc_physical_leave(physical);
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
