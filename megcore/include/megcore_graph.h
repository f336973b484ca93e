/* Work that goes into a graph. That is either a vendor's graph, which the program captures on a
 * handle's stream, or a command list. Captures need native megcoreFeatureGraphs.
 *
 * While its stream captures, a handle stores its copies, fills, launches and runs of lists in the
 * graph. Another handle of the device joins by waiting for an event from the capture, and must be
 * joined back in the same way. A wait for any other event blocks the caller until that event is
 * complete. What a graph cannot hold, and whatever would wait for the stream, is refused with
 * megcoreErrorCapture, which harms neither the capture nor the handle. So is destroying a handle
 * that was made before the capture. Begin and end a capture while no other thread is in a call on
 * that handle.
 *
 * These are refused too: timed events, giving the handle back to its pool, sleeping a pool,
 * unregistering memory, making a mapping read-only, and a use of a buffer or a run of a list that
 * would make a handle outside the capture wait for it. Frees succeed, but memory that must wait for
 * the capturing stream returns only after the capture. Each event of a capture takes one of the
 * vendor's events until it is destroyed. If those are all in use, another thread that must wait for
 * the handle synchronizes its stream, which spoils a capture that begins at that very moment.
 *
 * Stream-ordered memory that is allocated meanwhile, on a recorder too, comes from the graph's
 * pool. What is freed there is reused by that graph alone, and any other memory that is freed there
 * stays until the graph is gone. A block that the graph does not free is the caller's to free at
 * any time; each run overwrites it.
 *
 * A graph is gone once the vendor's graph, or the list, has been destroyed and has finished
 * running. A later call then releases its memory and modules. Until then the graph also keeps the
 * buffers that were created or used in it, and the blocks of the arenas that were called in it. So
 * use megcoreMallocAsync for temporaries, and not buffers. A graph's temporaries have no red zones
 * and no quarantine. */
#ifndef MEGCORE_GRAPH_H_
#define MEGCORE_GRAPH_H_

#include "megcore_pool.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether the handle's work now goes into a graph, as a recorder's always does. */
MEGCORE_API megcoreStatus_t megcoreIsCapturing(megcoreComputingHandle_t computing, int* capturing);

/* Makes the graph that the handle is now capturing or recording allocate from `pool`, instead of a
 * pool of its own. The pool must come from megcoreCreatePool. Graphs that share a pool reuse each
 * other's freed blocks. So they are made one at a time, must not run at once, and a run may
 * overwrite what a later graph has left allocated. Refused if the pool has served calls outside any
 * graph, and still has live allocations. Blocks that the graph took before this call stay in their
 * pool.
 *
 * Until its last graph is gone, the pool gives nothing back, cannot sleep, and serves nobody else.
 * Where the runtime cannot tell that a graph is gone, destroying this pool tells megcore so. A
 * graph there that was given no pool lasts until the device's last handle is destroyed.
 *
 * The pool is also refused to a graph that runs a list of the same pool. If a graph frees an
 * earlier graph's result, it reuses that memory, so run the earlier one again before each run. */
MEGCORE_API megcoreStatus_t megcoreSetGraphPool(megcoreComputingHandle_t computing,
                                                megcorePool_t pool);

/* A host function that a graph can hold: it runs once for each run of the graph or list, and on any
 * other handle once. It is skipped after a failure, with the exceptions below. If the call
 * succeeds, `destroy` (may be null) is called once after the last run, at the end of a later
 * megcore call that allocates, frees or waits.
 *
 * In a graph on CUDA or Atlas, it still runs after a failure that only megcore knows of, such as an
 * earlier host function's. On Atlas it may run after a failure of the device too. */
MEGCORE_API megcoreStatus_t megcoreDispatchRepeatable(megcoreComputingHandle_t computing,
                                                      void (*function)(void* user), void* user,
                                                      void (*destroy)(void* user));

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_GRAPH_H_ */
