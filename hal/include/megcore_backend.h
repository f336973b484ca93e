/* The contract between the core and a backend. Six blocking functions make a complete one, and all
 * that they need comes first, down to the line "Optional from here on".
 *
 * The core has checked all arguments, never passes a size of 0, and stays within the limits that
 * `open` reported. It calls from any thread and from several at once, except where a slot says
 * otherwise. A slot binds whatever vendor context it needs and restores the thread's own. It
 * reports a failure with `return services->fail(...)`, and never calls megcore's public API. Once
 * the device is lost, slots fail with megcoreErrorDeviceLost, and those that release still work.
 *
 * A slot holds no lock of its own across a vendor call that may wait for the host, since the thread
 * that would end the wait may need another slot first. A backend's threads sleep while it is idle.
 *
 * Structs that start with structSize only ever grow at the end, and a zeroed field is the default.
 * Each side reads only the part that both know. */
#ifndef MEGCORE_BACKEND_H_
#define MEGCORE_BACKEND_H_

#include "megcore_backend_types.h" /* for the optional part */
#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MEGCORE_BACKEND_ABI 1

/* What the core lends to a backend. Valid for the life of the process. */
typedef struct {
  size_t structSize;
  /* Sets the calling thread's error text and returns `status`. The core adds the call and the
   * device; give the vendor's function, code and text, and what the user can do. */
  megcoreStatus_t (*fail)(megcoreStatus_t status, const char* format, ...)
      __attribute__((format(printf, 2, 3)));
  void (*log)(megcoreLogLevel_t level, const char* format, ...)
      __attribute__((format(printf, 2, 3)));
  /* pthread_create into the pthread_t at `thread`, with every signal blocked but those of faults.
   * `name` has at most 15 characters. Returns 0 or an errno value. Check structSize first. */
  int (*startThread)(void* thread, const char* name, void* (*body)(void*), void* argument);
} megcoreBackendServices_t;

/* What one device can do. The core works around each limit. Alignments and granularities are powers
 * of two, and 0 means that there is no such limit. */
typedef struct {
  size_t structSize;
  uint32_t flags;         /* megcoreLimit bits; see megcore_backend_types.h */
  uint32_t missingGroups; /* in the table, but not on this device or this version of its runtime */
  size_t alignment;       /* of every allocation, and so of every piece the core cuts from one */
  size_t tailPadding;     /* bytes that kernels may touch behind such a piece */
  size_t maxAllocation;
  size_t maxCopy;         /* bytes in one copy or fill */
  size_t copyGranularity; /* device offsets and sizes of all copies and fills; at most 4096 */

  /* The rest are limits of optional groups. */
  size_t queuedAlignment; /* both addresses (offsets, if opaque) of queued copies and fills */
  size_t eventBudget;     /* events that the core may hold at once */
  size_t pageSize;        /* the unit of the pages group */
  uint32_t fillPatterns;  /* pattern sizes that the fill slots take, as a sum: 1 | 2 | 4 */
  uint32_t missing2DWays;
  uint32_t missingBatchWays;
  size_t maxWidth; /* of a 2D copy, like the next two */
  size_t maxHeight;
  size_t maxPitch;
  size_t maxBatch;        /* entries in one call */
  uint32_t memoryFlags;   /* options that the device takes or always meets; shareable is implied */
  size_t memoryPageSizes; /* likewise, as a sum */
  uint64_t processId;     /* this process as the runtime knows it, if sharing needs that */
  const char* const* codeFormats; /* see `loadModule`; check structSize first */
} megcoreBackendLimits_t;

/* `kind` is the true direction, and neither Default nor HostToHost. The ranges do not overlap. */
typedef struct {
  megcoreNativeMemory_t dst;
  megcoreNativeMemory_t src;
  size_t size;
  megcoreMemcpyKind_t kind;
} megcoreBackendCopy_t;

typedef struct megcoreBackend_t megcoreBackend_t;

/* The one symbol that a plugin exports. Returns the backend's table, which the core copies. Runs
 * before any slot, and must not start the vendor's runtime. */
MEGCORE_API const megcoreBackend_t* megcorePluginEntry(const megcoreBackendServices_t* services);

struct megcoreBackend_t {
  size_t structSize;
  uint32_t abi; /* MEGCORE_BACKEND_ABI */
  uint32_t flags;
  const char* name;           /* in specs: at most 31 of a-z, 0-9 and _, starting with a letter */
  megcorePlatform_t platform; /* 0 means megcorePlatformOther */
  const megcoreBackendOption_t* options; /* ends with a null name; may be null */

  /* Required. count, open and close of one backend never overlap. */

  /* Starts the runtime if need be. Fails with megcoreErrorNoDevice, and the reason, without one. */
  megcoreStatus_t (*count)(int* count);
  /* `options` holds one value for each entry of the table's. `limits` arrives zeroed. An ordinal is
   * open at most once at a time. */
  megcoreStatus_t (*open)(int ordinal, const uint64_t* options, void** device,
                          megcoreBackendLimits_t* limits);
  /* Everything made on the device has been released. Never reset or finalize the runtime. */
  void (*close)(void* device);
  /* Exhaustion is megcoreErrorMemoryAllocation, also of the number of allocations: the core then
   * gives back what it has cached, and tries again. */
  megcoreStatus_t (*allocate)(void* device, size_t size, void** allocation);
  /* No queued work uses the memory any more. `size` is the one given to `allocate`. */
  void (*free)(void* device, void* allocation, size_t size);
  /* The bytes are in place on return, for every queue. Must not wait for a queue, which a callback
   * may be holding; on shared hardware it may take its turn behind work that has been started.
   * `parallel` lends threads, and may be ignored. */
  megcoreStatus_t (*copy)(void* device, const megcoreBackendCopy_t* copy,
                          const megcoreParallel_t* parallel);

  /* ==== Optional from here on ====
   *
   * A group of slots is filled in whole or left null. One device may do without a group of the
   * table, through missingGroups or `lacks`, and so without the groups that need it. A slot's
   * `queue` is never null, except where its comment says what that asks for. */

  /* ---- The device. Each slot is optional by itself. ---- */

  megcoreStatus_t (*describe)(void* device, megcoreBackendProperties_t* properties);
  /* Makes the device the calling thread's current one in the vendor's runtime, and leaves it so. */
  megcoreStatus_t (*activate)(void* device);
  /* The ordinal of the calling thread's current device, or 0 if it has none. */
  int (*current)(void);
  /* Foreign memory is device memory that megcore did not allocate. Fill in this slot only if
   * copies, fills and kernels can take it: without the slot the core refuses it, and with the slot
   * it arrives with offset 0. The call says whether an address is on the device, and is made only
   * where the core must infer that, as for a copy's direction. Not for opaque devices. */
  megcoreStatus_t (*identify)(void* device, const void* address, int* onDevice);
  /* The address at which a kernel that runs on the host (there is no `enter`) finds `memory`,
   * if that differs from the one users see. */
  void* (*resolve)(void* device, megcoreNativeMemory_t memory, size_t size);
  /* A table of functions outside this contract, or null. Users ask megcoreGetExtension for
   * "backend.name", and get your device and queue with it. May be called before `count`. */
  const void* (*extension)(const char* name);

  /* ---- Pinned memory and fills ---- */

  /* megcoreGroupPinned: host memory that queued copies can use. `token` is the backend's own, and
   * comes back only to freeHost: other slots get the address. Users read and write the memory with
   * no call, so it must be coherent. maxAllocation does not cover it. */

  megcoreStatus_t (*allocateHost)(void* device, size_t size, void** address, void** token);
  void (*freeHost)(void* device, void* address, size_t size, void* token);

  /* megcoreGroupFill: blocking, like `copy`. */

  megcoreStatus_t (*fill)(void* device, const megcoreBackendFill_t* fill,
                          const megcoreParallel_t* parallel);

  /* ---- Queues ---- */

  /* megcoreGroupQueues. A queue runs its work in order, and finishes it with no further call.
   * A queue that a callback or a wait holds back must not stop the others. Slots that put work on a
   * queue do not wait for it. One thread may record an event or enqueue a
   * callback while another submits to, or synchronizes, the same queue.
   *
   * The slots that wait or ask return an error if the work that they cover has failed, and only
   * once that work can no longer touch memory and its callbacks have returned. Once is enough: the
   * core remembers. Where a runtime's events do not tell, synchronizeQueue must. */

  /* Exhaustion is megcoreErrorResourceLimit, here and in createEvent. */
  megcoreStatus_t (*createQueue)(void* device, void** queue);
  /* The queue has been drained. */
  void (*destroyQueue)(void* device, void* queue);
  megcoreStatus_t (*synchronizeQueue)(void* device, void* queue);
  /* Any host side is pinned. */
  megcoreStatus_t (*enqueueCopy)(void* device, void* queue, const megcoreBackendCopy_t* copy);
  megcoreStatus_t (*createEvent)(void* device, int timed, void** event);
  /* The event has completed, or was never recorded; waits for it may still be queued. */
  void (*destroyEvent)(void* device, void* event);
  /* A completed event may be recorded again, on any queue of the device. If this or createEvent
   * fails, the core makes do without the event. */
  megcoreStatus_t (*recordEvent)(void* device, void* queue, void* event);
  /* Binds to the event's latest record: a later one does not move the wait. */
  megcoreStatus_t (*enqueueWait)(void* device, void* queue, void* event);
  /* These two get only recorded events whose queue still exists. A query returns megcoreNotReady,
   * without services->fail, while the event is pending. */
  megcoreStatus_t (*queryEvent)(void* device, void* event);
  megcoreStatus_t (*synchronizeEvent)(void* device, void* event);

  /* megcoreGroupQueuedFill. Needs queues, as do the next three groups. */

  megcoreStatus_t (*enqueueFill)(void* device, void* queue, const megcoreBackendFill_t* fill);

  /* megcoreGroupHostFunctions. If this succeeds, `callback` runs exactly once, also after a
   * failure, on another thread, and holds back the queue's later work. It calls no slot. All
   * queues of a device may share that thread. If this fails, the core drains the queue and does the
   * work itself. */

  megcoreStatus_t (*enqueueCallback)(void* device, void* queue, megcoreBackendCallback_t callback,
                                     void* user);

  /* megcoreGroupTiming. Both events are timed, complete and from one queue, `start` first. */

  megcoreStatus_t (*elapsed)(void* device, void* start, void* end, int64_t* nanoseconds);

  /* megcoreGroupNative: queues are vendor streams that users can submit to. If the runtime has no
   * streams, export your own queue, and have an extension say how to submit within `enter`. */

  /* Borrows a stream: destroyQueue must leave it alive. A null context is the stream's own if the
   * runtime can tell, else the thread's current one, else the device's. */
  megcoreStatus_t (*importQueue)(void* device, const megcoreNativeQueue_t* native, void** queue);
  void (*exportQueue)(void* device, void* queue, megcoreNativeQueue_t* native);
  /* Calls `function` now, on this thread, with the queue's context current; returns its status.
   * This slot alone may stay null: users' kernels then run on the host, as without the group. On an
   * opaque device without `resolve`, such kernels get only your handles. */
  megcoreStatus_t (*enter)(void* device, void* queue, megcoreStatus_t (*function)(void* user),
                           void* user);

  /* ---- Peers and pages ---- */

  /* megcoreGroupPeers. After success, either side of a copy within `device` may lie on `peer`, an
   * open device of this backend. Returns megcoreErrorUnsupported if the two are not linked. May be
   * called again for the same pair. */

  megcoreStatus_t (*enablePeer)(void* device, void* peer);

  /* megcoreGroupPages: addresses now, memory later. Not for opaque devices. Offsets and sizes are
   * multiples of pageSize. A reservation serves as an allocation in copies and fills. */

  megcoreStatus_t (*reserve)(void* device, size_t size, void** reservation);
  /* None of its pages is committed. */
  void (*unreserve)(void* device, void* reservation, size_t size);
  /* All or nothing, on pages that are not committed. Their content is undefined. */
  megcoreStatus_t (*commit)(void* device, megcoreNativeMemory_t pages, size_t size);
  /* Any run of committed pages, but see megcoreLimitWholeCommits. No queued work uses them. */
  void (*decommit)(void* device, megcoreNativeMemory_t pages, size_t size);

  /* ---- Copies in pieces ----
   *
   * Each slot is a group by itself, and is both a blocking and a queued call. A null `queue` asks
   * for the blocking one, under the rules and limits of `copy`; otherwise those of `enqueueCopy`
   * hold. Bytes between the pieces are not written. A slot that returns megcoreErrorUnsupported
   * makes the core copy in another way. */

  /* megcoreGroupCopy2D. No side lies on a peer. */
  megcoreStatus_t (*copy2D)(void* device, void* queue, const megcoreBackendCopy2D_t* copy);
  /* megcoreGroupBatch. The copies are of one kind, with no side on a peer, and may run in any
   * order. The array is gone on return. */
  megcoreStatus_t (*copyBatch)(void* device, void* queue, const megcoreBackendCopy_t* copies,
                               size_t count);
  /* megcoreGroupStrided. One side may lie on a peer. Of the limits on copies, only copyGranularity
   * applies. */
  megcoreStatus_t (*copyStrided)(void* device, void* queue, const megcoreBackendStrided_t* copy);

  /* ---- Stream operations ----
   *
   * These groups do what megcore_stream.h defines, under none of the limits on copies. A slot that
   * was given a queue may decline, with megcoreErrorUnsupported and nothing queued: the core then
   * refuses a wait, and does anything else in another way. A null `queue` asks for a blocking call,
   * as above, and only writeValue and controlCache get one. */

  /* megcoreGroupValues. Needs queues. The blocking write is how the core releases a failed queue:
   * the word is device memory, and must be written on return although a queue waits for it. */
  megcoreStatus_t (*writeValue)(void* device, void* queue, const megcoreBackendValue_t* value);
  megcoreStatus_t (*enqueueValueWait)(void* device, void* queue,
                                      const megcoreBackendValue_t* value);
  /* megcoreGroupReduce. Needs queues. */
  megcoreStatus_t (*enqueueReduce)(void* device, void* queue, const megcoreBackendReduce_t* reduce);
  /* megcoreGroupCache, on device memory. An action that the device lacks succeeds. The blocking
   * call acts at once, and the work before it has finished. It also follows a declined one. */
  megcoreStatus_t (*controlCache)(void* device, void* queue, megcoreNativeMemory_t memory,
                                  size_t size, megcoreCacheAction_t action);

  /* ---- Special memory ---- */

  /* These two are optional, each by itself. Not for opaque devices. */

  /* Tells more than `identify`, for megcoreGetPointerInfo. */
  megcoreStatus_t (*locate)(void* device, const void* address, megcoreBackendPointer_t* found);
  /* A hint about managed memory. `native` is the stream for a prefetch, inside `enter`, or null. */
  void (*advise)(void* device, const megcoreNativeQueue_t* native, megcoreNativeMemory_t memory,
                 size_t size, megcoreAdvice_t advice);

  /* megcoreGroupOptions: as `allocate`, with options that the limits list, and never shareable.
   * `size` fills whole pages, with or without the tail padding. `free` releases it. Not for opaque
   * devices. */

  megcoreStatus_t (*allocateWith)(void* device, size_t size, const megcoreMemoryOptions_t* options,
                                  void** allocation);

  /* megcoreGroupRegistration: the caller's memory serves as pinned. Needs the pinned group. Memory
   * that is pinned already must be accepted, and left so. If two devices register one range, the
   * first unregisters last. `deviceAddress` may stay null. The two slots never overlap. */

  megcoreStatus_t (*registerHost)(void* device, void* address, size_t size, unsigned flags,
                                  void** deviceAddress, void** token);
  void (*unregisterHost)(void* device, void* address, size_t size, void* token);

  /* megcoreGroupMappings: memory that keeps its contents apart from any address. Needs pages, and
   * goes into reservations that have none committed. Each mapping is of all of the memory, and only
   * shareable memory has several at once. */

  megcoreStatus_t (*createPhysical)(void* device, size_t size,
                                    const megcoreMemoryOptions_t* options, void** physical);
  /* It has no mapping here. Other processes keep what they have imported. */
  void (*destroyPhysical)(void* device, void* physical, size_t size);
  /* For reading and writing. */
  megcoreStatus_t (*map)(void* device, megcoreNativeMemory_t pages, size_t size, void* physical);
  /* These two get one whole mapping. No queued work uses what they take away. */
  megcoreStatus_t (*protect)(void* device, megcoreNativeMemory_t pages, size_t size, int writable);
  void (*unmap)(void* device, megcoreNativeMemory_t pages, size_t size, void* physical);

  /* megcoreGroupSharing. Needs mappings. The core has checked who the importer is. */

  /* Called for each import, on a thread of the core, with the importer's processId. */
  megcoreStatus_t (*exportPhysical)(void* device, void* physical, uint64_t importer,
                                    megcoreBackendShare_t* share);
  /* Never in the exporter's own process. */
  megcoreStatus_t (*importPhysical)(void* device, const megcoreBackendShare_t* share, size_t size,
                                    void** physical);

  /* ---- Groups without a bit in missingGroups ---- */

  /* Optional by itself. Withdraws groups from one device, those with a bit too. After `open`, and
   * as part of it, the core may ask about any slot of any group: `slot` is its offsetof in this
   * struct. Nonzero for one slot withdraws its whole group. Return 0 for a slot that you do not
   * know. A library older than this slot never calls it, so prefer the bit where there is one. */
  int (*lacks)(void* device, size_t slot);

  /* Priorities. Needs queues. As createQueue, and `priority` is never 0: a positive one is more
   * urgent than the default, a negative one less. Clamp it to what the vendor has. */
  megcoreStatus_t (*createQueueWithPriority)(void* device, int priority, void** queue);

  /* Modules: device code in one of codeFormats, a list that ends with null, lasts for ever
   * and has the best first. The conformance suite carries "opencl-c", "ptx" and "spirv", so use
   * those names for those formats. The format "host" needs no slot: the core runs those functions
   * itself, on host memory or through `resolve`. */

  /* Faulty code is megcoreErrorInvalidArgument, and code for another chip or a newer driver
   * megcoreErrorUnsupported. This and getFunction may wait for work, so that `launch` need not. */
  megcoreStatus_t (*loadModule)(void* device, const megcoreBackendCode_t* code, void** module);
  /* Releases its functions too. No queued work uses them. See megcoreLimitBlockingFree. */
  void (*unloadModule)(void* device, void* module);
  /* An unknown name is megcoreErrorInvalidArgument. May be asked for one name several times. */
  megcoreStatus_t (*getFunction)(void* device, void* module, const char* name,
                                 megcoreBackendFunction_t* found);
  /* A handle without a queue of yours gives a null `queue`, which asks for a blocking call under
   * the rules of `copy`; an error from that fails the handle. With a queue, an error means that
   * nothing is queued. One function may be launched from several threads at once. */
  megcoreStatus_t (*launch)(void* device, void* queue, const megcoreBackendLaunch_t* launch);

  /* Returns whether an option can change while the device is open, as a seed can, and if so sets it
   * to `*value`. A null `value` only asks. `option` indexes the table's; one that bears on limits
   * or groups cannot change. Any value may come, also the one in force. It takes turns with count,
   * open and close, but work may be queued and other slots may be running. */
  int (*changeOption)(void* device, size_t option, const uint64_t* value);

  /* Graphs. Needs queues. While a queue captures, whoever began that, the slots that put work on it
   * store the work in a graph. An event that is recorded there only names a place in the graph, and
   * a queue that waits for it joins the capture. Such an event may be recorded again, or destroyed,
   * as if it had completed. A runtime with command buffers instead of capture records into one
   * between beginCapture and endCapture. A slot that cannot be captured declines with
   * megcoreErrorUnsupported and leaves the capture valid, and so does enqueueCallback.
   *
   * No slot and no thread of the backend may spoil a capture on any other stream, in any mode. The
   * runtime's errors about captures become megcoreErrorCapture, which never means that work has
   * failed or finished. The core neither synchronizes a queue that it knows to be capturing, nor
   * asks about an event from one. But a capture may begin while another thread records an event;
   * if the core misses that, queryEvent and synchronizeEvent must give that error. */

  /* 0 if the queue is not capturing, MEGCORE_BACKEND_BARRED if another stream's capture forbids
   * its use, and else a number that no other graph which still exists has had. A capture that has
   * been spoilt counts until it is ended. Cheap, harmless, and called from any thread. */
  uint64_t (*captureOf)(void* device, void* queue);
  /* On a queue of createQueue's, in a mode that restricts no thread. */
  megcoreStatus_t (*beginCapture)(void* device, void* queue);
  /* On the same thread, with every other queue joined back. Ends the capture even if it fails. The
   * graph is ready to launch, and outlives the queues that captured it. */
  megcoreStatus_t (*endCapture)(void* device, void* queue, void** graph);
  /* On any queue that is not capturing. The core orders the launches of one graph. */
  megcoreStatus_t (*launchGraph)(void* device, void* queue, void* graph, megcoreBackendRun_t run);
  /* Its launches have finished. */
  void (*destroyGraph)(void* device, void* graph);
  /* Stores a function that every launch calls on another thread, in the queue's order. It calls no
   * slot, and may be skipped after a failure. The backend may decline. */
  megcoreStatus_t (*captureCallback)(void* device, void* queue, megcoreBackendNode_t function,
                                     void* user);
  /* For a capture that the program began. Has gone(user) called once, on any thread, when its graph
   * has been destroyed and has finished running, or has come to nothing. It neither blocks nor
   * calls a slot. The backend declines if the runtime cannot tell. */
  megcoreStatus_t (*watchCapture)(void* device, void* queue, void (*gone)(void* user), void* user);

  /* Optional by itself, for a runtime whose synchronizeQueue spins. Needs queues. Returns zero
   * while the queue surely has work, and else nonzero, as after a failure. The core polls it for
   * the spin time, then sleeps in synchronizeEvent, and always ends with synchronizeQueue. */
  int (*queueMayBeIdle)(void* device, void* queue);
};

/* `height` rows, at least 2. `first` is the first of them, and neither pitch is below its size.
 * No row overlaps another, but the two sides may interleave. copyGranularity and queuedAlignment
 * cover the pitches too, and maxCopy the sum of the rows. */
struct megcoreBackendCopy2D_t {
  megcoreBackendCopy_t first;
  size_t height;
  size_t dstPitch;
  size_t srcPitch;
};

/* The type of megcorePluginEntry, and of the entry of a backend that is linked into a program. */
typedef const megcoreBackend_t* (*megcoreBackendEntry_t)(const megcoreBackendServices_t* services);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_BACKEND_H_ */
