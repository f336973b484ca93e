/* Numbers, sizes and switches. */

#include "hal/host/text.h"
#include "tests/fuzz/fuzz.h"

typedef const char* (*parser)(const char* text, uint64_t* value);

static bool parses(parser parse, const char* text, uint64_t* value) {
  const uint64_t untouched = 0x123456789;
  *value = untouched;
  const char* problem = parse(text, value);
  CHECK(problem == NULL || (*problem != '\0' && *value == untouched));
  return problem == NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  char* text = text_of(data, size);
  uint64_t number = 0;
  uint64_t bytes = 0;
  uint64_t again = 0;
  const bool is_size = parses(mc_parse_size, text, &bytes);
  if (parses(mc_parse_number, text, &number)) {
    CHECK(is_size && bytes == number);
    CHECK(number == strtoull(text, NULL, strpbrk(text, "xX") != NULL ? 16 : 10));
  }
  if (parses(mc_parse_switch, text, &number)) CHECK(number <= 1);
  /* A printed size has two decimals, and the very largest round up to one that is too large. */
  if (is_size && bytes < UINT64_MAX / 100 * 99) {
    CHECK(parses(mc_parse_size, mc_format_size(bytes).text, &again));
    CHECK((again > bytes ? again - bytes : bytes - again) <= bytes / 100);
  }

  CHECK(parses(mc_parse_size, mc_fold(text, size + 1, text), &again) == is_size &&
        (!is_size || again == bytes));
  free(text);
  return 0;
}
