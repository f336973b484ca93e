/* The latest changes to the layout of a device's memory.
 *
 * The viewer starts from the layout and undoes the entries one by one, so each must be exactly one
 * change to what take.c finds. An entry is therefore made under the lock that guards its
 * change: a pool's, the device's growth lock or mc_regions_lock. */
#pragma once

#include "megcore/memory/pool/range.h"
#include "megcore/timeline/timeline.h"

typedef enum {
  MC_HISTORY_ALLOCATE,
  MC_HISTORY_FREE,
  MC_HISTORY_GROW,
  MC_HISTORY_SHRINK,
  MC_HISTORY_OUT_OF_MEMORY,
} mc_history_action;

typedef struct {
  union {
    uint64_t address;
    uint64_t device_free; /* when out of memory */
  };
  uint64_t size;
  int64_t time;         /* mc_now() */
  uint64_t stream : 56; /* the queue's number, or 0 for none */
  uint64_t action : 8;
} mc_history_entry;

/* Oldest first. Free `entries`, which is null if the device keeps no history. */
typedef struct {
  mc_history_entry* entries;
  size_t count;
} mc_history_copy;

/* False without host memory. */
bool mc_history_read(mc_device* device, mc_history_copy* copy);

/* Whether it is an allocation that is a segment by itself, as megcoreMalloc's are. */
static inline bool mc_region_is_direct(const mc_region* region) {
  return region->kind == MC_REGION_DEVICE && region->range == NULL && !region->is_reservation;
}

/* The hooks. The first ignores all but the blocks of pools. */
void mc_history_note_block(mc_device* device, mc_history_action action, const mc_timeline* timeline,
                           const void* address, size_t size);
void mc_history_note_region(const mc_region* region, bool is_listed);
void mc_history_note_pages(mc_range* range, char* begin, char* end, bool backed);
void mc_history_note_range_end(const mc_range* range);
void mc_history_note_out_of_memory(mc_device* device, size_t size, size_t device_free);

void mc_history_stop(mc_device* device);
void mc_history_at_fork(mc_fork_phase phase);
