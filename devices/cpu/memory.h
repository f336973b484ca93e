/* The CPU backend's memory slots. All of the memory is private and anonymous, so a forked child
 * gets its own copy. */
#ifndef MEGCORE_DEVICES_CPU_MEMORY_H_
#define MEGCORE_DEVICES_CPU_MEMORY_H_

#include <megcore_backend.h>

#define MC_CPU_ALIGNMENT ((size_t)64)
/* A huge page on x86, and on Arm with 4 KiB pages. */
#define MC_CPU_PAGE ((size_t)2 << 20)

typedef struct {
  size_t capacity; /* memory and swap: a larger request could only end in the process's death */
} mc_cpu_device;

/* A `page_size` of 0 leaves the choice to the settings. The kernel gives huge pages only while it
 * has them. */
void mc_cpu_choose_pages(void* address, size_t size, size_t page_size);
megcoreStatus_t mc_cpu_allocate(void* device, size_t size, size_t page_size, void** allocation);

/* Fills in the slots that allocate and release. */
void mc_cpu_add_memory_slots(megcoreBackend_t* table, const megcoreBackendServices_t* services);

#endif
