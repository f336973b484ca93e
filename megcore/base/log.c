/* The log, and the MEGCORE_LOG setting. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <megcore_error.h>

#include "hal/host/text.h"
#include "megcore/base/process.h"

static const char* const level_names[] = {"off", "error", "warning", "info", "debug"};

static void (*log_handler)(megcoreLogLevel_t, const char*, void*);
static void* log_handler_user;

/* Read each time: logging is rare, and a program may change its mind. */
static bool read_level(megcoreLogLevel_t* level) {
  *level = megcoreLogWarning;
  char copy[32];
  const char* name = mc_fold(copy, sizeof copy, getenv("MEGCORE_LOG"));
  if (*name == '\0' || strcmp(name, "warn") == 0) return true;
  for (size_t i = 0; i < sizeof level_names / sizeof *level_names; ++i) {
    if (strcmp(name, level_names[i]) == 0) {
      *level = (megcoreLogLevel_t)i;
      return true;
    }
  }
  return false;
}

megcoreStatus_t mc_log_check_setting(void) {
  megcoreLogLevel_t level;
  if (read_level(&level)) return megcoreSuccess;
  return mc_invalid("MEGCORE_LOG is \"%s\"; use off, error, warning, info or debug",
                    getenv("MEGCORE_LOG"));
}

/* Messages quote users' text, which must not start a line of its own or drive the terminal. */
static void escape_controls(const char* text, char* escaped, size_t size) {
  size_t used = 0;
  for (; *text != '\0' && used + sizeof "\\x00" <= size; ++text) {
    const unsigned char byte = (unsigned char)*text;
    if (byte < ' ' || byte == 0x7f) {
      used += (size_t)snprintf(escaped + used, size - used, "\\x%02x", byte);
    } else {
      escaped[used++] = *text;
    }
  }
  escaped[used] = '\0';
}

void mc_log(megcoreLogLevel_t level, const char* format, ...) {
  megcoreLogLevel_t threshold;
  read_level(&threshold);
  if (level == megcoreLogOff || (unsigned)level > (unsigned)threshold) return;
  char text[MC_MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  char line[2 * MC_MESSAGE_SIZE];
  escape_controls(text, line, sizeof line);
  mc_lock(&mc_handlers_lock);
  void (*handler)(megcoreLogLevel_t, const char*, void*) = log_handler;
  void* user = log_handler_user;
  mc_unlock(&mc_handlers_lock);
  if (handler != NULL) {
    handler(level, line, user);
  } else {
    fprintf(stderr, "megcore %s: %s\n", level_names[level], line);
  }
}

void megcoreSetLogHandler(void (*handler)(megcoreLogLevel_t, const char*, void*), void* user) {
  mc_lock(&mc_handlers_lock);
  log_handler = handler;
  log_handler_user = user;
  mc_unlock(&mc_handlers_lock);
}
