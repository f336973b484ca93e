/* Telling which other tool has written a file. Only the Python package reads such files. */
#ifndef MEGCORE_TOOLS_MEGCORE_FOREIGN_H_
#define MEGCORE_TOOLS_MEGCORE_FOREIGN_H_

#include <stddef.h>

/* The Python package has the same numbers. */
typedef enum {
  MC_FOREIGN_NONE,
  MC_FOREIGN_PICKLE,
  MC_FOREIGN_JSON,
  MC_FOREIGN_ASCEND,
  MC_FOREIGN_LIFETIMES,
  MC_FOREIGN_GZIP,
} mc_foreign_kind;

typedef struct {
  mc_foreign_kind kind;
  char delimiter; /* of a table */
  size_t line;    /* of its header */
} mc_foreign;

/* Judges by the first row of a file that is not blank. */
mc_foreign_kind mc_foreign_by_start(const char* row);
/* Judges by a row that may be a table's header. */
mc_foreign_kind mc_foreign_by_header(char* const* fields, size_t count);

/* Completes "the file is". */
const char* mc_foreign_name(mc_foreign_kind kind);

#endif
