/* The core's lock, and the assertions that debug and sanitizer builds check. */
#pragma once

#include <stdalign.h>

#include "hal/host/thread.h"
#include "megcore/base/error.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define MC_TELL_SANITIZER(call) call
#else
#define MC_TELL_SANITIZER(call) (void)0
#endif

#ifdef MEGCORE_ASSERTIONS
#include <assert.h>
#define MC_ASSERT(condition) assert(condition)
#else
#define MC_ASSERT(condition) ((void)sizeof(condition))
#endif

/* Two cache lines apart, because processors fetch lines in pairs. */
#define MC_APART alignas(128)

/* A mutex that is unlocked when zeroed. It is inline because libc's takes some 50 instructions, and
 * a call that hits the pool has only 200. */
typedef struct {
  _Atomic uint32_t state;
  _Atomic(const void*) holder; /* set only with MEGCORE_ASSERTIONS */
} mc_mutex;

enum { MC_UNLOCKED, MC_LOCKED, MC_CONTENDED };

void mc_lock_contended(mc_mutex* lock);

static inline void mc_assert_held(const mc_mutex* lock) {
  MC_ASSERT(lock->holder == &mc_thread);
}

static inline void mc_set_holder(mc_mutex* lock, const void* holder) {
  (void)lock, (void)holder;
#ifdef MEGCORE_ASSERTIONS
  atomic_store_explicit(&lock->holder, holder, memory_order_relaxed);
#endif
}

static inline void mc_lock(mc_mutex* lock) {
  MC_ASSERT(lock->holder != &mc_thread);
  MC_TELL_SANITIZER(__tsan_mutex_pre_lock(lock, 0));
  uint32_t unlocked = MC_UNLOCKED;
  if (!atomic_compare_exchange_strong(&lock->state, &unlocked, MC_LOCKED)) mc_lock_contended(lock);
  MC_TELL_SANITIZER(__tsan_mutex_post_lock(lock, 0, 0));
  mc_set_holder(lock, &mc_thread);
}

static inline void mc_unlock(mc_mutex* lock) {
  mc_assert_held(lock);
  mc_set_holder(lock, NULL);
  MC_TELL_SANITIZER(__tsan_mutex_pre_unlock(lock, 0));
  if (atomic_exchange(&lock->state, MC_UNLOCKED) == MC_CONTENDED) mc_futex_wake(&lock->state, 1);
  MC_TELL_SANITIZER(__tsan_mutex_post_unlock(lock, 0));
}
