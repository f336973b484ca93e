#include "devices/vulkan/event.h"

#include <stdlib.h>

#include "devices/vulkan/queue.h"

typedef struct {
  mc_vk_step* mark;  /* null if it was recorded in a capture */
  uint64_t capture;  /* that one's number */
  VkQueryPool clock; /* null unless it is timed */
} mc_vk_event;

megcoreStatus_t mc_vk_create_event(void* device, int timed, void** event) {
  mc_vk_device* owner = device;
  mc_vk_event* self = calloc(1, sizeof *self);
  if (self == NULL) return mc_vk_out_of_host_memory();
  const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                      .queryCount = 1};
  const VkResult result = timed && owner->timestamp_bits > 0
                              ? vkCreateQueryPool(owner->handle, &info, NULL, &self->clock)
                              : VK_SUCCESS;
  if (result == VK_SUCCESS) {
    *event = self;
  } else {
    free(self);
  }
  return mc_vk_check(result, "vkCreateQueryPool");
}

void mc_vk_destroy_event(void* device, void* event) {
  mc_vk_device* owner = device;
  mc_vk_event* self = event;
  pthread_mutex_lock(&owner->lock);
  mc_vk_release(self->mark);
  pthread_mutex_unlock(&owner->lock);
  vkDestroyQueryPool(owner->handle, self->clock, NULL);
  free(self);
}

static void record_time(mc_vk_device* device, VkCommandBuffer commands, const void* event) {
  (void)device;
  VkQueryPool clock = ((const mc_vk_event*)event)->clock;
  vkCmdResetQueryPool(commands, clock, 0, 1);
  vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, clock, 0);
}

/* The mark is allocated first, since the core may destroy an event that failed to record. */
static megcoreStatus_t add_mark(mc_vk_queue* queue, mc_vk_event* event) {
  mc_vk_step* mark = calloc(1, sizeof *mark);
  if (mark == NULL) return mc_vk_out_of_host_memory();
  const megcoreStatus_t status = event->clock != VK_NULL_HANDLE
                                     ? mc_vk_add_command(queue, record_time, event)
                                     : megcoreSuccess;
  if (status != megcoreSuccess) {
    free(mark);
    return status;
  }
  mark->holders = 2;
  event->mark = mark;
  mc_vk_link(&queue->steps, mark);
  mc_vk_advance(queue);
  return megcoreSuccess;
}

megcoreStatus_t mc_vk_record_event(void* device, void* queue, void* event) {
  mc_vk_device* owner = device;
  mc_vk_queue* on = queue;
  mc_vk_event* self = event;
  pthread_mutex_lock(&owner->lock);
  mc_vk_release(self->mark);
  self->mark = NULL;
  self->capture = on->capture != NULL ? on->capture->number : 0;
  const megcoreStatus_t status = on->capture != NULL ? megcoreSuccess : add_mark(on, self);
  pthread_mutex_unlock(&owner->lock);
  return status;
}

/* All queues of a capture append to one list, which keeps every order that events could ask for. */
static megcoreStatus_t join_capture(mc_vk_queue* queue, uint64_t number) {
  for (mc_vk_queue* other = queue->device->queues; other != NULL; other = other->next) {
    if (other->capture == NULL || other->capture->number != number) continue;
    if (queue->capture != NULL && queue->capture != other->capture) break;
    queue->capture = other->capture;
    return megcoreSuccess;
  }
  return mc_vk_refuse_in_capture("a wait for an event of another capture");
}

static megcoreStatus_t add_wait(mc_vk_queue* queue, mc_vk_step* mark) {
  if (queue->capture != NULL) return mc_vk_refuse_in_capture("a wait for an event from outside");
  if (mc_vk_append(&queue->steps, (mc_vk_step){.awaited = mark}) == NULL)
    return mc_vk_out_of_host_memory();
  ++mark->holders;
  mc_vk_advance(queue);
  return megcoreSuccess;
}

megcoreStatus_t mc_vk_enqueue_wait(void* device, void* queue, void* event) {
  mc_vk_device* owner = device;
  const mc_vk_event* self = event;
  pthread_mutex_lock(&owner->lock);
  const megcoreStatus_t status =
      self->mark != NULL ? add_wait(queue, self->mark) : join_capture(queue, self->capture);
  pthread_mutex_unlock(&owner->lock);
  return status;
}

static megcoreStatus_t ask(mc_vk_device* device, const mc_vk_event* event, bool may_wait) {
  megcoreStatus_t status = megcoreNotReady;
  pthread_mutex_lock(&device->lock);
  mc_vk_step* mark = event->mark;
  if (mark == NULL) {
    status = mc_vk_refuse_in_capture("asking about one of its events");
  } else if (may_wait || (mark->has_left && mc_vk_poll(device, mark->serial) != VK_NOT_READY)) {
    ++mark->holders; /* the event may be recorded again as soon as it is complete */
    status = mc_vk_await(device, mark);
    mc_vk_release(mark);
  }
  pthread_mutex_unlock(&device->lock);
  return status;
}

megcoreStatus_t mc_vk_query_event(void* device, void* event) {
  return ask(device, event, false);
}

megcoreStatus_t mc_vk_synchronize_event(void* device, void* event) {
  return ask(device, event, true);
}

static VkResult read_clock(mc_vk_device* device, const mc_vk_event* event, uint64_t* ticks) {
  return mc_vk_watch(device,
                     vkGetQueryPoolResults(device->handle, event->clock, 0, 1, sizeof *ticks, ticks,
                                           sizeof *ticks, VK_QUERY_RESULT_64_BIT));
}

megcoreStatus_t mc_vk_elapsed(void* device, void* start, void* end, int64_t* nanoseconds) {
  mc_vk_device* owner = device;
  uint64_t from = 0, to = 0;
  VkResult result = read_clock(owner, start, &from);
  if (result == VK_SUCCESS) result = read_clock(owner, end, &to);
  /* The counter may have as few as 36 bits, and wraps around. */
  const uint64_t ticks = (to - from) & UINT64_MAX >> (64 - owner->timestamp_bits);
  *nanoseconds = (int64_t)((double)ticks * owner->properties.limits.timestampPeriod);
  return mc_vk_check(result, "vkGetQueryPoolResults");
}
