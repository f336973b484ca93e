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
  size_t unknown_line; /* the first with enough fields for a table, before the table */
  char unknown[80];
  size_t doubtful_line; /* the first whose size and next field could be one number */
  bool is_ragged;
  void* live; /* a tree of live_block */
} reader;

__attribute__((format(printf, 2, 3))) static bool fail(reader* self, const char* format, ...) {
  char* error = self->trace->error;
  const size_t used = (size_t)sprintf(error, "line %zu: ", self->rows.line);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error + used, sizeof self->trace->error - used, format, arguments);
  va_end(arguments);
  return false;
}

static bool is_any_of(const char* word, const char* const* names) {
  while (*names != NULL && strcasecmp(word, *names) != 0) ++names;
  return *names != NULL;
}

static bool is_alloc(const char* word) {
  return is_any_of(word, (const char* const[]){"alloc", "allocate", "malloc", NULL});
}

static bool is_free(const char* word) {
  return strcasecmp(word, "free") == 0;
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

static void note_stranger(reader* self, char delimiter) {
  mc_foreign* foreign = &self->trace->foreign;
  if (foreign->kind == MC_FOREIGN_NONE) {
    *foreign = (mc_foreign){mc_foreign_by_header(self->row.fields, self->row.count), delimiter,
                            self->rows.line};
  }
  if (self->unknown_line != 0) return;
  self->unknown_line = self->rows.line;
  snprintf(self->unknown, sizeof self->unknown, "%.79s", self->rows.text);
}

static bool refuse_header(reader* self) {
  if (self->unknown_line == 0) {
    snprintf(self->trace->error, sizeof self->trace->error,
             "%sfound neither the header op,id,bytes nor a row such as alloc,1,4096",
             self->has_text ? "" : "the file is empty: ");
    return false;
  }
  self->rows.line = self->unknown_line;
  return fail(self,
              "unknown header '%s'; expected the columns op, id and bytes, or a row such as "
              "alloc,1,4096",
              self->unknown);
}

/* Sets the delimiter if this row is the header, or the first of a table that has none. After a row
 * that could be a header, the order of the columns is unknown, so only a known header will do. */
static bool look_for_table(reader* self) {
  for (const char* delimiter = ",;\t"; *delimiter != '\0' && self->delimiter == 0; ++delimiter) {
    mc_fields_split(self->rows.text, *delimiter, &self->row);
    if (self->row.count < COLUMNS) continue;
    const bool is_data = is_alloc(self->row.fields[OP]) || is_free(self->row.fields[OP]);
    if (is_data && self->unknown_line != 0) return refuse_header(self);
    if (is_data || read_header(self)) {
      self->delimiter = *delimiter;
    } else {
      note_stranger(self, *delimiter);
    }
  }
  return self->delimiter != 0 || self->rows.line <= MAX_TITLE_LINES || refuse_header(self);
}

static size_t count_digits(const char* text) {
  return strspn(text, "0123456789");
}

/* Copies "1,234,567" without its commas. Any other text is returned as it is. */
static const char* ungroup(const char* text, char* digits) {
  size_t count = count_digits(text);
  if (count == 0 || count > 3 || *text == '0') return text;
  memcpy(digits, text, count);
  const char* at = text + count;
  for (; *at == ',' && count_digits(at + 1) == 3; at += 4, count += 3) {
    memcpy(digits + count, at + 1, 3);
  }
  memcpy(digits + count, at, strlen(at) + 1);
  return *at == '\0' || *at == '.' ? digits : text;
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
  char digits[MC_MAX_ROW_BYTES + 1];
  const char* problem = mc_parse_size(ungroup(text, digits), bytes);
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

/* An unquoted 1,024 spills into the next column. Where that one is spare, only a zero in front or
 * rows of unequal length show it. */
static bool check_spill(reader* self) {
  const char* size = field(self, BYTES);
  const size_t after = self->columns[BYTES] + 1;
  const char* next = after < self->row.count ? self->row.fields[after] : "";
  const bool is_doubtful = self->delimiter == ',' && strlen(size) <= 3 && *size > '0' &&
                           size[count_digits(size)] == '\0' && strlen(next) == 3 &&
                           count_digits(next) == 3;
  const bool is_padded = is_doubtful && *next == '0';
  if (is_padded || (is_doubtful && self->doubtful_line == 0)) self->doubtful_line = self->rows.line;
  self->is_ragged |= self->row.count_with_empty != self->width_with_empty;
  if (!is_padded && (self->doubtful_line == 0 || !self->is_ragged)) return true;
  self->rows.line = self->doubtful_line;
  return fail(self,
              "the size and the next field could be one number with a comma in it; write sizes as "
              "digits alone, and give every row all its fields");
}

static bool read_row(reader* self) {
  mc_fields_split(self->rows.text, self->delimiter, &self->row);
  const char* op = field(self, OP);
  if (self->row.count == 0) return true;
  if (!is_alloc(op) && !is_free(op)) {
    return read_header(self) || fail(self, "the op is '%.60s'; expected alloc or free", op);
  }
  if (self->row.count > self->width) {
    return fail(self, "the row has %zu fields, and the table %zu; write sizes as digits alone",
                self->row.count, self->width);
  }
  if (*field(self, ID) == '\0') return fail(self, "the id is missing");
  if (is_free(op)) return read_free(self, field(self, ID), field(self, BYTES));
  return check_spill(self) && read_alloc(self, field(self, ID), field(self, BYTES));
}

static void note_start(reader* self) {
  if (self->has_text) return;
  self->has_text = self->rows.text[strspn(self->rows.text, " \t")] != '\0';
  self->trace->foreign.kind = mc_foreign_by_start(self->rows.text);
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
  return self->delimiter != 0 || refuse_header(self);
}

bool mc_trace_read(FILE* file, mc_trace* trace) {
  *trace = (mc_trace){0};
  reader self = {.trace = trace,
                 .rows.file = file,
                 .columns = {OP, ID, BYTES},
                 .width = COLUMNS,
                 .width_with_empty = COLUMNS};
  const bool is_read = read_all(&self);
  tdestroy(self.live, free);
  if (self.delimiter != 0) trace->foreign.kind = MC_FOREIGN_NONE;
  trace->lacks_line_end = self.rows.lacks_line_end;
  if (!is_read && trace->lacks_line_end && self.delimiter != 0) {
    const size_t used = strlen(trace->error);
    snprintf(trace->error + used, sizeof trace->error - used,
             " (the file ends inside a line, so it may have been cut short)");
  }
  return is_read;
}

void mc_trace_destroy(mc_trace* trace) {
  free(trace->steps);
}
