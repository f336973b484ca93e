/* A Vulkan driver that passes calls on to lavapipe, and makes it look like the GPU that $SHIM_GPU
 * names. It aborts on a call that such a GPU would not take. As a driver, it lies under the
 * validation layer, which so checks against the same limits. */
#ifndef MEGCORE_TESTS_RUNTIMES_VULKAN_SHIM_H_
#define MEGCORE_TESTS_RUNTIMES_VULKAN_SHIM_H_

#include <vulkan/vulkan_core.h>

typedef enum {
  SHIM_SUBMIT = 1,
  SHIM_WAIT = 2,
  SHIM_READ_SEMAPHORE = 4,
  SHIM_ALLOCATE = 8,
  SHIM_BEGIN = 16,
  SHIM_COMPILE = 32,
  SHIM_CREATE_POOL = 64,
} shim_call;

/* The driver exports one of these as `shim`. */
typedef struct {
  /* The next call of one of these kinds gives `result`, and later ones succeed again. */
  void (*fail_once)(unsigned calls, VkResult result);
  unsigned (*count)(shim_call call);
  uint32_t (*last_memory_type)(void);
  /* Semaphores read this much less than they are, as if the GPU were behind. */
  void (*lag)(uint64_t submissions);
} shim_controls;

#endif
