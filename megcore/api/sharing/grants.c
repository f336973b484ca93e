#include "megcore/api/sharing/grants.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <megcore_sharing.h>

#include "hal/host/descriptor.h"
#include "megcore/api/sharing/socket.h"

typedef struct {
  mc_node node;
  mc_link link; /* among those of its memory */
  mc_physical* physical;
  mc_nonce key;
  int process;
} grant;

/* Never held during a wait or a backend call. The thread closes its socket once that is no longer
 * `served`. */
static mc_mutex lock;
static mc_index grants;
static int served = -1;
static mc_nonce served_name;

static void remove_grants(mc_physical* physical) {
  mc_assert_held(&lock);
  for (grant* each; (each = MC_CONTAINER(mc_list_pop(&physical->grants), grant, link)) != NULL;
       mc_free(each)) {
    mc_index_remove(&grants, &each->node);
  }
}

static void revoke_grants(mc_physical* physical) {
  mc_lock(&lock);
  remove_grants(physical);
  if (grants.root == NULL && served >= 0) {
    shutdown(served, SHUT_RDWR);
    served = -1;
  }
  mc_unlock(&lock);
}

/* In a child the socket is the parent's: shutting it down would end the parent's service, and
 * keeping it would leave importers waiting once the parent is gone. */
void mc_grants_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD && served >= 0) {
    close(served);
    served = -1;
    while (grants.root != NULL) remove_grants(((grant*)grants.root)->physical);
  }
  mc_fork_lock(&lock, phase);
}

/* Takes as long whatever the first difference. */
static bool same_nonce(const mc_nonce* a, const mc_nonce* b) {
  unsigned differences = 0;
  for (size_t i = 0; i < sizeof a->bytes; ++i) differences |= a->bytes[i] ^ b->bytes[i];
  return differences == 0;
}

/* Part of a key, so that a search tells nothing of the rest. */
static uintptr_t place_of(const mc_nonce* key) {
  uint32_t place = 0;
  memcpy(&place, key->bytes, sizeof place);
  return place;
}

/* Gives null, with the status set, unless the key admits the process. */
static mc_physical* admit(const mc_nonce* key, const mc_sender* sender, megcoreStatus_t* status) {
  mc_assert_held(&lock);
  *status = megcoreErrorInvalidArgument;
  for (mc_node* node = mc_index_from(&grants, place_of(key));
       node != NULL && node->from == place_of(key); node = mc_index_after(&grants, node)) {
    const grant* found = (grant*)node;
    if (!same_nonce(&found->key, key) || found->physical->users == 0 ||
        mc_device_is_unusable(found->physical->record.device))
      continue;
    const bool is_named =
        found->process == MEGCORE_ANY_PROCESS || found->process == sender->process;
    *status = sender->is_our_user && is_named ? megcoreSuccess : megcoreErrorNotPermitted;
    return *status == megcoreSuccess ? found->physical : NULL;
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
  mc_lock(&lock);
  mc_physical* physical = admit(&request->key, sender, &status);
  mc_device* device = physical != NULL ? physical->record.device : NULL;
  if (physical != NULL) {
    ++physical->references;
    mc_device_retain(device);
  }
  mc_unlock(&lock);
  if (physical == NULL) return fail_admission(status, sender);
  mc_streams_plug();
  status = device->slots.exportPhysical(device->native, physical->record.allocation,
                                        request->process, share);
  mc_streams_unplug();
  *reply = (mc_share_reply){.flags = physical->record.options.flags,
                            .page_size = physical->record.options.pageSize,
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
  mc_socket_reply(socket, sender, &reply, share.descriptor);
  if (share.descriptor >= 0) close(share.descriptor);
}

static void* serve(void* argument) {
  const int socket = (int)(intptr_t)argument;
  for (;;) {
    mc_share_request request;
    mc_sender sender;
    if (mc_socket_receive(socket, &request, &sender)) answer(socket, &request, &sender);
    mc_lock(&lock);
    const bool is_over = served != socket;
    if (is_over) close(socket);
    mc_unlock(&lock);
    if (is_over) return NULL;
  }
}

/* The lock keeps a fork from copying a socket that is not yet `served`. */
static megcoreStatus_t start_serving(void) {
  mc_assert_held(&lock);
  if (served >= 0) return megcoreSuccess;
  int socket = -1;
  megcoreStatus_t status = mc_socket_open(&served_name, &socket);
  if (status != megcoreSuccess) return status;
  status = mc_spawn("megcore-share", serve, (void*)(intptr_t)socket, NULL);
  if (status == megcoreSuccess) {
    served = socket;
  } else {
    close(socket);
  }
  return status;
}

static megcoreStatus_t find_or_add(mc_physical* physical, int process, mc_nonce* key) {
  for (mc_link* link = physical->grants.first; link != NULL; link = link->next) {
    *key = MC_CONTAINER(link, grant, link)->key;
    if (MC_CONTAINER(link, grant, link)->process == process) return megcoreSuccess;
  }
  grant* added = mc_alloc(sizeof *added);
  if (added == NULL) return mc_fail_host_memory();
  megcoreStatus_t status = mc_nonce_draw(key);
  if (status == megcoreSuccess) status = start_serving();
  if (status != megcoreSuccess) {
    mc_free(added);
    return status;
  }
  *added = (grant){.physical = physical, .key = *key, .process = process};
  mc_index_insert(&grants, &added->node, place_of(key), 1);
  mc_list_append(&physical->grants, &added->link);
  physical->revoke = revoke_grants;
  return megcoreSuccess;
}

megcoreStatus_t mc_grants_add(mc_physical* physical, int process, mc_token* token) {
  mc_lock(&lock);
  const megcoreStatus_t status = find_or_add(physical, process, &token->key);
  token->socket = served_name;
  mc_unlock(&lock);
  return status;
}

/* Not every runtime lets a process import its own memory, so that is mapped a second time. */
megcoreStatus_t mc_grants_join(const mc_device* device, const mc_token* token,
                               mc_physical** physical) {
  const mc_sender self = {.process = getpid(), .is_our_user = true};
  megcoreStatus_t status = megcoreSuccess;
  mc_lock(&lock);
  const bool is_ours = served >= 0 && same_nonce(&token->socket, &served_name);
  mc_physical* found = is_ours ? admit(&token->key, &self, &status) : NULL;
  const mc_device* owner = found != NULL ? found->record.device : device;
  if (found != NULL && owner == device) {
    size_t users = found->users;
    while (users > 0 && !atomic_compare_exchange_weak(&found->users, &users, users + 1)) {
    }
    if (users == 0) status = megcoreErrorInvalidArgument;
    *physical = found;
  }
  mc_unlock(&lock);
  if (status != megcoreSuccess) return fail_admission(status, &self);
  if (owner == device) return megcoreSuccess;
  return mc_invalid("the memory is this process's own, on %s; import it there, or copy from it",
                    owner->name);
}
