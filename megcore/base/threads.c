/* Starting threads, and the times at which they and their callers wake. */
#include <string.h>

#include "hal/host/spawn.h"
#include "megcore/base/process.h"

/* A nap is this share of the time waited so far, which bounds what polling adds to a wait. */
enum { NAP_SHARE = 8, SHORTEST_NAP_NS = 10000, LONGEST_NAP_NS = 1000000 };

megcoreStatus_t mc_spawn(const char* name, void* (*body)(void*), void* argument,
                         pthread_t* joinable) {
  pthread_t thread;
  const int error = mc_thread_start(joinable != NULL ? joinable : &thread, name, body, argument);
  if (error != 0) {
    return mc_fail(
        megcoreErrorResourceLimit,
        "cannot start the thread %s: %s; see ulimit -u, -v, -d and -l, and the cgroup's pids.max",
        name, strerror(error));
  }
  if (joinable == NULL) pthread_detach(thread);
  return megcoreSuccess;
}

int64_t mc_next_poll(int64_t since) {
  const int64_t now = mc_now();
  const size_t nap = (size_t)(now - since) / NAP_SHARE;
  return now + (int64_t)mc_min(mc_max(nap, SHORTEST_NAP_NS), LONGEST_NAP_NS);
}

megcoreStatus_t mc_deadline_after(int64_t timeout, int64_t* deadline) {
  *deadline = MC_FOREVER;
  if (timeout == -1) return megcoreSuccess;
  if (timeout < 0) {
    return mc_invalid("`timeoutNs` is %lld; use 0 to poll, or -1 for no limit", (long long)timeout);
  }
  const int64_t now = timeout > 0 ? mc_now() : 0;
  if (timeout <= MC_FOREVER - now) *deadline = now + timeout;
  return megcoreSuccess;
}

void mc_lock_contended(mc_mutex* lock) {
  while (atomic_exchange(&lock->state, MC_CONTENDED) != MC_UNLOCKED) {
    mc_futex_wait(&lock->state, MC_CONTENDED, MC_FOREVER);
  }
}
