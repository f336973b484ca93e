/* Links between devices. They are never taken down, since the program may rely on the same ones. */
#include "devices/atlas/slots.h"
#include "hal/host/thread.h"

static megcoreStatus_t enable_in_context(int from, int to) {
  int32_t answer = 0;
  if (MC_ACL_TRY(aclrtDevicePeerAccessStatus, from, to, &answer) && answer == 1) {
    return megcoreSuccess;
  }
  if (!MC_ACL_TRY(aclrtDeviceCanAccessPeer, &answer, from, to) || answer == 0) {
    return mc_atlas_services->fail(megcoreErrorUnsupported, "devices %d and %d are not linked",
                                   from, to);
  }
  return MC_ACL(aclrtDeviceEnablePeerAccess, to, 0);
}

/* ACL does not say what enabling a link twice does, so one thread claims it. Only those who need
 * that very link wait for it. */
static megcoreStatus_t enable_one_way(mc_atlas_device* from, const mc_atlas_device* to) {
  const uint64_t bit = (uint64_t)1 << to->ordinal;
  for (int64_t nap = 0; (atomic_load(&from->peers) & bit) == 0; mc_nap(&nap, MC_FOREVER)) {
    if ((atomic_fetch_or(&from->claimed_peers, bit) & bit) != 0) continue;
    mc_atlas_scope scope = mc_atlas_bind(from, NULL);
    if (scope.status == megcoreSuccess)
      scope.status = enable_in_context(from->ordinal, to->ordinal);
    if (scope.status == megcoreSuccess) {
      atomic_fetch_or(&from->peers, bit);
    } else {
      atomic_fetch_and(&from->claimed_peers, ~bit);
    }
    return mc_atlas_unbind(&scope);
  }
  return megcoreSuccess;
}

static megcoreStatus_t enable_peer(void* opened, void* opened_peer) {
  mc_atlas_device* device = opened;
  mc_atlas_device* peer = opened_peer;
  if (!peer->reaches_peers) {
    return mc_atlas_services->fail(megcoreErrorUnsupported,
                                   "device %d was opened without the option p2p", peer->ordinal);
  }
  const megcoreStatus_t status = enable_one_way(device, peer);
  return status == megcoreSuccess ? enable_one_way(peer, device) : status;
}

void mc_atlas_add_peer_slots(megcoreBackend_t* table) {
  table->enablePeer = enable_peer;
}
