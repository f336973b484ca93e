/* Graphs of our own: capturing, launching and destroying them. */
#include "devices/cuda/queue.h"

static megcoreStatus_t begin_capture(void* device, void* target) {
  mc_cuda_queue* queue = target;
  mc_cuda_expect_capture(&queue->capture);
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_device(device),
             mc_cu.cuStreamBeginCapture_v2(queue->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  return mc_cuda_check_feature(code, "cuStreamBeginCapture");
}

static megcoreStatus_t instantiate(CUstream stream, CUgraphExec* instance) {
  CUgraph graph = NULL;
  CUresult code = mc_cu.cuStreamEndCapture(stream, &graph);
  if (code != CUDA_SUCCESS) return mc_cuda_fail(code, "cuStreamEndCapture");
  code = mc_cu.cuGraphInstantiateWithFlags(instance, graph, 0);
  mc_cuda_check_release(mc_cu.cuGraphDestroy(graph), "cuGraphDestroy");
  return mc_cuda_check_feature(code, "cuGraphInstantiate");
}

/* Otherwise the first launch would do it. The wait is for launches on other streams, which the
 * driver does not promise to put behind it. */
static megcoreStatus_t upload(CUstream stream, CUgraphExec instance) {
  CUresult code = mc_cu.cuGraphUpload(instance, stream);
  if (code == CUDA_SUCCESS) code = mc_cu.cuStreamSynchronize(stream);
  if (code == CUDA_SUCCESS) return megcoreSuccess;
  mc_cuda_check_release(mc_cu.cuGraphExecDestroy(instance), "cuGraphExecDestroy");
  return mc_cuda_fail(code, "cuGraphUpload");
}

static megcoreStatus_t end_capture(void* device, void* target, void** graph) {
  const mc_cuda_queue* queue = target;
  CUgraphExec instance = NULL;
  /* Whether or not the context could be bound: the capture has to end. */
  const mc_cuda_binding binding = mc_cuda_bind_device(device);
  megcoreStatus_t status = instantiate(queue->stream, &instance);
  if (status == megcoreSuccess) status = upload(queue->stream, instance);
  mc_cuda_unbind(binding);
  if (status == megcoreSuccess) *graph = instance;
  return status;
}

static megcoreStatus_t launch_graph(void* opened, void* target, void* graph,
                                    megcoreBackendRun_t run) {
  (void)run;
  const mc_cuda_queue* queue = target;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(opened, queue), mc_cu.cuGraphLaunch(graph, queue->stream));
  return mc_cuda_check(code, "cuGraphLaunch");
}

static void destroy_graph(void* opened, void* graph) {
  const mc_cuda_device* device = opened;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind(device->context, false), mc_cu.cuGraphExecDestroy(graph));
  mc_cuda_check_release(code, "cuGraphExecDestroy");
}

void mc_cuda_add_graph_slots(megcoreBackend_t* table) {
  table->beginCapture = begin_capture;
  table->endCapture = end_capture;
  table->launchGraph = launch_graph;
  table->destroyGraph = destroy_graph;
}
