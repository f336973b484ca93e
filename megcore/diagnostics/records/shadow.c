#include "megcore/diagnostics/records/shadow.h"

#include <string.h>

#include "megcore/diagnostics/records/order.h"

enum { MAX_PATTERNS = 64 };

typedef struct {
  mc_shape shape;
  mc_witness by;
} pattern;

/* One queue's reads, or its writes. Only the latest on each byte is kept: whatever races with an
 * earlier one races with that too. */
typedef struct mc_trail {
  struct mc_trail* next;
  mc_timeline* timeline;
  uint64_t latest; /* tick */
  mc_intervals intervals;
  pattern* patterns; /* those with gaps, as a ring */
  uint32_t pattern_count;
  uint32_t pattern_capacity;
  uint32_t oldest_pattern;
} mc_trail;

static uint64_t known(const mc_timeline* timeline, const mc_trail* trail) {
  return mc_order_known(timeline != NULL ? &timeline->observed->strand : NULL,
                        &trail->timeline->observed->strand);
}

static void remove_trail(mc_trail** link) {
  mc_trail* trail = *link;
  *link = trail->next;
  mc_intervals_clear(&trail->intervals);
  mc_free(trail->patterns);
  mc_free(trail);
}

static bool search_trail(const mc_trail* trail, uint64_t ordered, const mc_shape* shape,
                         mc_conflict* conflict) {
  const mc_intervals* intervals = &trail->intervals;
  for (size_t i = mc_intervals_search(intervals, shape->from);
       i < intervals->count && intervals->items[i].from < shape->to; ++i) {
    const mc_interval* interval = &intervals->items[i];
    if (interval->by.tick <= ordered || !mc_shape_meets(shape, interval->from, interval->to))
      continue;
    *conflict =
        (mc_conflict){.site = interval->by.site, .from = interval->from, .to = interval->to};
    return true;
  }
  for (size_t i = 0; i < trail->pattern_count; ++i) {
    const pattern* each = &trail->patterns[i];
    if (each->by.tick <= ordered || !mc_shapes_meet(shape, &each->shape)) continue;
    *conflict = (mc_conflict){
        .site = each->by.site, .has_gaps = true, .from = each->shape.from, .to = each->shape.to};
    return true;
  }
  return false;
}

static bool search_trails(mc_trail** link, const mc_timeline* timeline, const mc_shape* shape,
                          mc_conflict* conflict) {
  while (*link != NULL) {
    mc_trail* trail = *link;
    if (trail->latest <= known(NULL, trail) && trail->timeline != timeline) {
      remove_trail(link);
      continue;
    }
    const uint64_t ordered = known(timeline, trail);
    if (trail->latest > ordered && search_trail(trail, ordered, shape, conflict)) {
      conflict->timeline = trail->timeline;
      return true;
    }
    link = &trail->next;
  }
  return false;
}

bool mc_shadow_find_race(mc_shadow* shadow, const mc_timeline* timeline, const mc_shape* shape,
                         bool writes, mc_conflict* conflict) {
  const bool with_write = search_trails(&shadow->trails[1], timeline, shape, conflict);
  if (!with_write && !(writes && search_trails(&shadow->trails[0], timeline, shape, conflict))) {
    return false;
  }
  conflict->writes = with_write;
  conflict->has_gaps |= !mc_shape_is_flat(shape);
  conflict->from = mc_max(conflict->from, shape->from);
  conflict->to = mc_min(conflict->to, shape->to);
  return true;
}

static mc_trail* trail_of(mc_trail** list, mc_timeline* timeline) {
  mc_trail* trail = *list;
  while (trail != NULL && trail->timeline != timeline) trail = trail->next;
  if (trail != NULL) return trail;
  trail = mc_alloc(sizeof *trail);
  if (trail == NULL) return NULL;
  trail->timeline = timeline;
  trail->next = *list;
  return *list = trail;
}

/* What the host has seen goes for nothing; failing that, about the older half goes. */
static void make_room(mc_trail* trail) {
  mc_intervals* intervals = &trail->intervals;
  mc_intervals_forget(intervals, known(NULL, trail), SIZE_MAX);
  if (intervals->count < MC_MAX_INTERVALS * 7 / 8) return;
  uint64_t ages = 0;
  for (size_t i = 0; i < intervals->count; ++i) ages += trail->latest - intervals->items[i].by.tick;
  mc_intervals_forget(intervals, trail->latest - ages / intervals->count, intervals->count / 2);
}

static void grow_patterns(mc_trail* trail) {
  const uint32_t capacity = trail->pattern_capacity == 0 ? 1 : 4 * trail->pattern_capacity;
  if (capacity > MAX_PATTERNS) return;
  pattern* grown =
      mc_grow(trail->patterns, trail->pattern_count * sizeof *grown, capacity * sizeof *grown);
  if (grown == NULL) return;
  trail->patterns = grown;
  trail->pattern_capacity = capacity;
}

static pattern* place_for(mc_trail* trail, const mc_shape* shape) {
  for (size_t i = 0; i < trail->pattern_count; ++i) {
    pattern* each = &trail->patterns[i];
    if (each->shape.from == shape->from && mc_shapes_equal(&each->shape, shape)) return each;
  }
  if (trail->pattern_count == trail->pattern_capacity) grow_patterns(trail);
  if (trail->pattern_count < trail->pattern_capacity) {
    return &trail->patterns[trail->pattern_count++];
  }
  if (trail->pattern_count == 0) return NULL;
  return &trail->patterns[trail->oldest_pattern++ % trail->pattern_count];
}

void mc_shadow_add(mc_shadow* shadow, mc_timeline* timeline, const mc_shape* shape, bool writes,
                   mc_witness by) {
  mc_trail* trail = trail_of(&shadow->trails[writes], timeline);
  if (trail == NULL) return;
  if (trail->latest <= known(NULL, trail)) {
    trail->intervals.count = trail->pattern_count = trail->oldest_pattern = 0;
  }
  trail->latest = by.tick;
  if (mc_shape_is_flat(shape)) {
    const mc_interval interval = {shape->from, shape->to, by};
    if (mc_intervals_put(&trail->intervals, interval)) return;
    make_room(trail);
    mc_intervals_put(&trail->intervals, interval);
  } else {
    pattern* place = place_for(trail, shape);
    if (place != NULL) *place = (pattern){*shape, by};
  }
}

void mc_shadow_forget(mc_shadow* shadow, const mc_timeline* timeline) {
  for (size_t writes = 0; writes < 2; ++writes) {
    for (mc_trail** link = &shadow->trails[writes]; *link != NULL;) {
      mc_trail* trail = *link;
      const uint64_t ordered = known(timeline, trail);
      if (trail->latest <= ordered) {
        remove_trail(link);
        continue;
      }
      mc_intervals_forget(&trail->intervals, ordered, SIZE_MAX);
      for (size_t i = 0; i < trail->pattern_count; ++i) {
        if (trail->patterns[i].by.tick <= ordered) trail->patterns[i].by.tick = 0;
      }
      link = &trail->next;
    }
  }
}

static bool was_last_written(const mc_shadow* shadow, const mc_shape* shape) {
  return shadow->last_written != NULL && mc_shapes_equal(shadow->last_written, shape);
}

bool mc_shadow_find_unwritten(const mc_shadow* shadow, const mc_shape* shape, uintptr_t* from,
                              uintptr_t* to) {
  if (was_last_written(shadow, shape)) return false;
  const mc_intervals* written = &shadow->written;
  *from = shape->from;
  for (size_t i = mc_intervals_search(written, shape->from); *from < shape->to; ++i) {
    *to = i < written->count ? mc_min(written->items[i].from, shape->to) : shape->to;
    if (*from < *to && mc_shape_meets(shape, *from, *to)) return true;
    if (i == written->count) break;
    *from = written->items[i].to;
  }
  return false;
}

static bool mark_runs(mc_intervals* written, const mc_shape* shape) {
  const mc_lattice* lattice = &shape->lattice;
  mc_axis axes[MC_MAX_RANK];
  size_t runs = 1;
  for (size_t i = 0; i < lattice->rank; ++i) {
    axes[i] = (mc_axis){lattice->axes[i].count, (ptrdiff_t)lattice->axes[i].stride, 0};
    runs *= axes[i].count;
  }
  if (runs > MC_MAX_INTERVALS) return false;
  mc_cursor cursor = {0};
  do {
    const uintptr_t from = shape->from + (size_t)cursor.dst;
    if (!mc_intervals_put(written, (mc_interval){.from = from, .to = from + lattice->run}))
      return false;
  } while (mc_cursor_next(&cursor, axes, lattice->rank));
  return true;
}

static void forget_written(mc_shadow* shadow) {
  mc_intervals_clear(&shadow->written);
  mc_free(shadow->last_written);
  shadow->last_written = NULL;
  shadow->era = 0;
}

void mc_shadow_mark_written(mc_shadow* shadow, const mc_shape* shape) {
  const mc_intervals* written = &shadow->written;
  const size_t at = mc_intervals_search(written, shape->from);
  if (at < written->count && written->items[at].from <= shape->from &&
      written->items[at].to >= shape->to) {
    return;
  }
  if (was_last_written(shadow, shape)) return;
  if (!mc_shape_is_flat(shape) && mark_runs(&shadow->written, shape)) {
    if (shadow->last_written == NULL) shadow->last_written = mc_alloc(sizeof *shape);
    if (shadow->last_written != NULL) *shadow->last_written = *shape;
  } else if (!mc_intervals_put(&shadow->written,
                               (mc_interval){.from = shape->from, .to = shape->to})) {
    forget_written(shadow);
  }
}

void mc_shadow_clear(mc_shadow* shadow) {
  for (size_t writes = 0; writes < 2; ++writes) {
    while (shadow->trails[writes] != NULL) remove_trail(&shadow->trails[writes]);
  }
  forget_written(shadow);
}
