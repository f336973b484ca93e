#include "tests/guest/child.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SKIPPED = 77 };

const char* spec;
static int failures;

static const char restarted_for[] = "GUEST_SCENARIO";
static char title[256];

static _Noreturn void run_here(void (*scenario)(void), const char* device) {
  spec = device;
  set_limit(RLIMIT_CORE, 0);
  silence_errors();
  announce("%s", title);
  scenario();
  _exit(0);
}

void run_in_child(const char* name, void (*scenario)(void), const char* device) {
  (void)snprintf(title, sizeof title, "%s on %s", name, device);
  const char* wanted = getenv(restarted_for);
  if (wanted != NULL && strcmp(wanted, title) != 0) return;
  (void)fflush(stdout);
  const pid_t child = wanted != NULL ? 0 : fork();
  CHECK(child >= 0);
  if (child == 0) run_here(scenario, device);
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child);
  const bool is_skipped = WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED;
  failures += status != 0 && !is_skipped;
  const char* failure = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed";
  printf("%s: %s\n", title, status == 0 ? "ok" : is_skipped ? "skipped" : failure);
}

bool is_restarted(void) {
  return getenv(restarted_for) != NULL;
}

void restart(void) {
  if (is_restarted()) return;
  CHECK(setenv(restarted_for, title, 1) == 0);
  CHECK(execl("/proc/self/exe", "restarted", (char*)NULL) == 0);
}

int verdict(void) {
  return failures != 0;
}

_Noreturn void skip(const char* reason) {
  dprintf(STDOUT_FILENO, "skipping, since %s\n", reason);
  _exit(SKIPPED);
}

Dev open_device(void) {
  Dev device = NULL;
  OK(megcoreOpenDevice(&device, spec));
  return device;
}

Comp open_queue(Dev device, unsigned threads) {
  Comp queue = NULL;
  OK(megcoreCreateAsyncComputingHandle(&queue, device, threads));
  return queue;
}

typedef struct {
  void (*visit)(void);
  atomic_int done;
} errand;

/* Waiting for the other item is what brings a helper in. */
static void meet(void* user, size_t item, size_t thread) {
  (void)item, (void)thread;
  errand* self = user;
  self->visit();
  for (++self->done; self->done < 2;) nap();
}

void on_both_threads(Comp queue, void (*visit)(void)) {
  if (info_of(open_device()).cores < 2) skip("there is only one CPU");
  errand both = {.visit = visit};
  OK(megcoreDispatchParallel(queue, meet, &both, 2));
  OK(megcoreSynchronize(queue));
  CHECK(both.done == 2);
}

static megcoreStatus_t run_errand(void* user, megcoreStatus_t so_far) {
  errand* self = user;
  self->visit();
  ++self->done;
  return so_far;
}

void in_host_function(Comp queue, void (*visit)(void)) {
  errand one = {.visit = visit};
  OK(megcoreDispatch(queue, run_errand, &one));
  OK(megcoreSynchronize(queue));
  CHECK(one.done == 1);
}

static void call_back(void* user, megcoreStatus_t status) {
  OK(run_errand(user, status));
}

void in_callback(void (*visit)(void)) {
  errand one = {.visit = visit};
  OK(megcoreAddEventCallback(NULL, call_back, &one));
  while (one.done == 0) nap();
}

void* use_block(Comp queue, size_t size) {
  void* block = NULL;
  OK(megcoreMallocAsync(queue, &block, size));
  OK(megcoreMemset(queue, block, 7, size));
  CHECK(device_holds(queue, block, 7, 64));
  return block;
}

void drop_block(Dev device, Comp queue, void* block) {
  OK(megcoreFreeAsync(queue, block));
  OK(megcoreSynchronize(queue));
  OK(megcoreTrimMemory(device, 0));
}

megcoreDeviceInfo_t info_of(Dev device) {
  megcoreDeviceInfo_t info = {.structSize = sizeof info};
  OK(megcoreGetDeviceInfo(device, &info));
  return info;
}

bool error_says(const char* text) {
  return strstr(megcoreGetLastError(), text) != NULL;
}

void set_limit(int resource, size_t value) {
  struct rlimit limit;
  CHECK(getrlimit(resource, &limit) == 0);
  limit.rlim_cur = value;
  if (setrlimit(resource, &limit) != 0) skip("the hard limit is lower");
}

size_t status_bytes(const char* key) {
  FILE* file = fopen("/proc/self/status", "re");
  CHECK(file != NULL);
  char line[256];
  do {
    CHECK(fgets(line, sizeof line, file) != NULL);
  } while (strncmp(line, key, strlen(key)) != 0);
  (void)fclose(file);
  return strtoull(line + strlen(key) + 1, NULL, 10) * KIB;
}

const char* scratch_file(const char* name) {
  static char path[512];
  const char* folder = getenv("TEST_TMPDIR");
  (void)snprintf(path, sizeof path, "%s/%d.%s", folder != NULL ? folder : "/tmp", (int)getpid(),
                 name);
  return path;
}

void* allocate_shareable(Dev device, size_t size) {
  const megcoreMemoryOptions_t shareable = {.structSize = sizeof shareable,
                                            .flags = megcoreMemoryShareable};
  void* memory = NULL;
  return megcoreMallocWithOptions(device, &memory, size, &shareable) == megcoreSuccess ? memory
                                                                                       : NULL;
}
