#include "megcore/diagnostics/check/values.h"

#include "megcore/diagnostics/records/order.h"
#include "megcore/queue/guard.h"

enum { MAX_SIGNALS = 64 };

typedef struct {
  const void* word;
  uint64_t value;
  mc_point point;
} value_signal;

/* The latest writes, oldest first. One that is missing leaves its wait open. */
static value_signal signals[MAX_SIGNALS];
static size_t count;

static bool is_ended_by(const mc_condition* wait, const void* candidate) {
  const value_signal* write = candidate;
  return write->word == wait->word &&
         mc_condition_holds(wait->condition, write->value, wait->value);
}

static void remove_signal(size_t index) {
  mc_clock_release(signals[index].point.clock);
  for (--count; index < count; ++index) signals[index] = signals[index + 1];
}

/* Once the host knows of a write, it may have changed the word unseen. */
static void drop_seen(void) {
  mc_assert_held(&mc_observers_lock);
  for (size_t i = count; i-- > 0;) {
    if (signals[i].point.tick <= signals[i].point.strand->seen) remove_signal(i);
  }
}

void mc_values_write(mc_timeline* timeline, const mc_command* command) {
  mc_strand* strand = &timeline->observed->strand;
  drop_seen();
  if (count == MAX_SIGNALS) remove_signal(0);
  value_signal* write = &signals[count++];
  *write = (value_signal){command->dst.address, command->value, mc_order_point(strand)};
  mc_order_end_waits(&write->point, is_ended_by, write);
  /* The host may be polling the word. */
  if (command->dst_side == MC_SIDE_PINNED || timeline->device->is_host) {
    mc_order_presume(&write->point);
  }
}

/* The earliest write since which the word has met the condition. */
const mc_point* mc_values_source(const mc_command* command) {
  const mc_condition wait = {command->dst.address, command->value, command->variant};
  drop_seen();
  const mc_point* source = NULL;
  for (size_t i = count; i-- > 0;) {
    if (signals[i].word != wait.word) continue;
    if (!is_ended_by(&wait, &signals[i])) break;
    source = &signals[i].point;
  }
  return source;
}

void mc_values_wait(mc_strand* strand, const mc_command* command) {
  const mc_point* source = mc_values_source(command);
  if (source != NULL) {
    mc_order_wait(strand, source);
  } else {
    mc_order_open_wait(strand,
                       (mc_condition){command->dst.address, command->value, command->variant});
  }
}

void mc_values_overwrite(const mc_shape* shape) {
  for (size_t i = count; i-- > 0;) {
    const uintptr_t word = (uintptr_t)signals[i].word;
    if (word < shape->to && word + sizeof(uint64_t) > shape->from) remove_signal(i);
  }
}
