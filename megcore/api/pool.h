#pragma once

#include <megcore_pool.h>

#include "megcore/api/call.h"

/* megcoreMallocFromPool, within a call that has begun. */
megcoreStatus_t mc_allocate_from(mc_queue* queue, megcorePool_t handle, size_t size,
                                 void** address);
