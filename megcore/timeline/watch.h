/* The thread that runs things when stamps are reached. It starts on demand, sleeps until a queue's
 * alarm rings, and polls the queues that have no alarm. It waits for a queue only as a last resort,
 * when the backend refuses every way of polling it. */
#ifndef MEGCORE_TIMELINE_WATCH_H_
#define MEGCORE_TIMELINE_WATCH_H_

#include <stdatomic.h>

#include "megcore/queue/command.h"

/* Lives inside the object that it is for, so watching cannot fail. */
typedef struct mc_watch {
  struct mc_watch* next;
  struct mc_watch* previous;
  uint64_t sequence;
  void (*run)(void* object);
  void* object;
} mc_watch;

/* A queue's watches, by sequence number. Under the watcher's lock. */
typedef struct {
  mc_watch* first;
  mc_watch* last;
  struct mc_queue* next_watched;
  _Atomic bool armed; /* the thread relies on this queue's alarm */
} mc_watch_list;

/* For callers that can report a failure. Otherwise each mc_watch_add tries again. */
megcoreStatus_t mc_watch_start(void);

/* Has run(object) called on the thread, once the stamp is reached or its queue is barred. A null
 * queue means at once. The caller keeps a reference to the queue until then. Safe in a host
 * function, and under any lock that comes before the watcher's in a fork. A forked child forgets
 * the watches of its parent. */
void mc_watch_add(mc_watch* watch, mc_stamp stamp, void (*run)(void* object), void* object);

/* See mc_queue_ops.alarm. */
void mc_watch_ring(struct mc_queue* queue);

/* Whether the caller is that thread, which must not wait for a watch. */
bool mc_watch_is_this_thread(void);

#endif
