/* Addresses and the memory behind them as separate things, for buffers that grow in place.
 *
 * A copy, fill or kernel range that is not mapped, or that writes to a read-only mapping, is
 * refused. In a forked child the CPU's shareable memory stays shared, and its other physical memory
 * is the child's own copy. */
#ifndef MEGCORE_VIRTUAL_MEMORY_H_
#define MEGCORE_VIRTUAL_MEMORY_H_

#include "megcore_kernel.h"
#include "megcore_memory_types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct megcorePhysicalMemory* megcorePhysicalMemory_t;

/* Physical memory with these options (may be null) has a size, and an offset in its reservation,
 * that are multiples of this. The granularity for null options is also that of reservations. */
MEGCORE_API megcoreStatus_t megcoreGetMemoryGranularity(megcoreDeviceHandle_t device,
                                                        const megcoreMemoryOptions_t* options,
                                                        size_t* granularity);

/* Device addresses with no memory behind them. Size 0 gives null. megcoreFree releases them, and
 * unmaps whatever is still mapped there. */
MEGCORE_API megcoreStatus_t megcoreReserveAddresses(megcoreDeviceHandle_t device, void** address,
                                                    size_t sizeInBytes);

/* Uninitialised memory with no address, which counts in the device's limit and statistics. It keeps
 * its contents while it is not mapped. `options` may be null. */
MEGCORE_API megcoreStatus_t megcoreCreatePhysicalMemory(megcorePhysicalMemory_t* physical,
                                                        megcoreDeviceHandle_t device,
                                                        size_t sizeInBytes,
                                                        const megcoreMemoryOptions_t* options);

/* A new handle to the memory behind any address of a mapping, or of a shareable or imported
 * allocation. `sizeInBytes` (may be null) gets its size. */
MEGCORE_API megcoreStatus_t megcoreOpenPhysicalMemory(megcorePhysicalMemory_t* physical,
                                                      megcoreDeviceHandle_t device,
                                                      const void* address, size_t* sizeInBytes);

/* Never waits. The memory lives until its last handle and mapping are gone. */
MEGCORE_API megcoreStatus_t megcoreDestroyPhysicalMemory(megcorePhysicalMemory_t physical);

/* Maps all of the memory, for reading and writing, at free addresses of a reservation of its
 * device. A copy may span neighbouring mappings. Only shareable memory can have several mappings at
 * once. Waits only if an earlier unmapping of these addresses or this memory is still pending.
 *
 * One reservation holds either imported memory or the process's own, as Ascend demands. A copy or
 * reduction whose sides overlap through two mappings is refused; for a strided copy it is enough
 * that their extents do. Two imports of one token are not known to be the same memory. */
MEGCORE_API megcoreStatus_t megcoreMapMemory(megcorePhysicalMemory_t physical, void* address);

/* Sets the mapping that starts at `address` to megcoreAccessRead or megcoreAccessReadWrite. Taking
 * write access away waits for the device's queued work. */
MEGCORE_API megcoreStatus_t megcoreSetMemoryAccess(megcoreDeviceHandle_t device, void* address,
                                                   megcoreAccess_t access);

/* Ends the mapping that starts at `address`. Never waits: work that is already queued keeps it.
 * This and megcoreDestroyPhysicalMemory work in a host function. */
MEGCORE_API megcoreStatus_t megcoreUnmapMemory(megcoreDeviceHandle_t device, void* address);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_VIRTUAL_MEMORY_H_ */
