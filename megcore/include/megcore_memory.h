/* Device memory and pinned host memory. */
#ifndef MEGCORE_MEMORY_H_
#define MEGCORE_MEMORY_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Uninitialised memory, straight from the backend, aligned to megcoreGetMemAlignment and usable by
 * every handle at once. Size 0 gives null. Addresses can be offset on every device, but only the
 * CPU's can be dereferenced. Before it runs out of memory, it takes unused memory back from the
 * pools and waits for pending frees. */
MEGCORE_API megcoreStatus_t megcoreMalloc(megcoreDeviceHandle_t device, void** address,
                                          size_t sizeInBytes);

/* Host memory that is pinned for this device, so that copies to and from it do not block. Aligned
 * to at least 64 bytes. Freed memory is kept for reuse until megcoreTrimMemory. */
MEGCORE_API megcoreStatus_t megcoreMallocHost(megcoreDeviceHandle_t device, void** address,
                                              size_t sizeInBytes);

/* Frees memory from either call above or from a pool. Null is fine. Never waits: the memory is
 * released once the work now queued on the device has finished. An address that is not the start of
 * a live allocation of this device is refused. */
MEGCORE_API megcoreStatus_t megcoreFree(megcoreDeviceHandle_t device, void* address);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_MEMORY_H_ */
