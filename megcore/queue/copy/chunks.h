/* Overlapping the stages of a copy that goes in chunks. Each lane takes whole chunks through every
 * stage with blocking calls, so while one packs or downloads, another uploads. That needs nothing
 * from a backend, and works between two different ones. */
#ifndef MEGCORE_QUEUE_COPY_CHUNKS_H_
#define MEGCORE_QUEUE_COPY_CHUNKS_H_

#include <megcore_backend.h>

/* `parallel` is what the chunk may use itself. */
typedef megcoreStatus_t (*mc_chunk_function)(const void* user, size_t index,
                                             const megcoreParallel_t* parallel);

/* Returns the first failure, with its text, once no chunk is running. */
megcoreStatus_t mc_lanes_run(const megcoreParallel_t* parallel, size_t chunks,
                             mc_chunk_function function, const void* user);

#endif
