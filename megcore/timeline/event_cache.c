#include "megcore/timeline/event_cache.h"

#include "hal/host/alloc.h"
#include "megcore/device/device.h"

static mc_native_event* pop(mc_event_cache* cache, bool timed) {
  mc_native_event* event = cache->idle[timed];
  if (event != NULL) cache->idle[timed] = event->next;
  return event;
}

static void forget(mc_event_cache* cache, mc_native_event* event) {
  mc_free(event);
  mc_lock(&cache->lock);
  --cache->count;
  mc_unlock(&cache->lock);
}

mc_native_event* mc_event_cache_take(mc_device* device, bool timed) {
  mc_event_cache* cache = &device->events;
  mc_lock(&cache->lock);
  mc_native_event* event = pop(cache, timed);
  const bool may_add = event == NULL && cache->count < device->limits.eventBudget;
  if (may_add) ++cache->count;
  if (event == NULL && !may_add) event = pop(cache, !timed);
  mc_unlock(&cache->lock);

  if (may_add) {
    event = mc_alloc(sizeof *event);
    if (event == NULL) mc_fail_host_memory();
  } else if (event == NULL || event->timed || !timed) {
    return event;
  } else {
    device->slots.destroyEvent(device->native, event->native);
  }
  if (event == NULL ||
      device->slots.createEvent(device->native, timed, &event->native) != megcoreSuccess) {
    forget(cache, event);
    return NULL;
  }
  event->timed = timed;
  return event;
}

void mc_event_cache_give(mc_device* device, mc_native_event* event) {
  mc_event_cache* cache = &device->events;
  mc_lock(&cache->lock);
  event->next = cache->idle[event->timed];
  cache->idle[event->timed] = event;
  mc_unlock(&cache->lock);
}

bool mc_event_cache_is_spent(mc_device* device) {
  mc_event_cache* cache = &device->events;
  mc_lock(&cache->lock);
  const bool is_spent = cache->count >= device->limits.eventBudget && cache->idle[false] == NULL &&
                        cache->idle[true] == NULL;
  mc_unlock(&cache->lock);
  return is_spent;
}

void mc_event_cache_drop(mc_device* device) {
  mc_event_cache* cache = &device->events;
  for (;;) {
    mc_lock(&cache->lock);
    mc_native_event* event = pop(cache, cache->idle[true] != NULL);
    mc_unlock(&cache->lock);
    if (event == NULL) return;
    device->slots.destroyEvent(device->native, event->native);
    forget(cache, event);
  }
}
