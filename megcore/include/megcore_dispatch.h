/* Running host code in queue order. On whichever thread it runs, it starts in the floating-point
 * mode that the submitting thread had at the call.
 *
 * A thread of megcore's has the scheduling policy and priority of the thread that started it. Its
 * stack has the process's default size, or 8 MiB if that is unlimited. Under ulimit -v, -d or -l it
 * takes at most a 64th of what is left, and at least 256 KiB. */
#ifndef MEGCORE_DISPATCH_H_
#define MEGCORE_DISPATCH_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `soFar` is the handle's failure before this point, or megcoreSuccess. Returning an error fails
 * the handle; megcoreSetLastError gives it a text.
 *
 * The function must neither throw nor wait for queued work, and on an accelerator it may hold up
 * the host functions of other handles. Inside it, megcoreFree and destroying events and device
 * handles take effect later, and calls that submit, allocate or wait fail with
 * megcoreErrorNotPermitted. */
typedef megcoreStatus_t (*megcoreHostFunction_t)(void* user, megcoreStatus_t soFar);

/* If this succeeds, `function` runs exactly once, in order, even on a failed handle; otherwise
 * never. Its own error comes from a later synchronize, on inline handles too. */
MEGCORE_API megcoreStatus_t megcoreDispatch(megcoreComputingHandle_t computing,
                                            megcoreHostFunction_t function, void* user);

/* CPU only. Calls `function` once for each index below `count`, in queue order as a whole, under
 * the rules of a host function. Items may all run on one thread, so none may wait for another. The
 * job is skipped if the handle fails before its turn. */
MEGCORE_API megcoreStatus_t megcoreDispatchParallel(megcoreComputingHandle_t computing,
                                                    megcoreParallelFunction_t function, void* user,
                                                    size_t count);

/* The caller's own executor. An error from one of its functions fails the megcore call that made
 * it, or the next call if the task has already run. It does not fail the handle. */
typedef struct {
  size_t structSize;
  void* user;
  size_t threads; /* `thread` stays below this; 0 means 1 */
  /* Runs task(argument) once, now or later, in submission order. */
  megcoreStatus_t (*dispatch)(void* user, void (*task)(void* argument), void* argument);
  /* Likewise for each index below `count`. If null, a job is one `dispatch`. */
  megcoreStatus_t (*dispatchParallel)(void* user, megcoreParallelFunction_t task, void* argument,
                                      size_t count);
  /* Returns when nothing that was dispatched is left to run, with an error too. */
  megcoreStatus_t (*synchronize)(void* user);
  /* Called once, when the handle is destroyed. May be null. */
  void (*release)(void* user);
  /* If not null, it takes the place of `threads`, and is called whenever the number is needed. */
  size_t (*countThreads)(void* user);
} megcoreDispatcher_t;

/* CPU only. Every call that puts work on the handle first waits for the dispatcher's tasks, and is
 * complete on return. So a task must not make such a call. A host function or parallel job is
 * refused if `synchronize` returns without having run it, and running that task later does nothing.
 *
 * Creating the handle calls none of the dispatcher's functions, and destroying it calls only
 * `release`. megcoreFree does not know of tasks that the caller gives to the dispatcher itself. If
 * creation fails, `release` is not called. */
MEGCORE_API megcoreStatus_t megcoreCreateComputingHandleWithDispatcher(
    megcoreComputingHandle_t* computing, megcoreDeviceHandle_t device, unsigned flags,
    const megcoreDispatcher_t* dispatcher);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_DISPATCH_H_ */
