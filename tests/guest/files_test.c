/* Limits on the size and number of files, and a process that sees no /proc or /sys. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/guest/child.h"

static void a_file_size_limit(void) {
  Dev device = open_device();
  Comp queue = open_queue(device, 1);
  for (int i = 0; i < 200; ++i) use_block(queue, KIB);
  set_limit(RLIMIT_FSIZE, 4 * KIB);
  CHECK(megcoreWriteMemorySnapshot(device, scratch_file("snapshot")) != megcoreSuccess);
  CHECK(error_says("File too large"));
  const void* shared = allocate_shareable(device, MIB);
  CHECK(shared == NULL && error_says("File too large"));
  OK(megcoreSetTraceFile(megcoreTraceTimeline, scratch_file("trace")));
  for (int i = 0; i < 200; ++i) use_block(queue, KIB);
  CHECK(megcoreSetTraceFile(megcoreTraceTimeline, NULL) == megcoreErrorResourceLimit);
  sigset_t blocked;
  CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0 && !sigismember(&blocked, SIGXFSZ));
}

static void no_descriptor_is_left(void) {
  set_limit(RLIMIT_NOFILE, 3);
  OK(megcoreSetCheckMode(megcoreCheckRefuse, NULL));
  Dev device = open_device();
  use_block(open_queue(device, 0), 8 * MIB);
  CHECK(info_of(device).totalBytes > 0);
  CHECK(allocate_shareable(device, MIB) == NULL && error_says("ulimit -n"));
  set_limit(RLIMIT_NOFILE, 64);
  CHECK(allocate_shareable(device, MIB) != NULL);
}

static void no_proc_or_sys(void) {
  const char* empty = scratch_file("root");
  CHECK(mkdir(empty, 0700) == 0);
  if (chroot(empty) != 0 && (unshare(CLONE_NEWUSER) != 0 || chroot(empty) != 0)) {
    skip("the process may not change its root");
  }
  Dev device = open_device();
  Comp queue = open_queue(device, 0);
  drop_block(device, queue, use_block(queue, 8 * MIB));
  const megcoreDeviceInfo_t info = info_of(device);
  CHECK(info.freeBytes > 0 && info.totalBytes >= info.freeBytes);
  static char own[KIB];
  OK(megcoreRegisterHostMemory(device, own, sizeof own, 0));
  megcoreShareToken_t token;
  OK(megcoreExportMemory(device, allocate_shareable(device, MIB), MEGCORE_ANY_PROCESS, &token));
}

int main(void) {
  RUN(a_file_size_limit, "cpu");
  RUN(no_descriptor_is_left, "cpu");
  RUN(no_proc_or_sys, "cpu");
  RUN(no_proc_or_sys, "sim");
  return verdict();
}
