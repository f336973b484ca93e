#include "devices/vulkan/schedule.h"

#include <stdlib.h>
#include <time.h>

enum { GATHERING_NS = 200000 };

void mc_vk_link(mc_vk_steps* steps, mc_vk_step* step) {
  *(steps->first == NULL ? &steps->first : &steps->last->next) = step;
  steps->last = step;
}

mc_vk_step* mc_vk_append(mc_vk_steps* steps, mc_vk_step like) {
  mc_vk_step* step = malloc(sizeof *step);
  if (step == NULL) return NULL;
  *step = like;
  step->next = NULL;
  step->holders = 1;
  mc_vk_link(steps, step);
  return step;
}

void mc_vk_release(mc_vk_step* step) {
  if (step != NULL && --step->holders == 0) free(step);
}

static void drop_first(mc_vk_steps* steps) {
  mc_vk_step* step = steps->first;
  steps->first = step->next;
  if (steps->first == NULL) steps->last = NULL;
  mc_vk_release(step->awaited);
  mc_vk_release(step);
}

void mc_vk_clear(mc_vk_steps* steps) {
  while (steps->first != NULL) drop_first(steps);
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void come_after(mc_vk_queue* queue, uint64_t serial, VkResult result) {
  if (queue->result == VK_SUCCESS) queue->result = result;
  queue->serial = mc_vk_max(queue->serial, serial);
}

static void leave(mc_vk_queue* queue) {
  mc_vk_step* step = queue->steps.first;
  queue->due = step->batch != NULL ? now() + GATHERING_NS : 0;
  step->has_left = true;
  step->serial = queue->serial;
  step->result = queue->result;
  drop_first(&queue->steps);
}

static bool is_host_function(const mc_vk_step* step) {
  return step->callback != NULL || step->node != NULL;
}

/* A submission costs far more than a command. So commands that closely follow a submission gather,
 * until a step of another kind comes or their time is up. */
static bool keeps_gathering(mc_vk_queue* queue, const mc_vk_step* step) {
  return step->next == NULL && step->batch->is_open && queue->due != 0 && now() < queue->due &&
         mc_vk_start_worker(queue) == megcoreSuccess;
}

/* After a failure, later commands would work on data that never came. */
static void submit(mc_vk_queue* queue, mc_vk_batch* batch) {
  mc_vk_device* device = queue->device;
  if (queue->result == VK_SUCCESS) {
    const VkResult result = mc_vk_submit(device, batch);
    come_after(queue, device->submitted, result);
  } else if (!batch->is_reused) {
    mc_vk_destroy_batch(device, batch);
  }
}

static bool take_step(mc_vk_queue* queue) {
  mc_vk_step* step = queue->steps.first;
  if (step == NULL || (step->awaited != NULL && !step->awaited->has_left)) return false;
  if (is_host_function(step) || (step->batch != NULL && keeps_gathering(queue, step))) {
    if (!queue->is_served) mc_worker_give(queue->worker, &queue->job);
    queue->is_served = true;
    return false;
  }
  if (step->awaited != NULL) come_after(queue, step->awaited->serial, step->awaited->result);
  if (step->batch != NULL) submit(queue, step->batch);
  leave(queue);
  return true;
}

void mc_vk_advance(mc_vk_queue* queue) {
  while (take_step(queue)) continue;
}

static void advance_all(mc_vk_device* device) {
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (mc_vk_queue* queue = device->queues; queue != NULL; queue = queue->next) {
      while (take_step(queue)) has_moved = true;
    }
  }
  pthread_cond_broadcast(&device->released);
}

static void run_host_function(mc_vk_queue* queue, const mc_vk_step* step) {
  mc_vk_device* device = queue->device;
  come_after(queue, 0, mc_vk_wait(device, queue->serial));
  const VkResult result = queue->result;
  pthread_mutex_unlock(&device->lock);
  const megcoreStatus_t status = mc_vk_check(result, "queued work");
  if (step->callback != NULL) {
    step->callback(step->user, status);
  } else {
    step->node(step->user, status, step->run);
  }
  pthread_mutex_lock(&device->lock);
  leave(queue);
  advance_all(device);
}

static void serve(mc_worker_job* job) {
  mc_vk_queue* queue = (mc_vk_queue*)((char*)job - offsetof(mc_vk_queue, job));
  mc_vk_device* device = queue->device;
  pthread_mutex_lock(&device->lock);
  for (const mc_vk_step* step; (step = queue->steps.first) != NULL && step->awaited == NULL;) {
    if (is_host_function(step)) {
      run_host_function(queue, step);
    } else {
      const struct timespec due = {queue->due / 1000000000, queue->due % 1000000000};
      pthread_mutex_unlock(&device->lock);
      clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
      pthread_mutex_lock(&device->lock);
      mc_vk_advance(queue);
    }
  }
  queue->is_served = false;
  pthread_mutex_unlock(&device->lock);
}

megcoreStatus_t mc_vk_start_worker(mc_vk_queue* queue) {
  if (queue->worker == NULL) queue->job.run = serve;
  return mc_worker_start(&queue->worker, mc_vk_core, "megcore-vulkan");
}

megcoreStatus_t mc_vk_await(mc_vk_device* device, const mc_vk_step* step) {
  while (!step->has_left) pthread_cond_wait(&device->released, &device->lock);
  const VkResult waited = mc_vk_wait(device, step->serial);
  return mc_vk_check(waited != VK_SUCCESS ? waited : step->result, "queued work");
}
