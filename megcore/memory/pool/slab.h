/* Small allocations: equal slots in one block.
 *
 * All free slots of a slab share one last use. A slot that a second queue frees meanwhile waits as
 * a guest, and one that neither last use can cover is retired until all queues have passed. */
#pragma once

#include "megcore/memory/pool/heap.h"

/* A slot's entry is its requested size, or this bit and the next index in a list. */
enum { MC_SLOT_UNUSED = 0x8000, MC_NO_SLOT = 0x7fff };

struct mc_slab {
  mc_retired retired; /* stands for `retiring` */
  mc_block* block;
  mc_last_use guests_last_use;
  mc_last_use last_use; /* from its `lane` on, what most calls need is in one cache line */
  mc_link link;         /* in the lane's list, unless it is full; or among the spare records */
  char* address;
  uint64_t* identities; /* null until one is asked for */
  uint16_t slot_size;
  uint16_t slot_class;
  uint16_t count;
  uint16_t taken; /* not in the free list */
  uint16_t free;  /* this and the next three are lists of slots */
  uint16_t guests;
  uint16_t retiring;
  uint16_t to_retire; /* freed since `retiring` set out */
  uint16_t slots[];
};

/* Steps of 64 bytes up to 2 KiB, then 16 to each doubling. */
static inline unsigned mc_slot_class(size_t size) {
  const unsigned units = (unsigned)(size - 1) >> MC_UNIT_SHIFT;
  const unsigned shift = mc_top_bit(units | 16) - 4;
  return (shift << 4) + (units >> shift);
}

static inline size_t mc_slab_index(const mc_slab* slab, const void* address) {
  return (size_t)((const char*)address - slab->address) / slab->slot_size;
}

static inline char* mc_slab_slot(const mc_slab* slab, size_t index) {
  return slab->address + index * slab->slot_size;
}

/* 0 unless the slot is live. */
static inline size_t mc_slab_requested(const mc_slab* slab, size_t index) {
  return index < slab->count && slab->slots[index] < MC_SLOT_UNUSED ? slab->slots[index] : 0;
}

/* Turns a claimed block into a slab whose slots are safe when `due`. Null without host memory. */
mc_slab* mc_slab_create(mc_heap* heap, mc_block* block, unsigned slot_class, mc_due due);

/* A slab with a free slot that is safe for `timeline`, from any lane; or null. */
mc_slab* mc_slab_find(mc_heap* heap, mc_timeline* timeline, unsigned slot_class);

char* mc_slab_take(mc_heap* heap, mc_slab* slab, size_t requested);

/* Whether a slot that is safe when `due` can be given back, or has to be retired. */
bool mc_slab_accepts(const mc_slab* slab, mc_due due);
void mc_slab_give(mc_heap* heap, mc_slab* slab, size_t index, mc_due due);

/* Both return whether the caller is to pass `retired` to mc_retire. */
bool mc_slab_retire(mc_slab* slab, size_t index);
bool mc_slab_finish_retiring(mc_heap* heap, mc_slab* slab);

/* For either of a slab's last uses, once it has passed. */
void mc_slab_share(mc_heap* heap, mc_last_use* last_use);

/* Turns the empty slabs that were kept for reuse into free blocks. */
void mc_slabs_dissolve_empty(mc_heap* heap);
