#include "megcore/timeline/ordering.h"

#include "megcore/timeline/timeline.h"

/* The entry for the same queue, else one that is spent, else a new or the oldest one. */
static mc_ordering_entry* entry_for(mc_ordering* ordering, const mc_timeline* other) {
  mc_ordering_entry* oldest = ordering->entries;
  mc_ordering_entry* spent = NULL;
  for (size_t i = 0; i < ordering->count; ++i) {
    mc_ordering_entry* entry = &ordering->entries[i];
    if (entry->after.timeline == other) return entry;
    if (mc_stamp_reached(entry->after)) spent = entry;
    if (entry->since < oldest->since) oldest = entry;
  }
  if (spent != NULL) return spent;
  if (ordering->count == MC_ORDERING_ENTRIES) return oldest;
  ordering->entries[ordering->count] = (mc_ordering_entry){0};
  return &ordering->entries[ordering->count++];
}

void mc_ordering_note_wait(mc_timeline* timeline, mc_stamp stamp) {
  if (mc_stamp_reached(stamp)) return;
  mc_stamp learned[MC_ORDERING_ENTRIES + 1];
  size_t count = 0;
  mc_ordering* source = &stamp.timeline->ordering;
  mc_lock(&source->lock);
  for (size_t i = 0; i < source->count; ++i) {
    if (source->entries[i].since <= stamp.sequence) learned[count++] = source->entries[i].after;
  }
  mc_unlock(&source->lock);
  learned[count++] = stamp;
  const uint64_t since = timeline->submitted;
  mc_lock(&timeline->ordering.lock);
  for (size_t i = 0; i < count; ++i) {
    if (learned[i].timeline == timeline || mc_stamp_reached(learned[i])) continue;
    mc_ordering_entry* entry = entry_for(&timeline->ordering, learned[i].timeline);
    if (entry->after.timeline != learned[i].timeline ||
        entry->after.sequence < learned[i].sequence) {
      *entry = (mc_ordering_entry){learned[i], since};
    }
  }
  mc_unlock(&timeline->ordering.lock);
}

bool mc_ordering_follows(mc_timeline* timeline, mc_stamp stamp) {
  if (stamp.timeline == timeline || mc_stamp_reached(stamp)) return true;
  bool follows = false;
  mc_lock(&timeline->ordering.lock);
  for (size_t i = 0; i < timeline->ordering.count && !follows; ++i) {
    const mc_stamp after = timeline->ordering.entries[i].after;
    follows = after.timeline == stamp.timeline && after.sequence >= stamp.sequence;
  }
  mc_unlock(&timeline->ordering.lock);
  return follows;
}
