/* A real OpenMP runtime binds the main thread to one CPU. In place of a device, each scenario is
 * given the runtime's file. */
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hal/host/topology.h"
#include "tests/guest/child.h"

static const char* library;
static size_t given;

static size_t own_cpus(void) {
  cpu_set_t cpus;
  CHECK(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
  return (size_t)CPU_COUNT(&cpus);
}

/* The number of the process's first CPU, or its last. */
static int edge_cpu(bool is_last) {
  cpu_set_t cpus;
  CHECK(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
  int cpu = is_last ? CPU_SETSIZE - 1 : 0;
  while (!CPU_ISSET(cpu, &cpus)) cpu += is_last ? -1 : 1;
  return cpu;
}

static void bind_to(int cpu) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
}

static void put_number(const char* name, const char* before, size_t value, const char* after) {
  char text[32];
  (void)snprintf(text, sizeof text, "%s%zu%s", before, value, after);
  CHECK(setenv(name, text, 1) == 0);
}

static size_t get_number(const char* name) {
  const char* text = getenv(name);
  CHECK(text != NULL);
  return strtoul(text, NULL, 10);
}

/* As a shell would start it. */
static void start_bound(void) {
  if (!is_restarted()) {
    put_number("GUEST_CPUS", "", own_cpus(), "");
    put_number("GUEST_LAST_CPU", "", (size_t)edge_cpu(true), "");
    setenv("OMP_PROC_BIND", "true", 1);
    if (getenv("GOMP_CPU_AFFINITY") == NULL) setenv("OMP_PLACES", "threads", 0);
    restart();
  }
  given = get_number("GUEST_CPUS");
  library = spec;
  spec = "cpu";
}

/* Privately, as Python does. */
static void* load_runtime(void) {
  void* runtime = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (runtime == NULL) skip("the runtime is not installed");
  return runtime;
}

static void start_runtime(void) {
  int (*count_places)(void) = (int (*)(void))dlsym(load_runtime(), "omp_get_num_places");
  CHECK(count_places() > 0 && own_cpus() == 1);
}

static void check_own_cpus(void) {
  CHECK(own_cpus() == given);
}

static size_t default_threads(void) {
  megcoreComputingInfo_t info = {.structSize = sizeof info};
  OK(megcoreGetComputingInfo(open_queue(open_device(), 0), &info));
  return info.threads;
}

static void expect_all_that_was_given(void) {
  const size_t quota = mc_cpu_quota(MC_THIS_MACHINE);
  CHECK(default_threads() == (given < quota ? given : quota));
  Comp queue = open_queue(open_device(), 2);
  in_host_function(queue, check_own_cpus);
  in_callback(check_own_cpus);
  if (given > 1) on_both_threads(queue, check_own_cpus);
  CHECK(own_cpus() == 1);
}

static void bound_before_we_start(void) {
  start_bound();
  start_runtime();
  expect_all_that_was_given();
}

static void bound_after_we_have_started(void) {
  start_bound();
  open_queue(open_device(), 1);
  start_runtime();
  expect_all_that_was_given();
}

static void places_leave_cpus_out(void) {
  if (!is_restarted()) {
    put_number("OMP_PLACES", "{", (size_t)edge_cpu(false), "}");
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    CHECK(sched_setaffinity(0, sizeof all, &all) == 0);
  }
  bound_before_we_start();
}

static void taskset_at_the_start(void) {
  if (!is_restarted()) bind_to(edge_cpu(false));
  bound_before_we_start();
}

static void the_list_goes_beyond_taskset(void) {
  if (!is_restarted()) {
    char list[32];
    (void)snprintf(list, sizeof list, "%d %d", edge_cpu(false), edge_cpu(true));
    setenv("GOMP_CPU_AFFINITY", list, 1);
  }
  taskset_at_the_start();
}

static void taskset_later(void) {
  start_bound();
  start_runtime();
  bind_to((int)get_number("GUEST_LAST_CPU"));
  given = 1;
  expect_all_that_was_given();
}

static void an_idle_runtime_is_not_started(void) {
  start_bound();
  int (*count_threads)(void*) = (int (*)(void*))dlsym(load_runtime(), "__kmpc_global_num_threads");
  default_threads();
  CHECK(count_threads(NULL) == 0);
}

static void* count_from_a_pinned_thread(void* threads) {
  bind_to(edge_cpu(false));
  *(size_t*)threads = default_threads();
  return NULL;
}

static void a_pinned_thread_is_not_the_process(void) {
  size_t threads = 0;
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, count_from_a_pinned_thread, &threads) == 0);
  CHECK(pthread_join(thread, NULL) == 0 && threads == default_threads());
}

int main(void) {
  const bool is_linked = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD) != NULL;
  const char* const runtimes[] = {"libgomp.so.1", "libomp.so.5"};
  for (size_t i = 0; i < (is_linked ? 1 : COUNT_OF(runtimes)); ++i) {
    RUN(bound_before_we_start, runtimes[i]);
    RUN(bound_after_we_have_started, runtimes[i]);
    RUN(places_leave_cpus_out, runtimes[i]);
    RUN(taskset_at_the_start, runtimes[i]);
    RUN(the_list_goes_beyond_taskset, runtimes[i]);
    RUN(taskset_later, runtimes[i]);
  }
  RUN(an_idle_runtime_is_not_started, "libomp.so.5");
  RUN(a_pinned_thread_is_not_the_process, "cpu");
  return verdict();
}
