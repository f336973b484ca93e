/* Pools that lend a device's asynchronous computing handles, one borrower at a time. A lent handle
 * has no unfinished work and has not failed. It keeps its attachments for the next borrower. In a
 * forked child, an inherited pool gives megcoreErrorForked. */
#ifndef MEGCORE_COMPUTING_POOL_H_
#define MEGCORE_COMPUTING_POOL_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct megcoreComputingPool* megcoreComputingPool_t;

#define MEGCORE_MAX_POOLED_HANDLES 4096

/* Makes up to `capacity` handles as they are needed, as megcoreCreateAsyncComputingHandle would,
 * and replaces those that fail. */
MEGCORE_API megcoreStatus_t megcoreCreateComputingPool(megcoreComputingPool_t* pool,
                                                       megcoreDeviceHandle_t device,
                                                       size_t capacity, unsigned threads);

/* Finishes the work of the handles that have been given back. A handle that is still lent keeps
 * working until it is given back. Requests that are waiting fail. */
MEGCORE_API megcoreStatus_t megcoreDestroyComputingPool(megcoreComputingPool_t pool);

/* Waits for a handle for at most timeoutNs: 0 polls, and -1 has no limit. Returns megcoreNotReady
 * on expiry. These requests and those of the next call are served oldest first. In a completion
 * callback, a request that would have to wait is refused with megcoreErrorNotPermitted. */
MEGCORE_API megcoreStatus_t megcoreAcquireComputingHandle(megcoreComputingHandle_t* computing,
                                                          megcoreComputingPool_t pool,
                                                          int64_t timeoutNs);

/* `computing` is null if `status` is an error. */
typedef void (*megcoreAcquireCallback_t)(void* user, megcoreStatus_t status,
                                         megcoreComputingHandle_t computing);

/* Never waits. If this succeeds, `callback` runs exactly once, as a completion callback does (see
 * megcore_event.h); otherwise never. */
MEGCORE_API megcoreStatus_t megcoreAcquireComputingHandleAsync(megcoreComputingPool_t pool,
                                                               megcoreAcquireCallback_t callback,
                                                               void* user);

/* Gives a lent handle back, in place of destroying it. Never waits, and is allowed in a host
 * function: the handle is lent again once its work has finished. If that work fails, nobody is
 * told. */
MEGCORE_API megcoreStatus_t megcoreReleaseComputingHandle(megcoreComputingHandle_t computing);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_COMPUTING_POOL_H_ */
