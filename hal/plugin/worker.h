/* A thread that runs jobs in order, for a plugin whose runtime cannot run host functions itself. */
#ifndef MEGCORE_HAL_PLUGIN_WORKER_H_
#define MEGCORE_HAL_PLUGIN_WORKER_H_

#include <megcore_backend.h>

/* Lies within the caller's own struct. Once `run` has started, the job may be freed or given
 * again. */
typedef struct mc_worker_job {
  struct mc_worker_job* next;
  void (*run)(struct mc_worker_job* job);
} mc_worker_job;

typedef struct mc_worker mc_worker;

/* Does nothing if *worker is not null. Calls for one worker must not overlap. */
megcoreStatus_t mc_worker_start(mc_worker** worker, const megcoreBackendServices_t* services,
                                const char* name);

/* From any thread. It never waits for a job. */
void mc_worker_give(mc_worker* worker, mc_worker_job* job);

/* Waits for the jobs, and frees the worker. Takes null. */
void mc_worker_stop(mc_worker* worker);

#endif
