#include "megcore/diagnostics/trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hal/host/descriptor.h"
#include "hal/host/text.h"
#include "megcore/diagnostics/records/state.h"

enum {
  BLOCK_BYTES = 64 << 10,
  MOST_BLOCKS = (256 << 20) / BLOCK_BYTES,
  TRAILER_BYTES = 64,
  FLUSH_NS = 100000000,
  PATIENCE_MS = 5000,
};

/* Whole records. */
typedef struct block {
  mc_link link;
  size_t used;
  char bytes[BLOCK_BYTES + TRAILER_BYTES];
} block;

struct mc_trace_file {
  char path[PATH_MAX];
  struct stat identity;
  const char* trailer;
  bool stays_locked; /* until exit, since a child that starts later inherits the variable too */
  pthread_t writer;

  /* Under the observers' lock. */
  mc_link link;
  int descriptor;
  mc_list waiting; /* blocks */
  size_t used;
  char record[MC_TRACE_RECORD_BYTES];

  /* The writer's. */
  off_t length; /* without the trailer */
  int error;
  _Atomic(const char*) cause; /* why the trace ends early */
  _Atomic uint32_t blocks, wakes;
  _Atomic bool has_begun, has_advanced, is_ending, has_ended;
};

/* Newest first, with those that are still being finished or stay locked. */
static mc_list files;

static bool is_regular(const mc_trace_file* file) {
  return S_ISREG(file->identity.st_mode);
}

static bool is_same(const struct stat* a, const struct stat* b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static void end_early(mc_trace_file* file, const char* cause) {
  if (!atomic_compare_exchange_strong(&file->cause, &(const char*){NULL}, cause)) return;
  /* The log must not wait for the very reader that has stopped. */
  struct stat log;
  if (fstat(STDERR_FILENO, &log) == 0 && is_same(&log, &file->identity)) return;
  mc_log(megcoreLogError, "cannot write the trace \"%.512s\": %s; the program goes on without it",
         file->path, cause);
}

/* Small pieces show a slow reader's progress, and leave one that stops with whole lines. */
static ssize_t write_piece(int descriptor, const char* bytes, size_t size) {
  const char* end = size > PIPE_BUF ? memrchr(bytes, '\n', PIPE_BUF) : NULL;
  return write(descriptor, bytes, end != NULL ? (size_t)(end + 1 - bytes) : size);
}

/* Only on the writer, which blocks SIGPIPE and SIGXFSZ. */
static int write_all(mc_trace_file* file, const char* bytes, size_t size) {
  for (size_t done = 0; done < size; file->has_advanced = true) {
    const ssize_t written =
        is_regular(file)
            ? pwrite(file->descriptor, bytes + done, size - done, file->length + (off_t)done)
            : write_piece(file->descriptor, bytes + done, size - done);
    if (written > 0) {
      done += (size_t)written;
    } else if (written == 0 || errno != EINTR) {
      return written == 0 ? EIO : errno;
    }
  }
  return 0;
}

static void write_block(mc_trace_file* file, block* next) {
  const size_t trailer_size = is_regular(file) ? strlen(file->trailer) : 0;
  memcpy(next->bytes + next->used, file->trailer, trailer_size);
  file->error = write_all(file, next->bytes, next->used + trailer_size);
  if (file->error == 0) {
    file->length += (off_t)next->used;
  } else if (file->length > 0 &&
             ftruncate(file->descriptor, file->length + (off_t)trailer_size) == 0) {
    /* Back to what it was, for which there has been room. */
    write_all(file, file->trailer, trailer_size);
  }
}

static void write_pending(mc_trace_file* file) {
  /* No more than are there now, so that a trickle of records is not written one by one. */
  for (uint32_t left = file->blocks; left > 0; --left, --file->blocks) {
    mc_lock(&mc_observers_lock);
    block* next = (block*)mc_list_pop(&file->waiting);
    mc_unlock(&mc_observers_lock);
    if (file->error == 0) write_block(file, next);
    mc_free(next);
  }
  if (file->error != 0) end_early(file, strerror(file->error));
}

/* What this process's older traces have to do with the same file. */
typedef struct {
  bool hold, write, clash;
} elders;

static elders find_elders(const mc_trace_file* file) {
  elders found = {0};
  mc_lock(&mc_observers_lock);
  for (const mc_link* link = file->link.next; link != NULL; link = link->next) {
    const mc_trace_file* each = MC_CONTAINER(link, mc_trace_file, link);
    if (each->descriptor < 0 || !is_same(&each->identity, &file->identity)) continue;
    found.hold = true;
    found.write |= !each->has_ended;
    found.clash |= !each->is_ending && each->trailer != file->trailer;
  }
  mc_unlock(&mc_observers_lock);
  /* Anyone may write to /dev/null or a terminal. */
  return S_ISCHR(file->identity.st_mode) ? (elders){0} : found;
}

/* Closing alone would leave the lock to a child that has only just been forked. */
static int let_go(mc_trace_file* file) {
  const int descriptor = file->descriptor;
  flock(descriptor, LOCK_UN);
  mc_lock(&mc_observers_lock);
  file->descriptor = -1;
  mc_unlock(&mc_observers_lock);
  return close(descriptor) == 0 ? 0 : errno;
}

static void* run_writer(void* argument) {
  mc_trace_file* file = argument;
  for (int64_t nap = 0; find_elders(file).write;) mc_nap(&nap, MC_FOREVER);
  if (is_regular(file) && ftruncate(file->descriptor, 0) != 0) file->error = errno;
  for (bool is_last = false; !is_last;) {
    const uint32_t wakes = file->wakes;
    is_last = file->is_ending;
    write_pending(file);
    file->has_begun = true;
    if (!is_last) mc_futex_wait(&file->wakes, wakes, mc_now() + FLUSH_NS);
  }
  int error = file->error;
  if (error == 0 && !is_regular(file))
    error = write_all(file, file->trailer, strlen(file->trailer));
  const int closing_error = file->stays_locked ? 0 : let_go(file);
  if (error != 0 || closing_error != 0)
    end_early(file, strerror(error != 0 ? error : closing_error));
  file->has_ended = true;
  return NULL;
}

static void wake_writer(mc_trace_file* file) {
  ++file->wakes;
  mc_futex_wake(&file->wakes, 1);
}

/* False if the writer is stuck. Counts naps, so that time spent suspended does not count. */
static bool wait_for(mc_trace_file* file, const _Atomic bool* flag) {
  for (int naps = 0; !*flag && naps < PATIENCE_MS; ++naps) {
    usleep(1000);
    if (atomic_exchange(&file->has_advanced, false)) naps = 0;
  }
  return *flag;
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

static const char in_use[] = "another process is tracing to it";

/* Opens and locks the file, and leaves its contents. Returns null, or why not. */
static const char* claim(mc_trace_file* file) {
  /* A named pipe that nobody reads is refused, and not waited for. */
  const int descriptor =
      MC_NEW_DESCRIPTOR(open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (descriptor < 0) return strerror(errno);
  fcntl(descriptor, F_SETFL, 0);
  fstat(descriptor, &file->identity);
  mc_lock(&mc_observers_lock);
  file->descriptor = descriptor;
  mc_unlock(&mc_observers_lock);
  if (S_ISCHR(file->identity.st_mode)) return NULL;
  /* Taken exclusively but held shared, so that our next trace can join before this one lets go. */
  const elders older = find_elders(file);
  if (!older.clash &&
      (older.hold || flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)) {
    flock(descriptor, LOCK_SH | LOCK_NB);
    return NULL;
  }
  let_go(file);
  return older.clash ? "the other kind of trace is being written to it" : in_use;
}

/* "trace.json" becomes "trace.123.json". Links are followed, since /dev/stdout may be one. */
static const char* claim_beside(mc_trace_file* file) {
  char real[PATH_MAX];
  if (!is_regular(file) || realpath(file->path, real) == NULL) return in_use;
  const char* dot = strrchr(strrchr(real, '/'), '.');
  if (dot == NULL) dot = real + strlen(real);
  const int length =
      snprintf(file->path, PATH_MAX, "%.*s.%d%s", (int)(dot - real), real, (int)getpid(), dot);
  if (length >= PATH_MAX) return in_use;
  mc_log(megcoreLogInfo, "\"%.512s\": %s; this one uses \"%.512s\"", real, in_use, file->path);
  return claim(file);
}

static megcoreStatus_t start(mc_trace_file* file, const char* pattern, bool is_inherited) {
  const char* cause = expand(pattern, file->path) ? claim(file) : strerror(ENAMETOOLONG);
  if (cause == in_use && is_inherited) cause = claim_beside(file);
  if (cause != NULL) return mc_invalid("cannot open \"%.512s\" for the trace: %s", pattern, cause);
  file->stays_locked = is_inherited && is_regular(file);
  const megcoreStatus_t status = mc_spawn("megcore-trace", run_writer, file, &file->writer);
  if (status != megcoreSuccess) {
    let_go(file);
    return status;
  }
  /* So that even an immediate crash leaves a trace that opens. */
  if (is_regular(file) && !find_elders(file).write) wait_for(file, &file->has_begun);
  return megcoreSuccess;
}

static void discard(mc_trace_file* file) {
  mc_assert_held(&mc_observers_lock);
  mc_list_remove(&files, &file->link);
  while (file->waiting.first != NULL) mc_free(mc_list_pop(&file->waiting));
  mc_free(file);
}

megcoreStatus_t mc_trace_file_open(const char* path, bool is_inherited, const char* header,
                                   const char* trailer, mc_trace_file** opened) {
  mc_trace_file* file = mc_alloc(sizeof *file);
  block* first = file != NULL ? mc_alloc(sizeof *first) : NULL;
  if (first == NULL) {
    mc_free(file);
    return mc_fail_host_memory();
  }
  first->used = (size_t)snprintf(first->bytes, BLOCK_BYTES, "%s", header);
  mc_list_append(&file->waiting, &first->link);
  file->blocks = 1;
  file->trailer = trailer;
  file->descriptor = -1;
  mc_lock(&mc_observers_lock);
  mc_list_prepend(&files, &file->link);
  mc_unlock(&mc_observers_lock);
  const megcoreStatus_t status = start(file, path, is_inherited);
  if (status == megcoreSuccess) {
    *opened = file;
  } else {
    mc_lock(&mc_observers_lock);
    discard(file);
    mc_unlock(&mc_observers_lock);
  }
  return status;
}

static size_t room(const mc_trace_file* file) {
  return sizeof file->record - file->used;
}

void mc_trace_print(mc_trace_file* file, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(file->record + file->used, room(file), format, arguments);
  va_end(arguments);
  if (length > 0) file->used += mc_min((size_t)length, room(file) - 1);
}

void mc_trace_escape(mc_trace_file* file, const char* text) {
  while (*text != '\0' && room(file) >= sizeof "\\ufffd") {
    const unsigned char byte = (unsigned char)*text;
    size_t length = byte > 0x7f ? mc_utf8_length(text) : 1;
    if (length == 0 || byte < ' ' || byte == 0x7f || byte == '"' || byte == '\\') {
      mc_trace_print(file, "\\u%04x", length == 0 ? 0xfffdU : byte);
      ++text;
    } else {
      while (length-- > 0) file->record[file->used++] = *text++;
    }
  }
}

static block* add_block(mc_trace_file* file) {
  const bool is_full = file->blocks >= MOST_BLOCKS;
  block* added = is_full ? NULL : mc_alloc(sizeof *added);
  if (added == NULL) {
    end_early(file, is_full ? "256 MiB are waiting to be written" : strerror(ENOMEM));
    return NULL;
  }
  ++file->blocks;
  if (file->waiting.first != NULL) wake_writer(file);
  mc_list_append(&file->waiting, &added->link);
  return added;
}

void mc_trace_end_record(mc_trace_file* file) {
  block* last = (block*)mc_list_last(&file->waiting);
  const bool fits = last != NULL && last->used + file->used <= BLOCK_BYTES;
  if (file->cause == NULL && (fits || (last = add_block(file)) != NULL)) {
    memcpy(last->bytes + last->used, file->record, file->used);
    last->used += file->used;
  }
  file->used = 0;
}

megcoreStatus_t mc_trace_file_close(mc_trace_file* file) {
  file->is_ending = true;
  wake_writer(file);
  const bool has_ended = wait_for(file, &file->has_ended);
  if (has_ended) {
    pthread_join(file->writer, NULL);
  } else {
    /* The writer keeps the file, in case the reader comes back. */
    pthread_detach(file->writer);
    end_early(file, "nothing could be written for 5 s");
  }
  const megcoreStatus_t status =
      file->cause == NULL ? megcoreSuccess
                          : mc_fail(megcoreErrorResourceLimit,
                                    "the trace \"%.512s\" ends early: %s", file->path, file->cause);
  mc_lock(&mc_observers_lock);
  if (has_ended && !file->stays_locked) discard(file);
  mc_unlock(&mc_observers_lock);
  return status;
}

void mc_trace_files_abandon(void) {
  for (mc_trace_file* file; (file = MC_CONTAINER(files.first, mc_trace_file, link));
       discard(file)) {
    if (file->descriptor >= 0) close(file->descriptor);
  }
}
