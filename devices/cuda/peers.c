/* Direct access between GPUs. It is never switched off, since the client may rely on it too. */
#include "devices/cuda/access.h"

static CUresult link_contexts(const mc_cuda_device* device, const mc_cuda_device* peer) {
  int linked = 0;
  CUresult code = mc_cu.cuDeviceCanAccessPeer(&linked, device->id, peer->id);
  if (code != CUDA_SUCCESS) return code;
  if (!linked) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuCtxEnablePeerAccess(peer->context, 0));
  return code == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : code;
}

static megcoreStatus_t enable_peer(void* opened, void* other) {
  const mc_cuda_device* device = opened;
  mc_cuda_device* peer = other;
  const bool can_link = mc_cuda_can_have_peers(device) && mc_cuda_can_have_peers(peer);
  if (can_link && mc_cuda_is_admitted(peer, device->id)) return megcoreSuccess;
  const CUresult code = can_link ? link_contexts(device, peer) : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  if (code == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED || code == CUDA_ERROR_TOO_MANY_PEERS) {
    return mc_cuda_services->fail(megcoreErrorUnsupported, "no peer access to device %d (%u)",
                                  peer->id, code);
  }
  if (code != CUDA_SUCCESS) return mc_cuda_fail(code, "cuCtxEnablePeerAccess");
  return mc_cuda_check(mc_cuda_admit(peer, device->id), "cuMemSetAccess");
}

void mc_cuda_add_peer_slots(megcoreBackend_t* table) {
  table->enablePeer = enable_peer;
}
