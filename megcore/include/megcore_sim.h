/* Controls for "sim", the simulated accelerator for unit tests. Its limits, feature groups and seed
 * are options of the spec: "sim:2,memory=64MiB,seed=7".
 *
 * The seed starts afresh when the device is opened with no handle left, even if memory has
 * leaked. Priorities do not change the order of work. Any two ordinals are peers, unless they
 * differ in `opaque` or `host_memory`. */
#ifndef MEGCORE_SIM_H_
#define MEGCORE_SIM_H_

#include <stdio.h>

#include "megcore.h"
#include "megcore_sim_table.h"

static inline const megcoreSimTable_t* megcoreDetailSimTable(const megcoreExtension_t* sim) {
  return (const megcoreSimTable_t*)sim->table;
}

static inline megcoreStatus_t megcoreDetailSimQueue(megcoreComputingHandle_t computing,
                                                    megcoreExtension_t* sim) {
  if (!computing) {
    megcoreSetLastError(megcoreErrorInvalidComputingHandle, "sim: the computing handle is null");
    return megcoreErrorInvalidComputingHandle;
  }
  const megcoreStatus_t status = megcoreGetExtension("sim.control", NULL, computing, sim);
  if (status != megcoreSuccess || sim->queue) return status;
  megcoreSetLastError(megcoreErrorUnsupported,
                      "sim: with queues=off the handle is a thread of the core's, which sim cannot "
                      "pause or fail; use a host function");
  return megcoreErrorUnsupported;
}

/* The handle starts nothing more, not even work that is already queued, until it is resumed. Waits
 * for that work block meanwhile, and so does destroying the handle. Pauses do not nest. */
static inline megcoreStatus_t megcoreSimPause(megcoreComputingHandle_t computing) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimQueue(computing, &sim);
  if (status == megcoreSuccess) megcoreDetailSimTable(&sim)->pause(sim.queue, 1);
  return status;
}

static inline megcoreStatus_t megcoreSimResume(megcoreComputingHandle_t computing) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimQueue(computing, &sim);
  if (status == megcoreSuccess) megcoreDetailSimTable(&sim)->pause(sim.queue, 0);
  return status;
}

/* Fails the handle as a device would, after the work submitted so far: later copies and fills are
 * skipped, and `failure` (such as megcoreErrorDeviceLost) comes from a later wait. */
static inline megcoreStatus_t megcoreSimInjectFailure(megcoreComputingHandle_t computing,
                                                      megcoreStatus_t failure) {
  if ((int)failure <= 0 || failure == megcoreNotReady) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreSimInjectFailure: `failure` is not an error");
  }
  megcoreExtension_t sim;
  megcoreStatus_t status = megcoreDetailSimQueue(computing, &sim);
  if (status != megcoreSuccess) return status;
  status = megcoreDetailSimTable(&sim)->injectFailure(sim.queue, failure);
  if (status == megcoreSuccess) return status;
  return megcoreSetLastError(status, status == megcoreErrorCapture
                                         ? "megcoreSimInjectFailure: the stream is capturing"
                                         : "megcoreSimInjectFailure: out of host memory");
}

/* Reading a counter runs no work. */
static inline megcoreStatus_t megcoreSimGetCounter(megcoreDeviceHandle_t device,
                                                   megcoreSimCounter_t counter, uint64_t* value) {
  if (!device) {
    return megcoreSetLastError(megcoreErrorInvalidDeviceHandle,
                               "megcoreSimGetCounter: the device handle is null");
  }
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreGetExtension("sim.control", device, NULL, &sim);
  if (status != megcoreSuccess) return status;
  if (value &&
      megcoreDetailSimTable(&sim)->getCounter(sim.device, counter, value) == megcoreSuccess) {
    return megcoreSuccess;
  }
  return megcoreSetLastError(megcoreErrorInvalidArgument,
                             "megcoreSimGetCounter: `counter` is unknown, or `value` is null");
}

/* How often megcore has broken the backend contract on any sim device of this process, closed ones
 * too. Each time is also logged as an error. Anything but 0 is a bug in megcore. */
static inline megcoreStatus_t megcoreSimGetViolationCount(uint64_t* count) {
  if (!count) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreSimGetViolationCount: `count` is null");
  }
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreGetExtension("sim.control", NULL, NULL, &sim);
  if (status == megcoreSuccess) *count = megcoreDetailSimTable(&sim)->getViolationCount();
  return status;
}

/* ---- Streams and graphs, as a framework has them from a vendor's runtime ----
 *
 * megcore is not told of these calls. Streams and graphs that are left go when the device closes,
 * but a graph for which megcore keeps memory or a module holds the device open.
 *
 * A call that a capture forbids gives megcoreErrorCapture and spoils the capture, whether it comes
 * from here or from megcore: a wait on the host for a capturing stream or for one of its events, a
 * wait on that stream for an event from outside, a graph's launch on it, and any use of the default
 * stream. A spoilt capture takes no more work, and must still be ended.
 *
 * The backend declines to capture a batch of copies, as CUDA does. With host_functions=off it also
 * declines host functions and kernels. A graph holds only addresses: a launch that touches freed
 * memory fails its stream, and counts as a violation. */

static inline megcoreStatus_t megcoreDetailSimFind(megcoreDeviceHandle_t device,
                                                   megcoreExtension_t* sim) {
  if (device) return megcoreGetExtension("sim.framework", device, NULL, sim);
  megcoreSetLastError(megcoreErrorInvalidDeviceHandle, "sim: the device handle is null");
  return megcoreErrorInvalidDeviceHandle;
}

static inline const megcoreSimFrameworkTable_t* megcoreDetailSimFramework(
    const megcoreExtension_t* sim) {
  return (const megcoreSimFrameworkTable_t*)sim->table;
}

static inline megcoreStatus_t megcoreDetailSimReport(const char* call, megcoreStatus_t status) {
  if (status == megcoreSuccess) return status;
  char message[256];
  (void)snprintf(message, sizeof message, "%s: %s", call, megcoreGetLastError());
  megcoreSetLastError(status, message);
  return status;
}

/* A handle borrows it as the `stream` of a megcoreNativeQueue_t whose context is null. The stream
 * from megcoreGetNativeQueue suits the calls below too, but is the handle's to destroy. */
static inline megcoreStatus_t megcoreSimCreateStream(megcoreDeviceHandle_t device,
                                                     megcoreSimStream_t* stream) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimFind(device, &sim);
  if (status != megcoreSuccess) return status;
  return megcoreDetailSimReport(__func__,
                                megcoreDetailSimFramework(&sim)->createStream(sim.device, stream));
}

/* Does not wait: its work still runs. A stream that is capturing is refused. */
static inline megcoreStatus_t megcoreSimDestroyStream(megcoreDeviceHandle_t device,
                                                      megcoreSimStream_t stream) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimFind(device, &sim);
  if (status != megcoreSuccess) return status;
  return megcoreDetailSimReport(__func__,
                                megcoreDetailSimFramework(&sim)->destroyStream(sim.device, stream));
}

/* Returns the stream's failure, if it has one. */
static inline megcoreStatus_t megcoreSimSynchronizeStream(megcoreDeviceHandle_t device,
                                                          megcoreSimStream_t stream) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimFind(device, &sim);
  if (status != megcoreSuccess) return status;
  return megcoreDetailSimReport(
      __func__, megcoreDetailSimFramework(&sim)->synchronizeStream(sim.device, stream));
}

/* The framework's own work. It runs on one of sim's threads, once or at each launch of the graph,
 * unless the stream has failed. It must not call megcore. */
static inline megcoreStatus_t megcoreSimLaunchFunction(megcoreDeviceHandle_t device,
                                                       megcoreSimStream_t stream,
                                                       void (*function)(void* user), void* user) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimFind(device, &sim);
  if (status != megcoreSuccess) return status;
  return megcoreDetailSimReport(__func__, megcoreDetailSimFramework(&sim)->launchFunction(
                                              sim.device, stream, function, user));
}

/* The default stream cannot capture. */
static inline megcoreStatus_t megcoreSimBeginCapture(megcoreDeviceHandle_t device,
                                                     megcoreSimStream_t stream,
                                                     megcoreSimCaptureMode_t mode) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimFind(device, &sim);
  if (status != megcoreSuccess) return status;
  return megcoreDetailSimReport(
      __func__, megcoreDetailSimFramework(&sim)->beginCapture(sim.device, stream, mode));
}

/* If the capture was spoilt, or a stream was not joined back, this ends it with megcoreErrorCapture
 * and a null graph, and megcoreGetLastError says why. On the wrong stream or thread it only spoils
 * the capture. */
static inline megcoreStatus_t megcoreSimEndCapture(megcoreDeviceHandle_t device,
                                                   megcoreSimStream_t stream,
                                                   megcoreSimGraph_t* graph) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimFind(device, &sim);
  if (status != megcoreSuccess) return status;
  return megcoreDetailSimReport(
      __func__, megcoreDetailSimFramework(&sim)->endCapture(sim.device, stream, graph));
}

/* On any stream of the device. Launches on different streams are not ordered. */
static inline megcoreStatus_t megcoreSimLaunchGraph(megcoreDeviceHandle_t device,
                                                    megcoreSimStream_t stream,
                                                    megcoreSimGraph_t graph) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimFind(device, &sim);
  if (status != megcoreSuccess) return status;
  return megcoreDetailSimReport(
      __func__, megcoreDetailSimFramework(&sim)->launchGraph(sim.device, stream, graph));
}

/* Does not wait: the graph goes when its launches have finished. Null is fine. */
static inline megcoreStatus_t megcoreSimDestroyGraph(megcoreDeviceHandle_t device,
                                                     megcoreSimGraph_t graph) {
  megcoreExtension_t sim;
  const megcoreStatus_t status = megcoreDetailSimFind(device, &sim);
  if (status != megcoreSuccess) return status;
  return megcoreDetailSimReport(__func__,
                                megcoreDetailSimFramework(&sim)->destroyGraph(sim.device, graph));
}

#endif /* MEGCORE_SIM_H_ */
