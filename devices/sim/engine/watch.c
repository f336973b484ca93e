#include "devices/sim/engine/watch.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hal/host/descriptor.h"
#include "hal/host/thread.h"

enum {
  LOOK_PERIOD_NS = 1000000,
  /* One look can catch a thread in a short wait for a lock. */
  ASLEEP_LOOKS = 3,
  LONGEST_WATCH_NS = 1000000000,
};

static int64_t cpu_time(clockid_t clock) {
  struct timespec time = {0};
  clock_gettime(clock, &time);
  return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* The kernel's letter for the thread's state, or 0 if it has exited or there is no /proc. */
static char thread_state(clockid_t clock) {
  /* Linux numbers a thread's CPU clock (~tid << 3) | 6. */
  const unsigned tid = ~(unsigned)clock >> 3;
  char text[96];
  (void)snprintf(text, sizeof text, "/proc/self/task/%u/stat", tid);
  const int file = MC_NEW_DESCRIPTOR(open(text, O_RDONLY | O_CLOEXEC));
  if (file < 0) return 0;
  const ssize_t length = read(file, text, sizeof text - 1);
  close(file);
  if (length <= 0) return 0;
  text[length] = '\0';
  const char* name_end = strrchr(text, ')');
  if (name_end == NULL || name_end[1] == '\0') return 0;
  return name_end[2];
}

sim_watch mc_sim_watch(clockid_t clock) {
  const int64_t now = mc_now();
  return (sim_watch){.clock = clock, .start = now, .next_look = now + LOOK_PERIOD_NS};
}

bool mc_sim_watch_expired(sim_watch* watch, unsigned busy_milliseconds) {
  const int64_t now = mc_now();
  if (now >= watch->next_look) {
    watch->next_look = now + LOOK_PERIOD_NS;
    const int64_t used = cpu_time(watch->clock);
    const bool ran = used != watch->cpu_time;
    const char state = thread_state(watch->clock);
    watch->cpu_time = used;
    watch->busy += ran;
    watch->asleep = state == 'S' || (state == 0 && !ran) ? watch->asleep + 1 : 0;
  }
  return watch->asleep >= ASLEEP_LOOKS || watch->busy >= busy_milliseconds ||
         now - watch->start >= LONGEST_WATCH_NS;
}
