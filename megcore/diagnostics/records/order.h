/* The order that the program has asked for, as vector clocks. Under the observers' lock.
 *
 * Work has its strand's tick, which it shares with its neighbours unless something could come to
 * lie between them. A clock gives, for other strands, the latest tick that it comes after.
 *
 * All host threads count as one, since their locks are invisible. What the host has waited for thus
 * comes before all later work, and is kept once, in `seen`, and dropped from clocks. Wherever a
 * waiter is a strand, null stands for the host.
 *
 * Short of memory or room, this assumes more order than there is, and never less. */
#pragma once

#include <megcore_stream_types.h>

#include "megcore/diagnostics/records/state.h"

typedef struct mc_clock mc_clock;

/* Null is fine. */
mc_clock* mc_clock_retain(mc_clock* clock);
void mc_clock_release(mc_clock* clock);

/* The tick of work that is being submitted. */
uint64_t mc_order_tick(mc_strand* strand);

/* The strand's work so far. The caller releases its clock. */
mc_point mc_order_point(mc_strand* strand);

/* The latest tick of `other` that the later work of `waiter` comes after. */
uint64_t mc_order_known(const mc_strand* waiter, const mc_strand* other);

void mc_order_wait(mc_strand* waiter, const mc_point* point);
void mc_order_wait_for_strand(mc_strand* waiter, mc_strand* source);

/* The host may have waited for the point, unseen. Its work counts as finished. */
void mc_order_presume(const mc_point* point);

/* All work so far counts as finished. */
void mc_order_barrier(void);
/* And open waits as ended. */
void mc_order_restart(void);

/* A wait may be submitted before the work that ends it, as one for a value may. Until then it is
 * open, and the work behind it cannot be judged. `is_ended_by` is asked about each later signal. */
typedef struct {
  const void* word;
  uint64_t value;
  megcoreWaitCondition_t condition;
} mc_condition;

void mc_order_open_wait(mc_strand* waiter, mc_condition condition);
void mc_order_end_waits(const mc_point* point,
                        bool (*is_ended_by)(const mc_condition* condition, const void* signal),
                        const void* signal);

/* Takes in the waits that have ended. False if the strand is behind one that is open. */
bool mc_order_settle(mc_strand* strand);
