/* Memory with no address of its own: what mappings show, and what processes share. */
#pragma once

#include "megcore/memory/region/account.h"

/* It is live while it has users, and stays with the backend while it has references. */
typedef struct mc_physical {
  mc_region record; /* in no index; `allocation` is the backend's, and `size` is whole pages */
  uintptr_t name;   /* see mc_shown */
  size_t requested; /* what an allocation shows of it */
  bool is_imported; /* so it counts in its exporter's statistics, not in ours */
  _Atomic size_t references; /* one for all users, and one for each mapping until it is gone */

  _Atomic size_t users; /* handles, and mappings until they are ended */
  /* Set by whoever grants it to other processes. Called once there are no users. */
  _Atomic(void (*)(struct mc_physical* physical)) revoke;
  mc_list grants; /* theirs too */

  /* Under the device's mappings_lock. */
  size_t mappings; /* that the backend has */
  size_t ending_mappings;
} mc_physical;

/* These two give it one user. `size` is at least `requested`, and is rounded up to whole pages. */
megcoreStatus_t mc_physical_create(mc_device* device, size_t requested, size_t size,
                                   const megcoreMemoryOptions_t* options, mc_physical** created);
megcoreStatus_t mc_physical_import(mc_device* device, size_t requested, size_t size,
                                   const megcoreMemoryOptions_t* options,
                                   const megcoreBackendShare_t* share, mc_physical** imported);

/* Drops a user. `timeline` is as for mc_release. Safe in a host function. */
void mc_physical_leave(mc_physical* physical, struct mc_timeline* timeline);
/* Drops a reference. May call the backend, so the caller keeps the device open. */
void mc_physical_release(mc_physical* physical);
