/* Tables that turn handles into objects. A handle is a generation, the table's tag and an index.
 * Slots are never freed, so any value at all can be checked. */
#ifndef MEGCORE_BASE_TABLE_H_
#define MEGCORE_BASE_TABLE_H_

#include <stdatomic.h>
#include <stdbool.h>

#include <megcore_cdefs.h>

enum { MC_TABLE_CHUNK = 1024, MC_TABLE_CHUNKS = 16384 };

/* The first member of every object in a table. */
typedef struct mc_slot {
  _Atomic uint64_t state; /* generation << 32 | open << 31 | references */
  struct mc_slot* next_free;
  struct mc_table* table;
  uint32_t index;
} mc_slot;

/* Apart from mc_table so that it costs no space in the library's file. */
typedef struct {
  _Atomic(char*) chunks[MC_TABLE_CHUNKS];
  mc_slot* free;
  uint32_t used;
} mc_table_storage;

typedef struct mc_table {
  const char* noun;        /* "computing handle" */
  megcoreStatus_t invalid; /* what a bad handle gives */
  uint8_t tag;
  uint32_t capacity;
  size_t object_size;
  /* Runs when a closed object's last reference goes: on any thread, in host functions too. */
  void (*finalize)(void* object);
  mc_table_storage* storage;
} mc_table;

/* A zeroed object that no handle reaches yet. Follow with mc_table_publish or mc_table_discard. */
megcoreStatus_t mc_table_create(mc_table* table, void** object);
/* Opens the object, and returns its handle. */
void* mc_table_publish(void* object);
/* Without calling `finalize`. */
void mc_table_discard(void* object);

/* The object with a reference added, or null with the thread's error text set. */
void* mc_table_acquire(mc_table* table, const void* handle);
/* The same for a handle that was once valid, leaving the text alone. */
void* mc_table_try_acquire(mc_table* table, const void* handle);
/* Whether the handle, which once led to this slot, still does. */
static inline bool mc_table_is_open(const mc_slot* slot, const void* handle) {
  return slot->state >> 31 == ((uintptr_t)handle >> 31 | 1);
}
void mc_table_retain(void* object);
void mc_table_release(void* object);

/* Makes the handle invalid; the caller holds a reference. Fails if another thread was first. */
megcoreStatus_t mc_table_close(void* object);
/* Waits until the caller's reference to a closed object is the only one. */
void mc_table_wait_until_alone(void* object);
/* For the child of a fork: drops the references of threads that did not come along. */
void mc_table_forget_references(mc_table* table);

#endif
