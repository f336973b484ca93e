/* Freed memory that waits for the work which could still reach it. No thread watches it: the next
 * call on the device that allocates, frees or waits gives back whatever has become safe. */
#pragma once

#include "megcore/memory/region/region.h"

/* Entries that the same queues can reach, oldest first, so later ones wait for at least as much. */
typedef struct {
  mc_list entries;
  _Atomic size_t length;
} mc_release_chain;

typedef struct {
  mc_mutex lock;                 /* no other is taken under it */
  mc_release_chain chains[2][2]; /* by mc_region_kind, and by used_elsewhere */
  mc_list to_reap;               /* safe, and waiting for the thread that calls a blocking free */
  _Atomic bool has_reaper;
  _Atomic size_t waiting;
  _Atomic size_t in_progress; /* off the list, but not yet with the backend */
  _Atomic uint64_t finished;
} mc_release_list;

/* Takes a region that has left the index, with its reference to the device. Never waits or fails,
 * and is safe in a host function. */
void mc_release(mc_region* region);

/* The same for a piece of a region, or anything else that has to outlast the work now queued: has
 * `finish` called then, with no lock held and outside host functions. Not if the device is
 * unusable. */
void mc_retire(mc_retired* retired);

/* The rest call the backend, so not from a host function. */

/* As mc_release, for a region that no queued work uses. */
void mc_release_now(mc_region* region);

/* Waits for the work now queued that could reach the device's memory. */
void mc_releases_wait_for_work(struct mc_device* device, bool used_elsewhere);

void mc_releases_collect_waiting(struct mc_device* device);

/* After the last handle: also waits for the backend, which its user may be about to reset. */
void mc_releases_finish(struct mc_device* device);

/* For devices that have no handle left whose calls would collect. */
void mc_releases_collect_orphans(void);

/* Waits until `finished` has moved past `seen`. False if nothing is left that could move it, or
 * that only memory of the other kind could. */
bool mc_releases_await(struct mc_device* device, mc_region_kind kind, uint64_t seen);
