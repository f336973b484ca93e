/* What the process may do with a range of addresses, found out without touching it. */
#ifndef MEGCORE_HAL_HOST_PROTECTION_H_
#define MEGCORE_HAL_HOST_PROTECTION_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  MC_PROTECTION_UNKNOWN, /* there is no /proc, or no descriptor is left */
  MC_PROTECTION_NONE,
  MC_PROTECTION_READ,
  MC_PROTECTION_READ_WRITE
} mc_protection;

/* That of its most restricted byte. The range is not empty, and does not wrap. */
mc_protection mc_protection_of(const void* address, size_t size);

/* Quicker, and needs no /proc, but never tells more than that the byte can be read. */
mc_protection mc_probe_byte(const void* address);

#ifdef __cplusplus
}
#endif

#endif
