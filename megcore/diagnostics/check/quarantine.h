/* Telling a use of freed memory from a use of whatever has come to lie at its addresses. */
#ifndef MEGCORE_DIAGNOSTICS_CHECK_QUARANTINE_H_
#define MEGCORE_DIAGNOSTICS_CHECK_QUARANTINE_H_

#include "megcore/memory/region/region.h"

/* For device memory that is being destroyed. True if its allocation will be freed later, here: the
 * CPU's would otherwise come straight back from the program's own malloc. */
bool mc_quarantine_take(const mc_region* region, size_t size);

/* Before a device closes. */
void mc_quarantine_empty(struct mc_device* device);

/* Whether anything lies at an address that was released. May call the device's backend. */
bool mc_address_is_in_use(struct mc_device* device, const void* address);

#endif
