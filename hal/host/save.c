#include "hal/host/save.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "hal/host/descriptor.h"

static int write_all(int file, const char* bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t written = write(file, bytes + done, size - done);
    if (written > 0) {
      done += (size_t)written;
    } else if (written == 0 || errno != EINTR) {
      return written == 0 ? EIO : errno;
    }
  }
  return 0;
}

static void discard_signal(int number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigtimedwait(&only, NULL, &(struct timespec){0});
}

int mc_save_write(int file, const void* bytes, size_t size) {
  sigset_t fatal;
  sigset_t before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGXFSZ);
  sigaddset(&fatal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  const int error = write_all(file, bytes, size);
  if (error == EFBIG || error == EPIPE) discard_signal(error == EFBIG ? SIGXFSZ : SIGPIPE);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error;
}

int mc_save_open(const char* path) {
  return MC_NEW_DESCRIPTOR(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
}
