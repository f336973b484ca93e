/* The object behind an event handle. */
#ifndef MEGCORE_API_EVENT_H_
#define MEGCORE_API_EVENT_H_

#include "megcore/base/table.h"
#include "megcore/diagnostics/records/state.h"
#include "megcore/queue/command.h"

typedef struct mc_event {
  mc_slot slot;
  mc_stamp stamp; /* with a reference to the queue, whose failure it may have to report */
  bool timed;
  int64_t time; /* on the host's clock; set before the stamp is reached */
  mc_observed_event observed;
} mc_event;

/* With a reference added, or null with the thread's error text set. */
mc_event* mc_event_acquire(megcoreEvent_t handle);

/* One for the core's own use, which has no handle and goes with mc_table_release. Null on failure.
 */
mc_event* mc_event_record_timed(struct mc_queue* queue);

/* Also gives back the reference that the queue took in order to do this. */
static inline void mc_event_set_time(mc_event* event, int64_t time) {
  event->time = time;
  mc_table_release(event);
}

#endif
