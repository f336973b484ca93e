/* Computing handles: ordered queues of work on one device.
 *
 * Work on one handle runs in order and completes with no further call. Different handles are
 * ordered only by events and host waits.
 *
 * Once queued work has failed, the handle stays failed: it refuses copies, fills, kernels and
 * parallel jobs, and synchronizing with it or with its later events gives the error. It still takes
 * host functions and events, so that clean-up runs and nobody hangs. */
#ifndef MEGCORE_COMPUTING_H_
#define MEGCORE_COMPUTING_H_

#include "megcore_cdefs.h"
#include "megcore_dispatch.h"

#ifdef __cplusplus
extern "C" {
#endif

/* On the CPU, an inline handle: each call does its work before it returns. On other devices, a
 * queue. Flags have no meaning, and are only stored. */
MEGCORE_API megcoreStatus_t megcoreCreateComputingHandle(megcoreComputingHandle_t* computing,
                                                         megcoreDeviceHandle_t device,
                                                         unsigned flags MEGCORE_DEFAULT(0));

#define MEGCORE_MAX_THREADS 4096

/* A queue on every device. On the CPU, `threads` bounds the threads that work on one job; 0 means
 * all that the process's affinity and cgroup quota allow. Other devices ignore it. */
MEGCORE_API megcoreStatus_t megcoreCreateAsyncComputingHandle(megcoreComputingHandle_t* computing,
                                                              megcoreDeviceHandle_t device,
                                                              unsigned threads);

/* Zeroes give the handle of megcoreCreateComputingHandle. */
typedef struct {
  size_t structSize;
  unsigned flags;   /* only stored */
  int isAsync;      /* as megcoreCreateAsyncComputingHandle */
  unsigned threads; /* likewise */
  /* Above 0 is more urgent than other handles, and below 0 less. It is a hint: it is clamped to the
   * vendor's range, and ignored without megcoreFeaturePriorities. */
  int priority;
  /* Set one of these to run the handle on the caller's own dispatcher or stream. Then `isAsync`,
   * `threads` and `priority` must be 0. See megcore_dispatch.h and megcore_native.h. */
  const megcoreDispatcher_t* dispatcher;
  const megcoreNativeQueue_t* native;
} megcoreComputingOptions_t;

/* Null options are the defaults. */
MEGCORE_API megcoreStatus_t megcoreCreateComputingHandleWithOptions(
    megcoreComputingHandle_t* computing, megcoreDeviceHandle_t device,
    const megcoreComputingOptions_t* options);

/* Finishes the handle's work first, but not the tasks that the caller has given to its own
 * dispatcher. Succeeds for a failed handle too, and logs a warning if no call has returned the
 * failure. */
MEGCORE_API megcoreStatus_t megcoreDestroyComputingHandle(megcoreComputingHandle_t computing);

/* The very handle given at creation; borrowed. */
MEGCORE_API megcoreStatus_t megcoreGetDeviceHandle(megcoreComputingHandle_t computing,
                                                   megcoreDeviceHandle_t* device);
MEGCORE_API megcoreStatus_t megcoreGetComputingFlags(megcoreComputingHandle_t computing,
                                                     unsigned* flags);

typedef enum {
  megcoreComputingInline = 0,
  megcoreComputingDispatcher = 1,   /* the caller's own; see megcore_dispatch.h */
  megcoreComputingHostQueue = 2,    /* a thread of megcore's */
  megcoreComputingBackendQueue = 3, /* a vendor's stream */
  megcoreComputingRecorder = 4,     /* see megcore_command_list.h */
  megcoreComputingForce32Bit = 0x7fffffff
} megcoreComputingKind_t;

typedef struct {
  size_t structSize;
  megcoreComputingKind_t kind;
  megcorePlatform_t platform;
  size_t threads; /* the `thread` of a parallel job is below this */
} megcoreComputingInfo_t;

MEGCORE_API megcoreStatus_t megcoreGetComputingInfo(megcoreComputingHandle_t computing,
                                                    megcoreComputingInfo_t* info);

/* How long a thread spins before it sleeps, when it waits for this handle or is the handle's own
 * idle thread. The default is 50 microseconds, or a millisecond where the vendor's own wait would
 * spin. The most is one second, and 0 sleeps at once. This does not affect how a backend waits
 * within a blocking copy. */
MEGCORE_API megcoreStatus_t megcoreSetSpinTime(megcoreComputingHandle_t computing,
                                               int64_t nanoseconds);

/* C++ callers get a wrapper of the same name, which rethrows a task's exception (megcore_cxx.h). */
#ifdef __cplusplus
namespace megcore {
namespace c {
#endif

/* Waits for all work submitted so far, also that submitted directly to its native stream or
 * dispatcher. Returns the handle's failure, if it has one. */
MEGCORE_API megcoreStatus_t megcoreSynchronize(megcoreComputingHandle_t computing);

#ifdef __cplusplus
}  // namespace c
}  // namespace megcore
#endif

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_COMPUTING_H_ */
