/* The registered backends. */
#ifndef MEGCORE_DEVICE_BACKEND_H_
#define MEGCORE_DEVICE_BACKEND_H_

#include <stdatomic.h>
#include <stdbool.h>

#include <megcore_backend.h>

#include "megcore/base/lock.h"

enum { MC_BACKEND_NAME_SIZE = 32 };

/* Never freed. */
typedef struct mc_backend {
  _Atomic(struct mc_backend*) next;
  megcoreBackendEntry_t entry;
  megcoreBackend_t table;
  size_t option_count;
  mc_mutex lock; /* around count, open and close */
  _Atomic bool started;
  bool has_counted;
  bool has_opened;
  /* Not megcoreSuccess once a fork or exit has put the runtime out of reach. */
  _Atomic megcoreStatus_t barred;
} mc_backend;

/* Registering an entry again does nothing. */
megcoreStatus_t mc_backend_register(megcoreBackendEntry_t entry);

/* These load plugins as needed. */
megcoreStatus_t mc_backend_find(const char* name, mc_backend** backend);
megcoreStatus_t mc_backend_find_platform(megcorePlatform_t platform, mc_backend** backend);

/* Takes the backend's lock, unless it is barred or this is a host function. */
megcoreStatus_t mc_backend_lock(mc_backend* backend);
/* With the lock held. Succeeds only if there is a device. */
megcoreStatus_t mc_backend_count(mc_backend* backend, int* count);
/* With the lock held, after opening a device. */
void mc_backend_note_open(mc_backend* backend);

/* Explains a `barred` status. */
megcoreStatus_t mc_fail_barred(megcoreStatus_t barred);
megcoreStatus_t mc_fail_in_host_function(void);

#endif
