/* The memory behind buffers and their views, which goes after its last reference and last use. */
#pragma once

#include "megcore/api/compose/uses.h"

typedef struct {
  _Atomic size_t references;
  mc_device* device; /* with a reference */
  char* address;
  bool owned;  /* allocated for it; otherwise `release` is told */
  bool pinned; /* as it was asked for, which an empty one has no address to tell */
  void (*release)(void* user);
  void* user;
  mc_uses uses;
  /* These are for the turn of a list; see list.h. */
  uint64_t serial; /* from 1, in the order of their making */
  _Atomic uint32_t lock;
  _Atomic uint32_t waiting;
  mc_deferred deferred;
  mc_watch watch;
} mc_storage;

/* Part of a storage. Whoever keeps one holds a reference. */
typedef struct {
  mc_storage* storage;
  size_t offset;
  size_t size;
  bool read_only;
} mc_view;

/* With one reference, and nothing to release yet. Null, with the error text set, without memory. */
mc_storage* mc_storage_create(mc_device* device);

static inline void mc_storage_retain(mc_storage* storage) {
  ++storage->references;
}

/* Never waits or fails, and is safe in a host function. May call `release`, so hold no lock. */
void mc_storage_release(mc_storage* storage);

static inline char* mc_view_address(mc_view view) {
  return view.storage->address != NULL ? view.storage->address + view.offset : NULL;
}
