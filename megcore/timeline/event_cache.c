#include "megcore/timeline/timeline.h"

enum { TRACE_SHARE = 8, SMALLEST_SHARED_BUDGET = 256 };

static mc_native_event* pop(mc_event_cache* cache, bool timed) {
  mc_assert_held(&cache->lock);
  return MC_CONTAINER(mc_list_pop(&cache->idle[timed]), mc_native_event, link);
}

static void forget(mc_event_cache* cache, mc_native_event* event) {
  mc_free(event);
  mc_lock(&cache->lock);
  --cache->count;
  mc_unlock(&cache->lock);
}

bool mc_event_cache_is_spent(const mc_device* device, bool for_trace) {
  const size_t budget = device->limits.eventBudget;
  const size_t traces = budget >= SMALLEST_SHARED_BUDGET ? budget / TRACE_SHARE : 0;
  return device->timelines->events.in_use[for_trace] >= (for_trace ? traces : budget - traces);
}

/* Fills a place in the budget, in which there is nothing or an event that cannot be timed. */
MC_OUT_OF_LINE mc_native_event* create(mc_device* device, mc_native_event* event, bool timed) {
  if (event != NULL) device->slots.destroyEvent(device->native, event->native);
  if (event == NULL && (event = mc_alloc(sizeof *event)) == NULL) mc_fail_host_memory();
  if (event == NULL ||
      device->slots.createEvent(device->native, timed, &event->native) != megcoreSuccess) {
    forget(&device->timelines->events, event);
    return NULL;
  }
  event->timed = timed;
  return event;
}

mc_native_event* mc_event_cache_take(mc_device* device, mc_event_purpose purpose) {
  mc_event_cache* cache = &device->timelines->events;
  const bool timed = purpose != MC_FOR_ORDER;
  const bool for_trace = purpose == MC_FOR_TRACE;
  mc_native_event* event = NULL;
  mc_lock(&cache->lock);
  const bool may_take = !mc_event_cache_is_spent(device, for_trace);
  if (may_take) {
    ++cache->in_use[for_trace];
    event = pop(cache, timed);
    if (event == NULL && cache->count >= device->limits.eventBudget) event = pop(cache, !timed);
    if (event == NULL) ++cache->count;
  }
  mc_unlock(&cache->lock);
  if (!may_take) return NULL;
  if (event == NULL || (timed && !event->timed)) event = create(device, event, timed);
  if (event == NULL) --cache->in_use[for_trace];
  if (event != NULL) event->for_trace = for_trace;
  return event;
}

void mc_event_cache_give(mc_device* device, mc_native_event* event) {
  mc_event_cache* cache = &device->timelines->events;
  mc_lock(&cache->lock);
  --cache->in_use[event->for_trace];
  mc_list_prepend(&cache->idle[event->timed], &event->link);
  mc_unlock(&cache->lock);
}

void mc_event_cache_drop(mc_device* device) {
  mc_event_cache* cache = &device->timelines->events;
  for (;;) {
    mc_lock(&cache->lock);
    mc_native_event* event = pop(cache, cache->idle[true].first != NULL);
    mc_unlock(&cache->lock);
    if (event == NULL) return;
    device->slots.destroyEvent(device->native, event->native);
    forget(cache, event);
  }
}
