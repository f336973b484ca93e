#include "devices/vulkan/queue.h"

#include <stdlib.h>

megcoreStatus_t mc_vk_create_queue(void* device, void** queue) {
  mc_vk_device* owner = device;
  mc_vk_queue* self = malloc(sizeof *self);
  if (self == NULL) return mc_vk_out_of_host_memory();
  *self = (mc_vk_queue){.device = owner, .holders = 1};
  pthread_mutex_lock(&owner->lock);
  self->next = owner->queues;
  owner->queues = self;
  pthread_mutex_unlock(&owner->lock);
  *queue = self;
  return megcoreSuccess;
}

/* The link that points to `queue`, or else the one that ends the list. */
static mc_vk_queue** link_to(mc_vk_device* device, const void* queue) {
  mc_vk_queue** link = &device->queues;
  while (*link != NULL && *link != queue) link = &(*link)->next;
  return link;
}

void mc_vk_destroy_queue(void* device, void* queue) {
  mc_vk_device* owner = device;
  mc_vk_queue* self = queue;
  pthread_mutex_lock(&owner->lock);
  const bool is_last = --self->holders == 0;
  if (is_last) *link_to(owner, self) = self->next;
  pthread_mutex_unlock(&owner->lock);
  if (!is_last) return;
  mc_worker_stop(self->worker);
  free(self);
}

megcoreStatus_t mc_vk_refuse_in_capture(const char* what) {
  return mc_vk_core->fail(megcoreErrorCapture, "a capture rules out %s", what);
}

/* The mark lives on the stack, so that a wait cannot fail for lack of memory. */
static megcoreStatus_t drain(mc_vk_queue* queue) {
  mc_vk_step mark = {.holders = 2};
  mc_vk_link(&queue->steps, &mark);
  mc_vk_advance(queue);
  return mc_vk_await(queue->device, &mark);
}

megcoreStatus_t mc_vk_synchronize_queue(void* device, void* queue) {
  mc_vk_device* owner = device;
  mc_vk_queue* self = queue;
  pthread_mutex_lock(&owner->lock);
  const megcoreStatus_t status =
      self->capture != NULL ? mc_vk_refuse_in_capture("synchronizing") : drain(self);
  pthread_mutex_unlock(&owner->lock);
  return status;
}

static mc_vk_steps* steps_of(mc_vk_queue* queue) {
  return queue->capture != NULL ? &queue->capture->steps : &queue->steps;
}

static megcoreStatus_t add_batch(mc_vk_queue* queue, mc_vk_batch* batch) {
  if (mc_vk_append(steps_of(queue), (mc_vk_step){.batch = batch}) != NULL) return megcoreSuccess;
  mc_vk_destroy_batch(queue->device, batch);
  return mc_vk_out_of_host_memory();
}

megcoreStatus_t mc_vk_add_command(mc_vk_queue* queue, mc_vk_recorder record, const void* what) {
  const mc_vk_step* last = steps_of(queue)->last;
  mc_vk_batch* batch = last != NULL ? last->batch : NULL;
  if (batch != NULL && batch->is_open) {
    mc_vk_barrier(batch->commands);
  } else {
    megcoreStatus_t status = mc_vk_open_batch(queue->device, queue->capture != NULL, &batch);
    if (status == megcoreSuccess) status = add_batch(queue, batch);
    if (status != megcoreSuccess) return status;
  }
  record(queue->device, batch->commands, what);
  mc_vk_advance(queue);
  return megcoreSuccess;
}

megcoreStatus_t mc_vk_run(mc_vk_device* device, mc_vk_queue* queue, mc_vk_recorder record,
                          const void* what) {
  mc_vk_queue own = {.device = device};
  pthread_mutex_lock(&device->lock);
  megcoreStatus_t status = mc_vk_add_command(queue != NULL ? queue : &own, record, what);
  if (status == megcoreSuccess && queue == NULL) status = drain(&own);
  pthread_mutex_unlock(&device->lock);
  return status;
}

megcoreStatus_t mc_vk_add_host_function(mc_vk_queue* queue, mc_vk_step step) {
  megcoreStatus_t status = megcoreSuccess;
  pthread_mutex_lock(&queue->device->lock);
  if (queue->capture == NULL) {
    status = mc_vk_start_worker(queue);
  } else if (step.callback != NULL) {
    status = mc_vk_core->fail(megcoreErrorUnsupported, "a graph cannot run a function only once");
  }
  if (status == megcoreSuccess && mc_vk_append(steps_of(queue), step) == NULL)
    status = mc_vk_out_of_host_memory();
  mc_vk_advance(queue);
  pthread_mutex_unlock(&queue->device->lock);
  return status;
}

megcoreStatus_t mc_vk_enqueue_callback(void* device, void* queue, megcoreBackendCallback_t callback,
                                       void* user) {
  (void)device;
  return mc_vk_add_host_function(queue, (mc_vk_step){.callback = callback, .user = user});
}

/* ---- Vulkan has no streams, so a native stream is one of these queues ---- */

megcoreStatus_t mc_vk_import_queue(void* device, const megcoreNativeQueue_t* native, void** queue) {
  mc_vk_device* owner = device;
  pthread_mutex_lock(&owner->lock);
  mc_vk_queue* found = *link_to(owner, native->stream);
  if (found != NULL) ++found->holders;
  pthread_mutex_unlock(&owner->lock);
  *queue = found;
  if (found != NULL) return megcoreSuccess;
  return mc_vk_core->fail(megcoreErrorInvalidArgument,
                          "the stream is not that of a handle of this device; to lend a VkQueue, "
                          "use megcoreOpenVulkanDevice");
}

void mc_vk_export_queue(void* device, void* queue, megcoreNativeQueue_t* native) {
  *native = (megcoreNativeQueue_t){((mc_vk_device*)device)->handle, queue};
}

/* The program's function records into a batch that no list has yet, and so needs no lock. */
typedef struct {
  mc_vk_queue* queue;
  mc_vk_batch* batch;
} visit;

static _Thread_local visit* current_visit;

megcoreStatus_t mc_vk_get_commands(VkCommandBuffer* commands, void** device) {
  visit* self = current_visit;
  if (self == NULL) {
    return mc_vk_core->fail(megcoreErrorNotPermitted,
                            "only the function of a megcoreLaunchKernel on a Vulkan queue has a "
                            "command buffer");
  }
  mc_vk_device* owner = self->queue->device;
  if (self->batch == NULL) {
    pthread_mutex_lock(&owner->lock);
    const megcoreStatus_t status =
        mc_vk_open_batch(owner, self->queue->capture != NULL, &self->batch);
    pthread_mutex_unlock(&owner->lock);
    if (status != megcoreSuccess) return status;
  }
  *commands = self->batch->commands;
  *device = owner;
  return megcoreSuccess;
}

megcoreStatus_t mc_vk_enter(void* device, void* queue, megcoreStatus_t (*function)(void* user),
                            void* user) {
  mc_vk_device* owner = device;
  visit self = {queue, NULL};
  visit* outer = current_visit;
  current_visit = &self;
  megcoreStatus_t status = function(user);
  current_visit = outer;
  if (self.batch == NULL) return status;
  pthread_mutex_lock(&owner->lock);
  if (status == megcoreSuccess) {
    status = add_batch(queue, self.batch);
    mc_vk_advance(queue);
  } else {
    mc_vk_destroy_batch(owner, self.batch);
  }
  pthread_mutex_unlock(&owner->lock);
  return status;
}
