#include "megcore/api/sharing/token.h"

#include <stdbool.h>
#include <string.h>

/* Offsets. Numbers are little-endian, and what lies between the fields is zero. Every version
 * starts with the magic and its number. */
enum { VERSION = 8, EXPORTER = 12, SOCKET = 16, KEY = 32, BACKEND = 48, CHECKSUM = 124 };
static const unsigned char magic[VERSION] = "megcore";

static void put_number(unsigned char* at, uint32_t value) {
  for (int i = 0; i < 4; ++i) at[i] = (unsigned char)(value >> 8 * i);
}

static uint32_t get_number(const unsigned char* at) {
  uint32_t value = 0;
  for (int i = 0; i < 4; ++i) value |= (uint32_t)at[i] << 8 * i;
  return value;
}

/* FNV-1a: against accidents, not against forgery. */
static uint32_t checksum(const unsigned char* bytes) {
  uint32_t hash = 2166136261U;
  for (size_t i = 0; i < CHECKSUM; ++i) hash = (hash ^ bytes[i]) * 16777619U;
  return hash;
}

void mc_token_write(const mc_token* token, unsigned char bytes[MC_TOKEN_BYTES]) {
  memset(bytes, 0, MC_TOKEN_BYTES);
  memcpy(bytes, magic, sizeof magic);
  put_number(bytes + VERSION, token->version);
  put_number(bytes + EXPORTER, token->exporter);
  memcpy(bytes + SOCKET, &token->socket, sizeof token->socket);
  memcpy(bytes + KEY, &token->key, sizeof token->key);
  memcpy(bytes + BACKEND, token->backend, strnlen(token->backend, sizeof token->backend - 1));
  put_number(bytes + CHECKSUM, checksum(bytes));
}

static bool is_name(const char* text) {
  return text[0] != '\0' && text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_")] == '\0';
}

mc_token_verdict mc_token_parse(const void* given, size_t size, mc_token* token) {
  const unsigned char* bytes = given;
  *token = (mc_token){0};
  if (size == 0) return MC_TOKEN_WRONG_SIZE;
  if (memcmp(bytes, magic, size < sizeof magic ? size : sizeof magic) != 0) return MC_TOKEN_FOREIGN;
  if (size < EXPORTER) return MC_TOKEN_WRONG_SIZE;
  token->version = get_number(bytes + VERSION);
  if (token->version != MC_TOKEN_VERSION) return MC_TOKEN_OTHER_VERSION;
  if (size != MC_TOKEN_BYTES) return MC_TOKEN_WRONG_SIZE;
  token->exporter = get_number(bytes + EXPORTER);
  memcpy(&token->socket, bytes + SOCKET, sizeof token->socket);
  memcpy(&token->key, bytes + KEY, sizeof token->key);
  memcpy(token->backend, bytes + BACKEND, sizeof token->backend - 1);
  unsigned char expected[MC_TOKEN_BYTES];
  mc_token_write(token, expected);
  const bool is_intact = memcmp(bytes, expected, sizeof expected) == 0 && is_name(token->backend);
  return is_intact ? MC_TOKEN_GOOD : MC_TOKEN_DAMAGED;
}
