/* Stream-ordered memory pools, and the limit and statistics of a device's memory.
 *
 * A pool keeps freed memory for reuse: at once by the handle that freed it, and by others when that
 * handle's earlier work is known to have finished or to come before their own. Such a reuse makes
 * no call to the vendor's runtime and never waits. */
#ifndef MEGCORE_POOL_H_
#define MEGCORE_POOL_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct megcorePool* megcorePool_t;

/* Uninitialised memory from the device's default pool, aligned to megcoreGetMemAlignment. It is for
 * this handle's later work; other handles, and on the CPU the caller, must first be ordered after
 * this call. Size 0 gives null. Waits only when the alternative is to run out of memory. */
MEGCORE_API megcoreStatus_t megcoreMallocAsync(megcoreComputingHandle_t computing, void** address,
                                               size_t sizeInBytes);

/* Frees any allocation of the handle's device, or null, after the handle's work so far. The handle
 * must be ordered after every use; if no handle is, use megcoreFree. Works on a failed handle and
 * in a host function. Waits only on a handle with the caller's own dispatcher. The memory of an
 * arena is not to be freed.
 *
 * A free records no event. So if the handle is on a stream, other handles may have to wait for some
 * of its later work too before they get the block. */
MEGCORE_API megcoreStatus_t megcoreFreeAsync(megcoreComputingHandle_t computing, void* address);

/* Limits the device's reservedBytes, which covers all its pools and megcoreMalloc, but not pinned
 * memory. 0 lifts the limit. Memory above a new limit is trimmed; live allocations stay. Under a
 * limit, pools grow by no more than they must. What a pool took before the limit was set stays in
 * its larger pieces. The scratch memory of strided copies counts here, and in no pool. */
MEGCORE_API megcoreStatus_t megcoreSetMemoryLimit(megcoreDeviceHandle_t device, size_t bytes);

/* Gives unused memory back to the backend until at most keepBytes are reserved, and likewise for
 * pinned memory. Never waits, so what queued work may still use stays: synchronize first. Where
 * the vendor's free may block, another thread makes that call, and the figures may follow later. */
MEGCORE_API megcoreStatus_t megcoreTrimMemory(megcoreDeviceHandle_t device, size_t keepBytes);

typedef struct {
  size_t structSize;
  size_t liveBytes;     /* as requested, and not yet freed */
  size_t reservedBytes; /* held from the backend; addresses with no memory do not count */
  size_t peakLiveBytes;
  size_t peakReservedBytes;
  size_t limitBytes;       /* 0 for none */
  size_t largestFreeBytes; /* the longest run of reserved memory that is in no allocation */
  uint64_t liveAllocations;
  uint64_t allocations;  /* that have succeeded */
  uint64_t failures;     /* allocations that have run out of memory */
  uint64_t backendCalls; /* to allocate, free, reserve, commit and their like */
  /* megcoreMallocHost's memory, which no field above includes. 0 for a pool. */
  size_t pinnedLiveBytes;
  size_t pinnedReservedBytes;
  size_t peakPinnedLiveBytes;
  size_t peakPinnedReservedBytes;
} megcoreMemoryStats_t;

MEGCORE_API megcoreStatus_t megcoreGetMemoryStats(megcoreDeviceHandle_t device,
                                                  megcoreMemoryStats_t* stats);
/* Lowers the peaks of the device and its pools to the present values. */
MEGCORE_API megcoreStatus_t megcoreResetMemoryPeaks(megcoreDeviceHandle_t device);

/* Called on the allocating thread, with no lock held, when nothing else can be reclaimed. It may
 * call megcore, though its own allocations do not call it again, and must not throw. Returning
 * non-zero retries the allocation; the hook is then asked again as long as it frees something. */
typedef int (*megcoreOutOfMemoryHook_t)(void* user, size_t requestedBytes);

/* One hook for each device, for its device memory; null removes it. Like the limit, it lasts while
 * the device is open. */
MEGCORE_API megcoreStatus_t megcoreSetOutOfMemoryHook(megcoreDeviceHandle_t device,
                                                      megcoreOutOfMemoryHook_t hook, void* user);

#define MEGCORE_MAX_HISTORY_ENTRIES 4194304

/* Keeps the device's latest maxEntries allocations, frees, changes of reservedBytes and failures,
 * for snapshots. They take 32 bytes of host memory each. Pinned memory is left out. Each call that
 * succeeds drops the history so far, and 0 stops recording, so write the snapshot first. Like the
 * limit, it lasts while the device is open. */
MEGCORE_API megcoreStatus_t megcoreRecordMemoryHistory(megcoreDeviceHandle_t device,
                                                       size_t maxEntries);

/* Writes the layout of the device's memory, and any history up to that layout, as the pickle that
 * pytorch.org/memory_viz opens. Other threads may allocate and free meanwhile.
 *
 * Each handle's queue has a stream number of its own, and all else is on stream 0. A free is shown
 * at the time of its call, and a sleeping pool's blocks are shown as freed. The viewer's timeline
 * of segments does not plot pools that have pages. While the file is written, the history takes
 * twice its memory. */
MEGCORE_API megcoreStatus_t megcoreWriteMemorySnapshot(megcoreDeviceHandle_t device,
                                                       const char* path);

typedef enum {
  /* The layout. Each segment of reserved memory is followed by the blocks that fill it. */
  megcoreSnapshotSegment = 0,
  megcoreSnapshotLiveBlock = 1,
  megcoreSnapshotPendingBlock = 2, /* freed, and on its way back to the pool */
  megcoreSnapshotUnusedBlock = 3,
  /* The history, oldest first. */
  megcoreSnapshotAllocation = 4,
  megcoreSnapshotFree = 5,
  megcoreSnapshotGrowth = 6, /* of reservedBytes, as is the next */
  megcoreSnapshotShrinkage = 7,
  megcoreSnapshotOutOfMemory = 8,
  megcoreSnapshotForce32Bit = 0x7fffffff
} megcoreSnapshotKind_t;

/* A field that does not apply is 0. Later versions may add fields and kinds. */
typedef struct {
  megcoreSnapshotKind_t kind;
  void* address;
  size_t sizeInBytes;
  size_t requestedBytes; /* of a live block */
  size_t freeBytes;      /* of the backend, when memory ran out */
  megcorePool_t pool;    /* of a segment, if megcoreCreatePool made it; may have been destroyed */
  int64_t timeNs;        /* of an entry of the history, on CLOCK_MONOTONIC */
} megcoreSnapshotItem_t;

/* Runs on the caller's thread with no lock held. It may call megcore, and must not throw. */
typedef void (*megcoreSnapshotVisitor_t)(void* user, const megcoreSnapshotItem_t* item);

/* Takes the same snapshot, and hands it to `visit` item by item. */
MEGCORE_API megcoreStatus_t megcoreVisitMemorySnapshot(megcoreDeviceHandle_t device,
                                                       megcoreSnapshotVisitor_t visit, void* user);

/* A further pool, whose memory also counts in the device's limit and statistics. */
MEGCORE_API megcoreStatus_t megcoreCreatePool(megcorePool_t* pool, megcoreDeviceHandle_t device);
/* A new handle to the pool behind megcoreMallocAsync. Destroying it releases only the handle. */
MEGCORE_API megcoreStatus_t megcoreOpenDefaultPool(megcorePool_t* pool,
                                                   megcoreDeviceHandle_t device);
/* Live allocations stay valid, and their memory is released once they are freed. So a sleeping pool
 * that has any is woken first, and the call is refused if that fails. Otherwise this never
 * waits. */
MEGCORE_API megcoreStatus_t megcoreDestroyPool(megcorePool_t pool);

/* As megcoreMallocAsync. The pool is one of the handle's device. */
MEGCORE_API megcoreStatus_t megcoreMallocFromPool(megcoreComputingHandle_t computing,
                                                  megcorePool_t pool, void** address,
                                                  size_t sizeInBytes);

/* As the device's calls, for one pool. */
MEGCORE_API megcoreStatus_t megcoreSetPoolLimit(megcorePool_t pool, size_t bytes);
MEGCORE_API megcoreStatus_t megcoreTrimPool(megcorePool_t pool, size_t keepBytes);
MEGCORE_API megcoreStatus_t megcoreGetPoolStats(megcorePool_t pool, megcoreMemoryStats_t* stats);

/* Flags of megcoreSleepPool. */
enum { megcoreSleepKeepContents = 1 << 0 /* in host memory */ };

/* Waits for the device's queued work, then releases the pool's memory and keeps its addresses.
 * Until it wakes, its allocations may be freed but not used, and it makes no new ones. Needs
 * megcoreFeaturePoolSleep. A pool that is asleep already is refused. So is one that holds
 * registered memory.
 *
 * When a whole page does not fit under a limit, a pool allocates a separate block from the backend.
 * Sleep does not release that block. */
MEGCORE_API megcoreStatus_t megcoreSleepPool(megcorePool_t pool, unsigned flags);

/* Puts memory behind every live allocation again, with its contents if they were kept. After a
 * failure the pool is still asleep and nothing is lost. Succeeds for a pool that is awake. */
MEGCORE_API megcoreStatus_t megcoreWakePool(megcorePool_t pool);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_POOL_H_ */
