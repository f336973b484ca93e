#include "megcore/memory/pool/slab.h"

static size_t size_of_class(unsigned slot_class) {
  const unsigned shift = slot_class < 32 ? 0 : (slot_class >> 4) - 1;
  return (size_t)(slot_class - (shift << 4) + 1) << shift << MC_UNIT_SHIFT;
}

static void enlist(mc_slab* slab) {
  mc_list_prepend(&slab->last_use.lane->slabs[slab->slot_class], &slab->link);
}

static void delist(const mc_slab* slab) {
  mc_list_remove(&slab->last_use.lane->slabs[slab->slot_class], &slab->link);
}

static void push(mc_slab* slab, uint16_t* list, size_t index) {
  slab->slots[index] = MC_SLOT_UNUSED | *list;
  *list = (uint16_t)index;
}

static size_t pop(const mc_slab* slab, uint16_t* list) {
  const size_t index = *list;
  *list = slab->slots[index] & MC_NO_SLOT;
  return index;
}

static mc_cell* cell_of(const mc_block* block) {
  return &block->range->cells[mc_range_cell_at(block->range, block->address)];
}

mc_slab* mc_slab_create(mc_heap* heap, mc_block* block, unsigned slot_class, mc_due due) {
  const size_t slot_size = size_of_class(slot_class);
  const size_t count = MC_SLAB_BYTES / slot_size;
  mc_slab* slab = MC_CONTAINER(mc_list_pop(&heap->spare_slabs[slot_class]), mc_slab, link);
  if (slab == NULL) slab = mc_store_take(&heap->store, sizeof *slab + count * sizeof *slab->slots);
  if (slab == NULL) return NULL;
  slab->identities = NULL;
  slab->taken = 0;
  slab->block = block;
  slab->address = block->address;
  slab->slot_size = (uint16_t)slot_size;
  slab->slot_class = (uint16_t)slot_class;
  slab->count = (uint16_t)count;
  slab->free = slab->guests = slab->retiring = slab->to_retire = MC_NO_SLOT;
  for (size_t index = count; index-- > 0;) push(slab, &slab->free, index);
  slab->guests_last_use = (mc_last_use){.lane = &heap->shared, .holder = MC_USE_OF_GUESTS};
  slab->last_use.holder = MC_USE_OF_SLAB;
  mc_last_use_set(heap, &slab->last_use, due);
  enlist(slab);
  block->state = MC_BLOCK_SLAB;
  *cell_of(block) = (mc_cell){
      slab, .slots = {(uint32_t)(UINT32_MAX / slot_size + 1), slab->slot_size, slab->count}};
  return slab;
}

static void dissolve_if_empty(mc_heap* heap, mc_slab* slab) {
  if (slab == NULL || slab->taken > 0) return;
  const mc_due due = mc_last_use_due(&slab->last_use);
  delist(slab);
  mc_last_use_clear(heap, &slab->last_use);
  *cell_of(slab->block) = (mc_cell){0};
  mc_heap_give(heap, slab->block, due);
  mc_free(slab->identities);
  mc_list_prepend(&heap->spare_slabs[slab->slot_class], &slab->link);
}

void mc_slabs_dissolve_empty(mc_heap* heap) {
  for (size_t i = 0; i < MC_SLOT_CLASSES; ++i) {
    dissolve_if_empty(heap, heap->empty_slabs[i]);
    heap->empty_slabs[i] = NULL;
  }
}

mc_slab* mc_slab_find(mc_heap* heap, mc_timeline* timeline, unsigned slot_class) {
  for (const mc_lane* lane = &heap->shared; lane != NULL; lane = mc_next_lane(heap, lane)) {
    mc_slab* slab = MC_CONTAINER(lane->slabs[slot_class].first, mc_slab, link);
    if (slab != NULL && mc_last_use_spares(&slab->last_use, timeline)) return slab;
  }
  return NULL;
}

char* mc_slab_take(mc_heap* heap, mc_slab* slab, size_t requested) {
  const size_t index = pop(slab, &slab->free);
  slab->slots[index] = (uint16_t)requested;
  if (++slab->taken == slab->count) {
    delist(slab);
    mc_last_use_clear(heap, &slab->last_use);
  }
  return mc_slab_slot(slab, index);
}

/* One empty slab of each class is kept, so that a lone allocation in a loop does not make one each
 * time. */
static inline void put_back(mc_heap* heap, mc_slab* slab, size_t index) {
  if (slab->free == MC_NO_SLOT) enlist(slab);
  push(slab, &slab->free, index);
  mc_slab** kept = &heap->empty_slabs[slab->slot_class];
  if (--slab->taken > 0 || *kept == slab) return;
  dissolve_if_empty(heap, *kept);
  *kept = slab;
}

static bool can_cover(const mc_last_use* last_use, mc_due due) {
  return last_use->lane == due.lane || mc_last_use_spares(last_use, NULL);
}

static bool is_covered(const mc_last_use* last_use, mc_due due) {
  return last_use->lane == due.lane && last_use->sequence >= due.sequence;
}

static void cover(mc_heap* heap, mc_last_use* last_use, mc_due due) {
  if (is_covered(last_use, due)) return;
  mc_last_use_clear(heap, last_use);
  mc_last_use_set(heap, last_use, due);
}

bool mc_slab_accepts(const mc_slab* slab, mc_due due) {
  return can_cover(&slab->last_use, due) || can_cover(&slab->guests_last_use, due);
}

MC_OUT_OF_LINE void give_in_use(mc_heap* heap, mc_slab* slab, size_t index, mc_due due) {
  if (can_cover(&slab->last_use, due)) {
    const bool moves = slab->free != MC_NO_SLOT && slab->last_use.lane != due.lane;
    if (moves) delist(slab);
    cover(heap, &slab->last_use, due);
    if (moves) enlist(slab);
    put_back(heap, slab, index);
  } else {
    cover(heap, &slab->guests_last_use, due);
    push(slab, &slab->guests, index);
  }
}

void mc_slab_give(mc_heap* heap, mc_slab* slab, size_t index, mc_due due) {
  if (due.lane == &heap->shared || is_covered(&slab->last_use, due)) {
    put_back(heap, slab, index);
  } else {
    give_in_use(heap, slab, index, due);
  }
}

static void put_all_back(mc_heap* heap, mc_slab* slab, uint16_t* list) {
  while (*list != MC_NO_SLOT) put_back(heap, slab, pop(slab, list));
}

void mc_slab_share(mc_heap* heap, mc_last_use* last_use) {
  if (last_use->holder == MC_USE_OF_GUESTS) {
    mc_slab* slab = MC_CONTAINER(last_use, mc_slab, guests_last_use);
    mc_last_use_clear(heap, last_use);
    put_all_back(heap, slab, &slab->guests);
  } else {
    mc_slab* slab = MC_CONTAINER(last_use, mc_slab, last_use);
    delist(slab);
    mc_last_use_clear(heap, last_use);
    enlist(slab);
  }
}

bool mc_slab_retire(mc_slab* slab, size_t index) {
  const bool is_first = slab->retiring == MC_NO_SLOT;
  push(slab, is_first ? &slab->retiring : &slab->to_retire, index);
  return is_first;
}

bool mc_slab_finish_retiring(mc_heap* heap, mc_slab* slab) {
  put_all_back(heap, slab, &slab->retiring);
  slab->retiring = slab->to_retire;
  slab->to_retire = MC_NO_SLOT;
  return slab->retiring != MC_NO_SLOT;
}
