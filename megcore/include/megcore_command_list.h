/* Command lists: work that is checked and planned once, and run many times. A bad list gives
 * megcoreErrorInvalidArgument. */
#ifndef MEGCORE_COMMAND_LIST_H_
#define MEGCORE_COMMAND_LIST_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct megcoreCommandList* megcoreCommandList_t;

/* A computing handle that runs nothing. It records copies, fills, kernels, host functions, parallel
 * jobs, uses of buffers and runs of other lists, and may have arenas and attachments. Events,
 * waits, stream-ordered allocation, its native queue and copies with pageable memory are refused
 * with megcoreErrorUnsupported. Destroying it discards the recording. */
MEGCORE_API megcoreStatus_t megcoreBeginCommandList(megcoreComputingHandle_t* recorder,
                                                    megcoreDeviceHandle_t device);

/* Destroys the recorder, and gives a list that never changes. The list keeps alive the buffers
 * whose use was declared, the arena blocks that its commands touch, and the recorder's attachments.
 * Other memory, and what host functions and kernel arguments point to, is the caller's to keep. */
MEGCORE_API megcoreStatus_t megcoreEndCommandList(megcoreComputingHandle_t recorder,
                                                  megcoreCommandList_t* list);

/* Declares the recorded uses on this handle of the list's device, then submits the commands as the
 * recorded calls would. Runs of a list that has arena blocks are ordered, since they share those:
 * a thread waits here while another is submitting one.
 *
 * A run that is refused has queued nothing: if the handle has failed, say, or the list touches an
 * allocation that has been freed. If the backend refuses a later command, the handle fails there.
 */
MEGCORE_API megcoreStatus_t megcoreRunCommandList(megcoreComputingHandle_t computing,
                                                  megcoreCommandList_t list);

/* Never waits: runs that are queued keep what they need. Null is fine. */
MEGCORE_API megcoreStatus_t megcoreDestroyCommandList(megcoreCommandList_t list);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_COMMAND_LIST_H_ */
