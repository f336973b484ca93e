/* A container with a quota of two CPUs on a host with 64: copies must not start more workers. The
 * linker shows the library that host, and the container's files. */
#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hal/host/cgroup.h"
#include "tests/stress/folder.h"
#include "tests/stress/harness.h"

enum { HOST_CPUS = 64, SIZE = 32 * MIB };

static char root[256];

__typeof__(mc_cgroup_walk) __real_mc_cgroup_walk, __wrap_mc_cgroup_walk;
__typeof__(sched_getaffinity) __wrap_sched_getaffinity;

void __wrap_mc_cgroup_walk(const char* real_root, const char* controller,
                           void (*visit)(const char*, void*), void* user) {
  (void)real_root;
  __real_mc_cgroup_walk(root, controller, visit, user);
}

int __wrap_sched_getaffinity(pid_t process, size_t size, cpu_set_t* set) {
  (void)process;
  CPU_ZERO_S(size, set);
  for (int cpu = 0; cpu < HOST_CPUS; ++cpu) CPU_SET_S(cpu, size, set);
  return 0;
}

static size_t count_threads(void) {
  DIR* tasks = opendir("/proc/self/task");
  CHECK(tasks != NULL);
  size_t count = 0;
  for (const struct dirent* task; (task = readdir(tasks)) != NULL;) count += *task->d_name != '.';
  closedir(tasks);
  return count;
}

/* The threads that a large fill and copy run on: the handle's own, and the workers. */
static size_t threads_for_a_copy(const char* cpu_max) {
  put_file(root, "group/cpu.max", cpu_max, strlen(cpu_max));
  Dev device = NULL;
  Comp queue = NULL;
  char* memory = NULL;
  OK(megcoreOpenDevice(&device, *options.specs));
  OK(megcoreCreateAsyncComputingHandle(&queue, device, 0));
  OK(megcoreMalloc(device, (void**)&memory, 2 * SIZE));
  OK(megcoreMemset(queue, memory, 1, SIZE));
  OK(megcoreMemcpy(queue, memory + SIZE, memory, SIZE, megcoreMemcpyDeviceToDevice));
  OK(megcoreSynchronize(queue));
  CHECK(all_are(memory + SIZE, 1, SIZE));
  const size_t threads = count_threads() - 1;
  OK(megcoreFree(device, memory));
  OK(megcoreDestroyComputingHandle(queue));
  OK(megcoreDestroyDeviceHandle(device));
  return threads;
}

int main(int count, char** arguments) {
  static const char mount[] = "30 20 0:26 / /group rw - cgroup2 cgroup2 rw\n";
  read_options(count, arguments);
  announce("copying under a quota");
  make_folder(root, sizeof root);
  put_file(root, "proc/self/cgroup", "0::/\n", 5);
  put_file(root, "proc/self/mountinfo", mount, strlen(mount));
  CHECK(threads_for_a_copy("200000 100000\n") == 2);
  usleep(1100000); /* megcore reads the quota once a second */
  CHECK(threads_for_a_copy("max 100000\n") > 2);
  remove_folder(root);
  return 0;
}
