/* An ordered index of ranges: an AVL tree whose nodes live inside its items. Any two ranges are
 * disjoint or equal, and a plain key k is the range [k, k + 1). Zeroed, it is empty.
 *
 * Its owner's lock guards every call but mc_index_find. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "megcore/base/list.h"

typedef struct mc_node {
  _Atomic(struct mc_node*) children[2];
  _Atomic uintptr_t from;
  _Atomic uintptr_t to;
  int height;
} mc_node;

typedef struct {
  _Atomic(mc_node*) root;
  _Atomic uint64_t version; /* odd during a change; no two indexes share one, except 0 */
} mc_index;

void mc_index_insert(mc_index* index, mc_node* node, uintptr_t from, size_t size);
void mc_index_remove(mc_index* index, const mc_node* node);

/* The first node that ends after `key`, and the one that follows `node`. Both may give null. */
mc_node* mc_index_from(const mc_index* index, uintptr_t key);
mc_node* mc_index_after(const mc_index* index, const mc_node* node);

/* A node, or with null the gap between two. */
typedef struct {
  uintptr_t from;
  size_t size;
  mc_node* node;
} mc_index_hit;

static inline bool mc_hit_holds(const mc_index_hit* hit, const void* address, size_t size) {
  return size <= hit->size - ((uintptr_t)address - hit->from);
}

/* A thread's last two answers, one for each side of a copy. */
typedef struct {
  uint64_t version;
  mc_index_hit hits[2];
} mc_index_cache;

const mc_index_hit* mc_index_search(const mc_index* index, mc_index_cache* cache, uintptr_t key);

/* What lies around `key`, without the lock. A search that meets a change starts again, so the
 * memory of a node that was removed must stay a node for good. */
static inline const mc_index_hit* mc_index_find(const mc_index* index, mc_index_cache* cache,
                                                uintptr_t key) {
  if (cache->version == index->version) {
    if (key - cache->hits[0].from < cache->hits[0].size) return &cache->hits[0];
    if (key - cache->hits[1].from < cache->hits[1].size) return &cache->hits[1];
  }
  return mc_index_search(index, cache, key);
}
