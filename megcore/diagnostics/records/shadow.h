/* What has been done to one allocation: the reads and writes that later work could still race with,
 * and the bytes that have ever been written. Zeroed, it knows of none. Under the observers' lock.
 *
 * Its size is bounded. Past a bound, or short of host memory, it errs on the side of silence. */
#pragma once

#include "megcore/diagnostics/records/intervals.h"
#include "megcore/diagnostics/records/shape.h"

typedef struct {
  struct mc_trail* trails[2]; /* of reads and of writes; one for each queue */
  mc_intervals written;
  mc_shape* last_written; /* the latest with gaps, to spare going through its runs again */
  uint64_t era;           /* for its owner; cleared once `written` no longer tells */
} mc_shadow;

/* Earlier work that shares bytes with new work, within these bounds. */
typedef struct {
  mc_timeline* timeline;
  mc_call_site site;
  bool writes;
  bool has_gaps;
  uintptr_t from;
  uintptr_t to;
} mc_conflict;

/* Looks for one that the queue's next work would race with. */
bool mc_shadow_find_race(mc_shadow* shadow, const mc_timeline* timeline, const mc_shape* shape,
                         bool writes, mc_conflict* conflict);

void mc_shadow_add(mc_shadow* shadow, mc_timeline* timeline, const mc_shape* shape, bool writes,
                   mc_witness by);

/* Drops the work that the queue's next work comes after. */
void mc_shadow_forget(mc_shadow* shadow, const mc_timeline* timeline);

/* Looks for bytes of the shape that were never written, and gives their bounds. */
bool mc_shadow_find_unwritten(const mc_shadow* shadow, const mc_shape* shape, uintptr_t* from,
                              uintptr_t* to);
void mc_shadow_mark_written(mc_shadow* shadow, const mc_shape* shape);

void mc_shadow_clear(mc_shadow* shadow);
