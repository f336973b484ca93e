/* Host memory for a heap's records. */
#include "megcore/memory/pool/block.h"

#include <string.h>

#include "hal/host/alloc.h"
#include "hal/host/huge_pages.h"

enum { CACHE_LINE = 64, FIRST_CHUNK = 16 << 10, LAST_SMALL_CHUNK = 256 << 10, HUGE_PAGE = 2 << 20 };

typedef struct mc_store_chunk {
  struct mc_store_chunk* next;
} chunk;

static void* allocate(size_t size) {
  if (size < HUGE_PAGE) return mc_alloc_aligned(CACHE_LINE, size);
  void* memory = mc_alloc_aligned(HUGE_PAGE, size);
  if (memory != NULL) mc_prefer_huge_pages(memory, mc_round_down(size, HUGE_PAGE));
  return memory;
}

void* mc_alloc_table(size_t size) {
  void* memory = allocate(size);
  return memory != NULL ? memset(memory, 0, size) : NULL;
}

void* mc_store_take(mc_store* store, size_t size) {
  size = mc_round_up(size, CACHE_LINE);
  if (size > store->left) {
    const size_t bytes =
        store->total > LAST_SMALL_CHUNK ? HUGE_PAGE : mc_max(store->total, FIRST_CHUNK);
    chunk* added = allocate(bytes);
    if (added == NULL) return NULL;
    added->next = store->chunks;
    *store = (mc_store){added, (char*)added + CACHE_LINE, bytes - CACHE_LINE, store->total + bytes};
  }
  store->next += size;
  store->left -= size;
  return store->next - size;
}

void mc_store_clear(mc_store* store) {
  for (chunk* each = store->chunks; each != NULL; each = store->chunks) {
    store->chunks = each->next;
    mc_free(each);
  }
  *store = (mc_store){0};
}
