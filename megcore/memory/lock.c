#include "megcore/memory/lock.h"

#include "megcore/base/process.h"

static mc_mutex lock;

void mc_special_lock(void) {
  mc_lock(&lock);
}

void mc_special_unlock(void) {
  mc_unlock(&lock);
}

void mc_special_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD) {
    mc_grants_forget();
    mc_registrations_restart();
  }
  mc_fork_lock(&lock, phase);
}
