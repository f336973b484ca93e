/* A pool: a heap, the lock around it, and its figures.
 *
 * The lock is never held across a call that may wait for work, so a host function may take it. The
 * only backend call under it is the CPU's `free`, for memory that leaves the quarantine. */
#pragma once

#include <megcore_pool.h>

#include "megcore/memory/pool/heap.h"

typedef enum {
  MC_POOL_AWAKE,
  MC_POOL_FALLING_ASLEEP,
  MC_POOL_ASLEEP,
  MC_POOL_WAKING
} mc_pool_state;

/* A bit beside an allocation's identity; see mc_memory_withhold. */
#define MC_WITHHELD (UINT64_C(1) << 62)

/* See quarantine.h. */
typedef struct {
  mc_list held;     /* oldest first */
  mc_link* unasked; /* the first that came since the latest poll */
  size_t count;
  size_t bytes;
  size_t unsettled; /* frees, held or not, whose memory awaits its poison */
  mc_span bare;     /* covers those that have left without it */
} mc_quarantine;

typedef struct mc_pool {
  mc_mutex lock;
  mc_pool_state state;
  bool is_destroyed; /* it lives on for its allocations */
  bool is_draining;  /* `drain` is on its way */
  size_t live;
  size_t peak_live;
  uint64_t allocations;
  uint64_t frees;
  uint64_t promotions;

  /* Constant while it has memory or a handle. */
  mc_device* device;
  mc_region_kind kind;
  size_t unit;                /* of every block's size and offset */
  size_t padding;             /* behind every allocation, with any red zone */
  size_t largest;             /* block */
  size_t max_slot;            /* 0 on a device too small for slabs */
  size_t page;                /* 0 if it uses segments */
  _Atomic bool has_red_zones; /* until a graph holds it */
  megcorePool_t handle;       /* null unless megcoreCreatePool made it */
  struct mc_pool* next;

  /* These change under the device's growth lock. */
  mc_meter reserved;
  _Atomic size_t limit;
  _Atomic uint64_t backend_calls;
  _Atomic size_t largest_piece; /* that it has committed, or a page */
  size_t traded;                /* bytes given back to pay for growth */
  size_t taken_back;            /* those of them that it needed again */
  bool is_pressed;              /* the backend has run out, so it grows by no more than it must */
  mc_link spare;                /* if `is_spare` */
  bool is_spare;
  bool holds_ranges; /* so that nothing is shed */

  /* Graphs whose commands use its memory, freed or not. The count changes under `lock`,
   * and rises only under the growth lock too. */
  _Atomic size_t holders;
  uint64_t allocations_for_graphs; /* `allocations`, when the last of them let go */
  bool awaits_holders;             /* in order to be destroyed */
  struct mc_graph* maker;          /* the one that allocates from it now; under mc_graphs_lock */

  _Atomic size_t leaving; /* blocks whose pages the reaper has yet to give back */
  _Atomic uint64_t failures;
  mc_retired drain;
  mc_heap heap;
  mc_quarantine quarantine;
} mc_pool;

static inline mc_pool* mc_default_pool(const mc_device* device) {
  return device->account->default_pools[MC_REGION_DEVICE];
}

/* Whether nobody can ask it for memory any more. Under its lock. */
static inline bool mc_pool_is_unwanted(const mc_pool* pool) {
  return pool->is_destroyed || pool->device->handles == 0;
}

/* The device's live bytes, but for those of pools that sleep. */
static inline size_t mc_live_awake(const mc_account* account) {
  const size_t live = mc_live_now(&account->live[MC_REGION_DEVICE]);
  return live - mc_min(live, account->asleep);
}

/* `size` is not 0. A null queue asks for memory that is safe at once. May wait and run the user's
 * hook, so hold no lock. */
megcoreStatus_t mc_pool_allocate(mc_pool* pool, mc_timeline* timeline, size_t size, void** address);

/* After the work of `timeline` so far, or with null after that of all queues. `owner` is null
 * unless the allocation has one. Never waits. */
megcoreStatus_t mc_pool_free(mc_range* range, mc_timeline* timeline, void* address,
                             const void* owner);

/* Ends a return of memory to the heap, and unlocks. With `may_trim`, memory that nobody can ask for
 * any more goes back to the backend. */
void mc_pool_end_return(mc_pool* pool, bool may_trim);

/* Frees a claimed block that has been away. `may_trim` lets a pool that is no longer wanted give
 * its memory back, which takes the growth lock. */
void mc_pool_return_block(mc_block* block, bool may_trim);

/* The most memory that freeing `size` bytes of the range can make available. */
static inline size_t mc_pool_reach(const mc_range* range, size_t size) {
  return range->is_paged ? size + 2 * range->pool->largest_piece : range->region->size;
}

/* Moves what has become safe to the shared lane. */
void mc_pool_promote(mc_pool* pool);

/* Asks the backend how far the work has come, then promotes. Never waits. */
void mc_pool_poll(mc_pool* pool);

void mc_pool_set_state(mc_pool* pool, mc_pool_state state);
megcoreStatus_t mc_fail_asleep(void);

/* For a device that is being opened: makes its default pools, and clears its figures. */
megcoreStatus_t mc_pools_open(mc_device* device);
/* Its default pool does not stay asleep. */
void mc_pools_close(mc_device* device);
/* Gives back all that is unused. */
void mc_pools_drop_caches(mc_device* device);
void mc_pools_at_fork(mc_fork_phase phase);

megcoreStatus_t mc_pool_create(mc_device* device, mc_pool** created);
/* Safe in a host function. */
void mc_pool_destroy(mc_pool* pool);

/* While a pool is held, all its memory stays where it is, and its destruction waits. Not for a
 * default pool, and refused if it is not awake or has allocations that no graph made. Neither is
 * for a host function. */
megcoreStatus_t mc_pool_hold(mc_pool* pool);
void mc_pool_let_go(mc_pool* pool);

/* The pool that has this address, or null. */
static inline mc_pool* mc_pool_at(const void* address) {
  const mc_region* region = mc_regions_find(address);
  return region != NULL && region->range != NULL ? region->range->pool : NULL;
}

/* Whether a graph's commands may touch the address although it has been freed. */
static inline bool mc_is_held_for_graph(const void* address) {
  const mc_pool* pool = mc_pool_at(address);
  return pool != NULL && pool->holders > 0;
}

/* These never wait for queued work. The caller holds a reference to the device, and no lock. */
void mc_pool_trim(mc_pool* pool, size_t keep);
void mc_pools_trim(mc_device* device, mc_region_kind kind, size_t keep);

megcoreMemoryStats_t mc_pool_stats(mc_pool* pool);
megcoreMemoryStats_t mc_pools_stats(mc_device* device);
void mc_pools_reset_peaks(mc_device* device);
