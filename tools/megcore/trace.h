/* Reading an allocation trace: rows of op (alloc or free), id and bytes.
 *
 * A header may give the columns in any order, among others, and under other names: operation or
 * action; address, addr or ptr; size. Title lines, blank rows and # comments are skipped. A size
 * that could be read in two ways, such as an unquoted 1,024 or 4.000, is refused. */
#ifndef MEGCORE_TOOLS_MEGCORE_TRACE_H_
#define MEGCORE_TOOLS_MEGCORE_TRACE_H_

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "tools/megcore/foreign.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  size_t bytes;
  uint32_t block; /* counts the allocations from 0, whatever their ids */
  uint32_t line : 31;
  uint32_t is_free : 1;
} mc_trace_step;

typedef struct {
  mc_trace_step* steps;
  size_t step_count;
  size_t block_count;
  bool lacks_line_end; /* so the last row may have been cut short */
  mc_foreign foreign;  /* after a failure, what the file is instead */
  char error[1024];    /* names the line and the cause */
} mc_trace;

/* Every free in the result has its allocation. Call mc_trace_destroy after a failure too. */
bool mc_trace_read(FILE* file, mc_trace* trace);
void mc_trace_destroy(mc_trace* trace);

#ifdef __cplusplus
}
#endif

#endif
