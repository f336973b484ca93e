/* Drawing live and reserved memory over a trace as an SVG. */
#ifndef MEGCORE_TOOLS_MEGCORE_PLOT_H_
#define MEGCORE_TOOLS_MEGCORE_PLOT_H_

#include <stdio.h>

enum { MC_PLOT_COLUMNS = 720 };

/* Each column holds the peaks over an equal share of the steps. */
typedef struct {
  size_t steps;
  size_t count;
  size_t recorded; /* the peak that another allocator reserved, or 0 */
  size_t live[MC_PLOT_COLUMNS];
  size_t reserved[MC_PLOT_COLUMNS];
} mc_plot;

void mc_plot_write(const mc_plot* plot, const char* title, FILE* out);

#endif
