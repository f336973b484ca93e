/* A device's native events, recycled and kept within the backend's budget. A share of a large
 * budget is the tracer's, on or off, so that tracing takes no event from the program. */
#pragma once

#include "megcore/base/list.h"
#include "megcore/device/device.h"

typedef enum { MC_FOR_ORDER, MC_FOR_TIME, MC_FOR_TRACE } mc_event_purpose;

typedef struct {
  mc_link link;
  void* native;
  bool timed;
  bool for_trace;
} mc_native_event;

typedef struct {
  mc_mutex lock;            /* no other is taken under it */
  mc_list idle[2];          /* by `timed` */
  size_t count;             /* idle or in use */
  _Atomic size_t in_use[2]; /* by `for_trace` */
} mc_event_cache;

/* Null when the share of the budget, the vendor's supply or host memory has run out. */
mc_native_event* mc_event_cache_take(mc_device* device, mc_event_purpose purpose);
/* The event has completed, or was never recorded. */
void mc_event_cache_give(mc_device* device, mc_native_event* event);
void mc_event_cache_drop(mc_device* device);

/* Whether all the events of the program's share, or the tracer's, are in use. */
bool mc_event_cache_is_spent(const mc_device* device, bool for_trace);
