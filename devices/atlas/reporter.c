/* A thread that fetches one stream's callbacks, which ACL calls reports. */
#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"
#include "hal/host/spawn.h"
#include "hal/host/thread.h"

/* Nothing interrupts aclrtProcessReport, so this bounds the wait for a reporter to stop. */
#define REPORT_TIMEOUT_MS 20
#define STOP ((uint32_t)1 << 31)

/* With no report due, the thread sleeps outside ACL. */
struct mc_atlas_reporter {
  pthread_t thread;
  aclrtContext context;
  _Atomic uint32_t due;     /* a count, and STOP */
  atomic_bool is_returning; /* from a callback that has finished, through ACL */
  atomic_bool has_ended;
};

bool mc_atlas_reports_come_unannounced(void) {
  return mc_acl.aclrtMemManagedPrefetchAsync != NULL;
}

static bool fetch(mc_atlas_reporter* reporter) {
  aclError code = mc_acl.aclrtSetCurrentContext(reporter->context);
  if (code == ACL_SUCCESS) code = mc_acl.aclrtProcessReport(REPORT_TIMEOUT_MS);
  reporter->is_returning = false;
  /* A timeout leaves no text, and on older chips the look for one runs a task on the device. */
  return code == ACL_ERROR_RT_REPORT_TIMEOUT || mc_acl_worked(code);
}

static void* process_reports(void* argument) {
  mc_atlas_reporter* reporter = argument;
  int64_t nap = 0;
  for (uint32_t due = 0; (due & STOP) == 0; due = atomic_load(&reporter->due)) {
    if (due == 0) {
      mc_futex_wait(&reporter->due, 0, MC_FOREVER);
    } else if (!fetch(reporter)) {
      mc_nap(&nap, MC_FOREVER);
    }
  }
  reporter->has_ended = true;
  return NULL;
}

void mc_atlas_expect_report(mc_atlas_reporter* reporter) {
  if (reporter != NULL && atomic_fetch_add(&reporter->due, 1) == 0)
    mc_futex_wake(&reporter->due, 1);
}

void mc_atlas_forget_report(mc_atlas_reporter* reporter) {
  if (reporter != NULL) atomic_fetch_sub(&reporter->due, 1);
}

void mc_atlas_finish_report(mc_atlas_reporter* reporter) {
  if (reporter != NULL) reporter->is_returning = true;
}

bool mc_atlas_reporter_is_returning(const mc_atlas_reporter* reporter) {
  return reporter != NULL && reporter->is_returning;
}

static void ask_to_stop(mc_atlas_reporter* reporter) {
  atomic_fetch_or(&reporter->due, STOP);
  mc_futex_wake(&reporter->due, 1);
}

static void join(mc_atlas_reporter* reporter) {
  ask_to_stop(reporter);
  pthread_join(reporter->thread, NULL);
}

bool mc_atlas_stop_reporter(mc_atlas_reporter* reporter) {
  if (reporter == NULL) return true;
  ask_to_stop(reporter);
  if (!reporter->has_ended) return false;
  join(reporter);
  return true;
}

static megcoreStatus_t start_reporter(mc_atlas_queue* queue) {
  mc_atlas_reporter* reporter = mc_alloc(sizeof *reporter);
  if (reporter == NULL) {
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory for a thread");
  }
  reporter->context = queue->context;
  const int error = mc_thread_start(&reporter->thread, "megcore-acl", process_reports, reporter);
  if (error != 0) {
    mc_free(reporter);
    return mc_atlas_services->fail(megcoreErrorResourceLimit,
                                   "cannot start a thread for host functions (errno %d)", error);
  }
  const aclError code = mc_acl.aclrtSubscribeReport((uint64_t)reporter->thread, queue->stream);
  if (code == ACL_SUCCESS) {
    if (mc_atlas_reports_come_unannounced()) mc_atlas_expect_report(reporter);
    queue->reporter = reporter;
    return megcoreSuccess;
  }
  join(reporter);
  mc_free(reporter);
  /* A stream has one subscriber. If the program has given it one, that serves us too. */
  if (code != ACL_ERROR_RT_STREAM_SUBSCRIBE) return mc_acl_check("aclrtSubscribeReport", code);
  mc_acl_worked(code);
  return megcoreSuccess;
}

/* A thread that loses the race must not launch before the winner has stored its reporter. */
megcoreStatus_t mc_atlas_subscribe(mc_atlas_queue* queue) {
  for (int64_t nap = 0; !queue->subscribed; mc_nap(&nap, MC_FOREVER)) {
    if (atomic_exchange(&queue->is_subscribing, true)) continue;
    const megcoreStatus_t status = start_reporter(queue);
    queue->subscribed = status == megcoreSuccess;
    if (status != megcoreSuccess) queue->is_subscribing = false;
    return status;
  }
  return megcoreSuccess;
}

/* Before the thread ends, or a new one could get its id while ACL still knows it. */
void mc_atlas_unsubscribe(mc_atlas_queue* queue, bool bound) {
  mc_atlas_reporter* reporter = queue->reporter;
  if (reporter == NULL) return;
  if (bound) MC_ACL_WARN(aclrtUnSubscribeReport, (uint64_t)reporter->thread, queue->stream);
  join(reporter);
  mc_free(reporter);
}
