/* The clock, and the ways in which a thread waits. */
#ifndef MEGCORE_HAL_HOST_THREAD_H_
#define MEGCORE_HAL_HOST_THREAD_H_

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A deadline that never comes. */
#define MC_FOREVER INT64_MAX

/* Monotonic nanoseconds: the clock of all deadlines. */
int64_t mc_now(void);

/* Sleeps while *word == expected, until woken or the deadline. May return early. */
void mc_futex_wait(_Atomic uint32_t* word, uint32_t expected, int64_t deadline);
void mc_futex_wake(_Atomic uint32_t* word, int count);

/* A bounded busy wait: `for (mc_spin s = {.limit = ns}; !done() && mc_spin_again(&s);) {}` */
typedef struct {
  int64_t limit;
  int64_t start;
  unsigned rounds;
} mc_spin;

/* Pauses briefly; false once the time is up. Soon starts to yield, because the thread that is being
 * waited for may need this very core. */
bool mc_spin_again(mc_spin* spin);

/* For polling what cannot wake us: sleeps a little longer each time, from 10 microseconds to a
 * millisecond and then slowly to five, but not past the deadline. *nap starts at 0. */
void mc_nap(int64_t* nap, int64_t deadline);

/* Between tries at what another thread holds only briefly: spins at first, and then naps. Yielding
 * is not enough, since a real-time thread yields to none of lower priority. Starts zeroed. */
typedef struct {
  mc_spin spin;
  int64_t nap;
} mc_backoff;

void mc_back_off(mc_backoff* backoff);

/* A lock that costs one atomic operation instead of a mutex's two, for where it is rarely
 * contended. Nobody is woken: a thread that finds it taken spins, and then polls. Zero is unlocked.
 */
typedef _Atomic bool mc_light_lock;

void mc_light_lock_contended(mc_light_lock* lock);

static inline bool mc_light_lock_try(mc_light_lock* lock) {
  return !atomic_exchange_explicit(lock, true, memory_order_acquire);
}

static inline void mc_light_lock_take(mc_light_lock* lock) {
  if (!mc_light_lock_try(lock)) mc_light_lock_contended(lock);
}

static inline void mc_light_lock_drop(mc_light_lock* lock) {
  atomic_store_explicit(lock, false, memory_order_release);
}

static inline void mc_cpu_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

/* Takes a cache line over from the core that last read it, ahead of a store. */
static inline void mc_prefetch_for_write(const void* address) {
#if defined(__x86_64__)
  /* The builtin gives a plain prefetch here. Processors that lack this one ignore it. */
  __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

#endif
