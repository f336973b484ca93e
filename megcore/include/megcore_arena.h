/* Arenas: one block of device memory for a computing handle's scratch data or kernel arguments,
 * which grows on demand and never shrinks. A handle may have any number of them. */
#ifndef MEGCORE_ARENA_H_
#define MEGCORE_ARENA_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct megcoreArena* megcoreArena_t;

/* Its memory comes from the default pool when first asked for, and is for this handle's work.
 * Requests above capBytes are refused with megcoreErrorInvalidArgument; 0 means no cap. */
MEGCORE_API megcoreStatus_t megcoreCreateArena(megcoreArena_t* arena,
                                               megcoreComputingHandle_t computing, size_t capBytes);

/* Work that is queued keeps its memory. An arena may be destroyed after its handle. */
MEGCORE_API megcoreStatus_t megcoreDestroyArena(megcoreArena_t arena);

/* The start of the arena, grown to sizeInBytes if need be; null for size 0. Growing moves it and
 * does not keep its contents: work already queued goes on with the old block, and later work must
 * use the new address. */
MEGCORE_API megcoreStatus_t megcoreGetWorkspace(megcoreArena_t arena, void** address,
                                                size_t sizeInBytes);

#define MEGCORE_MAX_ARENA_PIECES (1 << 20)

/* Lays `count` pieces out in order, each aligned and padded like an allocation of its own, growing
 * the arena as above. A piece of size 0 gets null. */
MEGCORE_API megcoreStatus_t megcorePackArena(megcoreArena_t arena, void** addresses,
                                             const size_t* sizes, size_t count);

/* Copies host memory to `offset` in piece `index` of the latest layout, on the arena's handle and
 * as megcoreMemcpy would. A workspace is piece 0. Going past the piece's end is refused. */
MEGCORE_API megcoreStatus_t megcoreUploadToArena(megcoreArena_t arena, size_t index, size_t offset,
                                                 const void* src, size_t sizeInBytes);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_ARENA_H_ */
