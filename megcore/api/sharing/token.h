/* The bytes of a share token. These functions are pure: they touch nothing but their arguments. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The version also covers the messages between the two processes. */
enum { MC_TOKEN_BYTES = 128, MC_TOKEN_VERSION = 1 };

typedef struct {
  unsigned char bytes[16];
} mc_nonce;

/* A ticket, not the memory itself: only the exporter can say what it is good for. */
typedef struct {
  uint32_t version;
  uint32_t exporter; /* its process id, for messages */
  mc_nonce socket;   /* names the exporter's socket, which anyone on the machine can list */
  mc_nonce key;      /* the secret */
  char backend[32];  /* 1 to 31 of a-z, 0-9 and _ */
} mc_token;

typedef enum {
  MC_TOKEN_GOOD,
  MC_TOKEN_FOREIGN,       /* not megcore's */
  MC_TOKEN_OTHER_VERSION, /* only `version` is set */
  MC_TOKEN_WRONG_SIZE,
  MC_TOKEN_DAMAGED,
} mc_token_verdict;

void mc_token_write(const mc_token* token, unsigned char bytes[MC_TOKEN_BYTES]);
/* Takes any bytes at all. A good token writes back to exactly the same ones. */
mc_token_verdict mc_token_parse(const void* given, size_t size, mc_token* token);
