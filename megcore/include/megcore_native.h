/* Native queues and memory, a backend's extensions, and the caller's own state on a computing
 * handle. The vendor headers are built on these. */
#ifndef MEGCORE_NATIVE_H_
#define MEGCORE_NATIVE_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Wraps a stream that the caller owns and keeps alive until the handle is destroyed. Work that the
 * caller submits to it directly stays in order with megcore's. A null context is the stream's own,
 * or the thread's current one. Handles that wrap one stream share its order and its failure. */
MEGCORE_API megcoreStatus_t megcoreCreateComputingHandleWithNativeQueue(
    megcoreComputingHandle_t* computing, megcoreDeviceHandle_t device, unsigned flags,
    const megcoreNativeQueue_t* native);

/* The handle's context and stream; borrowed. All work submitted so far is on the stream, and from
 * now on megcore allows for work that is submitted to it directly. */
MEGCORE_API megcoreStatus_t megcoreGetNativeQueue(megcoreComputingHandle_t computing,
                                                  megcoreNativeQueue_t* native);

/* The backend's allocation behind an address of the device, and the offset into it; borrowed. */
MEGCORE_API megcoreStatus_t megcoreGetNativeMemory(megcoreDeviceHandle_t device,
                                                   const void* address,
                                                   megcoreNativeMemory_t* native);

typedef struct {
  const void* table; /* its layout is in the backend's header */
  void* device;      /* the backend's own objects, to pass to the table's functions */
  void* queue;       /* null unless the handle is a megcoreComputingBackendQueue */
} megcoreExtension_t;

/* A backend's table of extra functions, named "backend.table". Either handle may be null, and
 * `computing` implies its device; the objects are valid as long as those handles. */
MEGCORE_API megcoreStatus_t megcoreGetExtension(const char* name, megcoreDeviceHandle_t device,
                                                megcoreComputingHandle_t computing,
                                                megcoreExtension_t* extension);

/* Keeps `value` with the handle, and calls `destroy` (may be null) on it after the handle's last
 * work, newest attachment first. A key is set once: if it is taken, nothing changes and `value`
 * stays the caller's. `attached` (may be null) gets the value that the key now has. */
MEGCORE_API megcoreStatus_t megcoreAttach(megcoreComputingHandle_t computing, const char* key,
                                          void* value, void (*destroy)(void* value),
                                          void** attached);

/* Gives null for a key that is not set. */
MEGCORE_API megcoreStatus_t megcoreGetAttachment(megcoreComputingHandle_t computing,
                                                 const char* key, void** value);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_NATIVE_H_ */
