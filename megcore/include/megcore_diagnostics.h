/* The checker, which finds races and bad addresses, and the tracer. Both work on every device. */
#ifndef MEGCORE_DIAGNOSTICS_H_
#define MEGCORE_DIAGNOSTICS_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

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
 * for the host, and so for all later work. Queues nothing and never waits. */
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
 * reported here, with megcoreErrorResourceLimit, and the new trace starts nonetheless. */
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
