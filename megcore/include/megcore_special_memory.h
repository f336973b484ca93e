/* Allocation options, registered host memory, and asking what an address is. */
#ifndef MEGCORE_SPECIAL_MEMORY_H_
#define MEGCORE_SPECIAL_MEMORY_H_

#include "megcore_kernel.h"
#include "megcore_memory_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As megcoreMalloc, with options that may be null. megcoreFree releases the memory. An option that
 * the device lacks is refused by name. An option that all of the device's memory meets anyway is
 * accepted.
 *
 * The CPU's page sizes are the system's and 2 MiB, whatever MEGCORE_HUGE_PAGES says. CUDA has only
 * its driver's granularity, and refuses megcoreMemoryCached. Atlas has 2 MiB, 4 KiB (not for
 * physical or shareable memory), and from CANN 8.5 1 GiB on the A2, A3 and 950. */
MEGCORE_API megcoreStatus_t megcoreMallocWithOptions(megcoreDeviceHandle_t device, void** address,
                                                     size_t sizeInBytes,
                                                     const megcoreMemoryOptions_t* options);

/* A hint about a range of managed memory of the handle's device. It never changes a result, and a
 * device may ignore it or apply it to whole pages. */
MEGCORE_API megcoreStatus_t megcoreAdviseMemory(megcoreComputingHandle_t computing,
                                                const void* address, size_t sizeInBytes,
                                                megcoreAdvice_t advice);

/* Makes the caller's host memory count as pinned for this device. It may be a file mapping, or
 * pinned already by anyone, and must stay mapped until it is unregistered. Two registrations on one
 * backend may not touch the same page, unless they are one range on different devices.
 *
 * A copy that starts in the range must end in it, unless the CPU does it in the call. On Atlas,
 * kernels get another address than the host's. That address is null for memory that was pinned
 * already and does not start a page, and with older drivers on all but the first card to register
 * the range. Without /proc, this call cannot check that the memory is readable. */
MEGCORE_API megcoreStatus_t megcoreRegisterHostMemory(megcoreDeviceHandle_t device,
                                                      const void* address, size_t sizeInBytes,
                                                      unsigned flags);

/* Waits for the device's queued work, so that the caller can release the memory on return.
 * `address` is the one that was registered, or null. What someone else pinned stays pinned. A
 * command list that uses the range is refused afterwards. */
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
