#include "hal/host/spawn.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>

#include "hal/host/affinity.h"
#include "hal/host/float_mode.h"
#include "hal/host/numbers.h"
#include "hal/host/pages.h"

/* Before this, a program could not change the defaults. */
#if !__GLIBC_PREREQ(2, 18)
#define pthread_getattr_default_np pthread_attr_init
#endif

enum {
  SMALLEST_STACK = 256 << 10,
  USUAL_STACK = 8 << 20,
  /* A stack takes no more than one part in this many of what the limits have left. */
  STACK_SHARE = 64,
};

static size_t choose_stack(size_t by_default) {
  /* Whoever lifts the limit wants deep stacks, and glibc then gives only 2 MiB. */
  struct rlimit limit;
  const bool is_lifted = getrlimit(RLIMIT_STACK, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
  const size_t wanted = is_lifted ? mc_max(by_default, USUAL_STACK) : by_default;
  const size_t most = mc_pages_left() / STACK_SHARE / SMALLEST_STACK * SMALLEST_STACK;
  return mc_max(wanted < most ? wanted : most, SMALLEST_STACK);
}

static int create(pthread_t* thread, void* (*body)(void*), void* argument) {
  pthread_attr_t attributes;
  int error = pthread_getattr_default_np(&attributes);
  if (error != 0) return error;
  size_t stack = 0;
  pthread_attr_getstacksize(&attributes, &stack);
  pthread_attr_setstacksize(&attributes, choose_stack(stack));
  mc_cpus cpus;
  if (mc_cpus_for_new_thread(&cpus))
    pthread_attr_setaffinity_np(&attributes, sizeof cpus, cpus.sets);
  error = pthread_create(thread, &attributes, body, argument);
  pthread_attr_destroy(&attributes);
  /* The program's thread-local data may not fit that stack, and a sandbox may forbid affinity. */
  return error == 0 || error == EAGAIN ? error : pthread_create(thread, NULL, body, argument);
}

int mc_thread_start(pthread_t* thread, const char* name, void* (*body)(void*), void* argument) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  /* A fault in a user's function must still reach the program's crash handler. */
  const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; ++i) sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const mc_float_mode mode = mc_float_mode_swap(MC_PLAIN_FLOAT_MODE);
  const int error = create(thread, body, argument);
  mc_float_mode_swap(mode);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error == 0) pthread_setname_np(*thread, name);
  return error;
}
