#include "hal/host/huge_pages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "hal/host/text.h"

typedef enum { ON, OFF, AS_THE_SYSTEM, INVALID } choice;

static const char variable[] = "MEGCORE_HUGE_PAGES";

static choice read_setting(void) {
  char copy[32];
  const char* text = mc_fold(copy, sizeof copy, getenv(variable));
  if (strcmp(text, "system") == 0) return AS_THE_SYSTEM;
  uint64_t is_on = 1;
  if (*text != '\0' && mc_parse_switch(text, &is_on) != NULL) return INVALID;
  return is_on ? ON : OFF;
}

/* Since Linux 6.18 a process may refuse them "except where advised", which means its own advice. */
static bool process_refuses(void) {
  return prctl(PR_GET_THP_DISABLE, 0UL, 0UL, 0UL, 0UL) > 0;
}

/* Advice is a hint, which a kernel that has no huge pages or is set to `never` ignores. */
void mc_prefer_huge_pages(void* address, size_t size) {
  const choice setting = read_setting();
  if (setting == OFF) mc_avoid_huge_pages(address, size);
  if (setting == ON && !process_refuses()) madvise(address, size, MADV_HUGEPAGE);
}

void mc_avoid_huge_pages(void* address, size_t size) {
  madvise(address, size, MADV_NOHUGEPAGE);
}

const char* mc_bad_huge_pages_setting(void) {
  return read_setting() == INVALID ? getenv(variable) : NULL;
}
