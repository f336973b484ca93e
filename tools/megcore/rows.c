#include "tools/megcore/rows.h"

#include <errno.h>
#include <string.h>

#include "hal/host/text.h"

/* Characters outside ASCII matter only in that they differ, so UTF-16 ones need not stay exact. */
static int next_character(mc_rows* rows) {
  const int first = getc(rows->file);
  if (rows->utf16 == 0 || first == EOF) return first;
  const int second = getc(rows->file);
  if (second == EOF) return EOF;
  const int unit = rows->utf16 == 0xff ? second << 8 | first : first << 8 | second;
  return unit < 0x80 ? unit : 0x80 | (unit & 0x7f);
}

static bool stop(mc_rows* rows, const char* problem) {
  rows->problem = problem;
  return false;
}

/* Whether the first bytes of the file, which are all of `text` so far, are a byte order mark. */
static bool take_mark(mc_rows* rows, size_t size) {
  if (rows->line != 1 || rows->utf16 != 0) return false;
  if (size == 2 && (!memcmp(rows->text, "\xff\xfe", 2) || !memcmp(rows->text, "\xfe\xff", 2))) {
    rows->utf16 = (unsigned char)rows->text[0];
    return true;
  }
  return size == 3 && memcmp(rows->text, "\xef\xbb\xbf", 3) == 0;
}

static bool opens_field(const char* text, size_t size) {
  while (size > 0 && text[size - 1] == ' ') --size;
  return size == 0 || strchr(",;\t\"", text[size - 1]) != NULL;
}

bool mc_rows_next(mc_rows* rows) {
  rows->text[0] = '\0';
  rows->line = rows->lines_read + 1;
  size_t size = 0;
  bool in_quotes = false;
  int character;
  while ((character = next_character(rows)) != EOF) {
    const bool completes_line_end = character == '\n' && rows->after_return;
    rows->after_return = character == '\r';
    if (completes_line_end || character == '\x1a') continue;
    if (character == '\n' || character == '\r') {
      ++rows->lines_read;
      if (!in_quotes) break;
      character = ' ';
    }
    if (character == 0)
      return stop(rows, "this is not text: unpack an archive, and save a workbook as CSV");
    if (size == MC_MAX_ROW_BYTES) {
      return stop(rows, in_quotes ? "a quote is not closed" : "the row is longer than 4096 bytes");
    }
    if (character == '"') in_quotes = !in_quotes && opens_field(rows->text, size);
    rows->text[size++] = (char)character;
    if (take_mark(rows, size)) size = 0;
    rows->text[size] = '\0';
  }
  if (ferror(rows->file)) return stop(rows, strerror(errno));
  if (in_quotes) return stop(rows, "a quote is not closed");
  rows->lacks_line_end |= size > 0 && character == EOF;
  return size > 0 || character != EOF;
}

/* Copies one field to *out, and returns where it ends. */
static const char* copy_field(const char* in, char delimiter, char** out) {
  for (bool in_quotes = false; *in != '\0' && (in_quotes || *in != delimiter); ++in) {
    if (*in != '"') {
      *(*out)++ = *in;
    } else if (in_quotes && in[1] == '"') {
      *(*out)++ = *in++;
    } else {
      in_quotes = !in_quotes;
    }
  }
  *(*out)++ = '\0';
  return in;
}

void mc_fields_split(const char* row, char delimiter, mc_fields* fields) {
  char* out = fields->text;
  fields->count = 0;
  for (size_t index = 0; index < MC_MAX_FIELDS; ++index, ++row) {
    char* field = out;
    row = copy_field(row, delimiter, &out);
    fields->fields[index] = mc_trim(field);
    if (*fields->fields[index] != '\0') fields->count = index + 1;
    fields->count_with_empty = index + 1;
    if (*row == '\0') break;
  }
}
