/* Whether to ask the kernel for huge pages: MEGCORE_HUGE_PAGES, and the process's own choice. */
#ifndef MEGCORE_HAL_HOST_HUGE_PAGES_H_
#define MEGCORE_HAL_HOST_HUGE_PAGES_H_

#include <stdbool.h>
#include <stddef.h>

/* For memory that is faster in huge pages, but whose owner has not asked for them. */
void mc_prefer_huge_pages(void* address, size_t size);

/* For memory that is mostly untouched. */
void mc_avoid_huge_pages(void* address, size_t size);

/* The setting's text if it is not valid, and otherwise null. */
const char* mc_bad_huge_pages_setting(void);

#endif
