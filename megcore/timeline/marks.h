/* Following the progress of a backend's queue. A mark is a native event, or a callback once events
 * have run out, that stands for a sequence number; seeing it complete raises `completed`. Users'
 * events own no native one, so the vendor's limit never reaches them.
 *
 * The state of a backend queue is its mc_marks. Its lock nests inside any queue's order_lock, is
 * never held while waiting for work, and is never taken by a callback. */
#ifndef MEGCORE_TIMELINE_MARKS_H_
#define MEGCORE_TIMELINE_MARKS_H_

#include "megcore/api/event.h"
#include "megcore/queue/queue.h"

typedef struct {
  mc_mutex lock;
  struct mc_mark* first;
  struct mc_mark* last;
  uint64_t made;          /* marks so far; the latest one's id */
  _Atomic size_t pending; /* in the list */
  _Atomic size_t kept;    /* left by the latest harvest */
  bool has_origin;        /* under order_lock */
  struct mc_mark* anchor; /* the latest timed native event that has completed */
  int64_t anchor_time;
  int64_t latest_time;
  _Atomic int64_t unmarked_since; /* when the watcher first could make no mark, or 0 */
  _Atomic size_t visitors;        /* threads that hold no handle and may be in the backend */
  _Atomic bool stopped;
} mc_marks;

/* These fill in mc_queue_ops. */
megcoreStatus_t mc_marks_record(mc_queue* queue, mc_event* event);
megcoreStatus_t mc_marks_drain(mc_queue* queue);
bool mc_marks_wait(mc_queue* queue, uint64_t sequence, int64_t deadline);
void mc_marks_pin(mc_queue* queue, uint64_t sequence);

/* For a caller with a handle: sees to it that a mark covers `sequence`. False if none can be made.
 */
bool mc_marks_cover(mc_queue* queue, uint64_t sequence);

/* Makes `waiter`, a queue of the same device, wait for the stamp. False if the backend cannot. */
bool mc_marks_enqueue_wait(mc_queue* waiter, mc_stamp stamp);

/* Afterwards nothing here calls the backend for this queue. */
void mc_marks_stop(mc_queue* queue);

#endif
