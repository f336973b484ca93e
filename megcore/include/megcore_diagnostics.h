/* The checker, which finds races and bad addresses, and the tracer. Both work on every device. */
#ifndef MEGCORE_DIAGNOSTICS_H_
#define MEGCORE_DIAGNOSTICS_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The checker stays silent where it cannot know. docs/checker.md has the main rules; these are
 * the finer ones.
 * - What megcore refuses without the checker stays refused in megcoreCheckWarn, with
 *   megcoreErrorInvalidArgument and the checker's report.
 * - A batch or a command list is refused as a whole. A race behind a value wait in a list is
 *   found only as that command is submitted, so it fails the handle instead.
 * - The host counts as having waited for work once it destroys the handle, finds an event
 *   complete (megcoreGetElapsedTime too), or submits to an inline or dispatcher handle. The same
 *   holds at the start of a completion or release callback, and when the host acquires a pooled
 *   handle, puts a pool to sleep, unregisters memory or makes a mapping read-only.
 * - Work behind a value wait is not checked for races until a write that satisfies the wait is
 *   submitted, or the host has waited for that work. The host may be polling a word in pinned or
 *   CPU memory, so a value write there orders the handle's earlier work before all later work.
 *   Value writes and waits never race themselves.
 * - A kernel that declares any range must declare all that it writes. "Never written" covers
 *   only allocations made since the latest accelerator kernel that declared no range. It is off
 *   for a device after megcoreActivate, megcoreGetNativeMemory, a managed allocation, a DLPack
 *   export or any use of a native stream. Uploaded bytes count as written, and so does all of a
 *   range with megcoreAccessWriteSome or megcoreAccessReadWriteSome.
 * - Early reuse of pinned memory is found on sim and on handles with a thread of megcore's, in
 *   the first 16 MiB of a source. It is not reported if unfinished earlier work might produce
 *   the bytes, or while any memory is mapped twice.
 * - Memory that megcore did not allocate is never a leak. Two mappings of one page count as
 *   different memory.
 * - Leaks at exit go to stderr, after exit handlers and destructors. Events, modules, lists,
 *   buffers and arenas are not listed, but their memory is. The report is skipped, with a
 *   reason, if a callback or an attachment's destructor has yet to run. A forked child lists
 *   only what it made. */
typedef enum {
  megcoreCheckOff = 0,
  megcoreCheckWarn = 1,   /* a hazard is logged, and the call does what it would have done */
  megcoreCheckRefuse = 2, /* the call fails with megcoreErrorHazard */
  megcoreCheckForce32Bit = 0x7fffffff
} megcoreCheckMode_t;

/* For the whole process, in place of MEGCORE_CHECK. `previous` may be null. Work from before the
 * checker was switched on counts as finished, and earlier allocations as not being megcore's. */
MEGCORE_API megcoreStatus_t megcoreSetCheckMode(megcoreCheckMode_t mode,
                                                megcoreCheckMode_t* previous);

/* The hazards and leaks found in this process so far, whether refused, logged or repeated. */
MEGCORE_API uint64_t megcoreGetHazardCount(void);

/* Tells the checker of an order that was made behind megcore's back, as by a vendor's call or by a
 * signal from a host function: the handle's later work comes after the event. A null handle stands
 * for the host, and so for all later work. Queues nothing and never waits.
 *
 * A host that polls a word and then resets it must call this. Otherwise the checker takes the
 * next value wait to have been met by the old write. */
MEGCORE_API megcoreStatus_t megcoreAssumeWait(megcoreComputingHandle_t computing,
                                              megcoreEvent_t event);

typedef enum {
  megcoreTraceTimeline = 0,    /* Chrome's JSON, as for MEGCORE_TRACE */
  megcoreTraceAllocations = 1, /* for `megcore replay`, as for MEGCORE_TRACE_ALLOCATIONS */
  megcoreTraceForce32Bit = 0x7fffffff
} megcoreTraceKind_t;

/* Finishes the trace of this kind, if there is one, and starts another in `path` unless that is
 * null. "%p" in it becomes the process id. Waits for the file to be written but not for queued
 * work, so synchronize first: unfinished work is left out. A path that cannot be opened, or that
 * the other kind of trace or another process is using, is refused. A write that has failed is
 * reported here, with megcoreErrorResourceLimit, and the new trace starts nonetheless.
 *
 * Ending a trace gives up after 5 s in which nothing can be written. A named pipe needs a reader
 * first. The variables are read when a process first uses megcore; if their path cannot be
 * opened, that is logged and the program runs untraced. A forked child traces only if it makes
 * this call. */
MEGCORE_API megcoreStatus_t megcoreSetTraceFile(megcoreTraceKind_t kind, const char* path);

#define MEGCORE_MAX_LABEL_BYTES 127

/* Names a handle in reports and traces; null removes the name. Handles that wrap one native stream
 * share theirs. */
MEGCORE_API megcoreStatus_t megcoreSetComputingLabel(megcoreComputingHandle_t computing,
                                                     const char* label);

/* Likewise for the allocation that contains `address`, until it is freed. A hint: it does nothing
 * unless the checker or a trace has seen that allocation being made on this device. */
MEGCORE_API megcoreStatus_t megcoreSetMemoryLabel(megcoreDeviceHandle_t device, const void* address,
                                                  const char* label);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_DIAGNOSTICS_H_ */
