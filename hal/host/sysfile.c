#include "hal/host/sysfile.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "hal/host/descriptor.h"
#include "hal/host/text.h"

static int open_in(const char* directory, const char* name) {
  char path[PATH_MAX];
  if ((size_t)snprintf(path, sizeof path, "%s/%s", directory, name) >= sizeof path) return -1;
  return MC_NEW_DESCRIPTOR(open(path, O_RDONLY | O_CLOEXEC));
}

static bool scan_lines(int file, bool (*visit)(char* line, void* user), void* user) {
  char buffer[4096];
  size_t held = 0;
  bool overlong = false;
  for (;;) {
    const ssize_t got = read(file, buffer + held, sizeof buffer - held);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) {
      buffer[held] = '\0';
      return held > 0 && !overlong && visit(buffer, user);
    }
    const char* end = buffer + held + got;
    char* line = buffer;
    for (char* stop; (stop = memchr(line, '\n', (size_t)(end - line))) != NULL; line = stop + 1) {
      *stop = '\0';
      if (!overlong && visit(line, user)) return true;
      overlong = false;
    }
    held = (size_t)(end - line);
    if (held == sizeof buffer) {
      overlong = true;
      held = 0;
    }
    memmove(buffer, line, held);
  }
}

bool mc_sysfile_scan(const char* directory, const char* name, bool (*visit)(char* line, void* user),
                     void* user) {
  const int file = open_in(directory, name);
  if (file < 0) return false;
  const bool found = scan_lines(file, visit, user);
  close(file);
  return found;
}

typedef struct {
  const char* key;
  char* value;
  size_t size;
} lookup;

static bool match_key(char* line, void* user) {
  const lookup* wanted = user;
  const size_t length = strlen(wanted->key);
  if (strncmp(line, wanted->key, length) != 0) return false;
  const size_t gap = strspn(line + length, " \t:");
  if (length > 0 && gap == 0) return false;
  (void)snprintf(wanted->value, wanted->size, "%s", mc_trim(line + length + gap));
  return true;
}

bool mc_sysfile_text(const char* directory, const char* name, const char* key, char* value,
                     size_t size) {
  lookup wanted = {.key = key, .size = size};
  wanted.value = value;
  return mc_sysfile_scan(directory, name, match_key, &wanted);
}

bool mc_sysfile_number(const char* directory, const char* name, const char* key, uint64_t* value) {
  char text[64];
  return mc_sysfile_text(directory, name, key, text, sizeof text) &&
         mc_parse_size(text, value) == NULL;
}
