/* Better reports of addresses that the core has refused, and which stay refused. These take the
 * observers' lock, and the caller holds no other. */
#pragma once

#include "megcore/timeline/timeline.h"

/* After mc_place_find. */
megcoreStatus_t mc_check_explain_place(mc_device* device, const void* address, size_t size,
                                       const char* argument);
/* After mc_memory_free. `timeline` may be null. */
megcoreStatus_t mc_check_explain_free(mc_device* device, mc_timeline* timeline,
                                      const void* address);
