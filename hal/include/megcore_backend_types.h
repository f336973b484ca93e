/* The flags of megcore_backend.h, which is the header to include, and the arguments of its optional
 * slots. */
#ifndef MEGCORE_BACKEND_TYPES_H_
#define MEGCORE_BACKEND_TYPES_H_

#include "megcore_cdefs.h"
#include "megcore_copy_types.h"
#include "megcore_memory_types.h"
#include "megcore_module_types.h"
#include "megcore_stream_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The table ---- */

/* Bits of megcoreBackend_t.flags. */
enum {
  /* A forked child may open devices although its parent has used this backend. */
  megcoreBackendSurvivesFork = 1 << 0
};

typedef enum {
  megcoreOptionNumber = 0, /* seed=7 */
  megcoreOptionSize = 1,   /* memory=1.5GiB */
  megcoreOptionSwitch = 2, /* opaque, opaque=on, opaque=off */
  megcoreOptionForce32Bit = 0x7fffffff
} megcoreOptionType_t;

/* An option that a spec may set. The core parses and checks it. */
typedef struct {
  const char* name; /* lower case */
  megcoreOptionType_t type;
  uint64_t defaultValue;
} megcoreBackendOption_t;

#define MEGCORE_BACKEND_MAX_OPTIONS 128

/* ---- The device ---- */

/* Bits of megcoreBackendLimits_t.flags. */
enum {
  /* Allocations are handles, not addresses. The core invents addresses for users. */
  megcoreLimitOpaque = 1 << 0,
  /* Device memory is ordinary host memory, so any address will do on either side of a copy. */
  megcoreLimitHostMemory = 1 << 1,
  /* `copy` and `fill` may run on several threads at once. Otherwise the core takes turns. */
  megcoreLimitConcurrent = 1 << 2,
  /* The host side of `copy` must come from `allocateHost`. The core stages the rest. */
  megcoreLimitPinnedOnly = 1 << 3,
  /* No copies within the device. The core goes through the host. */
  megcoreLimitNoDeviceCopy = 1 << 4,
  /* Directions that `enqueueCopy` does not take. The core drains the queue and calls `copy`. */
  megcoreLimitBlockingUpload = 1 << 5,
  megcoreLimitBlockingDownload = 1 << 6,
  megcoreLimitBlockingDeviceCopy = 1 << 7,
  /* `free`, `freeHost`, `decommit` and `unloadModule` may wait for all work of the device. The core
   * calls them from a thread of its own, so that freeing and trimming do not. */
  megcoreLimitBlockingFree = 1 << 8,
  /* The values group takes no word in pinned memory. */
  megcoreLimitNoHostWords = 1 << 9,
  /* `decommit` takes exactly the pages of one `commit`, so each commit can be one handle of the
   * vendor's. The core then grows in few and large commits. */
  megcoreLimitWholeCommits = 1 << 10,
  /* `copy` is much slower with pageable memory than with pinned. The core then takes large copies
   * through pinned buffers, on several threads. */
  megcoreLimitSlowPageable = 1 << 11,
  /* `enqueueWait` takes the events of every device of this backend that has this flag too. The
   * event's device may close once the event has completed. */
  megcoreLimitPeerWaits = 1 << 12,
  /* `copyStrided` uses megcoreBackendGetAxis, and so takes up to MEGCORE_MAX_TENSOR_RANK. Otherwise
   * the core calls it once for each position on the axes that do not fit. */
  megcoreLimitAnyRank = 1 << 13
};

/* Bits of megcoreBackendLimits_t.missingGroups. Other groups have none: `lacks` withdraws those. */
enum {
  megcoreGroupPinned = 1 << 0,
  megcoreGroupFill = 1 << 1,
  megcoreGroupQueues = 1 << 2,
  megcoreGroupQueuedFill = 1 << 3,
  megcoreGroupHostFunctions = 1 << 4,
  megcoreGroupTiming = 1 << 5,
  megcoreGroupNative = 1 << 6,
  megcoreGroupPeers = 1 << 7,
  megcoreGroupPages = 1 << 8,
  megcoreGroupCopy2D = 1 << 9,
  megcoreGroupBatch = 1 << 10,
  megcoreGroupStrided = 1 << 11,
  megcoreGroupValues = 1 << 12,
  megcoreGroupReduce = 1 << 13,
  megcoreGroupCache = 1 << 14,
  megcoreGroupOptions = 1 << 15,
  megcoreGroupRegistration = 1 << 16,
  megcoreGroupMappings = 1 << 17,
  megcoreGroupSharing = 1 << 18
};

/* Facts for users. Leave zero what the runtime does not tell. */
typedef struct {
  size_t structSize;
  char name[128];
  char busId[32];
  size_t cores;
  size_t cacheBytes; /* the last level */
  size_t freeBytes;
  size_t totalBytes;
  char architecture[32]; /* what its binaries are built for; check structSize first */
} megcoreBackendProperties_t;

/* ---- Copies, fills and queues ---- */

/* The core's threads, lent for the length of a blocking call. `run` returns when all `count` items
 * are done. The caller takes part, and does them all if no other thread is free. */
typedef struct megcoreParallel {
  size_t threads;
  void (*run)(const struct megcoreParallel* self, megcoreParallelFunction_t function, void* user,
              size_t count);
} megcoreParallel_t;

/* `dst` is device memory. `size` is a multiple of patternSize. So is the address (the offset, if
 * opaque), except with megcoreLimitHostMemory. */
typedef struct {
  megcoreNativeMemory_t dst;
  size_t size;
  size_t patternSize;
  unsigned char pattern[16];
} megcoreBackendFill_t;

/* `status` is megcoreSuccess, or a failure of the queue's earlier work that the runtime knows of.
 * In that case call services->fail first, on the callback's thread. */
typedef void (*megcoreBackendCallback_t)(void* user, megcoreStatus_t status);

/* ---- Copies in pieces ---- */

/* The ways in which a 2D copy or a batch can be asked for, as bits. */
enum {
  megcoreWayUpload = 1 << 0, /* these three block */
  megcoreWayDownload = 1 << 1,
  megcoreWayDeviceCopy = 1 << 2,
  megcoreWayQueuedUpload = 1 << 3,
  megcoreWayQueuedDownload = 1 << 4,
  megcoreWayQueuedDeviceCopy = 1 << 5
};

/* It holds a megcoreBackendCopy_t, and so is defined in megcore_backend.h, after the table. */
typedef struct megcoreBackendCopy2D_t megcoreBackendCopy2D_t;

#define MEGCORE_BACKEND_MAX_AXES 9

/* A copy between any two layouts in device memory, prepared for a kernel that moves one unit for
 * each combination of indices. `unit` is 1, 2, 4, 8 or 16 bytes, and divides both addresses
 * (offsets, if opaque) and every stride. Strides are in bytes; the source's may be 0 or negative.
 * Axis 0 has the destination's smallest stride. */
typedef struct {
  megcoreNativeMemory_t dst; /* of the unit whose indices are all 0 */
  megcoreNativeMemory_t src;
  size_t unit;
  size_t units; /* the product of `shape` */
  size_t rank;  /* at least 1 */
  size_t shape[MEGCORE_BACKEND_MAX_AXES];
  ptrdiff_t dstStrides[MEGCORE_BACKEND_MAX_AXES];
  ptrdiff_t srcStrides[MEGCORE_BACKEND_MAX_AXES];
  int transposes; /* the source is closer packed along axis 1 than along 0, so tiles pay */
  int foreign;    /* a side is memory that megcore did not allocate */
} megcoreBackendStrided_t;

/* With megcoreLimitAnyRank, a copy whose `rank` is above MEGCORE_BACKEND_MAX_AXES is the start of
 * this struct, and `axes` takes the place of its three arrays. */
typedef struct {
  megcoreBackendStrided_t copy;
  megcoreCopyAxis_t axes[MEGCORE_MAX_TENSOR_RANK];
} megcoreBackendDeepStrided_t;

/* Of a copy of any rank, where the core has put it. */
static inline megcoreCopyAxis_t megcoreBackendGetAxis(const megcoreBackendStrided_t* copy,
                                                      size_t index) {
  if (copy->rank > MEGCORE_BACKEND_MAX_AXES)
    return ((const megcoreBackendDeepStrided_t*)copy)->axes[index];
  const megcoreCopyAxis_t axis = {copy->shape[index], copy->dstStrides[index],
                                  copy->srcStrides[index]};
  return axis;
}

/* ---- Stream operations ---- */

/* A word of 64 bits, at a multiple of 8. */
typedef struct {
  megcoreNativeMemory_t word;
  uint64_t value;
  megcoreWaitCondition_t condition; /* of a wait */
  int onHost;                       /* the word is pinned, and not device memory */
} megcoreBackendValue_t;

/* Both ranges are the device's own memory, hold whole, aligned elements, and do not overlap. */
typedef struct {
  megcoreNativeMemory_t dst;
  megcoreNativeMemory_t src;
  size_t size;
  megcoreElementType_t type;
  megcoreReduction_t reduction;
} megcoreBackendReduce_t;

/* ---- Special memory ---- */

/* What the runtime knows of an address. Arrives as for one that it does not know. */
typedef struct {
  size_t structSize;
  megcorePointerKind_t kind;
  int ordinal; /* of its device, or -1 */
  void* base;
  size_t size;
  void* deviceAddress; /* of that very byte */
} megcoreBackendPointer_t;

/* Physical memory on its way to another process. The core carries both fields across, and closes
 * the descriptor (-1 for none) on each side. */
typedef struct {
  int descriptor;
  uint64_t number;
} megcoreBackendShare_t;

/* ---- Modules ---- */

typedef struct {
  const char* format; /* one of the device's codeFormats */
  const void* data;   /* followed by a zero byte, and aligned to 16; gone on return */
  size_t size;
  const char* options; /* never null; refuse any if the vendor takes none */
  char* log;           /* arrives empty; the core shows it to the user, also with the error */
  size_t logBytes;     /* at least 4096 */
} megcoreBackendCode_t;

/* What one argument of a function may be. A pointer that may as well be a number takes both. */
typedef struct {
  size_t valueBytes; /* 0 if it takes no value, and SIZE_MAX for one of unknown size */
  int takesMemory;
} megcoreBackendParameter_t;

/* Arrives zeroed, but for an argumentCount of -1. A limit that is left at 0 means 1, or no shared
 * memory. */
typedef struct {
  size_t structSize;
  void* function;
  megcoreFunctionInfo_t* info;
  const megcoreBackendParameter_t* parameters; /* may stay null; valid as long as the module */
} megcoreBackendFunction_t;

typedef struct {
  const void* value; /* null for memory; may have any alignment */
  size_t size;       /* of the value, or of the range, which may be empty and is then null */
  /* Unless the device is opaque, `allocation` is the address that the kernel needs. On an opaque
   * device the range is never host memory. */
  megcoreNativeMemory_t memory;
} megcoreBackendArgument_t;

/* Within the function's limits, and with no 0 in `grid` or `block`. It is gone on return. */
typedef struct {
  void* function;
  uint32_t grid[3];
  uint32_t block[3];
  size_t sharedBytes;
  const megcoreBackendArgument_t* arguments;
  size_t argumentCount; /* at most MEGCORE_MAX_LAUNCH_ARGUMENTS */
} megcoreBackendLaunch_t;

/* ---- Graphs ---- */

#define MEGCORE_BACKEND_BARRED UINT64_MAX

/* The core's name for one launch of a graph. */
typedef struct {
  void* owner;
  uint64_t number;
} megcoreBackendRun_t;

/* A function in a graph. `status` is as for a callback. `run` is what launchGraph was given, or
 * zeroes if the backend cannot tell; then an error that this returns should fail the stream. Only
 * kernels that run on the host return one, so a backend with `enter` can ignore both. */
typedef megcoreStatus_t (*megcoreBackendNode_t)(void* user, megcoreStatus_t status,
                                                megcoreBackendRun_t run);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_BACKEND_TYPES_H_ */
