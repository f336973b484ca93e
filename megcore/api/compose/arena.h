/* For whoever needs an arena's block to outlive the arena's growth or end. */
#pragma once

#include "megcore/base/hooks.h"

typedef struct mc_arena_block mc_arena_block;

/* Adds a reference to the arena block that contains `address`. Null if it is in none. */
mc_arena_block* mc_arena_block_retain_at(const void* address);

/* The last reference frees it after all work then queued, or that of the arena's `queue` if that is
 * given. Never waits; safe in a host function. */
void mc_arena_block_release(mc_arena_block* block, struct mc_queue* queue);

extern mc_mutex mc_arenas_lock;
