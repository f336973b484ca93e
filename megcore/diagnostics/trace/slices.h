/* When queued work ran. Each command is put between two timed events, and written to the trace by a
 * later call, once they have completed. Nothing here waits, and a failure only loses a slice. */
#ifndef MEGCORE_DIAGNOSTICS_TRACE_SLICES_H_
#define MEGCORE_DIAGNOSTICS_TRACE_SLICES_H_

#include "megcore/diagnostics/observe.h"

typedef struct mc_slice mc_slice;

/* These take the observers' lock, and may call the backend. */

/* Around a command's submission. The slice may be null. */
mc_slice* mc_timeline_begin(struct mc_queue* queue, const mc_command* command);
void mc_timeline_end(struct mc_queue* queue, mc_slice* slice, bool was_submitted);

/* As mc_observe_wait, with a null waiter for the host. */
void mc_timeline_wait(struct mc_queue* waiter, struct mc_queue* source,
                      const mc_observed_event* event);

/* Asks how far each queue has come, and writes what has finished. */
void mc_timeline_collect(void);

/* With the lock held. */

mc_slice* mc_slice_retain(mc_slice* slice); /* null is fine */
void mc_slice_release(mc_slice* slice);
/* For a queue's next life. */
void mc_timeline_reset(mc_track* track);
/* Forgets the slices that are not yet written. */
void mc_timeline_drop(void);

#endif
