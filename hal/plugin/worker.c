#include "hal/plugin/worker.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct mc_worker {
  pthread_t thread;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  mc_worker_job* first;
  mc_worker_job** end;
  bool stopping;
};

/* Null once the worker is stopping and has nothing left. */
static mc_worker_job* take(mc_worker* worker) {
  pthread_mutex_lock(&worker->lock);
  while (worker->first == NULL && !worker->stopping)
    pthread_cond_wait(&worker->changed, &worker->lock);
  mc_worker_job* job = worker->first;
  if (job != NULL) worker->first = job->next;
  if (worker->first == NULL) worker->end = &worker->first;
  pthread_mutex_unlock(&worker->lock);
  return job;
}

static void* run_jobs(void* worker) {
  for (mc_worker_job* job = take(worker); job != NULL; job = take(worker)) job->run(job);
  return NULL;
}

static void free_worker(mc_worker* worker) {
  pthread_cond_destroy(&worker->changed);
  pthread_mutex_destroy(&worker->lock);
  free(worker);
}

megcoreStatus_t mc_worker_start(mc_worker** worker, const megcoreBackendServices_t* services,
                                const char* name) {
  if (*worker != NULL) return megcoreSuccess;
  if (services->structSize <= offsetof(megcoreBackendServices_t, startThread))
    return services->fail(megcoreErrorUnsupported, "this megcore starts no threads for plugins");
  mc_worker* self = malloc(sizeof *self);
  if (self == NULL) return services->fail(megcoreErrorMemoryAllocation, "out of host memory");
  *self = (mc_worker){
      .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .end = &self->first};
  const int error = services->startThread(&self->thread, name, run_jobs, self);
  if (error != 0) {
    free_worker(self);
    return services->fail(megcoreErrorResourceLimit, "cannot start a thread for host functions: %s",
                          strerror(error));
  }
  *worker = self;
  return megcoreSuccess;
}

void mc_worker_give(mc_worker* worker, mc_worker_job* job) {
  pthread_mutex_lock(&worker->lock);
  job->next = NULL;
  *worker->end = job;
  worker->end = &job->next;
  pthread_cond_signal(&worker->changed);
  pthread_mutex_unlock(&worker->lock);
}

void mc_worker_stop(mc_worker* worker) {
  if (worker == NULL) return;
  pthread_mutex_lock(&worker->lock);
  worker->stopping = true;
  pthread_cond_signal(&worker->changed);
  pthread_mutex_unlock(&worker->lock);
  pthread_join(worker->thread, NULL);
  free_worker(worker);
}
