#include "hal/host/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "hal/host/thread.h"

enum { STREAMS = 3 };

static mc_light_lock lock;
static unsigned users;
static bool is_plugged[STREAMS];

static void add_plug(void) {
  const int plug = open("/", O_PATH | O_CLOEXEC);
  if (plug >= STREAMS) {
    close(plug);
  } else if (plug >= 0) {
    is_plugged[plug] = true;
  }
}

static void remove_plugs(void) {
  for (int stream = 0; stream < STREAMS; ++stream) {
    /* The program may have put a file of its own there, with dup2. */
    const int flags = is_plugged[stream] ? fcntl(stream, F_GETFL) : -1;
    if (flags >= 0 && (flags & O_PATH) != 0) close(stream);
    is_plugged[stream] = false;
  }
}

void mc_streams_plug(void) {
  const int code = errno;
  mc_light_lock_take(&lock);
  ++users;
  for (int stream = 0; stream < STREAMS; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) add_plug();
  }
  mc_light_lock_drop(&lock);
  errno = code;
}

void mc_streams_unplug(void) {
  const int code = errno;
  mc_light_lock_take(&lock);
  /* None are left in a child that was forked between the two calls. */
  if (users > 0 && --users == 0) remove_plugs();
  mc_light_lock_drop(&lock);
  errno = code;
}

static int move_up(int descriptor) {
  const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STREAMS);
  close(descriptor);
  if (moved < 0) errno = EMFILE;
  return moved;
}

int mc_streams_unplug_after(int descriptor) {
  if (descriptor >= 0 && descriptor < STREAMS) descriptor = move_up(descriptor);
  mc_streams_unplug();
  return descriptor;
}

void mc_streams_before_fork(void) {
  mc_light_lock_take(&lock);
}

void mc_streams_after_fork(bool in_child) {
  if (in_child) {
    users = 0;
    remove_plugs();
  }
  mc_light_lock_drop(&lock);
}
