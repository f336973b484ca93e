/* The one place where the library takes host memory for itself, so that tests can fail it. */
#ifndef MEGCORE_HAL_HOST_ALLOC_H_
#define MEGCORE_HAL_HOST_ALLOC_H_

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zeroed memory, or null. */
void* mc_alloc(size_t size);
/* Uninitialised memory, or null. `alignment` is a power of two. */
void* mc_alloc_aligned(size_t alignment, size_t size);
/* Moves the first `used` bytes of `old` (may be null) to a new block of `size`, aligned to 16. On
 * failure gives null, and `old` stays. */
void* mc_grow(void* old, size_t used, size_t size);
char* mc_strdup(const char* text);
void mc_free(void* memory);

/* For tests: `should_fail` (null for none) is asked before each allocation, on any thread. */
void mc_alloc_set_hook(bool (*should_fail)(void));

#ifdef __cplusplus
}
#endif

#endif
