#include "megcore/timeline/watch.h"

#include <string.h>

#include "hal/host/thread.h"
#include "megcore/base/error.h"
#include "megcore/queue/queue.h"

enum {
  /* A poll comes after this share of the time since anything last happened, which bounds what
   * polling adds to a wait. */
  NAP_SHARE = 8,
  SHORTEST_NAP_NS = 10000,
  LONGEST_NAP_NS = 1000000,
};

/* No other is taken under it. */
static mc_mutex lock;
static mc_watch_list ready;
/* Others only push at the front, so the thread can keep its place while it lets go of the lock. */
static mc_queue* watched;
static _Atomic bool started;
static pthread_t thread;

static _Atomic uint32_t bell;
static _Atomic bool sleeping;

static void ring(void) {
  ++bell;
  if (sleeping) mc_futex_wake(&bell, 1);
}

void mc_watch_ring(mc_queue* queue) {
  if (queue->watches.armed) ring();
}

/* After those with the same number, so that they run in the order in which they came. */
static void insert(mc_watch_list* list, mc_watch* watch) {
  mc_watch* before = list->first && list->first->sequence <= watch->sequence ? list->last : NULL;
  while (before != NULL && before->sequence > watch->sequence) before = before->previous;
  mc_watch** link = before != NULL ? &before->next : &list->first;
  watch->previous = before;
  watch->next = *link;
  *(watch->next != NULL ? &watch->next->previous : &list->last) = watch;
  *link = watch;
}

static mc_watch* take_first(mc_watch_list* list) {
  mc_watch* watch = list->first;
  list->first = watch->next;
  *(list->first != NULL ? &list->first->previous : &list->last) = NULL;
  return watch;
}

static void make_ready(mc_watch* watch) {
  watch->sequence = 0;
  insert(&ready, watch);
}

static bool is_over(mc_stamp stamp) {
  if (mc_queue_barred(stamp.queue) != megcoreSuccess) return true;
  if (stamp.queue->ops->alarm != NULL) {
    stamp.queue->watches.armed = true;
    stamp.queue->ops->alarm(stamp.queue, stamp.sequence);
    /* Either the queue sees the alarm, or this thread sees its progress. */
    if (stamp.queue->completed >= stamp.sequence) return true;
  }
  return mc_stamp_wait(stamp, 0);
}

/* With the lock held, which it lets go of while it asks the queue. */
static void collect_from(mc_queue* queue) {
  mc_watch_list* list = &queue->watches;
  const mc_stamp first = {queue, list->first->sequence};
  mc_unlock(&lock);
  const bool over = is_over(first);
  mc_lock(&lock);
  if (!over) return;
  const uint64_t reached = mc_max(first.sequence, queue->completed);
  while (list->first != NULL && list->first->sequence <= reached) make_ready(take_first(list));
}

/* Moves the watches that are due to `ready`. True if some of the others need polling. */
static bool collect(void) {
  bool must_poll = false;
  mc_lock(&lock);
  for (mc_queue** link = &watched; *link != NULL;) {
    mc_queue* queue = *link;
    collect_from(queue);
    while (*link != queue) link = &(*link)->watches.next_watched;
    if (queue->watches.first == NULL) {
      queue->watches.armed = false;
      *link = queue->watches.next_watched;
    } else {
      must_poll |= queue->ops->alarm == NULL;
      link = &queue->watches.next_watched;
    }
  }
  mc_unlock(&lock);
  return must_poll;
}

/* Only those that are ready now, so that one which keeps adding itself starves no queue. */
static bool run_ready(void) {
  mc_lock(&lock);
  const mc_watch* last = ready.last;
  const bool any = last != NULL;
  for (bool more = any; more && ready.first != NULL;) {
    const mc_watch* watch = take_first(&ready);
    more = watch != last;
    mc_unlock(&lock);
    ++mc_thread.in_callback;
    watch->run(watch->object);
    --mc_thread.in_callback;
    mc_lock(&lock);
  }
  mc_unlock(&lock);
  return any;
}

static int64_t next_poll(int64_t quiet_since) {
  const int64_t now = mc_now();
  const size_t nap = (size_t)(now - quiet_since) / NAP_SHARE;
  return now + (int64_t)mc_min(mc_max(nap, SHORTEST_NAP_NS), LONGEST_NAP_NS);
}

static void* watch_for_ever(void* unused) {
  for (int64_t quiet_since = mc_now();;) {
    const uint32_t rung = bell;
    const bool must_poll = collect();
    const bool ran = run_ready();
    if (ran) {
      mc_run_deferred();
    } else {
      sleeping = true;
      mc_futex_wait(&bell, rung, must_poll ? next_poll(quiet_since) : MC_FOREVER);
      sleeping = false;
    }
    if (ran || bell != rung) quiet_since = mc_now();
  }
  return unused;
}

/* With the lock held. Returns 0 or an errno value. */
static int start_thread(void) {
  if (started) return 0;
  const int error = mc_thread_start(&thread, "megcore-notify", watch_for_ever, NULL);
  if (error == 0) pthread_detach(thread);
  started = error == 0;
  return error;
}

megcoreStatus_t mc_watch_start(void) {
  if (started) return megcoreSuccess;
  mc_process_start();
  mc_lock(&lock);
  const int error = start_thread();
  mc_unlock(&lock);
  if (error == 0) return megcoreSuccess;
  return mc_fail(megcoreErrorResourceLimit, "cannot start the thread for callbacks: %s",
                 strerror(error));
}

void mc_watch_add(mc_watch* watch, mc_stamp stamp, void (*run)(void* object), void* object) {
  *watch = (mc_watch){.sequence = stamp.sequence, .run = run, .object = object};
  mc_lock(&lock);
  if (stamp.queue == NULL) {
    make_ready(watch);
  } else {
    if (stamp.queue->watches.first == NULL) {
      stamp.queue->watches.next_watched = watched;
      watched = stamp.queue;
    }
    insert(&stamp.queue->watches, watch);
  }
  start_thread();
  mc_unlock(&lock);
  ring();
}

bool mc_watch_is_this_thread(void) {
  return started && pthread_equal(thread, pthread_self());
}

void mc_watch_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&lock, phase);
  if (phase != MC_FORK_CHILD) return;
  started = mc_watch_is_this_thread();
  ready.first = ready.last = NULL;
  for (; watched != NULL; watched = watched->watches.next_watched) {
    watched->watches.first = watched->watches.last = NULL;
  }
}
