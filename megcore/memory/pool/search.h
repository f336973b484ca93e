/* Looking further than the best fit: at other queues' memory, at alignment, and at which pages are
 * backed. With the pool's lock held. */
#ifndef MEGCORE_MEMORY_POOL_SEARCH_H_
#define MEGCORE_MEMORY_POOL_SEARCH_H_

#include "megcore/memory/pool/heap.h"

typedef struct {
  mc_queue* queue; /* null for memory that the host may use at once */
  size_t size;
  size_t alignment;   /* from the start of the range */
  bool is_exhaustive; /* looks at every free block */
  bool must_be_backed;
} mc_search;

typedef struct {
  mc_block* block; /* null if nothing fits */
  char* address;
  size_t missing; /* bytes of pages that must be backed first */
} mc_site;

/* A safe site in the smallest block that has one. */
mc_site mc_heap_search(mc_heap* heap, const mc_search* search);

/* The longest backed run within one free block. */
size_t mc_heap_largest_free(mc_heap* heap);

#endif
