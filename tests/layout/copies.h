/* Seeded strided copies, and the plain loop that defines what they do. */
#ifndef MEGCORE_TESTS_LAYOUT_COPIES_H_
#define MEGCORE_TESTS_LAYOUT_COPIES_H_

#include <megcore_backend.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { COPY_CAPACITY = 4 << 20 }; /* neither side of a random copy reaches beyond this */

/* The axes are listed from the outermost. Offsets are those of the element whose indices are 0. */
typedef struct {
  size_t element;
  size_t rank;
  megcoreCopyAxis_t axes[MEGCORE_MAX_TENSOR_RANK];
  size_t dst_offset;
  size_t src_offset;
  size_t dst_end; /* one past the last byte */
  size_t src_end;
} test_copy;

/* Has about `most_bytes` or fewer. */
test_copy random_copy(uint64_t seed, size_t most_bytes);

void print_copy(const test_copy* copy);

void copy_by_loop(const test_copy* copy, char* dst, const char* src);

/* Sets the bytes that belong to each side's elements to 1. */
void mark_elements(const test_copy* copy, char* dst, char* src);

/* As the core would pass it. */
megcoreBackendDeepStrided_t as_backend_copy(const test_copy* copy, void* dst, void* src);

#ifdef __cplusplus
}
#endif

#endif
