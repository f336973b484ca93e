/* Host functions in graphs. ACL stores one pointer for each and never frees it, so the nodes that
 * those point to are listed here until their graph goes. */
#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"

typedef struct node {
  struct node* next;
  aclmdlRI graph;
  const mc_atlas_device* device;
  bool is_watched; /* ACL will say when the graph goes */
  megcoreBackendNode_t function;
  void* user;
} node;

static pthread_mutex_t nodes_lock = PTHREAD_MUTEX_INITIALIZER;
static node* nodes; /* the latest first */

static void drop_nodes(aclmdlRI graph, const mc_atlas_device* unwatched_of) {
  pthread_mutex_lock(&nodes_lock);
  for (node** link = &nodes; *link != NULL;) {
    node* each = *link;
    if (each->graph == graph || (each->device == unwatched_of && !each->is_watched)) {
      *link = each->next;
      mc_free(each);
    } else {
      link = &each->next;
    }
  }
  pthread_mutex_unlock(&nodes_lock);
}

void mc_atlas_drop_nodes_of(aclmdlRI graph) {
  drop_nodes(graph, NULL);
}

void mc_atlas_drop_unwatched_nodes(const mc_atlas_device* device) {
  drop_nodes(NULL, device);
}

static bool is_watched(aclmdlRI graph) {
  pthread_mutex_lock(&nodes_lock);
  const node* each = nodes;
  while (each != NULL && each->graph != graph) each = each->next;
  const bool found = each != NULL && each->is_watched;
  pthread_mutex_unlock(&nodes_lock);
  return found;
}

static void keep(node* added) {
  added->is_watched =
      is_watched(added->graph) ||
      mc_atlas_call_at_destruction(added->graph, mc_atlas_drop_nodes_of, added->graph);
  pthread_mutex_lock(&nodes_lock);
  added->next = nodes;
  nodes = added;
  pthread_mutex_unlock(&nodes_lock);
}

/* ACL tells a host function neither of earlier failures nor which launch it is in. */
static void run_node(void* argument) {
  const node* self = argument;
  self->function(self->user, megcoreSuccess, (megcoreBackendRun_t){0});
}

/* A graph outlives its queues and their threads, so only ACL's own thread can serve it. */
static megcoreStatus_t decline(void) {
  return mc_atlas_services->fail(
      megcoreErrorUnsupported,
      "a host function in a graph needs aclrtLaunchHostFunc, which rules "
      "out report_threads and a stream with a subscribed thread");
}

static megcoreStatus_t add_node(mc_atlas_device* device, mc_atlas_queue* queue,
                                megcoreBackendNode_t function, void* user) {
  aclmdlRI graph = mc_atlas_captured_graph(queue);
  if (graph == NULL)
    return mc_atlas_services->fail(megcoreErrorCapture, "the stream's capture has ended");
  node* added = mc_alloc(sizeof *added);
  if (added == NULL) {
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation,
                                   "no host memory for a host function");
  }
  *added = (node){.graph = graph, .device = device, .function = function, .user = user};
  const aclError code = mc_atlas_launch_host_function(device, queue, run_node, added);
  if (code == ACL_SUCCESS) {
    keep(added);
    return megcoreSuccess;
  }
  mc_free(added);
  if (code != ACL_ERROR_RT_STREAM_SUBSCRIBE) return mc_acl_check("aclrtLaunchHostFunc", code);
  mc_acl_worked(code);
  return decline();
}

static megcoreStatus_t capture_callback(void* opened, void* queue, megcoreBackendNode_t function,
                                        void* user) {
  mc_atlas_device* device = opened;
  if (mc_acl.aclrtLaunchHostFunc == NULL || device->report_threads) return decline();
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status == megcoreSuccess) scope.status = add_node(device, queue, function, user);
  return mc_atlas_unbind(&scope);
}

void mc_atlas_add_node_slots(megcoreBackend_t* table) {
  table->captureCallback = capture_callback;
}
