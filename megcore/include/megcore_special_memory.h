/* Allocation options, registered host memory, and asking what an address is. */
#ifndef MEGCORE_SPECIAL_MEMORY_H_
#define MEGCORE_SPECIAL_MEMORY_H_

#include "megcore_kernel.h"
#include "megcore_memory_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As megcoreMalloc, which null options amount to; megcoreFree releases it. An option that the
 * device lacks is refused by name. One that holds for all of its memory is accepted. */
MEGCORE_API megcoreStatus_t megcoreMallocWithOptions(megcoreDeviceHandle_t device, void** address,
                                                     size_t sizeInBytes,
                                                     const megcoreMemoryOptions_t* options);

/* A hint about a range of managed memory of the handle's device. It never changes a result, and a
 * device may ignore it or apply it to whole pages.  */
MEGCORE_API megcoreStatus_t megcoreAdviseMemory(megcoreComputingHandle_t computing,
                                                const void* address, size_t sizeInBytes,
                                                megcoreAdvice_t advice);

/* Makes the caller's host memory count as pinned for this device. It may be a file mapping, or
 * pinned already by anyone, and must stay mapped until it is unregistered. Two registrations on one
 * backend may not touch the same page, unless they are one range on different devices. */
MEGCORE_API megcoreStatus_t megcoreRegisterHostMemory(megcoreDeviceHandle_t device,
                                                      const void* address, size_t sizeInBytes,
                                                      unsigned flags);

/* Waits for the device's queued work, so that the caller can release the memory on return.
 * `address` is the one that was registered, or null. What someone else pinned stays pinned. */
MEGCORE_API megcoreStatus_t megcoreUnregisterHostMemory(megcoreDeviceHandle_t device,
                                                        const void* address);

/* What is not known is zero, or "" and -1 for the owner. */
typedef struct {
  size_t structSize;
  megcorePointerKind_t kind;
  char backend[32]; /* of the device that has the memory, or for which it is pinned */
  int ordinal;
  void* base; /* of the allocation, registration or mapping; of the reservation if unmapped */
  size_t sizeInBytes;
  void* deviceAddress; /* of this byte, for kernels of the device that was asked */
  megcoreAccess_t access;
  unsigned flags; /* these two as in the allocation's options */
  size_t pageSize;
  int isForeign; /* only the runtime knows it, so a copy treats its host memory as pageable */
} megcorePointerInfo_t;

/* Describes any address, as `device` sees it, without touching it. */
MEGCORE_API megcoreStatus_t megcoreGetPointerInfo(megcoreDeviceHandle_t device, const void* address,
                                                  megcorePointerInfo_t* info);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_SPECIAL_MEMORY_H_ */
