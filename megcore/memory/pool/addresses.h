/* How many addresses a pool reserves. */
#pragma once

#include "megcore/memory/pool/pool.h"

/* A reservation for a block of `size` bytes and what may follow it. Under the growth lock. */
megcoreStatus_t mc_pool_reserve(mc_pool* pool, mc_zone zone, size_t size, mc_region** region);
