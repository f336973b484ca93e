#include "megcore/base/shortcut.h"

#include "megcore/base/process.h"

/* Neither key, nor their XOR, resembles a handle, a pointer or a poison pattern. */
#define SUSPENDED_KEY UINT64_C(0xc2b2ae3d27d4eb4f)

_Atomic uint64_t mc_shortcuts[MC_MAX_COMPUTING_HANDLES];
_Atomic uint64_t mc_shortcut_gate = MC_SHORTCUT_KEY;

static mc_mutex lock;
static long suspensions;

void mc_shortcut_open(megcoreComputingHandle_t handle) {
  *mc_shortcut_word(handle) = (uintptr_t)handle ^ MC_SHORTCUT_KEY;
}

static void add_suspensions(long count) {
  mc_lock(&lock);
  suspensions += count;
  mc_shortcut_gate = suspensions == 0 ? MC_SHORTCUT_KEY : SUSPENDED_KEY;
  mc_unlock(&lock);
}

void mc_shortcut_suspend(void) {
  add_suspensions(1);
}

void mc_shortcut_resume(void) {
  add_suspensions(-1);
}

void mc_shortcut_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&lock, phase);
}
