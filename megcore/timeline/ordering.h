/* What a queue's later work is known to come after, so that memory can pass between queues without
 * waiting. The table is small; forgetting an entry only delays reuse. */
#pragma once

#include "megcore/base/lock.h"
#include "megcore/timeline/stamp.h"

enum { MC_ORDERING_ENTRIES = 8 };

typedef struct {
  mc_stamp after;
  uint64_t since; /* the sequence number in the owning queue from which it holds */
} mc_ordering_entry;

typedef struct {
  mc_mutex lock; /* no other is taken under it */
  mc_ordering_entry entries[MC_ORDERING_ENTRIES];
  _Atomic size_t count;
} mc_ordering;

/* After `timeline` has been made to wait for `stamp`. It inherits what that stamp comes after. */
void mc_ordering_note_wait(mc_timeline* timeline, mc_stamp stamp);

/* Whether work submitted to `timeline` from now on runs after `stamp`. */
bool mc_ordering_follows(mc_timeline* timeline, mc_stamp stamp);
