/* What the checker, the tracer and fault injection give the assembly. */
#pragma once

#include "megcore/device/device.h"

extern const mc_hooks mc_diagnostics_hooks;

/* Checks the environment, and applies it the first time that it is valid. */
megcoreStatus_t mc_read_settings(void);
void mc_diagnose_last_handle(mc_device* device);
void mc_observers_at_fork(mc_fork_phase phase);
