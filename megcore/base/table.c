#include "megcore/base/table.h"

#include <string.h>

#include "hal/host/alloc.h"
#include "hal/host/thread.h"
#include "megcore/base/error.h"
#include "megcore/base/process.h"

_Static_assert(sizeof(void*) == sizeof(uint64_t), "handles need 64-bit pointers");

enum { INDEX_BITS = 24, GENERATION_SHIFT = 32, CACHE_LINE = 64 };
static const uint64_t OPEN = UINT64_C(1) << 31;
static const uint64_t REFERENCES = (UINT64_C(1) << 31) - 1;

static mc_mutex free_lists_lock;

/* Whole cache lines, so that threads which use different handles do not slow each other. */
static size_t stride(const mc_table* table) {
  return (table->object_size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static mc_slot* slot_at(const mc_table* table, uint32_t index) {
  char* chunk =
      atomic_load_explicit(&table->storage->chunks[index / MC_TABLE_CHUNK], memory_order_acquire);
  return chunk == NULL ? NULL : (mc_slot*)(chunk + index % MC_TABLE_CHUNK * stride(table));
}

static megcoreStatus_t add_slot(mc_table* table, mc_slot** slot) {
  mc_table_storage* storage = table->storage;
  if (storage->used == table->capacity) {
    return mc_fail(megcoreErrorResourceLimit, "the process has reached its limit of %u %ss",
                   table->capacity, table->noun);
  }
  if (storage->used % MC_TABLE_CHUNK == 0) {
    char* chunk = mc_alloc_aligned(CACHE_LINE, MC_TABLE_CHUNK * stride(table));
    if (chunk == NULL) return mc_fail_host_memory();
    memset(chunk, 0, MC_TABLE_CHUNK * stride(table));
    atomic_store(&storage->chunks[storage->used / MC_TABLE_CHUNK], chunk);
  }
  *slot = slot_at(table, storage->used);
  (*slot)->table = table;
  (*slot)->index = storage->used++;
  return megcoreSuccess;
}

megcoreStatus_t mc_table_create(mc_table* table, void** object) {
  megcoreStatus_t status = megcoreSuccess;
  mc_lock(&free_lists_lock);
  mc_slot* slot = table->storage->free;
  if (slot != NULL) {
    table->storage->free = slot->next_free;
  } else {
    status = add_slot(table, &slot);
  }
  mc_unlock(&free_lists_lock);
  if (status != megcoreSuccess) return status;
  memset(slot + 1, 0, table->object_size - sizeof *slot);
  const uint64_t generation = (atomic_load(&slot->state) >> GENERATION_SHIFT) + 1;
  atomic_store_explicit(&slot->state, generation << GENERATION_SHIFT | 1, memory_order_relaxed);
  *object = slot;
  return megcoreSuccess;
}

void* mc_table_publish(void* object) {
  mc_slot* slot = object;
  const uint64_t low = (uint64_t)slot->table->tag << INDEX_BITS | slot->index;
  const uint64_t state = atomic_fetch_add(&slot->state, OPEN - 1);
  return (void*)(uintptr_t)(state >> GENERATION_SHIFT << GENERATION_SHIFT | low);
}

void mc_table_discard(void* object) {
  mc_slot* slot = object;
  mc_lock(&free_lists_lock);
  slot->next_free = slot->table->storage->free;
  slot->table->storage->free = slot;
  mc_unlock(&free_lists_lock);
}

static megcoreStatus_t fail_destroyed(const mc_table* table) {
  return mc_fail(table->invalid, "the %s has been destroyed", table->noun);
}

static inline bool try_acquire(mc_slot* slot, uint64_t bits) {
  const uint64_t expected = bits >> GENERATION_SHIFT << GENERATION_SHIFT | OPEN;
  uint64_t state = atomic_load_explicit(&slot->state, memory_order_relaxed);
  while ((state & ~REFERENCES) == expected) {
    if (atomic_compare_exchange_weak(&slot->state, &state, state + 1)) return true;
  }
  return false;
}

void* mc_table_acquire(mc_table* table, const void* handle) {
  const uint64_t bits = (uintptr_t)handle;
  const bool tagged = (uint8_t)(bits >> INDEX_BITS) == table->tag;
  mc_slot* slot = tagged ? slot_at(table, bits & ((1U << INDEX_BITS) - 1)) : NULL;
  if (slot == NULL) {
    if (handle == NULL) {
      mc_set_message("the %s is null", table->noun);
    } else {
      mc_set_message("%p is no %s", handle, table->noun);
    }
    return NULL;
  }
  if (try_acquire(slot, bits)) return slot;
  fail_destroyed(table);
  return NULL;
}

void* mc_table_try_acquire(mc_table* table, const void* handle) {
  mc_slot* slot = slot_at(table, (uintptr_t)handle & ((1U << INDEX_BITS) - 1));
  return try_acquire(slot, (uintptr_t)handle) ? slot : NULL;
}

void mc_table_retain(void* object) {
  atomic_fetch_add(&((mc_slot*)object)->state, 1);
}

void mc_table_release(void* object) {
  mc_slot* slot = object;
  if ((uint32_t)atomic_fetch_sub(&slot->state, 1) != 1) return;
  if (slot->table->finalize != NULL) slot->table->finalize(object);
  mc_table_discard(object);
}

megcoreStatus_t mc_table_close(void* object) {
  mc_slot* slot = object;
  return atomic_fetch_and(&slot->state, ~OPEN) & OPEN ? megcoreSuccess
                                                      : fail_destroyed(slot->table);
}

void mc_table_wait_until_alone(void* object) {
  mc_slot* slot = object;
  for (int64_t nap = 0; (atomic_load(&slot->state) & REFERENCES) > 1;) mc_nap(&nap, MC_FOREVER);
}

void mc_table_forget_references(mc_table* table) {
  for (uint32_t index = 0; index < table->storage->used; ++index) {
    mc_slot* slot = slot_at(table, index);
    if (atomic_load(&slot->state) & OPEN) atomic_fetch_and(&slot->state, ~REFERENCES);
  }
}

void mc_tables_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&free_lists_lock, phase);
}
