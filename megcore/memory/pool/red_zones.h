/* Which of a pool's memory is poisoned for AddressSanitizer and Valgrind. All but mc_red_zones_open
 * do nothing for a pool without red zones.
 *
 * Memory is poisoned when the pool gets it, and when no queued work can reach it after a free. An
 * allocation only takes poison away: earlier work of its queue may still be using what is now its
 * red zone.
 *
 * So the tools miss a touch of a block that left the quarantine before its work had finished, until
 * a synchronize finds that the work before all of the pool's frees is over. */
#pragma once

#include "megcore/memory/pool/pool.h"

/* The least that lies between two allocations. */
enum { MC_RED_ZONE = 64 };

/* For memory that nothing may touch. */
void mc_red_zones_close(const mc_pool* pool, mc_span span);
/* For a new allocation. `timeline` may be null. */
void mc_red_zones_open(mc_timeline* timeline, void* address, size_t size);
/* Closes all of `span` that is the pool's and not live. Under the pool's lock, while no queued work
 * uses any freed memory. */
void mc_red_zones_mend(const mc_pool* pool, mc_span span);

/* The rest are under the growth lock. */

/* Before the range's addresses go back to the backend. */
void mc_red_zones_drop(const mc_range* range);

/* Around a copy of all of a range's backed pages, while no queued work uses them. */
void mc_red_zones_lift(mc_range* range);
void mc_red_zones_restore(mc_range* range);
