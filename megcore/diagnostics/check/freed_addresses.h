/* Telling a use of freed memory from a use of whatever has come to lie at its addresses. */
#pragma once

#include "megcore/diagnostics/check/report.h"
#include "megcore/memory/region/region.h"

/* For device memory that is being destroyed. True if its allocation will be freed later, here: the
 * CPU's would otherwise come straight back from the program's own malloc. */
bool mc_check_hold_back(const mc_region* region, size_t size);
void mc_check_hold_addresses(void* mapping, size_t size);

/* Once the checker is off. */
void mc_check_stop_holding(void);

/* Without the lock. True, and the block is forgotten, if its addresses now belong to another. May
 * call the device's backend. */
bool mc_finding_is_outdated(const mc_finding* finding, mc_device* device, const void* address);
