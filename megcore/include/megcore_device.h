/* Finding, opening and describing devices. */
#ifndef MEGCORE_DEVICE_H_
#define MEGCORE_DEVICE_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Opens "backend[:ordinal][,option=value]...", such as "cpu", "atlas:1" or "sim:2,memory=64MiB".
 * Case and spaces do not matter. Null means $MEGCORE_DEVICE, else "cpu". Opening a device that is
 * already open joins it, and an option that differs from the one in force is an error. The
 * exception is an option that the backend can change for all of the device's handles, such as sim's
 * seed. */
MEGCORE_API megcoreStatus_t megcoreOpenDevice(megcoreDeviceHandle_t* device, const char* spec);

/* Opens a device by its platform. A negative deviceID means the thread's current device in the
 * vendor's runtime, or device 0 if it has none. Flags have no meaning, and are only stored. */
MEGCORE_API megcoreStatus_t megcoreCreateDeviceHandle(megcoreDeviceHandle_t* device,
                                                      megcorePlatform_t platform,
                                                      int deviceID MEGCORE_DEFAULT(-1),
                                                      unsigned flags MEGCORE_DEFAULT(0));

/* Releases this handle alone. Computing handles, events and allocations keep working, and any other
 * handle of the device can free the memory. */
MEGCORE_API megcoreStatus_t megcoreDestroyDeviceHandle(megcoreDeviceHandle_t device);

MEGCORE_API megcoreStatus_t megcoreGetPlatform(megcoreDeviceHandle_t device,
                                               megcorePlatform_t* platform);
/* As given at creation, so -1 stays -1; megcoreGetDeviceInfo has the ordinal. */
MEGCORE_API megcoreStatus_t megcoreGetDeviceID(megcoreDeviceHandle_t device, int* deviceID);
MEGCORE_API megcoreStatus_t megcoreGetDeviceFlags(megcoreDeviceHandle_t device, unsigned* flags);
MEGCORE_API megcoreStatus_t megcoreGetMemAlignment(megcoreDeviceHandle_t device, size_t* alignment);

/* Makes the device current in the vendor's runtime for this thread, for the caller's own vendor
 * calls. No megcore call needs it. */
MEGCORE_API megcoreStatus_t megcoreActivate(megcoreDeviceHandle_t device);
/* Checks the handle and does nothing else: others may be using the device. */
MEGCORE_API megcoreStatus_t megcoreDeactivate(megcoreDeviceHandle_t device);

/* Opens the direct link from `device` to `peer`, as megcore's first copy between them does. While
 * both stay open, the caller's own vendor calls on `device` may then use the peer's memory, a
 * pool's too. Gives megcoreErrorUnsupported if the two have no such link. */
MEGCORE_API megcoreStatus_t megcoreEnablePeerAccess(megcoreDeviceHandle_t device,
                                                    megcoreDeviceHandle_t peer);

/* What the runtime does not tell is 0 or "". */
typedef struct {
  size_t structSize;
  char backend[32];
  int ordinal;
  char name[128];
  char busId[32];
  size_t cores;
  size_t cacheBytes; /* the last level */
  size_t freeBytes;
  size_t totalBytes;
  size_t maxAllocationBytes;
  size_t alignment;
  char architecture[32]; /* what its binaries are built for, such as "sm_90" */
} megcoreDeviceInfo_t;

MEGCORE_API megcoreStatus_t megcoreGetDeviceInfo(megcoreDeviceHandle_t device,
                                                 megcoreDeviceInfo_t* info);

typedef enum {
  megcoreFeatureQueues = 0, /* asynchronous handles and events */
  megcoreFeatureEventTiming = 1,
  megcoreFeatureHostFunctions = 2,
  megcoreFeatureParallelDispatch = 3,
  megcoreFeaturePinnedMemory = 4,
  megcoreFeatureFill = 5,
  megcoreFeatureNativeQueues = 6,
  megcoreFeaturePeerCopies = 7,
  megcoreFeaturePoolPages = 8, /* pools grow in place and give back any free page */
  megcoreFeaturePoolSleep = 9,
  megcoreFeatureStridedCopies = 10, /* native if any layout takes one call within the device */
  megcoreFeatureBatchCopies = 11,
  megcoreFeatureValueWrites = 12,
  megcoreFeatureValueWaits = 13,
  megcoreFeatureReductions = 14,
  megcoreFeatureCacheHints = 15,
  megcoreFeatureAllocationOptions = 16, /* some option other than shareable */
  megcoreFeatureManagedMemory = 17,
  megcoreFeatureHostRegistration = 18,
  megcoreFeatureVirtualMemory = 19,
  megcoreFeatureSharing = 20,    /* with another process */
  megcoreFeaturePriorities = 21, /* of computing handles */
  megcoreFeatureModules = 22,
  megcoreFeatureGraphs = 23, /* see megcore_graph.h */
  megcoreFeatureForce32Bit = 0x7fffffff
} megcoreFeature_t;

typedef enum {
  megcoreSupportAbsent = 0,   /* refused with megcoreErrorUnsupported; a hint is ignored */
  megcoreSupportEmulated = 1, /* same results, from megcore; may be slower, or block the caller */
  megcoreSupportNative = 2,
  megcoreSupportForce32Bit = 0x7fffffff
} megcoreSupport_t;

/* A feature that this version of the library does not know is absent. */
MEGCORE_API megcoreStatus_t megcoreGetFeatureSupport(megcoreDeviceHandle_t device,
                                                     megcoreFeature_t feature,
                                                     megcoreSupport_t* support);
/* Such as "event timing". Features count up from 0; null past the last. */
MEGCORE_API const char* megcoreGetFeatureName(megcoreFeature_t feature);

/* The name of a built-in or plugin backend, valid for ever; null past the last. Starts no vendor
 * runtime, so a process may still fork afterwards. */
MEGCORE_API const char* megcoreGetBackendName(size_t index);

/* Starts the backend's runtime. Where there is none, or it has no device, fails with
 * megcoreErrorNoDevice and says what was tried. */
MEGCORE_API megcoreStatus_t megcoreGetDeviceCount(const char* backend, int* count);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_DEVICE_H_ */
