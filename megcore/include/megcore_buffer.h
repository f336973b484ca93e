/* Buffers: reference-counted memory that orders the handles which use it.
 *
 * Each megcoreBuffer_t is one reference, to all or part of the memory. Declare a use, then submit
 * the work with the ordinary calls; megcore adds the waits between handles, and releases the memory
 * after the last reference and the last use. */
#ifndef MEGCORE_BUFFER_H_
#define MEGCORE_BUFFER_H_

#include "megcore_cdefs.h"
#include "megcore_kernel.h"
#include "megcore_pool.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct megcoreBuffer* megcoreBuffer_t;

/* Flags of megcoreCreateBuffer. */
enum { megcoreBufferPinned = 1 << 0 /* as from megcoreMallocHost: the host may use it at once */ };

/* Uninitialised memory, as from megcoreMallocAsync. Unless it is pinned, this also declares that
 * the handle writes it. Size 0 gives a buffer whose address is null. */
MEGCORE_API megcoreStatus_t megcoreCreateBuffer(megcoreBuffer_t* buffer,
                                                megcoreComputingHandle_t computing,
                                                size_t sizeInBytes, unsigned flags);

/* Likewise, as from megcoreMallocFromPool. */
MEGCORE_API megcoreStatus_t megcoreCreateBufferFromPool(megcoreBuffer_t* buffer,
                                                        megcoreComputingHandle_t computing,
                                                        megcorePool_t pool, size_t sizeInBytes);

/* Wraps the caller's memory: the device's, pinned for it, or on the CPU any host memory. Work that
 * is already queued on it is unknown to the buffer until its use is declared.
 *
 * If this succeeds, `release` (may be null) is called once, after the last reference and use: by
 * the call that drops that reference if the work is over, else as a completion callback. It may
 * call megcore and must not throw. It is not called if the process exits and megcore can no longer
 * wait for that work. */
MEGCORE_API megcoreStatus_t megcoreAdoptBuffer(megcoreBuffer_t* buffer,
                                               megcoreDeviceHandle_t device, void* address,
                                               size_t sizeInBytes, void (*release)(void* user),
                                               void* user);

/* As a view's size: up to the end of the buffer. */
#define MEGCORE_TO_END SIZE_MAX

/* Another reference, to a range that must lie within `buffer`. Either may be destroyed first. */
MEGCORE_API megcoreStatus_t megcoreCreateBufferView(megcoreBuffer_t* view, megcoreBuffer_t buffer,
                                                    size_t offset, size_t sizeInBytes);

/* Drops this reference. Never waits. Called from a host function, it takes effect later. The memory
 * is freed in the order of the handle that uses it last. If no one handle is last, as when two are
 * still reading, it is freed as by megcoreFree. */
MEGCORE_API megcoreStatus_t megcoreDestroyBuffer(megcoreBuffer_t buffer);

typedef struct {
  size_t structSize;
  void* address;
  size_t sizeInBytes;
  megcoreAccess_t access; /* what may be declared: only reading, for a read-only DLPack tensor */
} megcoreBufferInfo_t;

MEGCORE_API megcoreStatus_t megcoreGetBufferInfo(megcoreBuffer_t buffer, megcoreBufferInfo_t* info);

/* Declares that the handle, of any device, is about to use the buffer, and gives its address
 * (`address` may be null). Two uses conflict if their ranges overlap and either writes. The handle
 * waits, as in megcoreWaitEvent, for the work so far of each handle with a conflicting use.
 *
 * A declaration covers the handle's work from now until another handle declares a conflicting use;
 * repeating it meanwhile queues nothing. If this handle reads what a failed handle was declared to
 * write, it fails too. No other conflict passes a failure on. An inline CPU handle stands for the
 * host: the call returns when the host may touch the memory.
 *
 * Some runtimes fail any stream that waits for a failed one. Past 64 different ranges of one buffer
 * on one handle, megcore merges them, which can add waits. */
MEGCORE_API megcoreStatus_t megcoreUseBuffer(megcoreComputingHandle_t computing,
                                             megcoreBuffer_t buffer, megcoreAccess_t access,
                                             void** address);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_BUFFER_H_ */
