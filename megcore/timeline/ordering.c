#include "megcore/timeline/ordering.h"

#include "megcore/queue/queue.h"

void mc_ordering_clear(mc_ordering* ordering) {
  mc_lock(&ordering->lock);
  ordering->count = 0;
  mc_unlock(&ordering->lock);
}

/* The entry for the same queue, else one that says nothing any more, else a new or the oldest one.
 */
static mc_ordering_entry* entry_for(mc_ordering* ordering, const mc_queue* other) {
  mc_ordering_entry* oldest = ordering->entries;
  mc_ordering_entry* spent = NULL;
  for (size_t i = 0; i < ordering->count; ++i) {
    mc_ordering_entry* entry = &ordering->entries[i];
    if (entry->after.queue == other) return entry;
    if (mc_stamp_reached(entry->after)) spent = entry;
    if (entry->since < oldest->since) oldest = entry;
  }
  if (spent != NULL) return spent;
  if (ordering->count == MC_ORDERING_ENTRIES) return oldest;
  ordering->entries[ordering->count] = (mc_ordering_entry){0};
  return &ordering->entries[ordering->count++];
}

void mc_ordering_note_wait(mc_queue* queue, mc_stamp stamp) {
  if (mc_stamp_reached(stamp)) return;
  mc_stamp learned[MC_ORDERING_ENTRIES + 1];
  size_t count = 0;
  mc_ordering* source = &stamp.queue->ordering;
  mc_lock(&source->lock);
  for (size_t i = 0; i < source->count; ++i) {
    if (source->entries[i].since <= stamp.sequence) learned[count++] = source->entries[i].after;
  }
  mc_unlock(&source->lock);
  learned[count++] = stamp;

  const uint64_t since = queue->submitted;
  mc_lock(&queue->ordering.lock);
  for (size_t i = 0; i < count; ++i) {
    if (learned[i].queue == queue || mc_stamp_reached(learned[i])) continue;
    mc_ordering_entry* entry = entry_for(&queue->ordering, learned[i].queue);
    if (entry->after.queue != learned[i].queue || entry->after.sequence < learned[i].sequence) {
      *entry = (mc_ordering_entry){learned[i], since};
    }
  }
  mc_unlock(&queue->ordering.lock);
}

bool mc_ordering_follows(mc_queue* queue, mc_stamp stamp) {
  if (stamp.queue == queue || mc_stamp_reached(stamp)) return true;
  bool follows = false;
  mc_lock(&queue->ordering.lock);
  for (size_t i = 0; i < queue->ordering.count && !follows; ++i) {
    const mc_stamp after = queue->ordering.entries[i].after;
    follows = after.queue == stamp.queue && after.sequence >= stamp.sequence;
  }
  mc_unlock(&queue->ordering.lock);
  return follows;
}
