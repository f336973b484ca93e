#include "hal/host/affinity.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "hal/host/openmp.h"

enum { WORDS = sizeof(mc_cpus) / sizeof(uint64_t) };

/* Threads that count at once find the same CPUs, so its words need not change together. */
static _Atomic uint64_t last_counted[WORDS];

static void remember(const mc_cpus* cpus) {
  uint64_t words[WORDS];
  memcpy(words, cpus, sizeof words);
  for (size_t i = 0; i < WORDS; ++i) {
    atomic_store_explicit(&last_counted[i], words[i], memory_order_relaxed);
  }
}

size_t mc_count_given_cpus(void) {
  mc_cpus given;
  mc_cpus main_thread;
  if (!mc_cpus_read(0, &given)) return 0;
  if (!mc_cpus_read(getpid(), &main_thread)) main_thread = given;
  const bool binds = mc_openmp_binds();
  if (binds) mc_openmp_unbind(&main_thread);
  mc_cpus_add(&given, &main_thread);
  if (binds) remember(&given);
  return mc_cpus_count(&given);
}

bool mc_cpus_for_new_thread(mc_cpus* cpus) {
  uint64_t words[WORDS];
  for (size_t i = 0; i < WORDS; ++i) words[i] = last_counted[i];
  memcpy(cpus, words, sizeof words);
  return mc_cpus_count(cpus) > 0;
}

void mc_share_main_threads_cpus(void) {
  mc_cpus own;
  mc_cpus main_thread;
  if (!mc_cpus_read(0, &own) || !mc_cpus_read(getpid(), &main_thread)) return;
  mc_cpus_add(&own, &main_thread);
  mc_cpus_take(&own);
}

void mc_leave_cpu(int cpu) {
  mc_cpus allowed;
  if (!mc_cpus_read(0, &allowed)) return;
  mc_cpus others = allowed;
  CPU_CLR_S(cpu, sizeof others, others.sets);
  if (mc_cpus_take(&others)) mc_cpus_take(&allowed);
}
