/* Checking what a backend hands over against megcore_backend.h. */
#pragma once

#include <stdbool.h>

#include <megcore_backend.h>

/* Copies the part of the table that both sides know, and says what is wrong with it. */
megcoreStatus_t mc_contract_read_table(const megcoreBackend_t* given, megcoreBackend_t* table,
                                       size_t* option_count);

/* Replaces each "no limit" with a value that arithmetic can use, and clears the slots of the groups
 * that the device lacks, so that the rest of the core only tests slots for null, and never
 * missingGroups. `device` is what `open` gave. */
megcoreStatus_t mc_contract_apply_limits(void* device, megcoreBackendLimits_t* limits,
                                         megcoreBackend_t* slots);

bool mc_contract_is_plain(const megcoreBackendLimits_t* limits, const megcoreBackend_t* slots);
