#include "megcore/diagnostics/records/ledger.h"

#include "megcore/base/shortcut.h"

/* About 3 MiB. */
enum { FREED_BLOCKS_KEPT = 16384 };

mc_mutex mc_observers_lock;
static mc_index blocks;
uint64_t mc_ledger_serials;
static mc_list freed; /* oldest first */
static size_t freed_count;

mc_origin mc_origin_here(mc_timeline* timeline) {
  return (mc_origin){mc_call_frame.site, timeline,
                     timeline != NULL ? timeline->observed->number : 0};
}

mc_ledger_block* mc_ledger_next(uintptr_t address) {
  return MC_CONTAINER(mc_index_from(&blocks, address), mc_ledger_block, node);
}

void mc_ledger_remove(mc_ledger_block* block) {
  mc_index_remove(&blocks, &block->node);
  if (block->state != MC_LEDGER_LIVE) {
    mc_list_remove(&freed, &block->link);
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
  block->serial = ++mc_ledger_serials;
  block->kind = kind;
  block->device = device;
  mc_index_insert(&blocks, &block->node, from, size);
  return block;
}

mc_ledger_block* mc_ledger_retire(const void* address) {
  mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  if (block == NULL || block->state != MC_LEDGER_LIVE) return NULL;
  if (freed_count == FREED_BLOCKS_KEPT)
    mc_ledger_remove(MC_CONTAINER(freed.first, mc_ledger_block, link));
  mc_shadow_clear(&block->shadow);
  block->state = MC_LEDGER_FREED;
  mc_list_append(&freed, &block->link);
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

void mc_observers_switch(unsigned observer, bool on) {
  mc_assert_held(&mc_observers_lock);
  mc_diagnostic_switch(observer, on);
  while (!mc_is_on(MC_OBSERVERS) && blocks.root != NULL) mc_ledger_remove(mc_ledger_next(0));
}
