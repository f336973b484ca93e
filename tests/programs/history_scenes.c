/* Writes the snapshots that history_test.py reads, into the current folder.
 * Usage: history_scenes SCENE SPEC */
#include <megcore.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hal/host/alloc.h"

#define CHECK(condition) check(condition, __LINE__)
#define OK(call) CHECK((call) == megcoreSuccess)

enum { MIB = 1 << 20, PLENTY = 100000, HELD = 24, THREADS = 3 };

static const char* spec;
static megcoreDeviceHandle_t device;

static void check(bool holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, megcoreGetLastError());
  abort();
}

static megcoreComputingHandle_t new_queue(void) {
  megcoreComputingHandle_t queue = NULL;
  OK(megcoreCreateAsyncComputingHandle(&queue, device, 0));
  return queue;
}

static void* from_pool(megcoreComputingHandle_t queue, size_t size) {
  void* address = NULL;
  OK(megcoreMallocAsync(queue, &address, size));
  return address;
}

static void* direct(size_t size) {
  void* address = NULL;
  OK(megcoreMalloc(device, &address, size));
  return address;
}

static void save(const char* name) {
  OK(megcoreWriteMemorySnapshot(device, name));
}

static void use_memory_that_is_left_out(void) {
  void* address = NULL;
  OK(megcoreMallocHost(device, &address, 77));
  OK(megcoreFree(device, address));
  megcoreDeviceHandle_t other = NULL;
  OK(megcoreOpenDevice(&other, "sim:2"));
  OK(megcoreRecordMemoryHistory(other, 5));
  OK(megcoreMalloc(other, &address, 78));
  OK(megcoreFree(other, address));
  OK(megcoreDestroyDeviceHandle(other));
}

/* Each block has a size of its own, by which the test knows it. */
static void steps(size_t entries, const char* name) {
  megcoreComputingHandle_t a = new_queue(), b = new_queue();
  void* old[] = {from_pool(a, 11), from_pool(a, 20012), direct(13)};
  void* kept[] = {from_pool(a, 14), from_pool(a, 20015), direct(16)};
  OK(megcoreRecordMemoryHistory(device, entries));
  void* slot = from_pool(a, 101);
  void* block = from_pool(b, 9 * MIB + 2);
  void* whole = direct(103);
  use_memory_that_is_left_out();
  for (size_t i = 0; i < 3; ++i) OK(megcoreFreeAsync(a, old[i]));
  OK(megcoreFreeAsync(b, block));
  OK(megcoreFree(device, slot));
  OK(megcoreFree(device, whole));
  CHECK(megcoreMallocAsync(a, &block, SIZE_MAX) == megcoreErrorMemoryAllocation);
  OK(megcoreSynchronize(a));
  OK(megcoreSynchronize(b));
  OK(megcoreTrimMemory(device, 0));
  save(name);
  for (size_t i = 0; i < 3; ++i) OK(megcoreFree(device, kept[i]));
  OK(megcoreDestroyComputingHandle(a));
  OK(megcoreDestroyComputingHandle(b));
}

static void known_steps(void) {
  steps(PLENTY, "all");
  steps(1, "1");
  steps(7, "7");
}

typedef struct {
  unsigned seed;
  megcoreComputingHandle_t queue;
  megcorePool_t pool;
  void* held[HELD];
} worker;

static worker new_worker(unsigned seed) {
  worker self = {.seed = seed, .queue = new_queue()};
  OK(megcoreCreatePool(&self.pool, device));
  return self;
}

static void end_worker(worker* self) {
  for (size_t i = 0; i < HELD; ++i) OK(megcoreFree(device, self->held[i]));
  OK(megcoreDestroyPool(self->pool));
  OK(megcoreDestroyComputingHandle(self->queue));
}

static void random_step(worker* self) {
  void** place = &self->held[rand_r(&self->seed) % HELD];
  const size_t size = 1 + (size_t)rand_r(&self->seed) % (rand_r(&self->seed) % 2 ? 4000 : 5 * MIB);
  const int way = rand_r(&self->seed) % 16;
  if (way == 0) {
    OK(megcoreTrimMemory(device, 0));
  } else if (*place != NULL) {
    OK(way < 5 ? megcoreFree(device, *place) : megcoreFreeAsync(self->queue, *place));
    *place = NULL;
  } else if (way < 5) {
    *place = direct(size);
  } else if (way < 11) {
    OK(megcoreMallocFromPool(self->queue, self->pool, place, size));
  } else {
    *place = from_pool(self->queue, size);
  }
}

static void sleep_and_wake(void) {
  OK(megcoreRecordMemoryHistory(device, PLENTY));
  worker self = new_worker(1);
  for (int step = 0; step < 300; ++step) random_step(&self);
  save("before");
  OK(megcoreSleepPool(self.pool, 0));
  save("asleep");
  for (size_t i = 0; i < HELD; i += 2) {
    OK(megcoreFree(device, self.held[i]));
    self.held[i] = NULL;
  }
  OK(megcoreWakePool(self.pool));
  for (int step = 0; step < 100; ++step) random_step(&self);
  save("after");
  end_worker(&self);
}

static atomic_bool is_over;
static atomic_uint steps_taken;

static void* work(void* self) {
  for (; !is_over; ++steps_taken) random_step(self);
  return NULL;
}

static void threads(void) {
  worker workers[THREADS];
  pthread_t running[THREADS];
  for (unsigned i = 0; i < THREADS; ++i) {
    workers[i] = new_worker(i);
    CHECK(pthread_create(&running[i], NULL, work, &workers[i]) == 0);
  }
  for (int round = 0; round < 40; ++round) {
    if (round % 10 == 0) OK(megcoreRecordMemoryHistory(device, 200));
    for (const unsigned before = steps_taken; steps_taken - before < 50;) sched_yield();
    char name[16];
    snprintf(name, sizeof name, "%d", round);
    save(name);
  }
  is_over = true;
  for (size_t i = 0; i < THREADS; ++i) {
    pthread_join(running[i], NULL);
    end_worker(&workers[i]);
  }
}

static void touch(size_t size) {
  OK(megcoreFree(device, direct(size)));
}

static bool always(void) {
  return true;
}

static void start_and_stop(void) {
  OK(megcoreRecordMemoryHistory(device, MEGCORE_MAX_HISTORY_ENTRIES));
  touch(1);
  OK(megcoreRecordMemoryHistory(device, PLENTY));
  touch(2);
  CHECK(megcoreRecordMemoryHistory(device, MEGCORE_MAX_HISTORY_ENTRIES + 1) ==
        megcoreErrorInvalidArgument);
  CHECK(megcoreRecordMemoryHistory(NULL, 1) != megcoreSuccess);
  save("restarted");
  mc_alloc_set_hook(always);
  CHECK(megcoreRecordMemoryHistory(device, 1) == megcoreErrorMemoryAllocation);
  CHECK(megcoreWriteMemorySnapshot(device, "restarted") == megcoreErrorMemoryAllocation);
  mc_alloc_set_hook(NULL);
  touch(3);
  save("refused");
  for (int i = 0; i < 100; ++i) touch(4);
  CHECK(megcoreWriteMemorySnapshot(device, "/dev/full") == megcoreErrorInvalidArgument);
  OK(megcoreRecordMemoryHistory(device, 0));
  touch(5);
  save("stopped");
  OK(megcoreRecordMemoryHistory(device, PLENTY));
  touch(6);
  OK(megcoreDestroyDeviceHandle(device));
  OK(megcoreOpenDevice(&device, spec));
  touch(7);
  save("reopened");
}

static void fork_and_go_on(void) {
  OK(megcoreRecordMemoryHistory(device, PLENTY));
  touch(1);
  const pid_t child = fork();
  touch(child == 0 ? 2 : 3);
  save(child == 0 ? "child" : "parent");
  if (child == 0) _exit(0);
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void ignore(megcoreStatus_t status, const char* message, void* user) {
  (void)status, (void)message, (void)user;
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*play)(void);
  } scenes[] = {{"steps", known_steps},
                {"sleep", sleep_and_wake},
                {"threads", threads},
                {"switch", start_and_stop},
                {"fork", fork_and_go_on}};
  CHECK(argc == 3);
  spec = argv[2];
  megcoreSetErrorHandler(ignore, NULL);
  OK(megcoreOpenDevice(&device, spec));
  for (size_t i = 0; i < sizeof scenes / sizeof *scenes; ++i) {
    if (strcmp(argv[1], scenes[i].name) == 0) scenes[i].play();
  }
  OK(megcoreDestroyDeviceHandle(device));
  return 0;
}
