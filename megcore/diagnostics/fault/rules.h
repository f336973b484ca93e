/* The text of MEGCORE_FAULT and megcoreSetFaults. */
#ifndef MEGCORE_DIAGNOSTICS_FAULT_RULES_H_
#define MEGCORE_DIAGNOSTICS_FAULT_RULES_H_

#include "megcore/device/backend.h"

typedef enum {
  MC_FAULT_OPEN,
  MC_FAULT_MALLOC,
  MC_FAULT_HANDLE,
  /* These put work on a handle, so they can fail asynchronously. */
  MC_FAULT_COPY,
  MC_FAULT_FILL,
  MC_FAULT_KERNEL,
  MC_FAULT_DISPATCH,
  MC_FAULT_RECORD,
  MC_FAULT_WAIT,
  MC_FAULT_SYNCHRONIZE,
  MC_FAULT_ANY,
} mc_fault_kind;

static inline bool mc_fault_is_queued(mc_fault_kind kind) {
  return kind >= MC_FAULT_COPY;
}

const char* mc_fault_kind_name(mc_fault_kind kind);

typedef struct {
  mc_fault_kind kind;
  uint64_t nth;
  bool persists;
  bool is_async;
  bool loses_device;
  megcoreStatus_t status;             /* megcoreSuccess for the kind's usual one */
  char backend[MC_BACKEND_NAME_SIZE]; /* empty for all */
  int ordinal;                        /* negative for all */
  uint64_t calls;                     /* counted so far */
} mc_fault_rule;

enum { MC_MAX_FAULT_RULES = 16 };

typedef struct {
  size_t count;
  mc_fault_rule rules[MC_MAX_FAULT_RULES];
} mc_fault_rules;

/* May load the installed plugins, to check a backend's name. */
megcoreStatus_t mc_fault_rules_parse(const char* text, mc_fault_rules* parsed);

#endif
