#include "megcore/diagnostics/snapshot/pickle.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "hal/host/save.h"

enum {
  PROTO = 0x80,
  LONG1 = 0x8a,
  SHORT_BINUNICODE = 0x8c,
  TUPLE2 = 0x86,
  EMPTY_DICT = '}',
  EMPTY_LIST = ']',
  MARK = '(',
  SETITEMS = 'u',
  APPEND = 'a',
  STOP = '.',
};

static void flush(mc_pickle* out) {
  out->error = mc_save_write(out->file, out->bytes, out->size);
  out->size = 0;
}

static void put(mc_pickle* out, const void* bytes, size_t size) {
  if (out->error == 0 && out->size + size > sizeof out->bytes) flush(out);
  if (out->error != 0) return;
  memcpy(out->bytes + out->size, bytes, size);
  out->size += size;
}

static void put_byte(mc_pickle* out, size_t value) {
  put(out, &(unsigned char){(unsigned char)value}, 1);
}

static void put_text(mc_pickle* out, const char* text) {
  put_byte(out, SHORT_BINUNICODE);
  put_byte(out, strlen(text));
  put(out, text, strlen(text));
}

static void put_number(mc_pickle* out, uint64_t value) {
  if (value > INT64_MAX) value = INT64_MAX;
  size_t size = 1;
  while (value >> (8 * size - 1) != 0) ++size; /* the top bit is the sign */
  put_byte(out, LONG1);
  put_byte(out, size);
  for (size_t i = 0; i < size; ++i, value >>= 8) put_byte(out, value & 0xff);
}

void mc_pickle_text(mc_pickle* out, const char* key, const char* text) {
  put_text(out, key);
  put_text(out, text);
}

void mc_pickle_number(mc_pickle* out, const char* key, uint64_t value) {
  put_text(out, key);
  put_number(out, value);
}

void mc_pickle_pair(mc_pickle* out, const char* key, uint64_t first, uint64_t second) {
  mc_pickle_number(out, key, first);
  put_number(out, second);
  put_byte(out, TUPLE2);
}

void mc_pickle_list(mc_pickle* out, const char* key) {
  put_text(out, key);
  put_byte(out, EMPTY_LIST);
}

void mc_pickle_begin_dictionary(mc_pickle* out) {
  put_byte(out, EMPTY_DICT);
  put_byte(out, MARK);
}

void mc_pickle_end_dictionary(mc_pickle* out) {
  put_byte(out, SETITEMS);
  put_byte(out, APPEND);
}

void mc_pickle_begin_list(mc_pickle* out) {
  put_byte(out, EMPTY_LIST);
}

void mc_pickle_end_list(mc_pickle* out) {
  put_byte(out, APPEND);
}

static megcoreStatus_t fail_to_write(const char* path, int error) {
  return mc_invalid("cannot write \"%.512s\": %s", path, strerror(error));
}

megcoreStatus_t mc_pickle_open(mc_pickle* out, const char* path) {
  *out = (mc_pickle){.path = path, .file = mc_save_open(path)};
  if (out->file < 0) return fail_to_write(path, errno);
  put_byte(out, PROTO);
  put_byte(out, 4);
  mc_pickle_begin_dictionary(out);
  return megcoreSuccess;
}

megcoreStatus_t mc_pickle_close(mc_pickle* out) {
  put_byte(out, SETITEMS);
  put_byte(out, STOP);
  if (out->error == 0) flush(out);
  if (close(out->file) != 0 && out->error == 0) out->error = errno;
  return out->error == 0 ? megcoreSuccess : fail_to_write(out->path, out->error);
}
