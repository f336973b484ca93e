/* Memory operations in queue order, for communication libraries and persistent kernels. Each takes
 * memory of the handle's device, or pinned for it; on the CPU, any host memory. */
#ifndef MEGCORE_STREAM_H_
#define MEGCORE_STREAM_H_

#include "megcore_cdefs.h"
#include "megcore_stream_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Stores 64 bits at once, at a multiple of 8. Whoever sees the value also sees the handle's earlier
 * work. It is skipped whenever a failure has made the handle skip earlier work. */
MEGCORE_API megcoreStatus_t megcoreWriteValue(megcoreComputingHandle_t computing, void* word,
                                              uint64_t value);

/* Holds back the handle's later work until the word meets the condition, which must then stay true
 * until the wait has passed. Blocks the caller only on an inline or dispatcher handle; a stream
 * that cannot take the wait refuses it with megcoreErrorUnsupported.
 *
 * This is the one way to write a deadlock. If nobody writes the word, then synchronizing with the
 * handle or destroying it never returns, and nor does any other call that blocks for its work.
 * Where an event will do, use that.
 *
 * The wait is released if its own handle fails. megcore releases a stream by overwriting the word,
 * whose content is then unspecified; other handles with a wait queued for it fail too.
 *
 * A wait on the host wakes at once for megcoreWriteValue, and sees any other store, such as an
 * atomic one to a pinned word, within a millisecond. On a stream a wait takes up to two of the
 * device's events or host functions, and gives megcoreErrorResourceLimit if there are none. On
 * Atlas, a synchronize that is under way when another thread queues the wait may wait for the word
 * too. */
MEGCORE_API megcoreStatus_t megcoreWaitValue(megcoreComputingHandle_t computing, const void* word,
                                             uint64_t value, megcoreWaitCondition_t condition);

/* dst[i] = reduction(dst[i], src[i]). The addresses and the size are multiples of the element's
 * size, and the ranges do not overlap. Not atomic: handles that share `dst` must be ordered.
 *
 * Integer sums wrap around. Floating-point sums are rounded once, to nearest even; they keep
 * subnormals and overflow to infinity. Min and max put -0 below +0. A NaN on either side gives a
 * NaN, whose bits are unspecified. Where the device cannot do this, the caller blocks while the
 * host does. That holds on every accelerator if a side is pinned memory. */
MEGCORE_API megcoreStatus_t megcoreReduce(megcoreComputingHandle_t computing, void* dst,
                                          const void* src, size_t sizeInBytes,
                                          megcoreElementType_t type, megcoreReduction_t reduction);

/* A hint: it changes no byte that any work sees, and a device without the action ignores it. One
 * that has it but cannot queue it blocks the caller. Atlas and CUDA only prefetch, and accelerators
 * ignore hints about pinned memory. */
MEGCORE_API megcoreStatus_t megcoreControlCache(megcoreComputingHandle_t computing,
                                                const void* address, size_t sizeInBytes,
                                                megcoreCacheAction_t action);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_STREAM_H_ */
