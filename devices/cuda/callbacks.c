#include "devices/cuda/callbacks.h"

#include "devices/cuda/queue.h"
#include "hal/host/alloc.h"
#include "hal/host/spawn.h"
#include "hal/host/thread.h"

/* How late a fault may be noticed. A callback that runs sooner costs the watcher no driver call. */
enum { WATCH_INTERVAL_NS = 50000000 };

struct mc_cuda_callback {
  mc_cuda_callback* older;
  mc_cuda_callback* newer;
  mc_cuda_callbacks* owner;
  mc_cuda_queue* queue;
  megcoreBackendCallback_t function;
  void* user;
  atomic_bool taken; /* whoever sets it runs the function */
  CUresult fault;    /* set if that is the watcher */
};

/* Those that the watcher ran, linked by `older`. Nothing tells whether the driver was about to call
 * one when the fault came, so they are never freed. A failed context takes no more. */
static _Atomic(mc_cuda_callback*) rescued;

atomic_size_t mc_cuda_running_nodes;

static bool take(mc_cuda_callback* callback) {
  return !atomic_exchange(&callback->taken, true);
}

/* Needs the lock. */
static void stop_using(mc_cuda_callbacks* all, mc_cuda_queue* queue) {
  if (--queue->uses == 0) pthread_cond_broadcast(&all->queue_unused);
}

static void retire(mc_cuda_callback* callback) {
  mc_cuda_callbacks* all = callback->owner;
  pthread_mutex_lock(&all->lock);
  *(callback->older != NULL ? &callback->older->newer : &all->oldest) = callback->newer;
  *(callback->newer != NULL ? &callback->newer->older : &all->newest) = callback->older;
  --all->unfinished;
  stop_using(all, callback->queue);
  pthread_mutex_unlock(&all->lock);
}

static void run_for_driver(void* argument) {
  mc_cuda_callback* callback = argument;
  if (!take(callback)) return;
  callback->function(callback->user, megcoreSuccess);
  retire(callback);
  mc_free(callback);
}

static void run_after_fault(mc_cuda_callback* callback) {
  callback->function(callback->user, mc_cuda_fail(callback->fault, "earlier work"));
  retire(callback);
  callback->older = rescued;
  while (!atomic_compare_exchange_weak(&rescued, &callback->older, callback)) {
  }
}

/* Newest first, so that the driver cannot start one behind another that is now ours. Needs the
 * lock. */
static void take_over(mc_cuda_callbacks* all, CUcontext context, CUresult fault) {
  for (mc_cuda_callback* each = all->newest; each != NULL; each = each->older) {
    if (each->queue->context == context && take(each)) each->fault = fault;
  }
}

/* Null if there is none, or the driver is still running it. Needs the lock. */
static mc_cuda_callback* next_to_rescue(const mc_cuda_callbacks* all, CUcontext context) {
  mc_cuda_callback* each = all->oldest;
  while (each != NULL && each->queue->context != context) each = each->newer;
  return each != NULL && each->fault != CUDA_SUCCESS ? each : NULL;
}

/* In the order of submission, which keeps that of each stream and of the events between them. */
static void rescue(mc_cuda_callbacks* all, CUcontext context, CUresult fault) {
  pthread_mutex_lock(&all->lock);
  take_over(all, context, fault);
  for (mc_cuda_callback* next; (next = next_to_rescue(all, context)) != NULL;) {
    pthread_mutex_unlock(&all->lock);
    run_after_fault(next);
    pthread_mutex_lock(&all->lock);
  }
  pthread_mutex_unlock(&all->lock);
}

/* The oldest of one queue. Queues take turns, since a borrowed one may be of another context. Needs
 * the lock. */
static const mc_cuda_callback* choose(mc_cuda_callbacks* all) {
  const mc_cuda_callback* chosen = all->oldest;
  if (chosen == NULL) return NULL;
  for (const mc_cuda_callback* each = chosen; each != NULL; each = each->newer) {
    if (each->queue->last_round < chosen->queue->last_round) chosen = each;
  }
  chosen->queue->last_round = ++all->rounds;
  ++chosen->queue->uses;
  return chosen;
}

/* A fault ends the whole context, so any of its streams tells. The queue's own may begin to capture
 * at any moment, and a query would then spoil its graph. */
static void look_for_fault(mc_cuda_callbacks* all) {
  pthread_mutex_lock(&all->lock);
  const mc_cuda_callback* chosen = choose(all);
  mc_cuda_queue* queue = chosen != NULL ? chosen->queue : NULL;
  CUresult code = chosen != NULL ? chosen->fault : CUDA_SUCCESS;
  pthread_mutex_unlock(&all->lock);
  if (queue == NULL) return;
  CUcontext context = queue->context;
  if (code == CUDA_SUCCESS) {
    MC_CUDA_IN(code, mc_cuda_bind(context, false), mc_cu.cuStreamQuery(queue->probe));
  }
  pthread_mutex_lock(&all->lock);
  stop_using(all, queue);
  pthread_mutex_unlock(&all->lock);
  if (mc_cuda_work_has_failed(code)) rescue(all, context, code);
}

/* For one interval, or while nothing is queued until something is. False once the device closes. */
static bool rest(mc_cuda_callbacks* all) {
  for (bool idle = true; idle;) {
    pthread_mutex_lock(&all->lock);
    const uint32_t wakes = all->wakes;
    const bool stopping = all->stopping;
    idle = all->watcher_is_idle = all->oldest == NULL;
    pthread_mutex_unlock(&all->lock);
    if (stopping) return false;
    mc_futex_wait(&all->wakes, wakes, idle ? MC_FOREVER : mc_now() + WATCH_INTERVAL_NS);
  }
  return true;
}

static void* watch(void* all) {
  while (rest(all)) look_for_fault(all);
  return NULL;
}

/* Needs the lock. */
static void wake_watcher(mc_cuda_callbacks* all) {
  all->watcher_is_idle = false;
  ++all->wakes;
  mc_futex_wake(&all->wakes, 1);
}

/* False if there is no thread to watch it. */
static bool add(mc_cuda_callbacks* all, mc_cuda_callback* callback) {
  pthread_mutex_lock(&all->lock);
  if (!all->has_watcher) {
    all->has_watcher = mc_thread_start(&all->watcher, "megcore-cuda", watch, all) == 0;
  }
  const bool is_watched = all->has_watcher;
  if (is_watched) {
    callback->older = all->newest;
    *(all->newest != NULL ? &all->newest->newer : &all->oldest) = callback;
    all->newest = callback;
    ++all->unfinished;
    ++callback->queue->uses;
    if (all->watcher_is_idle) wake_watcher(all);
  }
  pthread_mutex_unlock(&all->lock);
  return is_watched;
}

static megcoreStatus_t enqueue_callback(void* opened, void* target,
                                        megcoreBackendCallback_t function, void* user) {
  mc_cuda_device* device = opened;
  mc_cuda_queue* queue = target;
  if (mc_cuda_is_capturing(queue)) return mc_cuda_decline_capture("a function that runs once");
  mc_cuda_callback* callback = mc_alloc(sizeof *callback);
  if (callback == NULL) return mc_cuda_no_host_memory();
  *callback = (mc_cuda_callback){
      .owner = &device->callbacks, .queue = queue, .function = function, .user = user};
  if (!add(&device->callbacks, callback)) {
    mc_free(callback);
    return mc_cuda_services->fail(megcoreErrorResourceLimit, "cannot start a thread");
  }
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind_queue(device, queue),
             mc_cu.cuLaunchHostFunc(queue->stream, run_for_driver, callback));
  /* The watcher may have taken it over meanwhile, and then it runs although the driver refused. */
  if (code == CUDA_SUCCESS || !take(callback)) return megcoreSuccess;
  retire(callback);
  mc_free(callback);
  return mc_cuda_fail(code, "cuLaunchHostFunc");
}

void mc_cuda_callbacks_init(mc_cuda_callbacks* callbacks) {
  pthread_mutex_init(&callbacks->lock, NULL);
  pthread_cond_init(&callbacks->queue_unused, NULL);
}

void mc_cuda_callbacks_detach(mc_cuda_callbacks* callbacks, mc_cuda_queue* queue) {
  pthread_mutex_lock(&callbacks->lock);
  while (queue->uses != 0) pthread_cond_wait(&callbacks->queue_unused, &callbacks->lock);
  pthread_mutex_unlock(&callbacks->lock);
}

void mc_cuda_callbacks_destroy(mc_cuda_callbacks* callbacks) {
  pthread_mutex_lock(&callbacks->lock);
  callbacks->stopping = true;
  wake_watcher(callbacks);
  pthread_mutex_unlock(&callbacks->lock);
  if (callbacks->has_watcher) pthread_join(callbacks->watcher, NULL);
  pthread_cond_destroy(&callbacks->queue_unused);
  pthread_mutex_destroy(&callbacks->lock);
}

void mc_cuda_add_callback_slots(megcoreBackend_t* table) {
  table->enqueueCallback = enqueue_callback;
}
