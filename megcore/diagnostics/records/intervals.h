/* Disjoint ranges of bytes in address order, each with the latest work that touched it. */
#pragma once

#include "megcore/diagnostics/records/state.h"

/* Inserting moves those behind, and twice this many would take a command past a microsecond. */
enum { MC_MAX_INTERVALS = 512 };

typedef struct {
  uint64_t tick;
  mc_call_site site;
} mc_witness;

typedef struct {
  uintptr_t from;
  uintptr_t to;
  mc_witness by;
} mc_interval;

typedef struct {
  mc_interval* items;
  uint32_t count;
  uint32_t capacity;
} mc_intervals;

/* The index of the first interval that ends after `address`. */
size_t mc_intervals_search(const mc_intervals* intervals, uintptr_t address);

/* Replaces what was there, and joins neighbours with the same witness. False, with nothing changed,
 * if there is no room. */
bool mc_intervals_put(mc_intervals* intervals, mc_interval added);

/* Removes at most `limit` intervals whose tick is not after `tick`. */
void mc_intervals_forget(mc_intervals* intervals, uint64_t tick, size_t limit);

void mc_intervals_clear(mc_intervals* intervals);
