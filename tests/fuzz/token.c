/* Share tokens. Only the parser runs, so no token leads anywhere. */
#include "megcore/api/sharing/token.h"

#include "tests/fuzz/fuzz.h"

static bool is_good(const void* bytes, size_t size) {
  mc_token token;
  if (mc_token_parse(bytes, size, &token) != MC_TOKEN_GOOD) return false;
  unsigned char again[MC_TOKEN_BYTES];
  mc_token_write(&token, again);
  CHECK(size == sizeof again && memcmp(bytes, again, size) == 0);
  return true;
}

/* Chance would never find a checksum, so the input also serves as a token's fields. */
int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  is_good(data, size);
  if (size < 3) return 0;
  mc_token token = {.backend = "cpu"};
  memcpy(&token, data + 2, size - 2 < sizeof token ? size - 2 : sizeof token);
  token.version = MC_TOKEN_VERSION;
  unsigned char bytes[MC_TOKEN_BYTES];
  mc_token_write(&token, bytes);
  if (!is_good(bytes, sizeof bytes)) return 0;
  CHECK(!is_good(bytes, data[0] % sizeof bytes));
  bytes[data[0] % sizeof bytes] ^= data[1];
  CHECK(is_good(bytes, sizeof bytes) == (data[1] == 0));
  return 0;
}
