/* What megcoreMallocAsync, megcoreFreeAsync and their like ask of a computing handle. */
#ifndef MEGCORE_API_POOL_ASYNC_H_
#define MEGCORE_API_POOL_ASYNC_H_

#include "megcore/api/call.h"

/* Fails the call if its handle records a command list. */
static inline bool mc_require_stream(mc_call* call) {
  call->status = mc_queue_require_live(call->queue, "stream-ordered memory");
  return call->status == megcoreSuccess;
}

#endif
