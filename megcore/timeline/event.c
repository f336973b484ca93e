#include "megcore/timeline/event.h"

static void finalize(void* object) {
  mc_event* event = object;
  if (event->observed != NULL) mc_assembly.hooks->drop_event(event);
  if (event->start != NULL) mc_table_release(event->start);
  mc_timeline_release(event->stamp.timeline);
}

static mc_table_storage storage;
mc_table mc_event_table = {
    "event", megcoreErrorInvalidEvent, 0xe1000000, 1 << 24, sizeof(mc_event), finalize, &storage};

mc_event* mc_event_create(mc_timeline* timeline, bool timed, megcoreStatus_t* status) {
  mc_event* event = mc_table_create(&mc_event_table, status);
  if (event == NULL) return NULL;
  event->stamp.timeline = timeline;
  event->timed = timed;
  mc_timeline_retain(timeline);
  return event;
}
