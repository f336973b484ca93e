#include "megcore/base/table.h"

#include <string.h>

#include "megcore/base/process.h"

_Static_assert(sizeof(void*) == sizeof(uint64_t), "handles need 64-bit pointers");

enum { INDEX_BITS = 24, GENERATION_SHIFT = 32, CACHE_LINE = 64 };
static const uint64_t OPEN = UINT64_C(1) << 31;
static const uint64_t REFERENCES = (UINT64_C(1) << 31) - 1;

mc_mutex mc_tables_lock;

MC_OUT_OF_LINE mc_slot* add_slot(mc_table* table, megcoreStatus_t* status) {
  mc_table_storage* storage = table->storage;
  const uint32_t index = storage->used;
  if (index == table->capacity) {
    *status = mc_fail(megcoreErrorResourceLimit, "the process has reached its limit of %u %ss",
                      table->capacity, table->noun);
    return NULL;
  }
  if (index == 0) storage->stride = mc_round_up(table->object_size, CACHE_LINE);
  if (index % MC_TABLE_CHUNK == 0) {
    char* chunk = mc_alloc_aligned(CACHE_LINE, MC_TABLE_CHUNK * storage->stride);
    if (chunk == NULL) {
      *status = mc_fail_host_memory();
      return NULL;
    }
    storage->chunks[index / MC_TABLE_CHUNK] = chunk;
  }
  mc_slot* slot = mc_table_slot(storage, index);
  *slot = (mc_slot){.table = table, .bits = table->tag | index};
  storage->used = index + 1;
  return slot;
}

void* mc_table_create(mc_table* table, megcoreStatus_t* status) {
  mc_lock(&mc_tables_lock);
  mc_slot* slot = table->storage->free;
  if (slot != NULL) {
    table->storage->free = slot->next_free;
  } else {
    slot = add_slot(table, status);
  }
  mc_unlock(&mc_tables_lock);
  if (slot == NULL) return NULL;
  memset(slot + 1, 0, table->object_size - sizeof *slot);
  const uint64_t generation = (atomic_load(&slot->state) >> GENERATION_SHIFT) + 1;
  atomic_store_explicit(&slot->state, generation << GENERATION_SHIFT | 1, memory_order_relaxed);
  return slot;
}

void* mc_table_publish(void* object) {
  mc_slot* slot = object;

  const uint64_t state = atomic_fetch_add(&slot->state, OPEN - 1);
  return (void*)(uintptr_t)(state >> GENERATION_SHIFT << GENERATION_SHIFT | slot->bits);
}

void mc_table_discard(void* object) {
  mc_slot* slot = object;
  mc_lock(&mc_tables_lock);
  slot->next_free = slot->table->storage->free;
  slot->table->storage->free = slot;
  mc_unlock(&mc_tables_lock);
}

megcoreStatus_t mc_table_explain(const mc_table* table, const void* handle) {
  if (handle == NULL) return mc_fail(table->invalid, "the %s is null", table->noun);
  if (((uint32_t)(uintptr_t)handle ^ table->tag) >> INDEX_BITS != 0)
    return mc_fail(table->invalid, "%p is no %s", handle, table->noun);
  return mc_fail(table->invalid, "the %s has been destroyed", table->noun);
}

void* mc_table_acquire(const mc_table* table, const void* handle) {
  void* object = mc_table_try_acquire(table, handle);
  if (object == NULL) mc_table_explain(table, handle);
  return object;
}

void mc_table_finalize(mc_slot* slot) {
  if (slot->table->finalize != NULL) slot->table->finalize(slot);
  mc_table_discard(slot);
}

megcoreStatus_t mc_table_close(void* object) {
  mc_slot* slot = object;
  if (atomic_fetch_and(&slot->state, ~OPEN) & OPEN) return megcoreSuccess;
  return mc_table_explain(slot->table, (void*)(uintptr_t)slot->bits);
}

void mc_table_wait_until_alone(void* object) {
  mc_slot* slot = object;
  for (int64_t nap = 0; (atomic_load(&slot->state) & REFERENCES) > 1;) mc_nap(&nap, MC_FOREVER);
}

void mc_table_forget_references(mc_table* table) {
  for (uint32_t index = 0; index < table->storage->used; ++index) {
    mc_slot* slot = mc_table_slot(table->storage, index);
    if (atomic_load(&slot->state) & OPEN) atomic_fetch_and(&slot->state, ~REFERENCES);
  }
}
