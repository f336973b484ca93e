/* The one word that lets a small copy or fill on an inline CPU handle skip the general path. */
#ifndef MEGCORE_BASE_SHORTCUT_H_
#define MEGCORE_BASE_SHORTCUT_H_

#include <stdatomic.h>

#include "megcore/base/error.h"

enum { MC_MAX_COMPUTING_HANDLES = 65536 };
#define MC_SHORTCUT_KEY UINT64_C(0x9e3779b97f4a7c15)

/* By the handle's index: the handle XOR a key while it is a healthy inline one, else 0. The gate is
 * that key, or another while the short cut is suspended, so one comparison checks both. */
extern
    __attribute__((visibility("hidden"))) _Atomic uint64_t mc_shortcuts[MC_MAX_COMPUTING_HANDLES];
extern __attribute__((visibility("hidden"))) _Atomic uint64_t mc_shortcut_gate;

static inline _Atomic uint64_t* mc_shortcut_word(megcoreComputingHandle_t handle) {
  return &mc_shortcuts[(uint16_t)(uintptr_t)handle];
}

static inline bool mc_shortcut_is_open(megcoreComputingHandle_t handle) {
  const uint64_t word = atomic_load_explicit(mc_shortcut_word(handle), memory_order_relaxed);
  const uint64_t gate = atomic_load_explicit(&mc_shortcut_gate, memory_order_relaxed);
  /* Adding the depth spoils the index, which saves a branch. */
  return (word ^ gate) + mc_thread.in_host_function == (uintptr_t)handle;
}

void mc_shortcut_open(megcoreComputingHandle_t handle);

/* Counted. Suspended while an accelerator is open, since any address might then be one of its own,
 * which only the general path finds out. */
void mc_shortcut_suspend(void);
void mc_shortcut_resume(void);
static inline bool mc_shortcut_is_suspended(void) {
  return atomic_load_explicit(&mc_shortcut_gate, memory_order_relaxed) != MC_SHORTCUT_KEY;
}

#endif
