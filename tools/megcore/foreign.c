#include "tools/megcore/foreign.h"

#include <fnmatch.h>
#include <stdbool.h>
#include <string.h>

static bool starts_with(const char* text, const char* start) {
  return strncmp(text, start, strlen(start)) == 0;
}

mc_foreign_kind mc_foreign_by_start(const char* row) {
  if (starts_with(row, "\x1f\x8b")) return MC_FOREIGN_GZIP;
  /* Protocols 2 and later, 1, and 0. */
  if (starts_with(row, "\x80") || starts_with(row, "}q") || starts_with(row, "(dp")) {
    return MC_FOREIGN_PICKLE;
  }
  row += strspn(row, " \t");
  if (*row != '{' && *row != '[') return MC_FOREIGN_NONE;
  const char next = row[1 + strspn(row + 1, " \t")];
  return next == '\0' || strchr("\"{}]", next) != NULL ? MC_FOREIGN_JSON : MC_FOREIGN_NONE;
}

static bool has(char* const* fields, size_t count, const char* pattern) {
  while (count > 0 && fnmatch(pattern, fields[count - 1], FNM_CASEFOLD) != 0) --count;
  return count > 0;
}

mc_foreign_kind mc_foreign_by_header(char* const* fields, size_t count) {
  if (!has(fields, count, "size*")) return MC_FOREIGN_NONE;
  if (has(fields, count, "allocation time*")) return MC_FOREIGN_ASCEND;
  const bool has_end = has(fields, count, "upper") || has(fields, count, "end");
  return has_end ? MC_FOREIGN_LIFETIMES : MC_FOREIGN_NONE;
}

const char* mc_foreign_name(mc_foreign_kind kind) {
  static const char* const names[] = {
      [MC_FOREIGN_PICKLE] = "a pickle, such as a PyTorch memory snapshot",
      [MC_FOREIGN_JSON] = "JSON, such as the Chrome trace of PyTorch's profiler",
      [MC_FOREIGN_ASCEND] = "the Ascend profiler's table of operator memory",
      [MC_FOREIGN_LIFETIMES] = "a table of lifetimes",
      [MC_FOREIGN_GZIP] = "compressed with gzip, as a Chrome trace often is",
  };
  return names[kind];
}
