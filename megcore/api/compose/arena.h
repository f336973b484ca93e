/* For whoever needs an arena's block to outlive the arena's growth or end. */
#ifndef MEGCORE_API_COMPOSE_ARENA_H_
#define MEGCORE_API_COMPOSE_ARENA_H_

typedef struct mc_arena_block mc_arena_block;

/* Adds a reference to the arena block that contains `address`. Null if it is in none. */
mc_arena_block* mc_arena_block_retain_at(const void* address);

/* The last reference frees it after all work then queued. Never waits; safe in a host function. */
void mc_arena_block_release(mc_arena_block* block);

#endif
