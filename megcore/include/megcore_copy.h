/* Copies and fills, in queue order, at any address and of any size. Size 0 succeeds and does
 * nothing.
 *
 * A call that involves pageable host memory runs after the handle's earlier work and is complete on
 * return. Host memory is pageable unless megcoreMallocHost gave it, or it was registered, for the
 * handle's device. A handle on a stream also blocks the caller for what the stream cannot take,
 * such as a misaligned copy. */
#ifndef MEGCORE_COPY_H_
#define MEGCORE_COPY_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The ranges must not overlap, unless they are the same. A device side may lie on another device,
 * whose own handles the caller must order. On the CPU, megcoreMemcpyDeviceToDevice takes any host
 * memory and does not block. Other devices refuse a kind that contradicts the addresses. A range
 * that runs past its allocation is refused, but an inline handle may skip that check for copies of
 * under 2 KiB. */
MEGCORE_API megcoreStatus_t megcoreMemcpy(megcoreComputingHandle_t computing, void* dst,
                                          const void* src, size_t sizeInBytes,
                                          megcoreMemcpyKind_t kind);

#define MEGCORE_MAX_UPLOAD_BYTES 1048576

/* Takes a copy of the bytes that are at `src` now, and queues their upload. `src` is host memory of
 * any kind. The caller may change `src` at once, and does not wait for the handle's work unless
 * some 32 MiB of uploads are pending. A command list or a graph keeps the bytes, and writes them in
 * every run. `dst` is as for megcoreMemset.
 *
 * The caller also waits if no pinned memory can be had, or if the backend could not queue a copy
 * from pinned memory to `dst`. A handle keeps 64 KiB of pinned memory from its first upload on. */
MEGCORE_API megcoreStatus_t megcoreUpload(megcoreComputingHandle_t computing, void* dst,
                                          const void* src, size_t sizeInBytes);

typedef struct {
  void* dst;
  const void* src;
  size_t sizeInBytes;
} megcoreCopyEntry_t;

/* Many copies for the price of few backend calls. They run in any order, so no destination may
 * overlap another entry's destination or source. Entries may be empty, and with
 * megcoreMemcpyDefault may differ in direction. If one is bad, the error names its index and
 * nothing is queued. If one involves pageable memory, all are complete on return. `count` is at
 * most 2^26. Checking is fastest where neighbouring entries lie in the same allocations. */
MEGCORE_API megcoreStatus_t megcoreCopyBatch(megcoreComputingHandle_t computing,
                                             const megcoreCopyEntry_t* entries, size_t count,
                                             megcoreMemcpyKind_t kind);

/* Sets each byte to the low byte of `value`. `dst` is memory of the handle's device, or pinned for
 * it. On the CPU it may be any host memory, and the call does not block. */
MEGCORE_API megcoreStatus_t megcoreMemset(megcoreComputingHandle_t computing, void* dst, int value,
                                          size_t sizeInBytes);

#define MEGCORE_MAX_PATTERN_BYTES 128

/* Likewise, repeating a pattern of any size up to MEGCORE_MAX_PATTERN_BYTES. sizeInBytes is a
 * multiple of patternSize; `dst` need not be. */
MEGCORE_API megcoreStatus_t megcoreFill(megcoreComputingHandle_t computing, void* dst,
                                        const void* pattern, size_t patternSize,
                                        size_t sizeInBytes);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_COPY_H_ */
