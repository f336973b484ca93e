/* Events: points in a computing handle's work. Recording creates the event, which then never
 * changes and may outlive its handle. A null event is complete. */
#ifndef MEGCORE_EVENT_H_
#define MEGCORE_EVENT_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Flags of megcoreRecordEvent. */
enum { megcoreEventTiming = 1 << 0 };

/* A new event that completes with the work submitted so far. The vendor's limit on events does not
 * apply, except in a capture; a process can hold 16 million. */
MEGCORE_API megcoreStatus_t megcoreRecordEvent(megcoreComputingHandle_t computing,
                                               megcoreEvent_t* event, unsigned flags);

/* Orders the handle's later work after the event, which may be of any device. Blocks the caller on
 * an inline handle, and where the handle's stream cannot wait for it (the event is of another
 * device and the vendor has no such waits, or was recorded past the vendor's limit). If the event
 * fails, so does the handle, and the error comes from a later call. */
MEGCORE_API megcoreStatus_t megcoreWaitEvent(megcoreComputingHandle_t computing,
                                             megcoreEvent_t event);

/* Waits for at most timeoutNs: 0 polls, and -1 has no limit. Returns megcoreNotReady on expiry, and
 * the handle's failure if that came before the event. */
MEGCORE_API megcoreStatus_t megcoreSynchronizeEvent(megcoreEvent_t event, int64_t timeoutNs);

/* A completion callback. `status` is what megcoreSynchronizeEvent would return, and an error's text
 * is in megcoreGetLastError.
 *
 * All of them run on one thread of megcore's, and hold back no handle's work. A callback may make
 * any call. No other callback runs meanwhile, so it must not wait for one. It must not throw, and
 * its failed calls do not run the error handler. */
typedef void (*megcoreEventCallback_t)(void* user, megcoreStatus_t status);

/* Never waits. If this succeeds, `callback` runs exactly once, after the event has completed or
 * failed, even if the event is destroyed first; otherwise never. Callbacks that are added in the
 * order of one handle's events run in that order. Nothing waits for callbacks at exit, and those
 * that are pending at a fork run only in the parent.
 *
 * The thread polls a vendor's stream, at intervals that grow from 10 microseconds to a millisecond.
 * If it still runs after megcore's exit handler, it gives an accelerator's pending callbacks
 * megcoreErrorNotPermitted. */
MEGCORE_API megcoreStatus_t megcoreAddEventCallback(megcoreEvent_t event,
                                                    megcoreEventCallback_t callback, void* user);

/* The time from `start` to `end`, both recorded with megcoreEventTiming; megcoreNotReady until both
 * are complete. Between two handles it is only as exact as the latency of a host function. */
MEGCORE_API megcoreStatus_t megcoreGetElapsedTime(megcoreEvent_t start, megcoreEvent_t end,
                                                  int64_t* nanoseconds);

/* Never waits. Waits that are already queued for the event still hold. */
MEGCORE_API megcoreStatus_t megcoreDestroyEvent(megcoreEvent_t event);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_EVENT_H_ */
