/* Writes a Python pickle, with only opcodes that the reader in PyTorch's memory viewer knows. */
#pragma once

#include <stdint.h>

#include "megcore/base/error.h"

/* A failure to write is kept for mc_pickle_close to report. */
typedef struct {
  unsigned char bytes[4096]; /* more than any one piece */
  size_t size;
  const char* path;
  int file;
  int error; /* an errno */
} mc_pickle;

/* Begins the file and its outermost value, which is a dictionary. */
megcoreStatus_t mc_pickle_open(mc_pickle* out, const char* path);
/* Ends both. */
megcoreStatus_t mc_pickle_close(mc_pickle* out);

/* Fields of the present dictionary. Texts have at most 255 bytes. Numbers stop at INT64_MAX, above
 * which the viewer cannot calculate. */
void mc_pickle_text(mc_pickle* out, const char* key, const char* text);
void mc_pickle_number(mc_pickle* out, const char* key, uint64_t value);
void mc_pickle_pair(mc_pickle* out, const char* key, uint64_t first, uint64_t second);
/* It takes the items that follow, up to the next field. */
void mc_pickle_list(mc_pickle* out, const char* key);

/* Items of the present list. */
void mc_pickle_begin_dictionary(mc_pickle* out);
void mc_pickle_end_dictionary(mc_pickle* out);
void mc_pickle_begin_list(mc_pickle* out);
void mc_pickle_end_list(mc_pickle* out);
