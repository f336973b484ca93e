#include "megcore/device/spec.h"

#include <limits.h>
#include <string.h>

#include "hal/host/text.h"

enum { MAX_SPEC_LENGTH = 2047 };

void mc_spec_init(mc_spec* spec, mc_backend* backend, int ordinal) {
  *spec = (mc_spec){.backend = backend, .ordinal = ordinal};
  for (size_t i = 0; i < backend->option_count; ++i) {
    spec->options[i] = backend->table.options[i].defaultValue;
  }
}

static megcoreStatus_t parse_device(char* text, mc_spec* spec) {
  const char* name = mc_trim(strsep(&text, ":"));
  mc_backend* backend = NULL;
  const megcoreStatus_t status = mc_backend_find(name, &backend);
  if (status != megcoreSuccess) return status;
  uint64_t ordinal = 0;
  if (text != NULL && (mc_parse_number(text, &ordinal) != NULL || ordinal > INT_MAX)) {
    return mc_invalid(
        "\"%.64s\" is no ordinal; write %s:0, %s:1 and so on, with options after commas",
        mc_trim(text), name, name);
  }
  mc_spec_init(spec, backend, (int)ordinal);
  return megcoreSuccess;
}

static megcoreStatus_t fail_unknown_option(const mc_backend* backend, const char* name) {
  mc_set_message("%s has no option \"%.64s\"; %s", backend->table.name, name,
                 backend->option_count == 0 ? "it takes none" : "its options are");
  for (size_t i = 0; i < backend->option_count; ++i) {
    mc_set_message("%s%s %s", mc_message(), i == 0 ? "" : ",", backend->table.options[i].name);
  }
  return megcoreErrorInvalidArgument;
}

static const char* parse_value(megcoreOptionType_t type, const char* text, uint64_t* value) {
  if (type == megcoreOptionSwitch) return mc_parse_switch(text != NULL ? text : "on", value);
  if (text == NULL) return "it needs a value, after =";
  return type == megcoreOptionSize ? mc_parse_size(text, value) : mc_parse_number(text, value);
}

static megcoreStatus_t parse_option(char* text, mc_spec* spec) {
  const mc_backend* backend = spec->backend;
  const char* name = mc_trim(strsep(&text, "="));
  if (*name == '\0' && text == NULL) return megcoreSuccess;
  size_t i = 0;
  while (i < backend->option_count && strcmp(backend->table.options[i].name, name) != 0) ++i;
  if (i == backend->option_count) return fail_unknown_option(backend, name);
  uint64_t value = 0;
  const char* problem = parse_value(backend->table.options[i].type, text, &value);
  if (problem == NULL && spec->given[i] && spec->options[i] != value) {
    problem = "it is given twice, with different values";
  }
  if (problem != NULL) {
    return mc_invalid("bad option %s=%.64s: %s", name, text != NULL ? mc_trim(text) : "", problem);
  }
  spec->options[i] = value;
  spec->given[i] = true;
  return megcoreSuccess;
}

megcoreStatus_t mc_spec_parse(const char* text, mc_spec* spec) {
  char copy[MAX_SPEC_LENGTH + 1];
  if (strnlen(text, sizeof copy) > MAX_SPEC_LENGTH) {
    return mc_invalid("a spec has at most %d characters", MAX_SPEC_LENGTH);
  }
  char* rest = mc_fold(copy, sizeof copy, text);
  megcoreStatus_t status = parse_device(strsep(&rest, ","), spec);
  while (status == megcoreSuccess && rest != NULL) status = parse_option(strsep(&rest, ","), spec);
  return status;
}
