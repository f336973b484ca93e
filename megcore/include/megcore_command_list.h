/* Command lists: work that is checked and planned once, and run many times. A bad list gives
 * megcoreErrorInvalidArgument. */
#ifndef MEGCORE_COMMAND_LIST_H_
#define MEGCORE_COMMAND_LIST_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct megcoreCommandList* megcoreCommandList_t;

/* Gives a recorder, which is a computing handle that runs nothing. It records copies, fills,
 * kernels, host functions, parallel jobs, uses of buffers and runs of other lists, and may have
 * arenas and attachments. Waits on the host, timed events, its native queue and copies with
 * pageable memory are refused with megcoreErrorUnsupported. Destroying the last recorder of a list
 * discards the recording.
 *
 * Memory that it allocates comes from a pool of the list's own; see megcore_graph.h.
 *
 * An empty recorder that waits for an event of another recorder becomes a branch of that one's
 * list. Branches are ordered by their events and their uses of buffers, and may otherwise run at
 * once or in the order of recording. A recorder's event has no other use. No branch may wait for a
 * value that a command recorded later writes. */
MEGCORE_API megcoreStatus_t megcoreBeginCommandList(megcoreComputingHandle_t* recorder,
                                                    megcoreDeviceHandle_t device);

/* Destroys the recorder, and gives the list, with all its branches. A list never changes. The other
 * branches' recorders are empty again. The list keeps alive the buffers whose use was declared, the
 * arena blocks that its commands touch, and the recorders' attachments. Other memory, and what host
 * functions and kernel arguments point to, is the caller's to keep. */
MEGCORE_API megcoreStatus_t megcoreEndCommandList(megcoreComputingHandle_t recorder,
                                                  megcoreCommandList_t* list);

/* Declares the recorded uses on this handle of the list's device, then submits the commands as the
 * recorded calls would. Runs of a list that is a graph, or has arena blocks or memory of its own,
 * take turns on the device: a thread waits here while another is submitting one.
 *
 * A run is refused, with nothing queued, if for example the handle has failed or the list touches
 * an allocation that has been freed. If the backend refuses a later command, the handle fails
 * there; in a capture the call gives megcoreErrorBackend instead, and the graph is incomplete. */
MEGCORE_API megcoreStatus_t megcoreRunCommandList(megcoreComputingHandle_t computing,
                                                  megcoreCommandList_t list);

/* Turns the list into the backend's graphs, which later runs launch. Commands that a graph cannot
 * hold run between the graphs. The function of a megcoreLaunchKernel that works on the vendor's
 * stream is called here, and no longer at each run. Without native megcoreFeatureGraphs, or after
 * an error, the list runs as it did. A second call does nothing.
 *
 * Where memory can move behind its addresses, as on sim, the first run after a pool has slept or a
 * mapping has ended makes the graphs again. While that fails, the list runs as commands.
 *
 * The checker finds a pinned buffer that is refilled early only in a graph that neither writes host
 * memory nor runs host code. An `async` fault in a graph fails the handle after that graph. */
MEGCORE_API megcoreStatus_t megcoreMakeGraph(megcoreCommandList_t list);

typedef struct {
  size_t structSize;
  size_t commands;
  size_t branches;
  size_t graphs;
  size_t launches;      /* in one run: the graphs, and the commands outside them */
  size_t reservedBytes; /* of the pools that it holds */
} megcoreCommandListInfo_t;

MEGCORE_API megcoreStatus_t megcoreGetCommandListInfo(megcoreCommandList_t list,
                                                      megcoreCommandListInfo_t* info);

/* Never waits: runs that are queued keep what they need. Null is fine. */
MEGCORE_API megcoreStatus_t megcoreDestroyCommandList(megcoreCommandList_t list);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_COMMAND_LIST_H_ */
