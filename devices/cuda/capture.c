/* Asking about a capture, and what goes into one beside device work. */
#include "devices/cuda/capture.h"

#include "devices/cuda/queue.h"
#include "hal/host/alloc.h"

/* Our numbers for captures that were spoilt before we saw them lie above all of the driver's. */
static _Atomic uint64_t last_own_number = UINT64_C(1) << 63;

bool mc_cuda_has_graphs(void) {
#define IS_THERE(symbol, parameters) mc_cu.symbol != NULL&&
  return MC_CUDA_GRAPH_FUNCTIONS(IS_THERE) true;
#undef IS_THERE
}

megcoreStatus_t mc_cuda_decline_capture(const char* what) {
  return mc_cuda_services->fail(megcoreErrorUnsupported, "a CUDA graph cannot hold %s", what);
}

bool mc_cuda_stream_is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult code = mc_cu.cuStreamIsCapturing(stream, &status);
  return code == CUDA_SUCCESS ? status != CU_STREAM_CAPTURE_STATUS_NONE
                              : mc_cuda_is_about_capture(code);
}

bool mc_cuda_is_capturing(const mc_cuda_queue* queue) {
  if (!queue->capture.is_possible) return false;
  const mc_cuda_binding binding = mc_cuda_bind_to_submit(queue->context, false);
  const bool captures = binding.code == CUDA_SUCCESS && mc_cuda_stream_is_capturing(queue->stream);
  mc_cuda_unbind(binding);
  return captures;
}

/* The driver has no id for a spoilt capture, so it keeps the number that the queue last had. That
 * is an earlier capture's only if we saw neither the end of that one nor the start of this. */
static uint64_t number_of_spoilt(mc_cuda_capture_state* state) {
  uint64_t known = state->number;
  if (known != 0) return known;
  const uint64_t fresh = ++last_own_number;
  return atomic_compare_exchange_strong(&state->number, &known, fresh) ? fresh : known;
}

static uint64_t capture_of(void* device, void* asked) {
  mc_cuda_queue* queue = asked;
  if (!queue->capture.is_possible) return 0;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  uint64_t id = 0;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue),
             mc_cu.cuStreamGetCaptureInfo_v2(queue->stream, &status, &id, NULL, NULL, NULL));
  if (code == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return MEGCORE_BACKEND_BARRED;
  if (code != CUDA_SUCCESS) return 0;
  const bool is_active = status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (!is_active && status != CU_STREAM_CAPTURE_STATUS_NONE)
    return number_of_spoilt(&queue->capture);
  const uint64_t number = is_active ? id + 1 : 0;
  atomic_store_explicit(&queue->capture.number, number, memory_order_relaxed);
  return number;
}

/* A function of the core's, which the graph owns. */
typedef struct {
  megcoreBackendNode_t at_each_launch;
  void (*when_gone)(void* user);
  void* user;
} guest;

static void run_guest(void* argument) {
  const guest* node = argument;
  ++mc_cuda_running_nodes;
  node->at_each_launch(node->user, megcoreSuccess, (megcoreBackendRun_t){NULL, 0});
  --mc_cuda_running_nodes;
}

/* Frees it first, since the core may take the call to mean that nothing of the graph is left. */
static void release_guest(void* argument) {
  const guest last = *(guest*)argument;
  mc_free(argument);
  if (last.when_gone != NULL) last.when_gone(last.user);
}

static CUresult find_graph(CUstream stream, CUgraph* graph) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult code = mc_cu.cuStreamGetCaptureInfo_v2(stream, &status, NULL, graph, NULL, NULL);
  if (code != CUDA_SUCCESS || status == CU_STREAM_CAPTURE_STATUS_ACTIVE) return code;
  return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

/* Frees `given` in any case, but calls its when_gone only after success. The graph's clones and
 * instances hold it too, until their launches have finished. */
static CUresult give_to_graph(CUstream stream, guest* given) {
  CUgraph graph = NULL;
  CUuserObject object = NULL;
  CUresult code = find_graph(stream, &graph);
  if (code == CUDA_SUCCESS) {
    code = mc_cu.cuUserObjectCreate(&object, given, release_guest, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  }
  if (code != CUDA_SUCCESS) {
    mc_free(given);
    return code;
  }
  code = mc_cu.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (code != CUDA_SUCCESS) {
    given->when_gone = NULL;
    mc_cuda_check_release(mc_cu.cuUserObjectRelease(object, 1), "cuUserObjectRelease");
  }
  return code;
}

static megcoreStatus_t add_guest(void* device, const mc_cuda_queue* queue, guest wanted) {
  guest* given = mc_alloc(sizeof *given);
  if (given == NULL) return mc_cuda_no_host_memory();
  *given = wanted;
  const mc_cuda_binding binding = mc_cuda_bind_queue_relaxed(device, queue);
  if (binding.code != CUDA_SUCCESS) mc_free(given);
  const char* what = "giving a user object to the graph";
  CUresult code = binding.code == CUDA_SUCCESS ? give_to_graph(queue->stream, given) : binding.code;
  if (code == CUDA_SUCCESS && wanted.at_each_launch != NULL) {
    what = "cuLaunchHostFunc";
    code = mc_cu.cuLaunchHostFunc(queue->stream, run_guest, given);
  }
  mc_cuda_unbind(binding);
  return mc_cuda_check_feature(code, what);
}

static megcoreStatus_t capture_callback(void* device, void* queue, megcoreBackendNode_t function,
                                        void* user) {
  return add_guest(device, queue, (guest){.at_each_launch = function, .user = user});
}

static megcoreStatus_t watch_capture(void* device, void* queue, void (*gone)(void* user),
                                     void* user) {
  return add_guest(device, queue, (guest){.when_gone = gone, .user = user});
}

void mc_cuda_add_capture_slots(megcoreBackend_t* table) {
  table->captureOf = capture_of;
  table->captureCallback = capture_callback;
  table->watchCapture = watch_capture;
}
