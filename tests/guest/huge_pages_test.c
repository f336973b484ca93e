/* Who decides on huge pages. The machine's own setting is not ours to change, so most scenarios
 * check the advice that the kernel holds, which with that setting decides. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "megcore/memory/pool/block.h"
#include "tests/guest/child.h"

enum { SIZE = 64 * MIB, HUGE_PAGE = 2 * MIB };

typedef enum { NO_ADVICE, HUGE, SMALL } advice;

static advice advice_at(const void* address) {
  if (access("/sys/kernel/mm/transparent_hugepage", F_OK) != 0)
    skip("the kernel has no huge pages");
  FILE* file = fopen("/proc/self/smaps", "re");
  CHECK(file != NULL);
  char line[1024];
  for (bool is_inside = false; !is_inside || strncmp(line, "VmFlags:", 8) != 0;) {
    CHECK(fgets(line, sizeof line, file) != NULL);
    char* rest = NULL;
    const uintptr_t from = strtoull(line, &rest, 16);
    if (*rest == '-') is_inside = (uintptr_t)address - from < strtoull(rest + 1, NULL, 16) - from;
  }
  (void)fclose(file);
  if (strstr(line, " hg") != NULL) return HUGE;
  return strstr(line, " nh") != NULL ? SMALL : NO_ADVICE;
}

static void* allocate_in_pages(Dev device, size_t page_size) {
  const megcoreMemoryOptions_t wanted = {.structSize = sizeof wanted, .pageSize = page_size};
  void* block = NULL;
  OK(megcoreMallocWithOptions(device, &block, SIZE, &wanted));
  return block;
}

static void expect_advice(advice expected) {
  Dev device = open_device();
  mc_store store = {.total = GIB};
  char* blocks[5] = {allocate_in_pages(device, 0), mc_store_take(&store, 64)};
  OK(megcoreMalloc(device, (void**)&blocks[2], SIZE));
  OK(megcoreMallocHost(device, (void**)&blocks[3], SIZE));
  OK(megcoreMallocAsync(open_queue(device, 1), (void**)&blocks[4], SIZE));
  for (size_t i = 0; i < COUNT_OF(blocks); ++i) CHECK(advice_at(blocks[i]) == expected);
  CHECK(advice_at(allocate_in_pages(device, HUGE_PAGE)) == HUGE);
  CHECK(advice_at(allocate_in_pages(device, (size_t)getpagesize())) == SMALL);
}

static void expect_sparse_blocks_to_stay_small(void) {
  char* block = NULL;
  OK(megcoreMallocAsync(open_queue(open_device(), 1), (void**)&block, SIZE));
  const size_t before = status_bytes("VmRSS");
  for (size_t at = 0; at < SIZE; at += HUGE_PAGE) block[at] = 1;
  CHECK(status_bytes("VmRSS") < before + SIZE / 8);
}

static void on_by_default(void) {
  if (prctl(PR_GET_THP_DISABLE, 0UL, 0UL, 0UL, 0UL) > 0) skip("the process has them disabled");
  expect_advice(HUGE);
}

static void off(void) {
  setenv("MEGCORE_HUGE_PAGES", "Off", 1);
  expect_sparse_blocks_to_stay_small();
  expect_advice(SMALL);
}

static void as_the_system_says(void) {
  setenv("MEGCORE_HUGE_PAGES", "system", 1);
  expect_advice(NO_ADVICE);
}

static void the_process_refuses_them(void) {
  const unsigned long except_advised = 2; /* Linux 6.18 */
  CHECK(prctl(PR_SET_THP_DISABLE, 1UL, except_advised, 0UL, 0UL) == 0 ||
        prctl(PR_SET_THP_DISABLE, 1UL, 0UL, 0UL, 0UL) == 0);
  expect_sparse_blocks_to_stay_small();
  expect_advice(NO_ADVICE);
}

static void a_mistake_is_named(void) {
  setenv("MEGCORE_HUGE_PAGES", "never", 1);
  Dev device = NULL;
  CHECK(megcoreOpenDevice(&device, spec) == megcoreErrorInvalidArgument);
  CHECK(error_says("MEGCORE_HUGE_PAGES is \"never\""));
}

int main(void) {
  unsetenv("MEGCORE_HUGE_PAGES");
  RUN(on_by_default, "cpu");
  RUN(off, "cpu");
  RUN(as_the_system_says, "cpu");
  RUN(the_process_refuses_them, "cpu");
  RUN(a_mistake_is_named, "cpu");
  return verdict();
}
