/* What the sim backend shares with megcore_sim.h, which is the header to include. */
#ifndef MEGCORE_SIM_TABLE_H_
#define MEGCORE_SIM_TABLE_H_

#include "megcore_cdefs.h"

#define MEGCORE_SIM_POISON 0xdd /* the bytes of freed memory, in the first 4 MiB used */

/* What megcore has asked of one device since it was opened. */
typedef enum {
  megcoreSimCalls = 0,       /* all calls to the backend, except open */
  megcoreSimAllocations = 1, /* of device memory, refused ones too */
  megcoreSimFrees = 2,
  megcoreSimPinnedAllocations = 3,
  megcoreSimBlockingCopies = 4,
  megcoreSimQueuedCopies = 5,
  megcoreSimPeerCopies = 6, /* those of either kind with a side on another device */
  megcoreSimCopiedBytes = 7,
  megcoreSimBlockingFills = 8,
  megcoreSimQueuedFills = 9,
  megcoreSimCallbacks = 10,
  megcoreSimRecords = 11,
  megcoreSimQueuedWaits = 12,
  megcoreSimPolls = 13,
  megcoreSimHostWaits = 14, /* for a queue or an event */
  megcoreSimCommits = 15,
  megcoreSimDecommits = 16,
  /* What megcore holds now. */
  megcoreSimDeviceBytes = 17,
  megcoreSimPinnedBytes = 18,
  megcoreSimQueues = 19,
  megcoreSimEvents = 20,
  /* Calls again, blocking or queued. */
  megcoreSim2DCopies = 21,
  megcoreSimBatches = 22,
  megcoreSimStridedKernels = 23,
  /* What the device's streams took to run, from the program too. A graph's launch is one
   * submission, and what is captured is none. Records and waits count, and so does each entry of a
   * batch. */
  megcoreSimSubmissions = 24,
  megcoreSimGraphLaunches = 25,
  megcoreSimGraphs = 26, /* that megcore holds now */
  megcoreSimCounterForce32Bit = 0x7fffffff
} megcoreSimCounter_t;

/* The extension "sim.control". */
typedef struct {
  size_t structSize;
  void (*pause)(void* queue, int paused);
  megcoreStatus_t (*injectFailure)(void* queue, megcoreStatus_t failure);
  /* Returns megcoreErrorInvalidArgument for an unknown counter. */
  megcoreStatus_t (*getCounter)(void* device, megcoreSimCounter_t counter, uint64_t* value);
  uint64_t (*getViolationCount)(void);
} megcoreSimTable_t;

/* A null stream is the device's default one. */
typedef struct megcoreSimStream* megcoreSimStream_t;
typedef struct megcoreSimGraph* megcoreSimGraph_t;

/* Which threads may not synchronize any stream while a capture is open. Unless it is relaxed, the
 * capture must also end on the thread that began it. */
typedef enum {
  megcoreSimCaptureGlobal = 0,      /* all */
  megcoreSimCaptureThreadLocal = 1, /* the one that began it */
  megcoreSimCaptureRelaxed = 2,     /* none */
  megcoreSimCaptureModeForce32Bit = 0x7fffffff
} megcoreSimCaptureMode_t;

/* The extension "sim.framework". Each function checks its arguments, and sets the error text. */
typedef struct {
  size_t structSize;
  megcoreStatus_t (*createStream)(void* device, megcoreSimStream_t* stream);
  megcoreStatus_t (*destroyStream)(void* device, megcoreSimStream_t stream);
  megcoreStatus_t (*synchronizeStream)(void* device, megcoreSimStream_t stream);
  megcoreStatus_t (*launchFunction)(void* device, megcoreSimStream_t stream,
                                    void (*function)(void* user), void* user);
  megcoreStatus_t (*beginCapture)(void* device, megcoreSimStream_t stream,
                                  megcoreSimCaptureMode_t mode);
  megcoreStatus_t (*endCapture)(void* device, megcoreSimStream_t stream, megcoreSimGraph_t* graph);
  megcoreStatus_t (*launchGraph)(void* device, megcoreSimStream_t stream, megcoreSimGraph_t graph);
  megcoreStatus_t (*destroyGraph)(void* device, megcoreSimGraph_t graph);
} megcoreSimFrameworkTable_t;

#endif /* MEGCORE_SIM_TABLE_H_ */
