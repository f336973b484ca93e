#include "megcore/diagnostics/records/ledger.h"

#include "hal/host/alloc.h"
#include "megcore/queue/queue.h"

/* About 3 MiB. */
enum { FREED_BLOCKS_KEPT = 16384 };

/* A treap, whose priorities are hashes of the serial numbers. */
static mc_ledger_block* root;
static uint64_t serials;
static mc_ledger_block* oldest_freed;
static mc_ledger_block* newest_freed;
static size_t freed_count;

mc_origin mc_origin_here(mc_queue* queue) {
  return (mc_origin){mc_call_frame.site, queue, queue != NULL ? queue->observed.number : 0};
}

static uint64_t priority(const mc_ledger_block* block) {
  const uint64_t mixed = block->serial * UINT64_C(0x9e3779b97f4a7c15);
  return (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static void insert(mc_ledger_block* added) {
  mc_ledger_block** link = &root;
  const uint64_t rank = priority(added);
  while (*link != NULL && priority(*link) > rank) {
    link = &(*link)->children[added->from > (*link)->from];
  }
  mc_ledger_block* rest = *link;
  *link = added;
  mc_ledger_block** ends[2] = {&added->children[0], &added->children[1]};
  while (rest != NULL) {
    const int side = rest->from > added->from;
    *ends[side] = rest;
    ends[side] = &rest->children[!side];
    rest = *ends[side];
  }
  *ends[0] = *ends[1] = NULL;
}

static void erase(const mc_ledger_block* block) {
  mc_ledger_block** link = &root;
  while (*link != block) link = &(*link)->children[block->from > (*link)->from];
  mc_ledger_block* sides[2] = {block->children[0], block->children[1]};
  while (sides[0] != NULL && sides[1] != NULL) {
    const int side = priority(sides[1]) > priority(sides[0]);
    *link = sides[side];
    link = &sides[side]->children[!side];
    sides[side] = *link;
  }
  *link = sides[sides[0] == NULL];
}

mc_ledger_block* mc_ledger_next(uintptr_t address) {
  mc_ledger_block* latest[2] = {NULL, NULL};
  for (mc_ledger_block* node = root; node != NULL;) {
    if (address - node->from < node->to - node->from) return node;
    /* Indexed, since a branch on this could not be predicted. */
    const bool is_before = node->to <= address;
    latest[is_before] = node;
    node = node->children[is_before];
  }
  return latest[0];
}

void mc_ledger_remove(mc_ledger_block* block) {
  erase(block);
  if (block->state != MC_LEDGER_LIVE) {
    *(block->older != NULL ? &block->older->newer : &oldest_freed) = block->newer;
    *(block->newer != NULL ? &block->newer->older : &newest_freed) = block->older;
    --freed_count;
  }
  mc_shadow_clear(&block->shadow);
  mc_free(block->label);
  mc_free(block);
}

mc_ledger_block* mc_ledger_add(mc_device* device, mc_region_kind kind, const void* address,
                               size_t size) {
  const uintptr_t from = (uintptr_t)address;
  mc_ledger_block* block = NULL;
  while ((block = mc_ledger_next(from)) != NULL && block->from < from + size) {
    mc_ledger_remove(block);
  }
  block = mc_alloc(sizeof *block);
  if (block == NULL) return NULL;
  block->from = from;
  block->to = from + size;
  block->serial = ++serials;
  block->kind = kind;
  block->device = device;
  insert(block);
  return block;
}

mc_ledger_block* mc_ledger_retire(const void* address) {
  mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  if (block == NULL || block->state != MC_LEDGER_LIVE) return NULL;
  if (freed_count == FREED_BLOCKS_KEPT) mc_ledger_remove(oldest_freed);
  mc_shadow_clear(&block->shadow);
  block->state = MC_LEDGER_FREED;
  block->older = newest_freed;
  *(newest_freed != NULL ? &newest_freed->newer : &oldest_freed) = block;
  newest_freed = block;
  ++freed_count;
  return block;
}

void mc_ledger_release(const void* address, size_t size) {
  for (mc_ledger_block* block = mc_ledger_next((uintptr_t)address);
       block != NULL && block->from < (uintptr_t)address + size;
       block = mc_ledger_next(block->to)) {
    if (block->state == MC_LEDGER_FREED) block->state = MC_LEDGER_RELEASED;
  }
}

uint64_t mc_ledger_serials(void) {
  return serials;
}

void mc_ledger_clear(void) {
  while (root != NULL) mc_ledger_remove(root);
}
