/* Graphs of our own: capturing, launching and destroying them. All belong to the device's default
 * context. */
#include "devices/atlas/slots.h"

static megcoreStatus_t begin_capture(void* device, void* opened) {
  mc_atlas_queue* queue = opened;
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  queue->has_captured = true;
  scope.status = MC_ACL(aclmdlRICaptureBegin, queue->stream, ACL_MODEL_RI_CAPTURE_MODE_RELAXED);
  return mc_atlas_unbind(&scope);
}

static megcoreStatus_t end_capture(void* device, void* opened, void** graph) {
  const mc_atlas_queue* queue = opened;
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  scope.status = MC_ACL(aclmdlRICaptureEnd, queue->stream, graph);
  return mc_atlas_unbind(&scope);
}

static megcoreStatus_t execute(const mc_atlas_queue* queue, aclmdlRI graph) {
  mc_atlas_scope scope = mc_atlas_bind(queue->device, queue);
  if (scope.status != megcoreSuccess) return scope.status;
  scope.status = MC_ACL(aclmdlRIExecuteAsync, graph, queue->stream);
  return mc_atlas_unbind(&scope);
}

/* Needs the launch_lock. */
static megcoreStatus_t execute_aside(mc_atlas_device* device, mc_atlas_queue* queue,
                                     aclmdlRI graph) {
  void* side = queue->side;
  megcoreStatus_t status = side == NULL ? mc_atlas_create_queue(device, &side) : megcoreSuccess;
  if (status != megcoreSuccess) return status;
  queue->side = side;
  status = mc_atlas_order(device, queue, side);
  if (status == megcoreSuccess) status = execute(side, graph);
  return status == megcoreSuccess ? mc_atlas_order(device, side, queue) : status;
}

/* A graph runs only on a stream of its own context, and ACL does not order a launch on the null
 * stream with that stream's work. Such a queue gets a second stream, between two events. */
static megcoreStatus_t launch_graph(void* opened, void* target, void* graph,
                                    megcoreBackendRun_t run) {
  (void)run;
  mc_atlas_device* device = opened;
  mc_atlas_queue* queue = target;
  if (queue->context == device->context && queue->stream != NULL) return execute(queue, graph);
  pthread_mutex_lock(&queue->launch_lock);
  const megcoreStatus_t status = execute_aside(device, queue, graph);
  pthread_mutex_unlock(&queue->launch_lock);
  return status;
}

/* The nodes go first, since another thread's graph may get the handle at once. */
static void destroy_graph(void* device, void* graph) {
  mc_atlas_drop_nodes_of(graph);
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclmdlRIDestroy, graph);
  mc_atlas_unbind(&scope);
}

void mc_atlas_add_graph_slots(megcoreBackend_t* table) {
  table->beginCapture = begin_capture;
  table->endCapture = end_capture;
  table->launchGraph = launch_graph;
  table->destroyGraph = destroy_graph;
}
