#include "megcore/queue/thread_pool.h"

#include <sched.h>

#include "hal/host/affinity.h"
#include "hal/host/float_mode.h"
#include "hal/host/spawn.h"
#include "megcore/base/list.h"

/* A thread takes this share of what is left each time: few atomics, yet an even finish. */
enum { SHARES_PER_THREAD = 8 };
enum { RETRY_NS = 100000000 };
static const uint32_t OWNER_SLEEPS = UINT32_C(1) << 31;

typedef struct {
  mc_link link;
  megcoreParallelFunction_t function;
  void* user;
  size_t count;
  size_t threads;
  int64_t spin_ns;
  mc_float_mode float_mode;
  int owner_cpu;
  uint32_t forks;
  size_t joined;            /* under the pool's lock */
  _Atomic size_t taken;     /* items */
  _Atomic uint32_t helpers; /* still at work, and OWNER_SLEEPS */
} job;

static struct {
  mc_mutex lock;
  mc_list jobs;
  size_t workers;
  size_t sleepers;
  int64_t retry_at;
  _Atomic uint32_t posted;
} pool;

static void work_on(job* work, size_t thread) {
  size_t first = atomic_load_explicit(&work->taken, memory_order_relaxed);
  while (first < work->count) {
    const size_t share = (work->count - first) / (work->threads * SHARES_PER_THREAD);
    const size_t end = first + mc_max(share, 1);
    if (!atomic_compare_exchange_weak(&work->taken, &first, end)) continue;
    for (; first < end; ++first) work->function(work->user, first, thread);
  }
}

static job* find_job(void) {
  mc_assert_held(&pool.lock);
  for (mc_link* link = pool.jobs.first; link != NULL; link = link->next) {
    job* work = MC_CONTAINER(link, job, link);
    if (work->joined < work->threads && work->taken < work->count) return work;
  }
  return NULL;
}

/* Lets go of the lock meanwhile, as do the next two. Returns how long to spin afterwards. */
static int64_t help(job* work) {
  const size_t thread = work->joined++;
  const int64_t spin_ns = work->spin_ns;
  _Atomic uint32_t* helpers = &work->helpers;
  ++*helpers;
  mc_unlock(&pool.lock);
  mc_float_mode_swap(work->float_mode);
  work_on(work, thread);
  /* The job may be gone after this; a wake-up only uses its address. */
  if (--*helpers == OWNER_SLEEPS) mc_futex_wake(helpers, 1);
  mc_lock(&pool.lock);
  return spin_ns;
}

static void await_post(int64_t spin_ns) {
  const uint32_t seen = pool.posted;
  const bool sleeps = spin_ns == 0;
  pool.sleepers += sleeps;
  mc_unlock(&pool.lock);
  if (sleeps) mc_futex_wait(&pool.posted, seen, MC_FOREVER);
  for (mc_spin spin = {.limit = spin_ns}; pool.posted == seen && mc_spin_again(&spin);) {
  }
  mc_lock(&pool.lock);
  pool.sleepers -= sleeps;
}

/* With no core idle, the kernel tends to wake a worker on the waker's own, where it adds nothing
 * and may stay for the whole job. Moves it once, without pinning it; returns the job to help, if
 * there still is one. Nobody waits for the move, since the worker has joined nothing yet. */
static job* step_aside(job* work) {
  const int cpu = work->owner_cpu;
  if (cpu < 0 || sched_getcpu() != cpu) return work;
  mc_unlock(&pool.lock);
  mc_leave_cpu(cpu);
  mc_lock(&pool.lock);
  return find_job();
}

static void* worker_main(void* unused) {
  /* A worker serves every handle for good, but inherits the affinity of whichever thread needed it
   * first, and frameworks pin theirs to one core. */
  mc_share_main_threads_cpus();
  mc_enter_host_function();
  mc_lock(&pool.lock);
  for (int64_t spin_ns = 0;;) {
    job* work = find_job();
    if (work != NULL) work = step_aside(work);
    if (work != NULL) {
      spin_ns = help(work);
    } else {
      await_post(spin_ns);
      spin_ns = 0;
    }
  }
  return unused;
}

/* If a thread cannot start, jobs only take longer, and a while passes before the next try. */
static void add_workers(size_t wanted) {
  mc_assert_held(&pool.lock);
  if (mc_now() < pool.retry_at) return;
  for (pthread_t thread; pool.workers < wanted; ++pool.workers) {
    if (mc_thread_start(&thread, "megcore-pool", worker_main, NULL) != 0) {
      pool.retry_at = mc_now() + RETRY_NS;
      return;
    }
    pthread_detach(thread);
  }
}

static void post(job* work) {
  const size_t wanted = work->threads - 1;
  mc_lock(&pool.lock);
  work->forks = mc_forks;
  mc_list_prepend(&pool.jobs, &work->link);
  ++pool.posted;
  const size_t to_wake = mc_min(pool.sleepers, wanted);
  if (pool.workers < wanted) add_workers(wanted);
  mc_unlock(&pool.lock);
  if (to_wake > 0) mc_futex_wake(&pool.posted, (int)to_wake);
}

static void withdraw(job* work) {
  mc_lock(&pool.lock);
  /* Absent if one of its items has forked. */
  if (work->forks == mc_forks) mc_list_remove(&pool.jobs, &work->link);
  mc_unlock(&pool.lock);
  for (mc_spin spin = {.limit = work->spin_ns}; work->helpers != 0 && mc_spin_again(&spin);) {
  }
  uint32_t seen = atomic_fetch_or(&work->helpers, OWNER_SLEEPS) | OWNER_SLEEPS;
  for (; seen != OWNER_SLEEPS; seen = work->helpers)
    mc_futex_wait(&work->helpers, seen, MC_FOREVER);
}

void mc_thread_pool_run(size_t threads, int64_t spin_ns, megcoreParallelFunction_t function,
                        void* user, size_t count) {
  if (threads <= 1 || count <= 1) {
    for (size_t index = 0; index < count; ++index) function(user, index, 0);
    return;
  }
  job work = {.function = function,
              .user = user,
              .count = count,
              .threads = mc_min(threads, count),
              .spin_ns = spin_ns,
              .float_mode = mc_float_mode_now(),
              .owner_cpu = sched_getcpu(),
              .joined = 1};
  post(&work);
  work_on(&work, 0);
  withdraw(&work);
}

static void run_alone(const megcoreParallel_t* self, megcoreParallelFunction_t function, void* user,
                      size_t count) {
  mc_thread_pool_run(self->threads, 0, function, user, count);
}

const megcoreParallel_t mc_one_thread = {1, run_alone};

void mc_thread_pool_at_fork(mc_fork_phase phase) {
  if (phase == MC_FORK_CHILD) {
    pool.jobs.first = NULL;
    pool.workers = 0;
    pool.sleepers = 0;
  }
  mc_fork_lock(&pool.lock, phase);
}
