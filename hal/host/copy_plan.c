#include "hal/host/copy_plan.h"

#include <pthread.h>

#include "hal/host/numbers.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

mc_copy_plan mc_plan_for(mc_caches caches) {
  mc_copy_plan plan = {.loops = mc_line_variant(0)};
  for (size_t i = 1; !plan.loops->supported(); ++i) plan.loops = mc_line_variant(i);

  const size_t level2 = caches.level2 != 0 ? caches.level2 : MIB;
  const size_t last = caches.last_level != 0 ? caches.last_level : 32 * MIB;

  /* Streaming is slower than the cache, so it starts where the bytes touched no longer fit. The
   * upper bound is for large caches, which are shared with many other cores. */
  plan.copy.stream = mc_clamp(last / 2, 4 * MIB, 64 * MIB);
  plan.fill.stream = 2 * plan.copy.stream;

  /* Waking a worker costs the caller some microseconds, and help may come late or never. That must
   * stay a small part of the work, and the work should be well past this core's own cache. */
  plan.copy.parallel = mc_clamp(8 * level2, 4 * MIB, 8 * MIB);

  /* One core fills its cache faster than two that do not share it can trade the lines, so threads
   * wait until a fill starts to spill. */
  plan.fill.parallel = mc_clamp(plan.fill.stream / 4 * 3, 2 * plan.copy.parallel, SIZE_MAX);

  /* Tens of microseconds of work, which is all that the caller waits for a straggler. */
  plan.piece = 512 * KIB;

  /* Within the core's own cache, vector stores are faster. */
  plan.fill_words = mc_clamp(2 * level2, MC_PLAN_FLOOR, 4 * MIB);
#if defined(__x86_64__)
  __builtin_cpu_init();
  /* On AMD, glibc gives up the string instruction at the size of this cache. */
  if (__builtin_cpu_is("amd")) plan.alias_limit = level2;
#endif
  return plan;
}

static mc_copy_plan machine_plan;

static void make_machine_plan(void) {
  machine_plan = mc_plan_for(mc_cache_sizes(MC_THIS_MACHINE));
}

const mc_copy_plan* mc_machine_plan(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_machine_plan);
  return &machine_plan;
}
