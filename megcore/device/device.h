/* A device: one (backend, ordinal), shared by all of its handles. */
#ifndef MEGCORE_DEVICE_DEVICE_H_
#define MEGCORE_DEVICE_DEVICE_H_

#include "megcore/base/process.h"
#include "megcore/device/spec.h"
#include "megcore/diagnostics/observe.h"
#include "megcore/memory/region/account.h"
#include "megcore/memory/region/release.h"
#include "megcore/memory/region/staging.h"
#include "megcore/timeline/event_cache.h"
#include "megcore/timeline/failure.h"

/* The struct is never freed, so `name` and the locks are valid even while the device is closed. */
typedef struct mc_device {
  struct mc_device* next;
  mc_backend* backend;
  int ordinal;
  char name[MC_BACKEND_NAME_SIZE + 12]; /* "sim:2" */

  /* Constant while open. */
  void* native;
  megcoreBackend_t slots; /* null for the groups that this device lacks */
  megcoreBackendLimits_t limits;
  uint64_t options[MEGCORE_BACKEND_MAX_OPTIONS];
  bool is_plain; /* host memory, with no limit on copies and fills to work around */

  _Atomic size_t references;       /* handles and allocations; open while above 0 */
  _Atomic size_t handles;          /* device handles and queues; caches go with the last */
  _Atomic size_t deferred_handles; /* dropped in host functions, and still counted */
  mc_deferred deferred;
  /* Not megcoreSuccess once a fork or exit has put it out of reach. From then on no slot is called
   * and none of its locks is taken; what it holds is abandoned. */
  _Atomic megcoreStatus_t barred;
  bool locked_for_fork;
  _Atomic bool is_lost; /* by an injected fault */

  mc_mutex turn_lock;            /* around blocking slots that may not run at once */
  mc_mutex edge_lock;            /* around the read-modify-write of part of a copy granule */
  _Atomic uint64_t peers_linked; /* bits by ordinal */
  _Atomic uint64_t peers_asked;
  mc_account account;
  mc_staging_cache staging;
  _Atomic(struct mc_eviction*) eviction;
  mc_release_list releases;
  mc_event_cache events;
  mc_wait_list waits;
  mc_observed_device observed;
} mc_device;

/* Opens or joins the device, counting one handle. */
megcoreStatus_t mc_device_open(const mc_spec* spec, mc_device** device);

/* Adding needs a count that the caller already holds. Dropping a handle is safe in a host function.
 */
void mc_device_add_handle(mc_device* device);
void mc_device_drop_handle(mc_device* device);
void mc_device_retain(mc_device* device);
/* May close the device, so not in a host function. */
void mc_device_release(mc_device* device);

/* The head of the list of every device that was ever opened. */
mc_device* mc_devices(void);
void mc_devices_bar(const mc_backend* backend, megcoreStatus_t barred);

/* With zeroes where the backend has no `describe`. */
megcoreStatus_t mc_device_describe(mc_device* device, megcoreBackendProperties_t* properties);

static inline bool mc_device_has(const mc_device* device, uint32_t limit_flag) {
  return (device->limits.flags & limit_flag) != 0;
}

static inline bool mc_device_is_host(const mc_device* device) {
  return mc_device_has(device, megcoreLimitHostMemory);
}

/* Pages must be able to start an allocation. */
static inline bool mc_device_has_pages(const mc_device* device) {
  const megcoreBackendLimits_t* limits = &device->limits;
  return device->slots.reserve != NULL &&
         limits->pageSize >= mc_max(limits->alignment, limits->queuedAlignment);
}

static inline bool mc_device_is_barred(const mc_device* device) {
  return atomic_load_explicit(&device->barred, memory_order_relaxed) != megcoreSuccess;
}

#endif
