/* Copies between any two layouts: slices, transposes, flips and broadcasts, in every direction.
 * They are ordered, and block, as those of megcore_copy.h do. One that the backend has no way to
 * queue also blocks the caller; a plan tells beforehand. */
#ifndef MEGCORE_STRIDED_H_
#define MEGCORE_STRIDED_H_

#include "megcore_cdefs.h"
#include "megcore_copy_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The length of the arrays below. With `axes`, the limit is MEGCORE_MAX_TENSOR_RANK. */
#define MEGCORE_MAX_COPY_RANK 8

/* For each index i within `shape`, elementSize bytes go from src + i[0] * srcStrides[0] + ... to
 * dst + i[0] * dstStrides[0] + ... Rank 0 is one element, and a 0 in `shape` is none. */
typedef struct {
  size_t structSize;
  void* dst;
  const void* src;
  megcoreMemcpyKind_t kind;
  size_t elementSize; /* any number of bytes above 0 */
  size_t rank;
  size_t shape[MEGCORE_MAX_COPY_RANK];
  ptrdiff_t dstStrides[MEGCORE_MAX_COPY_RANK]; /* in bytes; may be negative */
  ptrdiff_t srcStrides[MEGCORE_MAX_COPY_RANK]; /* likewise, and may be 0 */
  /* If not null, `rank` of these take the place of the three arrays, which must then be all 0. */
  const megcoreCopyAxis_t* axes;
} megcoreStridedCopy_t;

/* Bytes between destination elements are left alone, so another handle may write them meanwhile.
 * Each side lies within one allocation. Refused if an extent overflows, or if a destination byte
 * belongs to two elements or to the source too; interleaved sides are fine, and so is a copy of a
 * layout onto itself, which does nothing.
 *
 * A copy is also refused if ruling out overlap takes over 2^20 steps. Gaps of under 4 KiB in a
 * device's source may be read. A copy on the host takes up to 72 KiB of each thread's stack, and a
 * transpose that is relayed through the host up to 256 MiB of pageable memory. */
MEGCORE_API megcoreStatus_t megcoreCopyStrided(megcoreComputingHandle_t computing,
                                               const megcoreStridedCopy_t* copy);

/* A layout that has been checked and simplified. It holds no memory and no device. */
typedef struct megcoreCopyPlan* megcoreCopyPlan_t;

typedef enum {
  megcoreCopyPathNone = 0,    /* nothing to do */
  megcoreCopyPathFlat = 1,    /* as megcoreMemcpy */
  megcoreCopyPathHost = 2,    /* by the host's processors */
  megcoreCopyPathKernel = 3,  /* by a kernel on the device */
  megcoreCopyPath2D = 4,      /* the backend's 2D copies */
  megcoreCopyPathBatch = 5,   /* the backend's batches */
  megcoreCopyPathRuns = 6,    /* a flat copy for each contiguous run */
  megcoreCopyPathPacked = 7,  /* between host and device, in chunks through pinned memory */
  megcoreCopyPathRelayed = 8, /* from device memory to device memory, by way of the host */
  megcoreCopyPathForce32Bit = 0x7fffffff
} megcoreCopyPath_t;

typedef struct {
  size_t structSize;
  megcoreCopyPath_t path;
  int blocks;          /* even on an asynchronous handle, the caller waits for the copy */
  size_t sizeInBytes;  /* written to the destination */
  size_t runBytes;     /* of each piece that is contiguous on both sides */
  size_t rank;         /* of those pieces, after merging axes */
  size_t backendCalls; /* an estimate */
} megcoreCopyPlanInfo_t;

/* Checks `copy` as megcoreCopyStrided would on a handle of `device`, and queues nothing. Either of
 * `plan` and `info` may be null. Both addresses may be null if `kind` is not megcoreMemcpyDefault:
 * `info` is then for aligned memory of this device, and pinned memory on a host side. */
MEGCORE_API megcoreStatus_t megcorePlanCopy(megcoreDeviceHandle_t device,
                                            const megcoreStridedCopy_t* copy,
                                            megcoreCopyPlan_t* plan, megcoreCopyPlanInfo_t* info);

/* megcoreCopyStrided with the plan's layout and kind, on any handle. The addresses are checked, and
 * the path follows them: pageable or misaligned memory may take another path than `info` gave. */
MEGCORE_API megcoreStatus_t megcoreCopyPlanned(megcoreComputingHandle_t computing,
                                               megcoreCopyPlan_t plan, void* dst, const void* src);

/* Copies that have been submitted are not affected. */
MEGCORE_API megcoreStatus_t megcoreDestroyCopyPlan(megcoreCopyPlan_t plan);

/* Such as "2D". Paths count up from 0; null past the last. */
MEGCORE_API const char* megcoreGetCopyPathName(megcoreCopyPath_t path);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_STRIDED_H_ */
