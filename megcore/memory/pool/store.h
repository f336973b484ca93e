/* Host memory for a heap's records, packed into chunks that grow to huge pages: with a million
 * blocks, most of a call's time would otherwise go to misses of the TLB. */
#ifndef MEGCORE_MEMORY_POOL_STORE_H_
#define MEGCORE_MEMORY_POOL_STORE_H_

#include <stddef.h>

/* Starts zeroed. */
typedef struct {
  struct mc_store_chunk* chunks;
  char* next;
  size_t left;
  size_t total;
} mc_store;

/* A few KiB at most, uninitialised and aligned to a cache line; or null. */
void* mc_store_take(mc_store* store, size_t size);
/* Frees all that was taken. */
void mc_store_clear(mc_store* store);

/* Zeroed, and on huge pages if it fills any; or null. Free it with mc_free. */
void* mc_alloc_table(size_t size);

#endif
