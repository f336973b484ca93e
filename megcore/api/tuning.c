/* Eviction and timing. */
#include <stdlib.h>
#include <string.h>

#include <megcore_event.h>
#include <megcore_tuning.h>

#include "megcore/api/call.h"
#include "megcore/queue/operations/operations.h"

/* Runs that are submitted ahead, so that the device does not wait for the host between them. */
enum { RUNS_IN_FLIGHT = 16 };

megcoreStatus_t megcoreEvictCache(megcoreComputingHandle_t computing) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS)) {
    /* Now, so that a lack of memory refuses the call instead of failing the handle. */
    call.status = mc_eviction_prepare(call.device);
    if (call.status == megcoreSuccess) {
      call.status =
          mc_queue_submit(call.queue, &(mc_command){.operation = &mc_evict_cache_operation});
    }
  }
  return mc_end(&call);
}

typedef struct {
  megcoreComputingHandle_t computing;
  megcoreWorkFunction_t work;
  void* user;
  unsigned flags;
} trial;

typedef struct {
  megcoreEvent_t start;
  megcoreEvent_t end;
} run;

static megcoreStatus_t submit_work(const trial* timed) {
  const uint32_t failures = mc_thread.failures;
  return mc_callback_status(timed->work(timed->user, timed->computing), "the work", failures);
}

static megcoreStatus_t begin_run(const trial* timed, run* begun) {
  megcoreComputingHandle_t computing = timed->computing;
  megcoreStatus_t status =
      timed->flags & megcoreTimeCold ? megcoreEvictCache(computing) : megcoreSuccess;
  if (status == megcoreSuccess) {
    status = megcoreRecordEvent(computing, &begun->start, megcoreEventTiming);
  }
  if (status == megcoreSuccess) status = submit_work(timed);
  return status == megcoreSuccess ? megcoreRecordEvent(computing, &begun->end, megcoreEventTiming)
                                  : status;
}

static void forget_run(run* over) {
  megcoreDestroyEvent(over->start);
  megcoreDestroyEvent(over->end);
  *over = (run){NULL, NULL};
}

static megcoreStatus_t finish_run(run* begun, int64_t* time) {
  megcoreStatus_t status = megcoreSynchronizeEvent(begun->end, -1);
  if (status == megcoreSuccess) status = megcoreGetElapsedTime(begun->start, begun->end, time);
  forget_run(begun);
  return status;
}

static megcoreStatus_t measure(const trial* timed, int64_t* times, size_t runs) {
  run ring[RUNS_IN_FLIGHT] = {{NULL, NULL}};
  megcoreStatus_t status = submit_work(timed);
  for (size_t begun = 0, finished = 0; status == megcoreSuccess && finished < runs;) {
    if (begun < runs && begun - finished < RUNS_IN_FLIGHT) {
      status = begin_run(timed, &ring[begun++ % RUNS_IN_FLIGHT]);
    } else {
      status = finish_run(&ring[finished % RUNS_IN_FLIGHT], &times[finished]);
      ++finished;
    }
  }
  for (size_t i = 0; i < RUNS_IN_FLIGHT; ++i) forget_run(&ring[i]);
  return status;
}

static int compare_times(const void* left, const void* right) {
  const int64_t a = *(const int64_t*)left;
  const int64_t b = *(const int64_t*)right;
  return (a > b) - (a < b);
}

static megcoreStatus_t time_work(const trial* timed, int64_t* nanoseconds, size_t runs) {
  int64_t* times = mc_alloc(runs * sizeof *times);
  if (times == NULL) return mc_fail_host_memory();
  ++mc_thread.in_callback;
  const megcoreStatus_t status = measure(timed, times, runs);
  --mc_thread.in_callback;
  if (status == megcoreSuccess) {
    qsort(times, runs, sizeof *times, compare_times);
    memcpy(nanoseconds, times, runs * sizeof *times);
  }
  mc_free(times);
  return status;
}

static megcoreStatus_t check(const mc_queue* queue, const trial* timed, size_t runs) {
  if (timed->work == NULL) return mc_fail_null("work");
  if (timed->flags & ~(unsigned)megcoreTimeCold) {
    return mc_fail_flags(timed->flags, "megcoreTimeCold");
  }
  if (runs == 0 || runs > MEGCORE_MAX_TIMED_RUNS) {
    return mc_invalid("`runs` is %zu; use 1 to %d", runs, MEGCORE_MAX_TIMED_RUNS);
  }
  return mc_queue_require_live(queue, "a timing");
}

/* The work makes public calls, so this one holds nothing meanwhile, and makes its own in the same
 * way. They count as made from a callback, which leaves the error handler to the last line. */
megcoreStatus_t megcoreTimeWork(megcoreComputingHandle_t computing, megcoreWorkFunction_t work,
                                void* user, unsigned flags, int64_t* nanoseconds, size_t runs) {
  const trial timed = {computing, work, user, flags};
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_ACTS) &&
      mc_require(&call, nanoseconds, "nanoseconds")) {
    call.status = check(call.queue, &timed, runs);
    if (call.status == megcoreSuccess && flags & megcoreTimeCold) {
      call.status = mc_eviction_prepare(call.device);
    }
    mc_table_release(call.object);
    call.object = NULL;
    if (call.status == megcoreSuccess) call.status = time_work(&timed, nanoseconds, runs);
  }
  return mc_end(&call);
}
