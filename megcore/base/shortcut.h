/* The one word that lets a small copy or fill on an inline CPU handle skip the general path. */
#pragma once

#include <stdatomic.h>

#include "megcore/base/hooks.h"

enum { MC_MAX_COMPUTING_HANDLES = 65536 };
/* No small multiple of it resembles a handle, a pointer or a poison pattern. */
#define MC_SHORTCUT_KEY UINT64_C(0x9e3779b97f4a7c15)

/* By the handle's index: the handle XOR a key while it is a healthy inline one, else 0. The gate is
 * that key, and one more of it for each suspension, so one comparison checks both. */
extern MC_HIDDEN _Atomic uint64_t mc_shortcuts[MC_MAX_COMPUTING_HANDLES];
extern MC_HIDDEN _Atomic uint64_t mc_shortcut_gate;

static inline _Atomic uint64_t* mc_shortcut_word(megcoreComputingHandle_t handle) {
  return &mc_shortcuts[(uint16_t)(uintptr_t)handle];
}

static inline bool mc_shortcut_is_open(megcoreComputingHandle_t handle) {
  const uint64_t word = atomic_load_explicit(mc_shortcut_word(handle), memory_order_relaxed);
  const uint64_t gate = atomic_load_explicit(&mc_shortcut_gate, memory_order_relaxed);
  /* Adding the depth spoils the index, which saves a branch. */
  return (word ^ gate) + mc_thread.in_host_function == (uintptr_t)handle;
}

/* Counted. It is suspended while a diagnostic is on, and while an address could be one that the
 * host must not touch: an accelerator's, or one that is unmapped, read-only or asleep. */
static inline void mc_shortcut_suspend(int change) {
  mc_shortcut_gate += (uint64_t)change * MC_SHORTCUT_KEY;
}

/* Whether it is open but for such addresses, which the caller looks up. */
static inline bool mc_shortcut_is_for(megcoreComputingHandle_t handle) {
  const uint64_t word = atomic_load_explicit(mc_shortcut_word(handle), memory_order_relaxed);
  return (word ^ MC_SHORTCUT_KEY) == (uintptr_t)handle && mc_thread.in_host_function == 0 &&
         !mc_is_on(MC_DIAGNOSTICS);
}

/* Turns one bit of mc_diagnostics on or off. */
static inline void mc_diagnostic_switch(unsigned diagnostic, bool on) {
  const unsigned before = on ? atomic_fetch_or(&mc_diagnostics, diagnostic)
                             : atomic_fetch_and(&mc_diagnostics, ~diagnostic);
  mc_shortcut_suspend(on - ((before & diagnostic) != 0));
}
