/* What the observers keep inside queues, devices and events. It is under the observers' lock. */
#ifndef MEGCORE_DIAGNOSTICS_RECORDS_STATE_H_
#define MEGCORE_DIAGNOSTICS_RECORDS_STATE_H_

#include <stdatomic.h>
#include <stdbool.h>

#include <megcore_diagnostics.h>

enum { MC_LABEL_SIZE = MEGCORE_MAX_LABEL_BYTES + 1 };

/* A queue in the checker's order; see check/order.h. Like the queue's sequence numbers, its ticks
 * carry on when the struct is recycled. */
typedef struct mc_strand {
  uint64_t tick;          /* of its latest work */
  uint64_t closed;        /* the latest tick that a point stands for: later work needs a new one */
  uint64_t seen;          /* the latest tick that the host has waited for */
  uint64_t presumed;      /* or may have */
  struct mc_clock* clock; /* what its later work comes after; null for nothing */
} mc_strand;

/* A strand's work up to a tick, and all that this comes after. Null `strand` for no work. */
typedef struct {
  mc_strand* strand;
  uint64_t tick;
  struct mc_clock* clock; /* a reference */
} mc_point;

/* A queue in the timeline; see trace/timeline.h. */
typedef struct mc_track {
  struct mc_slice* first; /* those not yet written, oldest first */
  struct mc_slice* last;
  size_t pending;
  struct mc_slice* latest; /* a reference, kept after it is written: arrows start here */
  struct mc_track* next_busy;
  int64_t end;    /* of the latest slice that was written */
  int64_t skew;   /* added to the device's times */
  uint64_t named; /* the number of the trace that has its name */
} mc_track;

typedef struct {
  uint64_t number; /* counts the queues of the process, from 1 */
  struct mc_device* device;
  char label[MC_LABEL_SIZE];
  mc_strand strand;
  mc_track track;
} mc_observed_queue;

typedef struct {
  /* Set without the lock, whether or not anyone observes, and cleared when the device opens. */
  _Atomic bool has_native_writers; /* the program may write its memory through the vendor's API */
  _Atomic bool has_native_queues;  /* and order its queues that way */
  uint64_t named;
} mc_observed_device;

static inline void mc_observed_device_expose(mc_observed_device* device) {
  device->has_native_writers = device->has_native_queues = true;
}

/* What an event stands for. Zeroed if nobody observed its recording. */
typedef struct {
  mc_point point;
  struct mc_slice* slice; /* a reference */
} mc_observed_event;

#endif
