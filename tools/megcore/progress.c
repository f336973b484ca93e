#include "tools/megcore/progress.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum { WIDTH = 36 };

static uint64_t latest_amount;
static bool is_shown;

void mc_progress(const char* activity, uint64_t amount, const char* unit) {
  if (amount == latest_amount) return;
  latest_amount = amount;
  if (amount == 0 || !isatty(STDERR_FILENO)) return;
  char line[WIDTH + 1];
  snprintf(line, sizeof line, "%s %" PRIu64 "%s", activity, amount, unit);
  fprintf(stderr, "\r%-*s", WIDTH, line);
  is_shown = true;
}

void mc_progress_end(void) {
  if (is_shown) fprintf(stderr, "\r%*s\r", WIDTH, "");
  is_shown = false;
}
