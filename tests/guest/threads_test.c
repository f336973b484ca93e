/* Limits on stacks and on the number of threads, and real-time scheduling. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "megcore/base/index.h"
#include "tests/guest/child.h"

static atomic_bool refuses_threads;
static atomic_int refusals;

/* What ulimit -u and pids.max do. Root is exempt from the first, and the second is the machine's.
 */
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                          void* argument) {
  if (!refuses_threads) return __real_pthread_create(thread, attributes, body, argument);
  ++refusals;
  return EAGAIN;
}

static _Atomic size_t stack_bytes;

static void note_stack(void) {
  pthread_attr_t attributes;
  size_t size = 0;
  CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);
  CHECK(pthread_attr_getstacksize(&attributes, &size) == 0);
  pthread_attr_destroy(&attributes);
  stack_bytes = size;
}

static size_t stack_under(size_t limit) {
  set_limit(RLIMIT_STACK, limit);
  restart();
  OK(megcoreSetCheckMode(megcoreCheckRefuse, NULL));
  OK(megcoreSetTraceFile(megcoreTraceTimeline, scratch_file("trace")));
  Comp queue = open_queue(open_device(), 0);
  use_block(queue, 8 * MIB);
  in_host_function(queue, note_stack);
  return stack_bytes;
}

static void a_tiny_stack_limit(void) {
  CHECK(stack_under(64 * KIB) == 256 * KIB);
}

static void a_raised_stack_limit(void) {
  CHECK(stack_under(64 * MIB) == 64 * MIB);
}

static void no_stack_limit(void) {
  CHECK(stack_under(RLIM_INFINITY) >= 8 * MIB);
}

static void leave_room_beside_stacks(int resource, const char* key) {
  set_limit(RLIMIT_STACK, GIB);
  restart();
  Dev device = open_device();
  set_limit(resource, status_bytes(key) + 512 * MIB);
  for (int i = 0; i < 64; ++i) open_queue(device, 1);
  void* block = NULL;
  OK(megcoreMalloc(device, &block, 160 * MIB));
}

static void stacks_under_an_address_limit(void) {
  leave_room_beside_stacks(RLIMIT_AS, "VmSize");
}

static void stacks_under_a_data_limit(void) {
  leave_room_beside_stacks(RLIMIT_DATA, "VmData");
}

static void nothing(void) {}

/* A thread's first malloc or free would take 64 MiB of addresses. */
static void queues_take_no_malloc_arena(void) {
  Dev device = open_device();
  char* block = NULL;
  OK(megcoreMalloc(device, (void**)&block, 2 * MIB));
  const size_t before = status_bytes("VmSize") - status_bytes("VmData");
  Comp queue = open_queue(device, 1);
  OK(megcoreMemset(queue, block, 1, MIB));
  OK(megcoreMemcpy(queue, block + MIB, block, MIB, megcoreMemcpyDeviceToDevice));
  in_host_function(queue, nothing);
  CHECK(status_bytes("VmSize") - status_bytes("VmData") < before + 32 * MIB);
}

static void count_item(void* count, size_t item, size_t thread) {
  (void)item, (void)thread;
  ++*(atomic_int*)count;
}

static void no_more_threads(void) {
  enum { JOBS = 1000 };
  Dev device = open_device();
  Comp queue = open_queue(device, 2);
  refuses_threads = true;
  atomic_int items = 0;
  for (int i = 0; i < JOBS; ++i) OK(megcoreDispatchParallel(queue, count_item, &items, 4));
  OK(megcoreSynchronize(queue));
  CHECK(items == 4 * JOBS && refusals < JOBS / 2);
  refuses_threads = false;
  if (info_of(device).cores < 2) return;
  usleep(150000); /* megcore tries again after 0.1 s */
  on_both_threads(queue, nothing);
}

static void no_thread_for_the_first_handle(void) {
  Dev device = open_device();
  Comp queue = NULL;
  refuses_threads = true;
  CHECK(megcoreCreateAsyncComputingHandle(&queue, device, 1) == megcoreErrorResourceLimit);
  CHECK(error_says("ulimit -u"));
  refuses_threads = false;
  use_block(open_queue(device, 1), KIB);
}

static void set_priority(int priority) {
  const struct sched_param wanted = {.sched_priority = priority};
  if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &wanted) != 0)
    skip("real-time scheduling is not allowed");
}

/* The kernel ends the process if a thread runs for two seconds without sleeping. */
static void be_real_time_on_one_cpu(void) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
  set_limit(RLIMIT_RTTIME, 2000000);
  set_priority(1);
}

static void waiting_for_a_lower_priority(void) {
  be_real_time_on_one_cpu();
  Dev device = open_device();
  Comp queue = open_queue(device, 2);
  Comp other = open_queue(device, 2);
  uint64_t* word = NULL;
  OK(megcoreMallocHost(device, (void**)&word, sizeof *word));
  *word = 0;
  set_priority(2);
  for (uint64_t round = 1; round <= 20; ++round) {
    OK(megcoreWaitValue(queue, word, round, megcoreWaitAtLeast));
    OK(megcoreWriteValue(other, word, round));
    drop_block(device, queue, use_block(queue, KIB));
  }
  for (int i = 0; i < 10000; ++i) OK(megcoreMemset(queue, word, 0, sizeof *word));
  OK(megcoreSynchronize(queue));
}

static mc_index changing = {.version = 1};

static void* look_up(void* unused) {
  mc_index_cache cache = {0};
  CHECK(mc_index_find(&changing, &cache, 1)->node == NULL);
  return unused;
}

static long times_slept(void) {
  struct rusage usage;
  CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
  return usage.ru_nvcsw;
}

/* A real-time thread that only yielded would keep a lower one from ever finishing its change. */
static void a_look_up_sleeps_through_a_slow_change(void) {
  pthread_t reader;
  CHECK(pthread_create(&reader, NULL, look_up, NULL) == 0);
  for (const long before = times_slept(); times_slept() < before + 10;) sched_yield();
  changing.version = 2;
  CHECK(pthread_join(reader, NULL) == 0);
}

static void no_thread_to_give_memory_back(void) {
  Dev device = open_device();
  Comp queue = open_queue(device, 1);
  megcorePool_t pool = NULL;
  void* block = NULL;
  megcoreMemoryStats_t stats = {.structSize = sizeof stats};
  OK(megcoreCreatePool(&pool, device));
  OK(megcoreMallocFromPool(queue, pool, &block, 10 * MIB));
  OK(megcoreFreeAsync(queue, block));
  refuses_threads = true;
  OK(megcoreDestroyPool(pool));
  OK(megcoreGetMemoryStats(device, &stats));
  CHECK(refusals > 0 && stats.reservedBytes == 0);
}

int main(void) {
  const char* const devices[] = {"cpu", "sim"};
  for (size_t i = 0; i < COUNT_OF(devices); ++i) {
    RUN(a_tiny_stack_limit, devices[i]);
    RUN(no_thread_for_the_first_handle, devices[i]);
    RUN(waiting_for_a_lower_priority, devices[i]);
  }
  RUN(a_raised_stack_limit, "cpu");
  RUN(no_stack_limit, "cpu");
  RUN(stacks_under_an_address_limit, "cpu");
  RUN(stacks_under_a_data_limit, "cpu");
  RUN(queues_take_no_malloc_arena, "cpu");
  RUN(no_more_threads, "cpu");
  RUN(no_thread_to_give_memory_back, "sim,blocking_free");
  RUN(a_look_up_sleeps_through_a_slow_change, "cpu");
  return verdict();
}
