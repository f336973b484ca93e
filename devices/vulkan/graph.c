#include "devices/vulkan/graph.h"

#include <stdlib.h>

#include "devices/vulkan/queue.h"

uint64_t mc_vk_capture_of(void* device, void* queue) {
  mc_vk_device* owner = device;
  if (((mc_vk_queue*)queue)->capture == NULL) return 0;
  pthread_mutex_lock(&owner->lock);
  const mc_vk_graph* capture = ((mc_vk_queue*)queue)->capture;
  const uint64_t number = capture != NULL ? capture->number : 0;
  pthread_mutex_unlock(&owner->lock);
  return number;
}

megcoreStatus_t mc_vk_begin_capture(void* device, void* queue) {
  static _Atomic uint64_t captures;
  mc_vk_device* owner = device;
  mc_vk_graph* graph = calloc(1, sizeof *graph);
  if (graph == NULL) return mc_vk_out_of_host_memory();
  graph->number = ++captures;
  pthread_mutex_lock(&owner->lock);
  ((mc_vk_queue*)queue)->capture = graph;
  pthread_mutex_unlock(&owner->lock);
  return megcoreSuccess;
}

megcoreStatus_t mc_vk_end_capture(void* device, void* queue, void** graph) {
  mc_vk_device* owner = device;
  pthread_mutex_lock(&owner->lock);
  mc_vk_graph* self = ((mc_vk_queue*)queue)->capture;
  for (mc_vk_queue* each = owner->queues; each != NULL; each = each->next) {
    if (each->capture == self) each->capture = NULL;
  }
  pthread_mutex_unlock(&owner->lock);

  VkResult result = VK_SUCCESS;
  for (mc_vk_step* step = self->steps.first; step != NULL; step = step->next) {
    if (step->batch != NULL && result == VK_SUCCESS) result = mc_vk_close_batch(step->batch);
  }
  if (result == VK_SUCCESS) {
    *graph = self;
  } else {
    mc_vk_destroy_graph(owner, self);
  }
  return mc_vk_check(result, "vkEndCommandBuffer");
}

static megcoreStatus_t copy_steps(mc_vk_queue* queue, const mc_vk_graph* graph,
                                  megcoreBackendRun_t run, mc_vk_steps* copies) {
  for (const mc_vk_step* step = graph->steps.first; step != NULL; step = step->next) {
    const megcoreStatus_t status = step->node != NULL ? mc_vk_start_worker(queue) : megcoreSuccess;
    if (status != megcoreSuccess) return status;
    mc_vk_step* copy = mc_vk_append(copies, *step);
    if (copy == NULL) return mc_vk_out_of_host_memory();
    copy->run = run;
  }
  return megcoreSuccess;
}

megcoreStatus_t mc_vk_launch_graph(void* device, void* queue, void* graph,
                                   megcoreBackendRun_t run) {
  mc_vk_device* owner = device;
  mc_vk_queue* on = queue;
  mc_vk_steps copies = {0};
  pthread_mutex_lock(&owner->lock);
  const megcoreStatus_t status = copy_steps(on, graph, run, &copies);
  if (status != megcoreSuccess) mc_vk_clear(&copies);
  for (mc_vk_step* step = copies.first; step != NULL; step = step->next)
    mc_vk_link(&on->steps, step);
  mc_vk_advance(on);
  pthread_mutex_unlock(&owner->lock);
  return status;
}

void mc_vk_destroy_graph(void* device, void* graph) {
  mc_vk_graph* self = graph;
  for (mc_vk_step* step = self->steps.first; step != NULL; step = step->next) {
    if (step->batch != NULL) mc_vk_destroy_batch(device, step->batch);
  }
  mc_vk_clear(&self->steps);
  free(self);
}

megcoreStatus_t mc_vk_capture_callback(void* device, void* queue, megcoreBackendNode_t function,
                                       void* user) {
  (void)device;
  return mc_vk_add_host_function(queue, (mc_vk_step){.node = function, .user = user});
}

megcoreStatus_t mc_vk_watch_capture(void* device, void* queue, void (*gone)(void* user),
                                    void* user) {
  (void)device, (void)queue, (void)gone, (void)user;
  return mc_vk_core->fail(megcoreErrorUnsupported, "programs cannot capture a Vulkan queue");
}
