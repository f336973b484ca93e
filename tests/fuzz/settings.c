/* MEGCORE_LOG, MEGCORE_CHECK and the rules of MEGCORE_FAULT. The other settings are specs or paths.
 */
#include <stdio.h>

#include "megcore/diagnostics/fault/rules.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_VALUE = 256 };

/* With putenv, since setenv keeps every value that it has been given. */
static void try_setting(const char* name, const char* value) {
  static char entry[MAX_VALUE];
  snprintf(entry, sizeof entry, "%s=%s", name, value);
  CHECK(putenv(entry) == 0);
  int count = 0;
  const megcoreStatus_t status = megcoreGetDeviceCount("cpu", &count);
  CHECK(status == megcoreSuccess ||
        (status == megcoreErrorInvalidArgument && strstr(megcoreGetLastError(), name) != NULL));
  CHECK(unsetenv(name) == 0);
}

static void try_rules(const char* text) {
  mc_fault_rules parsed;
  const megcoreStatus_t status = mc_fault_rules_parse(text, &parsed);
  CHECK(status == megcoreSuccess || status == megcoreErrorInvalidArgument);
  for (size_t i = 0; status == megcoreSuccess && i < parsed.count; ++i) {
    const mc_fault_rule* rule = &parsed.rules[i];
    CHECK(rule->kind <= MC_ACTS && rule->nth > 0 && rule->status != megcoreNotReady);
    CHECK(!rule->is_async || mc_fault_is_queued(rule->kind));
  }
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  silence_errors();
  char* text = text_of(data, size);
  try_setting("MEGCORE_LOG", text);
  try_setting("MEGCORE_CHECK", text);
  try_rules(text);
  free(text);
  return 0;
}
