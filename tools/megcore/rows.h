/* Splitting a table of text into rows and fields, as editors and spreadsheets save them. */
#ifndef MEGCORE_TOOLS_MEGCORE_ROWS_H_
#define MEGCORE_TOOLS_MEGCORE_ROWS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum { MC_MAX_ROW_BYTES = 4096, MC_MAX_FIELDS = 64 };

/* Starts zeroed, but for `file`. Takes UTF-8, UTF-16 with a byte order mark, and any line ends. */
typedef struct {
  FILE* file;
  size_t line; /* where the latest row starts */
  size_t lines_read;
  int utf16; /* 0, or the mark's first byte */
  bool after_return;
  bool lacks_line_end;
  const char* problem; /* why mc_rows_next has stopped early */
  char text[MC_MAX_ROW_BYTES + 1];
} mc_rows;

typedef struct {
  size_t count; /* up to the last field that is not empty */
  size_t count_with_empty;
  char* fields[MC_MAX_FIELDS];
  char text[MC_MAX_ROW_BYTES + 1];
} mc_fields;

/* Reads a row into `text`. False at the end, or with `problem` set and the row's start. */
bool mc_rows_next(mc_rows* rows);

/* Removes quotes and the spaces around fields. */
void mc_fields_split(const char* row, char delimiter, mc_fields* fields);

#endif
