/* Value waits on a backend's queue, and the thread that frees them when their queue fails.
 *
 * No runtime can withdraw a wait, so the thread gives the word a value that lets it pass. It is not
 * the thread of completion callbacks, one of which may well be waiting for the failed queue. */
#ifndef MEGCORE_QUEUE_GUARD_H_
#define MEGCORE_QUEUE_GUARD_H_

#include "megcore/queue/queue.h"

/* `address` is the word as users see it. */
megcoreStatus_t mc_guard_enqueue_wait(mc_queue* queue, const megcoreBackendValue_t* value,
                                      void* address);

#endif
