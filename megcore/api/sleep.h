/* Releasing a pool's memory while its addresses stay, and getting it back. Hold no lock. */
#ifndef MEGCORE_API_SLEEP_H_
#define MEGCORE_API_SLEEP_H_

#include "megcore/memory/pool/pool.h"

megcoreStatus_t mc_pool_sleep(mc_pool* pool, bool keep_contents);
megcoreStatus_t mc_pool_wake(mc_pool* pool);

/* With the growth lock held: frees the contents that were kept. */
void mc_range_drop_saved(mc_range* range);

#endif
