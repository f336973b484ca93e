/* The registered backends. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include <megcore_backend.h>

#include "megcore/base/process.h"

enum { MC_BACKEND_NAME_SIZE = 32 };

/* Never freed. */
typedef struct mc_backend {
  _Atomic(struct mc_backend*) next;
  megcoreBackendEntry_t entry;
  megcoreBackend_t table;
  size_t option_count;
  mc_mutex lock;     /* around count, open and close */
  mc_mutex pin_lock; /* around registerHost and unregisterHost */
  _Atomic bool started;
  bool has_counted;
  bool has_opened;
  /* Not megcoreSuccess once a fork or exit has put the runtime out of reach. */
  _Atomic megcoreStatus_t unusable;
} mc_backend;

/* Registering an entry again does nothing. */
megcoreStatus_t mc_backend_register(megcoreBackendEntry_t entry);

/* These load plugins as needed. */
megcoreStatus_t mc_backend_find(const char* name, mc_backend** backend);
megcoreStatus_t mc_backend_find_platform(megcorePlatform_t platform, mc_backend** backend);

/* Takes the backend's lock, unless it is unusable or this is a host function. */
megcoreStatus_t mc_backend_lock(mc_backend* backend);
/* Succeeds only if there is a device. */
megcoreStatus_t mc_backend_count(mc_backend* backend, int* count);
void mc_backend_note_open(mc_backend* backend);
void mc_backends_at_fork(mc_fork_phase phase);

/* Explains a `unusable` status. */
megcoreStatus_t mc_fail_unusable(megcoreStatus_t unusable);
megcoreStatus_t mc_fail_in_host_function(void);

/* Each search for plugins happens once, and its refusals are kept. This is for MEGCORE_PLUGINS. */
void mc_plugins_load_listed(void);
/* Those installed with the library. Put off until someone looks for a backend that is not built in,
 * so that other programs never load a plugin's dependencies. */
void mc_plugins_load_installed(void);
