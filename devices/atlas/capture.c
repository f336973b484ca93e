/* Keeping out of a graph that the program captures on one of our streams. An event that is recorded
 * meanwhile cannot be asked about, and a callback would run again at each replay. */
#include "devices/atlas/slots.h"
#include "hal/host/thread.h"

/* A wait cannot tell whether its own thread is the one that has to end the capture. */
#define PATIENCE_SECONDS 5

bool mc_atlas_is_capturing(const mc_atlas_device* device, aclrtStream stream) {
  int status = ACL_MODEL_RI_CAPTURE_STATUS_NONE;
  void* graph = NULL;
  /* A default stream never is. */
  return device->has_graphs && stream != NULL &&
         MC_ACL_TRY(aclmdlRICaptureGetInfo, stream, &status, &graph) &&
         status != ACL_MODEL_RI_CAPTURE_STATUS_NONE;
}

megcoreStatus_t mc_atlas_refuse_capture(const mc_atlas_queue* queue) {
  if (!mc_atlas_is_capturing(queue->device, queue->stream)) return megcoreSuccess;
  return mc_atlas_services->fail(
      megcoreErrorUnsupported,
      "the stream is capturing a graph; end the capture before megcore has to wait for the stream");
}

megcoreStatus_t mc_atlas_outwait_capture(const mc_atlas_queue* queue) {
  const int64_t deadline = mc_now() + PATIENCE_SECONDS * INT64_C(1000000000);
  for (int64_t nap = 0; mc_atlas_is_capturing(queue->device, queue->stream);
       mc_nap(&nap, deadline)) {
    if (mc_now() >= deadline) return mc_atlas_refuse_capture(queue);
  }
  return megcoreSuccess;
}

void mc_atlas_probe_captures(mc_atlas_device* device) {
  int mode = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
  device->has_graphs =
      mc_acl.aclmdlRICaptureGetInfo != NULL && MC_ACL_TRY(aclmdlRICaptureThreadExchangeMode, &mode);
  if (device->has_graphs) MC_ACL_WARN(aclmdlRICaptureThreadExchangeMode, &mode);
}
