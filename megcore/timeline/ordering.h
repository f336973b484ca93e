/* What a queue's later work is known to come after, so that memory can pass between queues without
 * waiting. The table is small; forgetting an entry only delays reuse. */
#ifndef MEGCORE_TIMELINE_ORDERING_H_
#define MEGCORE_TIMELINE_ORDERING_H_

#include "megcore/base/lock.h"
#include "megcore/queue/command.h"

enum { MC_ORDERING_ENTRIES = 8 };

typedef struct {
  mc_stamp after;
  uint64_t since; /* the sequence number in the owning queue from which it holds */
} mc_ordering_entry;

typedef struct {
  mc_mutex lock; /* no other is taken under it */
  mc_ordering_entry entries[MC_ORDERING_ENTRIES];
  size_t count;
} mc_ordering;

void mc_ordering_clear(mc_ordering* ordering);

/* After `queue` has been made to wait for `stamp`. It inherits what that stamp comes after. */
void mc_ordering_note_wait(struct mc_queue* queue, mc_stamp stamp);

/* Whether work submitted to `queue` from now on runs after `stamp`. */
bool mc_ordering_follows(struct mc_queue* queue, mc_stamp stamp);

#endif
