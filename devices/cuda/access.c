/* cuMemSetAccess may wait for the device, so pages_lock is never held across it. */
#include "devices/cuda/access.h"

#include <string.h>

#include "hal/host/alloc.h"

enum { NO_ACCESS = 0 };

struct mc_cuda_reservation {
  mc_cuda_reservation* next;
  CUdeviceptr base;
  size_t pages;
  size_t grants;          /* to new peers, now in the driver; its pages must stay as they are */
  unsigned char access[]; /* of each page */
};

/* A bit for each peer, by owner. Not in the devices, because either of a pair may close first. */
static _Atomic uint64_t admitted[MC_CUDA_MAX_PEERS];

static uint64_t bit_of(CUdevice id) {
  return UINT64_C(1) << id;
}

static CUmemAccessDesc grant_of(CUdevice id, unsigned access) {
  return (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, id}, access};
}

/* The link that points to a live reservation. Needs the lock. */
static mc_cuda_reservation** find(mc_cuda_device* device, CUdeviceptr base) {
  mc_cuda_reservation** link = &device->reservations;
  while ((*link)->base != base) link = &(*link)->next;
  return link;
}

bool mc_cuda_track_reservation(mc_cuda_device* device, CUdeviceptr base, size_t size) {
  const size_t pages = size / device->page_size;
  mc_cuda_reservation* reservation = mc_alloc(sizeof *reservation + pages);
  if (reservation == NULL) return false;
  reservation->base = base;
  reservation->pages = pages;
  pthread_mutex_lock(&device->pages_lock);
  reservation->next = device->reservations;
  device->reservations = reservation;
  pthread_mutex_unlock(&device->pages_lock);
  return true;
}

void mc_cuda_forget_reservation(mc_cuda_device* device, CUdeviceptr base) {
  pthread_mutex_lock(&device->pages_lock);
  mc_cuda_reservation** link = find(device, base);
  mc_cuda_reservation* reservation = *link;
  *link = reservation->next;
  pthread_mutex_unlock(&device->pages_lock);
  mc_free(reservation);
}

/* Needs the lock. */
static unsigned char* access_of(mc_cuda_device* device, megcoreNativeMemory_t pages) {
  return (*find(device, (uintptr_t)pages.allocation))->access + pages.offset / device->page_size;
}

/* Needs the lock. */
static void mark(mc_cuda_device* device, megcoreNativeMemory_t pages, size_t size,
                 unsigned access) {
  const mc_cuda_reservation* reservation = *find(device, (uintptr_t)pages.allocation);
  unsigned char* first = access_of(device, pages);
  /* A grant that is under way may cover them, unless they are new. */
  while (*first != NO_ACCESS && *first != access && reservation->grants != 0) {
    pthread_cond_wait(&device->grant_done, &device->pages_lock);
  }
  memset(first, (int)access, size / device->page_size);
}

/* Those that are being admitted count too, since they may have gone past the pages. Needs the lock.
 */
static uint64_t peers_of(const mc_cuda_device* device) {
  uint64_t peers = mc_cuda_can_have_peers(device) ? admitted[device->id] : 0;
  for (CUdevice id = 0; id < MC_CUDA_MAX_PEERS; ++id) {
    if (device->admissions[id] != 0) peers |= bit_of(id);
  }
  return peers;
}

static CUresult set_access(const mc_cuda_device* device, CUdeviceptr address, size_t size,
                           uint64_t peers, unsigned access) {
  CUmemAccessDesc grants[MC_CUDA_MAX_PEERS + 1] = {grant_of(device->id, access)};
  size_t count = 1;
  for (CUdevice id = 0; id < MC_CUDA_MAX_PEERS; ++id) {
    if ((peers & bit_of(id)) != 0) grants[count++] = grant_of(id, access);
  }
  return mc_cu.cuMemSetAccess(address, size, grants, count);
}

CUresult mc_cuda_publish_pages(mc_cuda_device* device, megcoreNativeMemory_t pages, size_t size,
                               unsigned access) {
  CUresult code;
  uint64_t peers;
  pthread_mutex_lock(&device->pages_lock);
  /* A new peer may use old pages at once, so it grants itself their new access. It passes over new
   * ones, and this goes round again if one has come. */
  const unsigned before = *access_of(device, pages);
  if (before != NO_ACCESS) mark(device, pages, size, access);
  do {
    peers = peers_of(device);
    pthread_mutex_unlock(&device->pages_lock);
    code = set_access(device, mc_cuda_address(pages), size, peers, access);
    pthread_mutex_lock(&device->pages_lock);
  } while (code == CUDA_SUCCESS && (peers_of(device) & ~peers) != 0);
  mark(device, pages, size, code == CUDA_SUCCESS ? access : before);
  pthread_mutex_unlock(&device->pages_lock);
  return code;
}

void mc_cuda_unmap_pages(void* opened, megcoreNativeMemory_t pages, size_t size) {
  mc_cuda_device* device = opened;
  pthread_mutex_lock(&device->pages_lock);
  mark(device, pages, size, NO_ACCESS);
  pthread_mutex_unlock(&device->pages_lock);
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device), mc_cu.cuMemUnmap(mc_cuda_address(pages), size));
  mc_cuda_check_release(code, "cuMemUnmap");
}

/* Needs the lock, and lets go of it for each run of pages with one access. */
static CUresult grant_runs(mc_cuda_device* owner, mc_cuda_reservation* reservation, CUdevice peer) {
  CUresult code = CUDA_SUCCESS;
  for (size_t end = 0; end < reservation->pages && code == CUDA_SUCCESS;) {
    const size_t first = end;
    const CUmemAccessDesc grant = grant_of(peer, reservation->access[first]);
    while (end < reservation->pages && reservation->access[end] == grant.flags) ++end;
    if (grant.flags == NO_ACCESS) continue;
    ++reservation->grants;
    pthread_mutex_unlock(&owner->pages_lock);
    MC_CUDA_IN(code, mc_cuda_bind(owner->context, false),
               mc_cu.cuMemSetAccess(reservation->base + first * owner->page_size,
                                    (end - first) * owner->page_size, &grant, 1));
    pthread_mutex_lock(&owner->pages_lock);
    if (--reservation->grants == 0) pthread_cond_broadcast(&owner->grant_done);
  }
  return code;
}

CUresult mc_cuda_admit(mc_cuda_device* owner, CUdevice peer) {
  CUresult code = CUDA_SUCCESS;
  pthread_mutex_lock(&owner->pages_lock);
  ++owner->admissions[peer];
  for (mc_cuda_reservation* each = owner->reservations; each != NULL && code == CUDA_SUCCESS;
       each = each->next) {
    code = grant_runs(owner, each, peer);
  }
  if (code == CUDA_SUCCESS) admitted[owner->id] |= bit_of(peer);
  --owner->admissions[peer];
  pthread_mutex_unlock(&owner->pages_lock);
  return code;
}

bool mc_cuda_is_admitted(const mc_cuda_device* owner, CUdevice peer) {
  return (admitted[owner->id] & bit_of(peer)) != 0;
}

void mc_cuda_forget_peers(const mc_cuda_device* device) {
  if (!mc_cuda_can_have_peers(device)) return;
  admitted[device->id] = 0;
  for (int owner = 0; owner < MC_CUDA_MAX_PEERS; ++owner) admitted[owner] &= ~bit_of(device->id);
}
