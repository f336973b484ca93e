#include "megcore/memory/pool/slab.h"

static size_t size_of_class(unsigned slot_class) {
  const unsigned shift = slot_class < 32 ? 0 : (slot_class >> 4) - 1;
  return (size_t)(slot_class - (shift << 4) + 1) << shift << MC_UNIT_SHIFT;
}

static void enlist(mc_slots* slots) {
  mc_list_prepend(&slots->last_use.lane->slots[slots->slab->slot_class], &slots->link);
}

static void delist(const mc_slots* slots) {
  if (slots->first == MC_NO_SLOT) return;
  mc_list_remove(&slots->last_use.lane->slots[slots->slab->slot_class], &slots->link);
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

mc_slots* mc_slab_slots_later(mc_heap* heap, mc_slab* slab, mc_due due) {
  mc_slots* slots = slab->safe.next;
  while (slots != NULL && slots->last_use.lane != due.lane) slots = slots->next;
  if (slots != NULL) {
    if (slots->last_use.sequence >= due.sequence) return slots;
    mc_last_use_clear(heap, &slots->last_use);
  } else {
    slots = MC_CONTAINER(mc_list_pop(&heap->spare_slots), mc_slots, link);
    if (slots == NULL && (slots = mc_store_take(&heap->store, sizeof *slots)) == NULL) return NULL;
    *slots = (mc_slots){slab->safe.next, {.is_of_slots = true}, .slab = slab, .first = MC_NO_SLOT};
    slab->safe.next = slots;
  }
  mc_last_use_set(heap, &slots->last_use, due);
  return slots;
}

/* Takes a queue's slots out of their lane and their slab, and returns their list. */
static uint16_t drop(mc_heap* heap, mc_slots* slots) {
  mc_slots* before = &slots->slab->safe;
  while (before->next != slots) before = before->next;
  before->next = slots->next;
  delist(slots);
  mc_last_use_clear(heap, &slots->last_use);
  mc_list_prepend(&heap->spare_slots, &slots->link);
  return slots->first;
}

mc_slots* mc_slab_create(mc_heap* heap, mc_block* block, unsigned slot_class, mc_due due) {
  const size_t slot_size = size_of_class(slot_class);
  const size_t count = MC_SLAB_BYTES / slot_size;
  mc_list* spares = &heap->spare_slabs[slot_class];
  mc_slab* slab = MC_CONTAINER(mc_list_pop(spares), mc_slab, safe.link);
  if (slab == NULL) slab = mc_store_take(&heap->store, sizeof *slab + count * sizeof *slab->slots);
  if (slab == NULL) return NULL;
  *slab = (mc_slab){.block = block,
                    .safe = {.last_use.lane = &heap->shared, .slab = slab, .first = MC_NO_SLOT},
                    .address = block->address,
                    .slot_size = (uint16_t)slot_size,
                    .slot_class = (uint16_t)slot_class,
                    .count = (uint16_t)count,
                    .retiring = MC_NO_SLOT,
                    .to_retire = MC_NO_SLOT};
  mc_slots* slots = mc_slab_slots_due(heap, slab, due);
  if (slots == NULL) {
    mc_list_prepend(spares, &slab->safe.link);
    return NULL;
  }
  for (size_t index = count; index-- > 0;) push(slab, &slots->first, index);
  enlist(slots);
  block->state = MC_BLOCK_SLAB;
  *cell_of(block) = (mc_cell){
      slab, .slots = {(uint32_t)(UINT32_MAX / slot_size + 1), slab->slot_size, slab->count}};
  return slots;
}

/* A block has one last use, so a slab that two queues hold stays until one has let go. */
static void dissolve_if_empty(mc_heap* heap, mc_slab* slab) {
  if (slab == NULL || slab->taken > 0) return;
  mc_due due = mc_due_now(heap);
  for (const mc_slots* each = slab->safe.next; each != NULL; each = each->next) {
    if (each->first == MC_NO_SLOT || mc_last_use_spares(&each->last_use, NULL)) continue;
    if (due.lane != &heap->shared) return;
    due = mc_last_use_due(&each->last_use);
  }
  while (slab->safe.next != NULL) drop(heap, slab->safe.next);
  delist(&slab->safe);
  *cell_of(slab->block) = (mc_cell){0};
  mc_heap_give(heap, slab->block, due);
  mc_free(slab->identities);
  mc_list_prepend(&heap->spare_slabs[slab->slot_class], &slab->safe.link);
}

void mc_slabs_dissolve_empty(mc_heap* heap) {
  for (size_t i = 0; i < MC_SLOT_CLASSES; ++i) {
    dissolve_if_empty(heap, heap->empty_slabs[i]);
    heap->empty_slabs[i] = NULL;
  }
}

static mc_slots* safe_slots(const mc_lane* lane, mc_timeline* timeline, unsigned slot_class) {
  mc_slots* slots = mc_lane_slots(lane, slot_class);
  return slots != NULL && mc_last_use_spares(&slots->last_use, timeline) ? slots : NULL;
}

mc_slots* mc_slots_passed_on(mc_heap* heap, mc_timeline* timeline, unsigned slot_class) {
  return safe_slots(mc_next_lane(heap, &heap->shared), timeline, slot_class);
}

mc_slots* mc_slots_find(mc_heap* heap, mc_timeline* timeline, unsigned slot_class) {
  mc_slots* slots = NULL;
  for (const mc_lane* lane = &heap->shared; lane && !slots; lane = mc_next_lane(heap, lane)) {
    slots = safe_slots(lane, timeline, slot_class);
  }
  return slots;
}

/* One empty slab of each class is kept, so that a lone allocation in a loop does not make one each
 * time. */
static inline void keep_if_empty(mc_heap* heap, mc_slab* slab) {
  mc_slab** kept = &heap->empty_slabs[slab->slot_class];
  if (slab->taken > 0 || *kept == slab) return;
  dissolve_if_empty(heap, *kept);
  *kept = slab;
}

static inline void add(mc_slots* slots, size_t index) {
  if (slots->first == MC_NO_SLOT) enlist(slots);
  push(slots->slab, &slots->first, index);
}

void mc_slots_give(mc_heap* heap, mc_slots* slots, size_t index) {
  add(slots, index);
  --slots->slab->taken;
  keep_if_empty(heap, slots->slab);
}

void mc_slots_share(mc_heap* heap, mc_slots* slots) {
  mc_slab* slab = slots->slab;
  for (uint16_t list = drop(heap, slots); list != MC_NO_SLOT;) add(&slab->safe, pop(slab, &list));
  keep_if_empty(heap, slab);
}

bool mc_slab_retire(mc_slab* slab, size_t index, mc_timeline* timeline) {
  if (slab->retiring == MC_NO_SLOT) {
    push(slab, &slab->retiring, index);
    return true;
  }
  const bool agrees = slab->to_retire == MC_NO_SLOT || slab->next_retirement == timeline;
  slab->next_retirement = agrees ? timeline : NULL;
  push(slab, &slab->to_retire, index);
  return false;
}

bool mc_slab_finish_retiring(mc_heap* heap, mc_slab* slab) {
  while (slab->retiring != MC_NO_SLOT) mc_slots_give(heap, &slab->safe, pop(slab, &slab->retiring));
  slab->retiring = slab->to_retire;
  slab->to_retire = MC_NO_SLOT;
  return slab->retiring != MC_NO_SLOT;
}
