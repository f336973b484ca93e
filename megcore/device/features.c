/* Which features a device has natively, through the core, or not at all. */
#include <megcore_device.h>

#include "megcore/api/call.h"

static megcoreSupport_t else_emulated(bool native) {
  return native ? megcoreSupportNative : megcoreSupportEmulated;
}

static megcoreSupport_t else_absent(bool native) {
  return native ? megcoreSupportNative : megcoreSupportAbsent;
}

static megcoreSupport_t support_of(const mc_device* device, megcoreFeature_t feature) {
  const megcoreBackend_t* slots = &device->slots;
  /* The core's threads are the CPU's own way of running things. */
  const bool cpu = slots->platform == megcorePlatformCPU;
  switch (feature) {
    case megcoreFeatureQueues:
      return else_emulated(cpu || slots->createQueue != NULL);
    case megcoreFeatureEventTiming:
      return else_emulated(cpu || slots->elapsed != NULL);
    case megcoreFeatureHostFunctions:
      return else_emulated(cpu || slots->enqueueCallback != NULL);
    case megcoreFeatureParallelDispatch:
      return else_absent(cpu);
    case megcoreFeaturePinnedMemory:
      return else_emulated(slots->allocateHost != NULL);
    case megcoreFeatureFill:
      return else_emulated(slots->createQueue != NULL ? slots->enqueueFill != NULL
                                                      : slots->fill != NULL);
    case megcoreFeatureNativeQueues:
      return else_absent(slots->importQueue != NULL);
    case megcoreFeatureStridedCopies:
      return else_emulated(cpu || slots->copyStrided != NULL);
    case megcoreFeatureBatchCopies:
      return else_emulated(cpu || slots->copyBatch != NULL);
    case megcoreFeaturePeerCopies:
      return else_emulated(slots->enablePeer != NULL);
    case megcoreFeaturePoolPages:
      return else_emulated(mc_device_has_pages(device));
    case megcoreFeaturePoolSleep:
      return mc_device_has(device, megcoreLimitOpaque) ? megcoreSupportEmulated
                                                       : else_absent(mc_device_has_pages(device));
    case megcoreFeatureValueWrites:
      return else_emulated(cpu || slots->writeValue != NULL);
    case megcoreFeatureValueWaits:
      return slots->createQueue != NULL ? else_absent(slots->enqueueValueWait != NULL)
                                        : else_emulated(cpu);
    case megcoreFeatureReductions:
      return else_emulated(cpu || slots->enqueueReduce != NULL);
    case megcoreFeatureCacheHints:
      return else_absent(slots->controlCache != NULL);
    case megcoreFeatureAllocationOptions:
      return else_absent(slots->allocateWith != NULL);
    case megcoreFeatureManagedMemory:
      return else_absent((device->limits.memoryFlags & megcoreMemoryManaged) != 0);
    case megcoreFeatureHostRegistration:
      return else_absent(slots->registerHost != NULL);
    case megcoreFeatureVirtualMemory:
      return else_absent(slots->map != NULL);
    case megcoreFeatureSharing:
      return else_absent(slots->exportPhysical != NULL);
    default:
      return megcoreSupportAbsent;
  }
}

megcoreStatus_t megcoreGetFeatureSupport(megcoreDeviceHandle_t device, megcoreFeature_t feature,
                                         megcoreSupport_t* support) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS) && mc_require(&call, support, "support")) {
    *support = support_of(call.device, feature);
  }
  return mc_end(&call);
}

const char* megcoreGetFeatureName(megcoreFeature_t feature) {
  static const char* const names[] = {
      [megcoreFeatureQueues] = "queues",
      [megcoreFeatureEventTiming] = "event timing",
      [megcoreFeatureHostFunctions] = "host functions",
      [megcoreFeatureParallelDispatch] = "parallel dispatch",
      [megcoreFeaturePinnedMemory] = "pinned memory",
      [megcoreFeatureFill] = "fill",
      [megcoreFeatureNativeQueues] = "native queues",
      [megcoreFeaturePeerCopies] = "peer copies",
      [megcoreFeatureStridedCopies] = "strided copies",
      [megcoreFeatureBatchCopies] = "batch copies",
      [megcoreFeaturePoolPages] = "pool pages",
      [megcoreFeaturePoolSleep] = "pool sleep",
      [megcoreFeatureValueWrites] = "value writes",
      [megcoreFeatureValueWaits] = "value waits",
      [megcoreFeatureReductions] = "reductions",
      [megcoreFeatureCacheHints] = "cache hints",
      [megcoreFeatureAllocationOptions] = "allocation options",
      [megcoreFeatureManagedMemory] = "managed memory",
      [megcoreFeatureHostRegistration] = "host registration",
      [megcoreFeatureVirtualMemory] = "virtual memory",
      [megcoreFeatureSharing] = "sharing",
  };
  return (size_t)feature < sizeof names / sizeof *names ? names[feature] : NULL;
}
