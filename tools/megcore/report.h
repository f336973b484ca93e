/* Printing the result of a replay. */
#ifndef MEGCORE_TOOLS_MEGCORE_REPORT_H_
#define MEGCORE_TOOLS_MEGCORE_REPORT_H_

#include "tools/megcore/load.h"

typedef struct {
  size_t peak_live;
  size_t peak_reserved;
  uint64_t backend_calls;
  int64_t nanoseconds;
} mc_figures;

void mc_report_text(const mc_trace* trace, const mc_origin* origin, const mc_figures* figures);
void mc_report_json(const mc_trace* trace, const mc_origin* origin, const mc_figures* figures);

#endif
