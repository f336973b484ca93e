/* Sharing device memory with another process of the same user on the same machine. Nothing orders
 * the two processes' work: synchronize, then tell the other. */
#ifndef MEGCORE_SHARING_H_
#define MEGCORE_SHARING_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MEGCORE_ANY_PROCESS (-1)

/* Plain bytes, to be sent by any means. They carry a format version and a checksum. */
typedef struct {
  unsigned char bytes[128];
} megcoreShareToken_t;

/* A token that lets the process with this id, or with MEGCORE_ANY_PROCESS whoever has it, import
 * the memory any number of times. `address` starts an allocation or mapping that was made with
 * megcoreMemoryShareable. The token is good until this process frees the memory or ends.
 *
 * `processId` is the importer's id as this process sees it; if it has none here, pass
 * MEGCORE_ANY_PROCESS. Imported memory cannot be exported again. A forked child does not answer for
 * its parent's tokens. */
MEGCORE_API megcoreStatus_t megcoreExportMemory(megcoreDeviceHandle_t device, const void* address,
                                                int processId, megcoreShareToken_t* token);

/* Maps the memory on a device of the exporter's backend; megcoreFree releases it. It then stays
 * valid whatever the exporter does. `sizeInBytes` may be null. A damaged or stale token gives
 * megcoreErrorInvalidArgument, one for another process megcoreErrorNotPermitted, and one of another
 * format version megcoreErrorUnsupported. An exporter that does not answer for 30 s, such as a
 * stopped one, gives megcoreErrorBackend. */
MEGCORE_API megcoreStatus_t megcoreImportMemory(megcoreDeviceHandle_t device, void** address,
                                                size_t* sizeInBytes, const void* token,
                                                size_t tokenBytes);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_SHARING_H_ */
