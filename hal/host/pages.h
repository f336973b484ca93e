/* Private pages from the kernel, under whatever limits and locking the process has. Addresses are
 * aligned to a page. A failure sets errno. */
#ifndef MEGCORE_HAL_HOST_PAGES_H_
#define MEGCORE_HAL_HOST_PAGES_H_

#include <stdbool.h>
#include <stddef.h>

/* Addresses that fault when touched, or null. They count against ulimit -v and no other limit, and
 * are released with munmap. */
void* mc_pages_reserve(size_t size);

/* Makes reserved pages usable. They now count against ulimit -d and strict overcommit, and are
 * locked if the process locks its new memory. */
bool mc_pages_commit(void* address, size_t size);

/* Replaces any mapping by reserved addresses, so that it counts no longer. */
bool mc_pages_seal(void* address, size_t size);

/* Usable pages that are never locked, for what is large and mostly untouched; or null. */
void* mc_pages_map_sparse(size_t size);

/* Whether usable pages count against a limit even when they are neither touched nor locked. */
bool mc_pages_are_charged(void);

/* The tightest of the process's limits on usable pages, and the least that any of them has left.
 * Both are SIZE_MAX if there is none. */
size_t mc_pages_limit(void);
size_t mc_pages_left(void);

#endif
