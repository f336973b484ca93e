/* Structs that start with structSize, as callers built against any version pass them. */

#include <string.h>

#include "megcore/base/error.h"

/* Far above any real struct; a larger value means that the caller left it uninitialised. */
enum { MAX_STRUCT_SIZE = 4096 };

static megcoreStatus_t read_size(const void* theirs, size_t first_size, const char* argument,
                                 size_t* size) {
  if (theirs == NULL) return mc_fail_null(argument);
  memcpy(size, theirs, sizeof *size);
  if (*size >= first_size && *size <= MAX_STRUCT_SIZE) return megcoreSuccess;
  return mc_invalid("%s->structSize is %zu; set it to sizeof(*%s)", argument, *size, argument);
}

megcoreStatus_t mc_struct_read(void* ours, size_t size, size_t first_size, const void* theirs,
                               const char* argument) {
  size_t their_size = 0;
  const megcoreStatus_t status = read_size(theirs, first_size, argument, &their_size);
  if (status != megcoreSuccess) return status;
  for (size_t i = size; i < their_size; ++i) {
    if (((const char*)theirs)[i] != 0) {
      return mc_fail(megcoreErrorUnsupported,
                     "`%s` sets a field (at byte %zu) that needs a newer megcore", argument, i);
    }
  }
  if (their_size < size) memset(ours, 0, size);
  memcpy(ours, theirs, their_size < size ? their_size : size);
  return megcoreSuccess;
}

megcoreStatus_t mc_struct_write(const void* ours, size_t size, size_t first_size, void* theirs,
                                const char* argument) {
  size_t their_size = 0;
  const megcoreStatus_t status = read_size(theirs, first_size, argument, &their_size);
  if (status != megcoreSuccess) return status;
  memset(theirs, 0, their_size);
  memcpy(theirs, ours, their_size < size ? their_size : size);
  memcpy(theirs, &their_size, sizeof their_size);
  return megcoreSuccess;
}
