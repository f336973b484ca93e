#include "megcore/memory/lock.h"

#include "megcore/base/process.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void mc_special_lock(void) {
  pthread_mutex_lock(&lock);
}

void mc_special_unlock(void) {
  pthread_mutex_unlock(&lock);
}

void mc_special_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD) {
    mc_grants_forget();
    mc_registrations_restart();
  }
  mc_fork_lock(&lock, phase);
}
