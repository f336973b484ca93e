/* Streams that capture a graph, whoever began that. ACL's rules are mild: its modes restrict only
 * blocking copies and fills (see mc_atlas_allow_blocking), and a call that it refuses leaves the
 * capture valid. A graph is known by its handle, from the start of its capture. */
#include "devices/atlas/slots.h"

/* ACL reads the graph before the status and takes no lock, so a capture that is just beginning or
 * ending can show without one. */
aclmdlRI mc_atlas_captured_graph(mc_atlas_queue* queue) {
  /* A default stream cannot capture, and ACL refuses the question. */
  if (!queue->device->has_graphs || queue->stream == NULL) return NULL;
  int status = ACL_MODEL_RI_CAPTURE_STATUS_NONE;
  aclmdlRI graph = NULL;
  for (int tries = 0; tries < 2 && graph == NULL; ++tries) {
    if (!MC_ACL_TRY(aclmdlRICaptureGetInfo, queue->stream, &status, &graph) ||
        status == ACL_MODEL_RI_CAPTURE_STATUS_NONE) {
      return NULL;
    }
  }
  if (graph != NULL) queue->has_captured = true;
  return graph;
}

megcoreStatus_t mc_atlas_decline_in_capture(mc_atlas_queue* queue, const char* what) {
  if (mc_atlas_captured_graph(queue) == NULL) return megcoreSuccess;
  return mc_atlas_services->fail(megcoreErrorUnsupported, "ACL's graphs cannot hold %s", what);
}

static uint64_t capture_of(void* device, void* queue) {
  const mc_atlas_scope scope = mc_atlas_bind(device, queue);
  aclmdlRI graph = scope.status == megcoreSuccess ? mc_atlas_captured_graph(queue) : NULL;
  mc_atlas_unbind(&scope);
  return (uintptr_t)graph;
}

/* ACL takes each function once for a graph. */
bool mc_atlas_call_at_destruction(aclmdlRI graph, void (*function)(void* user), void* user) {
  return graph != NULL && MC_ACL_TRY(aclmdlRIDestroyRegisterCallback, graph, function, user);
}

static megcoreStatus_t watch_capture(void* device, void* queue, void (*gone)(void* user),
                                     void* user) {
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status == megcoreSuccess &&
      !mc_atlas_call_at_destruction(mc_atlas_captured_graph(queue), gone, user)) {
    scope.status = mc_atlas_services->fail(
        megcoreErrorUnsupported, "ACL will not tell when this graph goes; that needs CANN 9.0");
  }
  return mc_atlas_unbind(&scope);
}

/* A chip without graphs refuses the exchange. */
void mc_atlas_probe_captures(mc_atlas_device* device) {
  int mode = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
  device->has_graphs = mc_acl.aclmdlRICaptureGetInfo != NULL &&
                       mc_acl.aclmdlRICaptureBegin != NULL && mc_acl.aclmdlRICaptureEnd != NULL &&
                       mc_acl.aclmdlRIExecuteAsync != NULL && mc_acl.aclmdlRIDestroy != NULL &&
                       MC_ACL_TRY(aclmdlRICaptureThreadExchangeMode, &mode);
  if (device->has_graphs) MC_ACL_WARN(aclmdlRICaptureThreadExchangeMode, &mode);
}

void mc_atlas_add_capture_slots(megcoreBackend_t* table) {
  table->captureOf = capture_of;
  table->watchCapture = watch_capture;
}
