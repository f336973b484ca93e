#include "tools/megcore/trace.h"

#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "hal/host/text.h"
#include "tools/megcore/rows.h"

enum { OP, ID, BYTES, COLUMNS };
enum { MAX_LINES = 1000000000, MAX_TITLE_LINES = 100 };
#define EXPECTED "expected the header op,id,bytes, or a row such as alloc,1,4096"

static const char* const column_names[COLUMNS][5] = {
    [OP] = {"op", "operation", "action"},
    [ID] = {"id", "address", "addr", "ptr"},
    [BYTES] = {"bytes", "size"},
};

typedef struct {
  const char* id;
  size_t step;
} live_block;

typedef struct {
  mc_trace* trace;
  size_t capacity;
  mc_rows rows;
  mc_fields row;
  char delimiter; /* 0 until the table has begun */
  size_t columns[COLUMNS];
  size_t width;
  size_t width_with_empty;
  bool has_text;
  bool has_unknown_header;
  size_t doubtful_line; /* the first whose size and next field could be one number */
  bool has_own_numbers; /* in the column after the size */
  void* live;           /* a tree of live_block */
} reader;

__attribute__((format(printf, 2, 3))) static bool fail(reader* self, const char* format, ...) {
  char cause[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  const bool is_cut = self->rows.lacks_line_end && self->delimiter != 0;
  snprintf(self->trace->error, sizeof self->trace->error, "line %zu: %s%s", self->rows.line, cause,
           is_cut ? " (the file ends inside a line, so it may have been cut short)" : "");
  return false;
}

static bool is_op(const char* word) {
  return strcasecmp(word, "alloc") == 0 || strcasecmp(word, "free") == 0 ||
         strcasecmp(word, "allocate") == 0 || strcasecmp(word, "malloc") == 0;
}

static bool read_header(reader* self) {
  size_t columns[COLUMNS];
  for (size_t column = 0; column < COLUMNS; ++column) {
    size_t* at = &columns[column];
    *at = self->row.count;
    /* The first name wins, in a table that has both an id and an address. */
    for (const char* const* name = column_names[column]; *name && *at == self->row.count; ++name) {
      for (*at = 0; *at < self->row.count && strcasecmp(self->row.fields[*at], *name) != 0;) ++*at;
    }
    if (*at == self->row.count) return false;
  }
  memcpy(self->columns, columns, sizeof columns);
  self->width = self->row.count;
  self->width_with_empty = self->row.count_with_empty;
  return true;
}

/* Sets the delimiter if this row is the header, or the first of a table that has none. After a row
 * that could be a header, the order of the columns is unknown, so its error stands unless a known
 * header follows. */
static bool look_for_table(reader* self) {
  for (const char* delimiter = ",;\t"; *delimiter != '\0'; ++delimiter) {
    mc_fields_split(self->rows.text, *delimiter, &self->row);
    if (self->row.count < COLUMNS) continue;
    const bool is_data = is_op(self->row.fields[OP]);
    if (is_data && self->has_unknown_header) return false;
    if (is_data || read_header(self)) {
      self->delimiter = *delimiter;
      *self->trace = (mc_trace){0};
      return true;
    }
    if (self->trace->foreign.kind == MC_FOREIGN_NONE) {
      self->trace->foreign = (mc_foreign){mc_foreign_by_header(self->row.fields, self->row.count),
                                          *delimiter, self->rows.line};
    }
    if (!self->has_unknown_header) fail(self, "unknown header '%.79s'; " EXPECTED, self->rows.text);
    self->has_unknown_header = true;
  }
  return self->rows.line <= MAX_TITLE_LINES;
}

static size_t count_digits(const char* text) {
  return strspn(text, "0123456789");
}

/* Reads a size, which may be grouped as in 1,234,567 unless it has a unit: 1,500 MiB may be 1.5. */
static const char* parse_size(const char* text, uint64_t* bytes) {
  size_t count = count_digits(text);
  if (count == 0 || count > 3 || *text == '0') return mc_parse_size(text, bytes);
  char digits[MC_MAX_ROW_BYTES + 1];
  memcpy(digits, text, strlen(text) + 1);
  const char* at = text + count;
  for (; *at == ',' && count_digits(at + 1) == 3; at += 4, count += 3) {
    memcpy(digits + count, at + 1, strlen(at + 1) + 1);
  }
  return mc_parse_size(*at == '\0' || *at == '.' ? digits : text, bytes);
}

static bool read_bytes(reader* self, const char* text, uint64_t* bytes) {
  if (*text == '\0') return fail(self, "the size is missing");
  const int whole = (int)count_digits(text);
  if (whole <= 3 && strcmp(text + whole, ".000") == 0) {
    return fail(self, "the size '%s' could be %.*s or %.*s000; write it as digits alone", text,
                whole, text, whole, text);
  }
  if (strcasestr(text, "e+") != NULL) {
    return fail(self, "the size '%.60s' may have been rounded; save the column as whole numbers",
                text);
  }
  const char* problem = parse_size(text, bytes);
  return problem == NULL || fail(self, "bad size '%.60s': %s", text, problem);
}

static bool add_step(reader* self, size_t bytes, size_t block, bool frees) {
  mc_trace* trace = self->trace;
  if (trace->step_count == self->capacity) {
    self->capacity = 2 * self->capacity + 1024;
    mc_trace_step* larger = realloc(trace->steps, self->capacity * sizeof *larger);
    if (larger == NULL) return fail(self, "out of memory");
    trace->steps = larger;
  }
  trace->steps[trace->step_count++] =
      (mc_trace_step){bytes, (uint32_t)block, (uint32_t)self->rows.line, frees};
  return true;
}

static int compare_ids(const void* a, const void* b) {
  return strcmp(((const live_block*)a)->id, ((const live_block*)b)->id);
}

static live_block* find_live(const reader* self, const char* id) {
  live_block* const* node = tfind(&(live_block){id, 0}, &self->live, compare_ids);
  return node != NULL ? *node : NULL;
}

static bool read_alloc(reader* self, const char* id, const char* size) {
  mc_trace* trace = self->trace;
  uint64_t bytes = 0;
  if (!read_bytes(self, size, &bytes)) return false;
  const live_block* earlier = find_live(self, id);
  if (earlier != NULL) {
    return fail(self, "id '%.60s' is still allocated, since line %u", id,
                (unsigned)trace->steps[earlier->step].line);
  }
  live_block* block = malloc(sizeof *block + strlen(id) + 1);
  if (block != NULL)
    *block = (live_block){memcpy(block + 1, id, strlen(id) + 1), trace->step_count};
  if (block == NULL || tsearch(block, &self->live, compare_ids) == NULL) {
    free(block);
    return fail(self, "out of memory");
  }
  return add_step(self, bytes, trace->block_count++, false);
}

static bool read_free(reader* self, const char* id, const char* size) {
  live_block* block = find_live(self, id);
  if (block == NULL) return fail(self, "id '%.60s' is freed, but is not allocated", id);
  const mc_trace_step allocated = self->trace->steps[block->step];
  uint64_t bytes = 0;
  if (*size != '\0' && !read_bytes(self, size, &bytes)) return false;
  if (bytes != 0 && bytes != allocated.bytes) {
    return fail(self, "id '%.60s' is freed with %s bytes, but line %u allocated %zu", id, size,
                (unsigned)allocated.line, allocated.bytes);
  }
  tdelete(block, &self->live, compare_ids);
  free(block);
  return add_step(self, allocated.bytes, allocated.block, true);
}

static const char* field(const reader* self, size_t column) {
  return self->columns[column] < self->row.count ? self->row.fields[self->columns[column]] : "";
}

static bool refuse_spill(reader* self) {
  self->rows.line = self->doubtful_line;
  return fail(self, "the size and the next field could be one number; put the sizes in quotes");
}

/* An unquoted 1,024 spills into the next column, and fits if the last one is spare. It passes for
 * two fields only where another row shows that the next column has numbers of its own. */
static bool check_spill(reader* self) {
  const size_t after = self->columns[BYTES] + 1;
  if (after >= self->row.count || self->columns[ID] + 1 == self->width) return true;
  const char* next = self->row.fields[after];
  char both[sizeof "1000,000"];
  snprintf(both, sizeof both, "%.4s,%.3s", field(self, BYTES), next);
  uint64_t bytes;
  const bool is_doubtful = count_digits(next) == 3 && mc_parse_size(next, &bytes) == NULL &&
                           parse_size(both, &bytes) == NULL && strstr(self->rows.text, both);
  self->has_own_numbers |= !is_doubtful && count_digits(next) > 0;
  const bool is_sure = *next == '0' || self->row.count_with_empty > self->width_with_empty;
  if (is_doubtful && (is_sure || self->doubtful_line == 0)) self->doubtful_line = self->rows.line;
  return !is_doubtful || !is_sure || refuse_spill(self);
}

static bool read_row(reader* self) {
  mc_fields_split(self->rows.text, self->delimiter, &self->row);
  const char* op = field(self, OP);
  if (self->row.count == 0) return true;
  if (!is_op(op)) {
    return read_header(self) || fail(self, "the op is '%.60s'; expected alloc or free", op);
  }
  if (self->row.count > self->width) {
    return fail(self, "the row has %zu fields, and the table %zu; write sizes as digits alone",
                self->row.count, self->width);
  }
  if (*field(self, ID) == '\0') return fail(self, "the id is missing");
  if (strcasecmp(op, "free") == 0) return read_free(self, field(self, ID), field(self, BYTES));
  return check_spill(self) && read_alloc(self, field(self, ID), field(self, BYTES));
}

static void note_start(reader* self) {
  if (self->has_text || self->rows.text[strspn(self->rows.text, " \t")] == '\0') return;
  self->has_text = true;
  *self->trace = (mc_trace){.foreign.kind = mc_foreign_by_start(self->rows.text),
                            .error = "found no table; " EXPECTED};
}

static bool read_all(reader* self) {
  while (mc_rows_next(&self->rows)) {
    if (self->rows.line > MAX_LINES) return fail(self, "a trace has at most a billion lines");
    note_start(self);
    if (self->rows.text[strspn(self->rows.text, " \t")] == '#') continue;
    if (self->delimiter == 0 && !look_for_table(self)) return false;
    if (self->delimiter != 0 && !read_row(self)) return false;
  }
  note_start(self);
  if (self->rows.problem != NULL) return fail(self, "%s", self->rows.problem);
  if (self->doubtful_line != 0 && !self->has_own_numbers) return refuse_spill(self);
  return self->delimiter != 0;
}

bool mc_trace_read(FILE* file, mc_trace* trace) {
  *trace = (mc_trace){.error = "the file is empty; " EXPECTED};
  reader self = {.trace = trace, .rows.file = file, .columns = {OP, ID, BYTES}, .width = COLUMNS};
  const bool is_read = read_all(&self);
  tdestroy(self.live, free);
  trace->lacks_line_end = self.rows.lacks_line_end;
  return is_read;
}

void mc_trace_destroy(mc_trace* trace) {
  free(trace->steps);
}
