#include "megcore/diagnostics/records/order.h"

enum { MAX_LINKS = 256 };

typedef struct {
  mc_strand* strand;
  uint64_t tick;
} entry;

/* Never changes once it is made, so events share it. */
struct mc_clock {
  size_t references;
  size_t count;
  entry entries[]; /* by the address of the strand */
};

/* A wait that was open. Clocks from that time lack its source, so it stays until the host has seen
 * it, and whoever is behind it takes the source in. */
typedef struct {
  entry wait;
  uint64_t until; /* past wait.tick if it stands for later waits too, and then nothing ends it */
  mc_condition condition;
  mc_point source; /* of no strand while the wait is open */
} wait_link;

static uint64_t ticks;   /* shared by all strands */
static uint64_t horizon; /* all work up to here counts as finished */
static wait_link links[MAX_LINKS];
static size_t link_count;
static bool has_lost_links;

mc_clock* mc_clock_retain(mc_clock* clock) {
  if (clock != NULL) ++clock->references;
  return clock;
}

void mc_clock_release(mc_clock* clock) {
  if (clock != NULL && --clock->references == 0) mc_free(clock);
}

static size_t count_of(const mc_clock* clock) {
  return clock != NULL ? clock->count : 0;
}

uint64_t mc_order_tick(mc_strand* strand) {
  mc_assert_held(&mc_observers_lock);
  if (strand->tick <= mc_max(strand->closed, horizon)) strand->tick = ++ticks;
  return strand->tick;
}

mc_point mc_order_point(mc_strand* strand) {
  strand->closed = strand->tick;
  return (mc_point){strand, strand->tick, mc_clock_retain(strand->clock)};
}

/* The index of the first entry whose strand is not below `strand`. */
static size_t position(const mc_clock* clock, const mc_strand* strand) {
  size_t low = 0;
  for (size_t high = count_of(clock); low < high;) {
    const size_t middle = (low + high) / 2;
    if ((uintptr_t)clock->entries[middle].strand < (uintptr_t)strand) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static uint64_t waited_for(const mc_strand* waiter, const mc_strand* other) {
  if (waiter == other) return UINT64_MAX;
  const mc_clock* clock = waiter != NULL ? waiter->clock : NULL;
  const size_t at = position(clock, other);
  const bool listed = at < count_of(clock) && clock->entries[at].strand == other;
  return mc_max(listed ? clock->entries[at].tick : 0, other->seen);
}

uint64_t mc_order_known(const mc_strand* waiter, const mc_strand* other) {
  mc_assert_held(&mc_observers_lock);
  return mc_max(waited_for(waiter, other), mc_max(other->presumed, horizon));
}

static void drop_link(size_t index) {
  mc_clock_release(links[index].source.clock);
  links[index] = links[--link_count];
}

void mc_order_barrier(void) {
  horizon = ticks;
}

void mc_order_restart(void) {
  mc_order_barrier();
  while (link_count > 0) drop_link(0);
  has_lost_links = false;
}

static void show_host(const mc_point* point) {
  point->strand->seen = mc_max(point->strand->seen, point->tick);
  for (size_t i = 0; i < count_of(point->clock); ++i) {
    const entry* each = &point->clock->entries[i];
    each->strand->seen = mc_max(each->strand->seen, each->tick);
  }
}

void mc_order_presume(const mc_point* point) {
  point->strand->presumed = point->tick;
  for (size_t i = 0; i < count_of(point->clock); ++i) {
    const entry* each = &point->clock->entries[i];
    each->strand->presumed = mc_max(each->strand->presumed, each->tick);
  }
}

static void host_wait(const mc_point* point) {
  show_host(point);
  for (size_t i = 0; i < link_count;) {
    const uint64_t seen = links[i].wait.strand->seen;
    const bool is_open = links[i].source.strand == NULL;
    /* Then something unknown has ended it, which may have been any work at all. */
    if (is_open && links[i].wait.tick <= seen) mc_order_barrier();
    if (links[i].until > seen) {
      ++i;
      continue;
    }
    if (!is_open) show_host(&links[i].source);
    drop_link(i);
    i = 0;
  }
}

/* Entries arrive by ascending strand. */
static void append(mc_clock* clock, entry added, const mc_strand* owner) {
  if (added.strand == owner || added.tick <= added.strand->seen) return;
  if (clock->count > 0 && clock->entries[clock->count - 1].strand == added.strand) {
    entry* last = &clock->entries[clock->count - 1];
    last->tick = mc_max(last->tick, added.tick);
  } else {
    clock->entries[clock->count++] = added;
  }
}

static mc_clock* merge(const mc_strand* waiter, const mc_point* point) {
  const entry own = {point->strand, point->tick};
  struct {
    const entry* next;
    size_t left;
  } inputs[] = {{waiter->clock ? waiter->clock->entries : &own, count_of(waiter->clock)},
                {point->clock ? point->clock->entries : &own, count_of(point->clock)},
                {&own, 1}};
  const size_t total = inputs[0].left + inputs[1].left + 1;
  mc_clock* merged = mc_alloc_aligned(sizeof(entry), sizeof *merged + total * sizeof(entry));
  if (merged == NULL) return NULL;
  merged->references = 1;
  merged->count = 0;
  for (size_t n = 0; n < total; ++n) {
    size_t least = 0;
    uintptr_t lowest = UINTPTR_MAX;
    for (size_t i = 0; i < 3; ++i) {
      if (inputs[i].left == 0 || (uintptr_t)inputs[i].next->strand >= lowest) continue;
      lowest = (uintptr_t)inputs[i].next->strand;
      least = i;
    }
    --inputs[least].left;
    append(merged, *inputs[least].next++, waiter);
  }
  return merged;
}

static bool follows(const mc_strand* waiter, const mc_point* point) {
  if (point->tick > waited_for(waiter, point->strand)) return false;
  for (size_t i = 0; i < count_of(point->clock); ++i) {
    const entry* each = &point->clock->entries[i];
    if (each->tick > waited_for(waiter, each->strand)) return false;
  }
  return true;
}

void mc_order_wait(mc_strand* waiter, const mc_point* point) {
  mc_assert_held(&mc_observers_lock);
  if (point->strand == NULL || (waiter != NULL && follows(waiter, point))) return;
  mc_clock* merged = waiter != NULL ? merge(waiter, point) : NULL;
  if (merged == NULL) {
    host_wait(point);
    return;
  }
  mc_clock_release(waiter->clock);
  waiter->clock = merged;
}

void mc_order_wait_for_strand(mc_strand* waiter, mc_strand* source) {
  const mc_point point = mc_order_point(source);
  mc_order_wait(waiter, &point);
  mc_clock_release(point.clock);
}

static bool make_room_for_link(void) {
  if (link_count < MAX_LINKS) return true;
  mc_order_barrier();
  for (size_t i = link_count; i-- > 0;) {
    if (links[i].source.strand != NULL) drop_link(i);
  }
  return link_count < MAX_LINKS;
}

void mc_order_open_wait(mc_strand* waiter, mc_condition condition) {
  const bool has_room = make_room_for_link();
  waiter->closed = waiter->tick;
  const uint64_t tick = mc_order_tick(waiter);
  if (has_room) {
    links[link_count++] = (wait_link){{waiter, tick}, tick, condition, {0}};
    return;
  }
  size_t own = 0;
  while (own < link_count && links[own].wait.strand != waiter) ++own;
  if (own < link_count) {
    links[own].until = tick;
  } else {
    has_lost_links = true;
  }
}

void mc_order_end_waits(const mc_point* point,
                        bool (*is_ended_by)(const mc_condition* condition, const void* signal),
                        const void* signal) {
  for (wait_link* each = links; each < links + link_count; ++each) {
    if (each->source.strand == NULL && each->until == each->wait.tick &&
        each->wait.strand != point->strand && is_ended_by(&each->condition, signal)) {
      each->source = *point;
      mc_clock_retain(point->clock);
      if (each->wait.tick <= each->wait.strand->presumed) mc_order_presume(point);
    }
  }
}

bool mc_order_settle(mc_strand* strand) {
  for (size_t i = 0; i < link_count;) {
    const wait_link* each = &links[i++];
    if (each->wait.tick > waited_for(strand, each->wait.strand)) continue;
    if (each->source.strand == NULL) return false;
    if (follows(strand, &each->source)) continue;
    const mc_point source = each->source;
    mc_order_wait(strand, &source);
    i = 0;
  }
  return !has_lost_links;
}
