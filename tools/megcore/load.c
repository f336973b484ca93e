#include "tools/megcore/load.h"

#include <string.h>
#include <unistd.h>

#include "tools/megcore/progress.h"

enum { LONGEST_WORD = 700 };

typedef struct {
  int descriptor;
  uint64_t bytes;
} counted_file;

static ssize_t read_with_progress(void* source, char* buffer, size_t size) {
  counted_file* file = source;
  const ssize_t count = read(file->descriptor, buffer, size);
  if (count > 0) file->bytes += (uint64_t)count;
  mc_progress("reading", file->bytes >> 20, " MiB");
  return count;
}

/* The path as a shell takes it back, in `word` if it needs quotes. */
static const char* quote(const char* path, char word[LONGEST_WORD]) {
  static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./";
  if (strlen(path) > LONGEST_WORD - 3 || strchr(path, '\'') != NULL) return "FILE";
  if (path[strspn(path, plain)] == '\0') return path;
  snprintf(word, LONGEST_WORD, "'%s'", path);
  return word;
}

bool mc_load_from(cookie_read_function_t* read_some, void* source, mc_trace* trace) {
  FILE* file = fopencookie(source, "r", (cookie_io_functions_t){.read = read_some});
  if (file == NULL) {
    *trace = (mc_trace){.error = "out of memory"};
    return false;
  }
  const bool is_read = mc_trace_read(file, trace);
  fclose(file);
  return is_read;
}

bool mc_load_table(const mc_input* input, mc_trace* trace, mc_origin* origin) {
  (void)origin;
  if (mc_load_from(read_with_progress, &(counted_file){input->descriptor, 0}, trace)) return true;
  if (trace->foreign.kind != MC_FOREIGN_NONE) {
    char word[LONGEST_WORD];
    snprintf(trace->error, sizeof trace->error,
             "this is %s. megcore's Python package reads it: python -m megcore replay %s",
             mc_foreign_name(trace->foreign.kind), quote(input->path, word));
  }
  return false;
}
