/* Device specs: "backend[:ordinal][,option[=value]]...". */
#pragma once

#include "megcore/device/backend.h"

typedef struct {
  mc_backend* backend;
  int ordinal;                             /* negative for the thread's current device */
  bool given[MEGCORE_BACKEND_MAX_OPTIONS]; /* by the spec, not by default */
  uint64_t options[MEGCORE_BACKEND_MAX_OPTIONS];
} mc_spec;

/* A spec that sets no option. */
void mc_spec_init(mc_spec* spec, mc_backend* backend, int ordinal);

megcoreStatus_t mc_spec_parse(const char* text, mc_spec* spec);
