#include "megcore/base/lock.h"

void mc_lock_contended(mc_mutex* lock) {
  while (atomic_exchange(&lock->state, MC_CONTENDED) != MC_UNLOCKED) {
    mc_futex_wait(&lock->state, MC_CONTENDED, MC_FOREVER);
  }
}
