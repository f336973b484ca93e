/* A device's native events, recycled and kept within the backend's budget. */
#ifndef MEGCORE_TIMELINE_EVENT_CACHE_H_
#define MEGCORE_TIMELINE_EVENT_CACHE_H_

#include <stdbool.h>
#include <stddef.h>

#include "megcore/base/lock.h"

struct mc_device;

typedef struct mc_native_event {
  struct mc_native_event* next;
  void* native;
  bool timed;
} mc_native_event;

typedef struct {
  mc_mutex lock;            /* no other is taken under it */
  mc_native_event* idle[2]; /* by `timed` */
  size_t count;             /* idle or in use */
} mc_event_cache;

/* Null when the budget, the vendor's supply or host memory has run out. */
mc_native_event* mc_event_cache_take(struct mc_device* device, bool timed);
/* The event has completed, or was never recorded. */
void mc_event_cache_give(struct mc_device* device, mc_native_event* event);
void mc_event_cache_drop(struct mc_device* device);

/* Whether all the events of the budget are in use. */
bool mc_event_cache_is_spent(struct mc_device* device);

#endif
