/* Who may reach a device's mapped pages. They ignore cuCtxEnablePeerAccess, so each needs a grant
 * for each peer, whether the page or the peer comes first. */
#ifndef MEGCORE_DEVICES_CUDA_ACCESS_H_
#define MEGCORE_DEVICES_CUDA_ACCESS_H_

#include "devices/cuda/device.h"

/* False without host memory. */
bool mc_cuda_track_reservation(mc_cuda_device* device, CUdeviceptr base, size_t size);
void mc_cuda_forget_reservation(mc_cuda_device* device, CUdeviceptr base);

/* Opens whole mappings to the device and its peers, present and later, or changes what they may do.
 * Needs the device's context. */
CUresult mc_cuda_publish_pages(mc_cuda_device* device, megcoreNativeMemory_t pages, size_t size,
                               unsigned access);
/* Unmaps whole mappings, so that no later peer is granted them. */
void mc_cuda_unmap_pages(void* opened, megcoreNativeMemory_t pages, size_t size);

/* Lets `peer` reach the owner's pages, present and later. Both ids are below MC_CUDA_MAX_PEERS. */
CUresult mc_cuda_admit(mc_cuda_device* owner, CUdevice peer);
bool mc_cuda_is_admitted(const mc_cuda_device* owner, CUdevice peer);
void mc_cuda_forget_peers(const mc_cuda_device* device);

#endif
