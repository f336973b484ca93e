#include "hal/host/thread.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  SECOND = 1000000000,
  ROUNDS_PER_CLOCK_READ = 16,
  /* Several round trips between two cores; past this the other side is probably not running. */
  YIELD_AFTER_NS = 2000,
  BACKOFF_SPIN_NS = 20000,
  SHORTEST_NAP_NS = 10000,
  BRISK_NAP_NS = 1000000,
  LONGEST_NAP_NS = 5000000,
};

static struct timespec to_timespec(int64_t nanoseconds) {
  return (struct timespec){.tv_sec = nanoseconds / SECOND, .tv_nsec = nanoseconds % SECOND};
}

int64_t mc_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * SECOND + now.tv_nsec;
}

void mc_futex_wait(_Atomic uint32_t* word, uint32_t expected, int64_t deadline) {
  const struct timespec until = to_timespec(deadline);
  syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
          deadline == MC_FOREVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
}

void mc_futex_wake(_Atomic uint32_t* word, int count) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

bool mc_spin_again(mc_spin* spin) {
  if (spin->limit <= 0) return false;
  mc_cpu_relax();
  if (++spin->rounds % ROUNDS_PER_CLOCK_READ != 0) return true;
  const int64_t now = mc_now();
  if (spin->start == 0) spin->start = now;
  if (now - spin->start >= spin->limit) return false;
  if (now - spin->start >= YIELD_AFTER_NS) sched_yield();
  return true;
}

void mc_nap(int64_t* nap, int64_t deadline) {
  /* A long wait can afford longer naps, as long as they stay a small share of it. */
  *nap = *nap == 0 ? SHORTEST_NAP_NS : *nap + *nap / (*nap < BRISK_NAP_NS ? 2 : 64);
  if (*nap > LONGEST_NAP_NS) *nap = LONGEST_NAP_NS;
  const int64_t left = deadline - mc_now();
  if (left <= 0) return;
  const struct timespec length = to_timespec(left < *nap ? left : *nap);
  nanosleep(&length, NULL);
}

void mc_back_off(mc_backoff* backoff) {
  backoff->spin.limit = BACKOFF_SPIN_NS;
  if (backoff->nap != 0 || !mc_spin_again(&backoff->spin)) mc_nap(&backoff->nap, MC_FOREVER);
}

void mc_light_lock_contended(mc_light_lock* lock) {
  mc_backoff backoff = {0};
  while (atomic_load_explicit(lock, memory_order_relaxed) || !mc_light_lock_try(lock)) {
    mc_back_off(&backoff);
  }
}
