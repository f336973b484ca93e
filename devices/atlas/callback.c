/* Host functions. aclrtLaunchHostFunc (CANN 8.5) brings its own thread. The older
 * aclrtLaunchCallback needs one that is subscribed to the stream. ACL does not allow both on one
 * stream, so a queue stays with the call that its stream has taken.
 *
 * ACL builds a callback from three tasks around one event of the stream's, and takes no lock, so
 * two launches at once can lose a signal and stop the stream for good. Hence launch_lock. A launch
 * waits only while the stream is full, and the lock holds up nothing but other launches on it. */
#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"

typedef struct {
  megcoreBackendCallback_t callback;
  void* user;
  mc_atlas_reporter* reporter; /* null if the thread is not ours */
} pending_call;

static void run_call(void* argument) {
  const pending_call call = *(const pending_call*)argument;
  mc_free(argument);
  mc_atlas_forget_report(call.reporter);
  /* ACL tells a callback nothing of earlier failures, and it may not ask. */
  call.callback(call.user, megcoreSuccess);
  mc_atlas_finish_report(call.reporter);
}

static void do_nothing(void* unused) {
  (void)unused;
}

static bool make_idle_stream(void) {
  aclrtStream stream = NULL;
  if (!MC_ACL_TRY(aclrtCreateStream, &stream)) return false;
  if (MC_ACL_TRY(aclrtLaunchHostFunc, stream, do_nothing, NULL)) return true;
  MC_ACL_WARN(aclrtDestroyStream, stream);
  return false;
}

void mc_atlas_keep_thread_asleep(mc_atlas_device* device) {
  if (device->has_idle_stream || atomic_exchange(&device->has_idle_stream, true)) return;
  if (!make_idle_stream()) device->has_idle_stream = false;
}

aclError mc_atlas_launch_host_function(mc_atlas_device* device, mc_atlas_queue* queue,
                                       void (*function)(void* user), void* user) {
  pthread_mutex_lock(&queue->launch_lock);
  const aclError code = mc_acl.aclrtLaunchHostFunc(queue->stream, function, user);
  pthread_mutex_unlock(&queue->launch_lock);
  /* We could not tell when the program destroys a context of its own. */
  if (code == ACL_SUCCESS && queue->context == device->context) mc_atlas_keep_thread_asleep(device);
  return code;
}

static aclError launch_report(mc_atlas_queue* queue, pending_call* call) {
  mc_atlas_reporter* reporter = call->reporter = queue->reporter;
  mc_atlas_expect_report(reporter);
  pthread_mutex_lock(&queue->launch_lock);
  const aclError code =
      mc_acl.aclrtLaunchCallback(run_call, call, ACL_CALLBACK_BLOCK, queue->stream);
  pthread_mutex_unlock(&queue->launch_lock);
  if (code != ACL_SUCCESS) mc_atlas_forget_report(reporter);
  return code;
}

static megcoreStatus_t launch(mc_atlas_device* device, mc_atlas_queue* queue, pending_call* call) {
  const bool has_host_functions = mc_acl.aclrtLaunchHostFunc != NULL;
  if (has_host_functions && !queue->subscribed && !device->report_threads) {
    const aclError code = mc_atlas_launch_host_function(device, queue, run_call, call);
    if (!mc_acl_is_unsupported(code) && code != ACL_ERROR_RT_STREAM_SUBSCRIBE) {
      return mc_acl_check("aclrtLaunchHostFunc", code);
    }
    mc_acl_worked(code);
  }
  const megcoreStatus_t status = mc_atlas_subscribe(queue);
  if (status != megcoreSuccess) return status;
  const aclError code = launch_report(queue, call);
  if (code != ACL_ERROR_RT_STREAM_SUBSCRIBE || !has_host_functions) {
    return mc_acl_check("aclrtLaunchCallback", code);
  }
  /* ACL's own thread has got the stream first, as it does for work on managed memory. */
  mc_acl_worked(code);
  call->reporter = NULL;
  return mc_acl_check("aclrtLaunchHostFunc",
                      mc_atlas_launch_host_function(device, queue, run_call, call));
}

megcoreStatus_t mc_atlas_enqueue_callback(void* device, void* queue,
                                          megcoreBackendCallback_t callback, void* user) {
  pending_call* call = mc_alloc(sizeof *call);
  if (call == NULL) {
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation,
                                   "no host memory for a host function");
  }
  call->callback = callback;
  call->user = user;
  mc_atlas_scope scope = mc_atlas_bind(device, queue);
  if (scope.status == megcoreSuccess)
    scope.status = mc_atlas_decline_in_capture(queue, "host work that runs only once");
  if (scope.status == megcoreSuccess) scope.status = launch(device, queue, call);
  if (scope.status != megcoreSuccess) mc_free(call);
  return mc_atlas_unbind(&scope);
}

void mc_atlas_add_callback_slots(megcoreBackend_t* table) {
  table->enqueueCallback = mc_atlas_enqueue_callback;
}
