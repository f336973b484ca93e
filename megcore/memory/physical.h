/* Memory with no address of its own: what mappings show, and what processes share. */
#ifndef MEGCORE_MEMORY_PHYSICAL_H_
#define MEGCORE_MEMORY_PHYSICAL_H_

#include "megcore/device/device.h"

/* It is live while it has users, and stays with the backend while it has references. */
typedef struct mc_physical {
  mc_region record; /* in no index; `allocation` is the backend's, and `size` is whole pages */
  size_t requested; /* what an allocation shows of it */
  megcoreMemoryOptions_t options;
  bool is_imported;          /* so it counts in its exporter's statistics, not in ours */
  _Atomic size_t references; /* one for all users, and one for each mapping until it is gone */

  /* Under the special lock. */
  size_t users;    /* handles, and mappings until they are ended */
  size_t mappings; /* that the backend has */
  size_t ending_mappings;
  struct mc_grant* grants;
} mc_physical;

/* These two give it one user. `size` is at least `requested`, and is rounded up to whole pages. */
megcoreStatus_t mc_physical_create(mc_device* device, size_t requested, size_t size,
                                   const megcoreMemoryOptions_t* options, mc_physical** created);
megcoreStatus_t mc_physical_import(mc_device* device, size_t requested, size_t size,
                                   const megcoreMemoryOptions_t* options,
                                   const megcoreBackendShare_t* share, mc_physical** imported);

/* Drops a user. Safe in a host function. */
void mc_physical_leave(mc_physical* physical);
/* Drops a reference. May call the backend, so the caller keeps the device open. */
void mc_physical_release(mc_physical* physical);

/* sharing.c: makes its tokens stale. With the special lock held. */
void mc_grants_revoke(mc_physical* physical);

#endif
