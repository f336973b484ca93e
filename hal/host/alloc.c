#include "hal/host/alloc.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef bool (*hook_function)(void);
static _Atomic(hook_function) hook;

static bool refused(void) {
  const hook_function should_fail = atomic_load_explicit(&hook, memory_order_acquire);
  return should_fail != NULL && should_fail();
}

void* mc_alloc(size_t size) {
  return refused() ? NULL : calloc(1, size);
}

void* mc_alloc_aligned(size_t alignment, size_t size) {
  void* memory = NULL;
  if (alignment < sizeof(void*)) alignment = sizeof(void*);
  return refused() || posix_memalign(&memory, alignment, size) != 0 ? NULL : memory;
}

void* mc_grow(void* old, size_t used, size_t size) {
  void* grown = mc_alloc_aligned(16, size);
  if (grown == NULL) return NULL;
  if (used > 0) memcpy(grown, old, used);
  free(old);
  return grown;
}

char* mc_strdup(const char* text) {
  return refused() ? NULL : strdup(text);
}

void mc_free(void* memory) {
  free(memory);
}

void mc_alloc_set_hook(bool (*should_fail)(void)) {
  atomic_store_explicit(&hook, should_fail, memory_order_release);
}
