#include "megcore/diagnostics/trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hal/host/alloc.h"
#include "hal/host/text.h"
#include "hal/host/thread.h"
#include "megcore/base/error.h"
#include "megcore/base/numbers.h"

enum { FLUSH_BYTES = 64 << 10, FLUSH_NS = 100000000, TRAILER_BYTES = 64 };

struct mc_trace_file {
  int descriptor;
  bool is_seekable;
  int error;    /* of the first write that failed */
  off_t length; /* without the trailer */
  int64_t flushed_at;
  const char* trailer;
  char path[PATH_MAX];
  size_t used;
  char buffer[FLUSH_BYTES + MC_TRACE_RECORD_BYTES + TRAILER_BYTES];
};

static int write_all(const mc_trace_file* file, const char* bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t written = file->is_seekable ? pwrite(file->descriptor, bytes + done, size - done,
                                                       file->length + (off_t)done)
                                              : write(file->descriptor, bytes + done, size - done);
    if (written > 0) {
      done += (size_t)written;
    } else if (written == 0 || errno != EINTR) {
      return written == 0 ? EIO : errno;
    }
  }
  return 0;
}

/* A closed pipe and a limit on file sizes each raise a signal that would end the program. */
static int write_quietly(const mc_trace_file* file, const char* bytes, size_t size) {
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  sigaddset(&signals, file->is_seekable ? SIGXFSZ : SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  const int error = write_all(file, bytes, size);
  if (error == EPIPE || error == EFBIG) sigtimedwait(&signals, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return error;
}

static megcoreStatus_t fail_write(const mc_trace_file* file) {
  return mc_fail(megcoreErrorResourceLimit, "the trace \"%.512s\" ends early: %s", file->path,
                 strerror(file->error));
}

static void flush(mc_trace_file* file, bool is_last) {
  const size_t size = file->used;
  const size_t trailer_size = file->is_seekable || is_last ? strlen(file->trailer) : 0;
  file->used = 0;
  file->flushed_at = mc_now();
  if (file->error != 0) return;
  memcpy(file->buffer + size, file->trailer, trailer_size);
  file->error = write_quietly(file, file->buffer, size + trailer_size);
  if (file->error == 0) {
    file->length += (off_t)size;
    return;
  }
  /* Back to what it was, for which there has been room. */
  if (file->length > 0 && file->is_seekable &&
      ftruncate(file->descriptor, file->length + (off_t)trailer_size) == 0) {
    write_quietly(file, file->trailer, trailer_size);
  }
  mc_log(megcoreLogError, "cannot write the trace \"%.512s\": %s; the program goes on without it",
         file->path, strerror(file->error));
}

static bool expand(const char* pattern, char* path) {
  size_t length = 0;
  for (; *pattern != '\0'; ++pattern) {
    if (length + sizeof "2147483647" >= PATH_MAX) return false;
    if (pattern[0] == '%' && pattern[1] == 'p') {
      length += (size_t)snprintf(path + length, PATH_MAX - length, "%d", (int)getpid());
      ++pattern;
    } else {
      path[length++] = *pattern;
    }
  }
  return true;
}

static int open_descriptor(mc_trace_file* file, const char* pattern) {
  if (!expand(pattern, file->path)) return ENAMETOOLONG;
  /* A named pipe that nobody reads is refused, and not waited for. */
  file->descriptor = open(file->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, 0666);
  if (file->descriptor < 0) return errno;
  fcntl(file->descriptor, F_SETFL, 0);
  file->is_seekable = lseek(file->descriptor, 0, SEEK_CUR) == 0;
  return 0;
}

megcoreStatus_t mc_trace_file_open(const char* path, const char* header, const char* trailer,
                                   mc_trace_file** opened) {
  mc_trace_file* file = mc_alloc(sizeof *file);
  if (file == NULL) return mc_fail_host_memory();
  const int error = open_descriptor(file, path);
  if (error != 0) {
    mc_free(file);
    return mc_fail(megcoreErrorInvalidArgument, "cannot open \"%.512s\" for the trace: %s", path,
                   strerror(error));
  }
  file->trailer = trailer;
  mc_trace_print(file, "%s", header);
  flush(file, false);
  *opened = file;
  return megcoreSuccess;
}

static size_t room(const mc_trace_file* file) {
  return sizeof file->buffer - TRAILER_BYTES - file->used;
}

void mc_trace_print(mc_trace_file* file, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(file->buffer + file->used, room(file), format, arguments);
  va_end(arguments);
  if (length > 0) file->used += mc_min((size_t)length, room(file));
}

void mc_trace_escape(mc_trace_file* file, const char* text) {
  while (*text != '\0' && room(file) >= sizeof "\\ufffd") {
    const unsigned char byte = (unsigned char)*text;
    size_t length = byte > 0x7f ? mc_utf8_length(text) : 1;
    if (length == 0 || byte < ' ' || byte == 0x7f || byte == '"' || byte == '\\') {
      mc_trace_print(file, "\\u%04x", length == 0 ? 0xfffdU : byte);
      ++text;
    } else {
      while (length-- > 0) file->buffer[file->used++] = *text++;
    }
  }
}

void mc_trace_end_record(mc_trace_file* file) {
  if (file->used >= FLUSH_BYTES || mc_now() - file->flushed_at >= FLUSH_NS) flush(file, false);
}

megcoreStatus_t mc_trace_file_close(mc_trace_file* file) {
  flush(file, true);
  if (close(file->descriptor) != 0 && file->error == 0) file->error = errno;
  const megcoreStatus_t status = file->error != 0 ? fail_write(file) : megcoreSuccess;
  mc_free(file);
  return status;
}

void mc_trace_file_abandon(mc_trace_file* file) {
  close(file->descriptor);
  mc_free(file);
}
