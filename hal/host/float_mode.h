/* A thread's floating-point mode: rounding, subnormals, traps and precision, but not the flags that
 * results raise. It is read from the registers, since <fenv.h> would need libm. */
#ifndef MEGCORE_HAL_HOST_FLOAT_MODE_H_
#define MEGCORE_HAL_HOST_FLOAT_MODE_H_

#include <stdint.h>

typedef uint32_t mc_float_mode;

#if defined(__x86_64__)

/* The x87 control word, which long double obeys, above MXCSR. */
enum { MC_PLAIN_FLOAT_MODE = 0x037f1f80, MC_FLOAT_FLAGS = 0x3f };

static inline mc_float_mode mc_float_mode_now(void) {
  uint16_t x87;
  __asm__ volatile("fnstcw %0" : "=m"(x87));
  return (uint32_t)x87 << 16 | (uint16_t)(__builtin_ia32_stmxcsr() & ~MC_FLOAT_FLAGS);
}

static inline void mc_float_mode_write(mc_float_mode mode) {
  const uint16_t x87 = (uint16_t)(mode >> 16);
  uint16_t raised;
  __asm__ volatile("fnstsw %0" : "=m"(raised));
  /* An x87 flag that earlier work has raised would trap as soon as it is unmasked. */
  if (raised & ~x87 & MC_FLOAT_FLAGS) __asm__ volatile("fnclex");
  const uint32_t sse = (uint16_t)mode | (__builtin_ia32_stmxcsr() & MC_FLOAT_FLAGS);
  __asm__ volatile("fldcw %0\n\tldmxcsr %1" : : "m"(x87), "m"(sse) : "memory");
}

#elif defined(__aarch64__)

enum { MC_PLAIN_FLOAT_MODE = 0 };

static inline mc_float_mode mc_float_mode_now(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return (mc_float_mode)mode;
}

static inline void mc_float_mode_write(mc_float_mode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode) : "memory");
}

#else

/* On other processors each thread keeps the mode that it has. */
enum { MC_PLAIN_FLOAT_MODE = 0 };

static inline mc_float_mode mc_float_mode_now(void) {
  return MC_PLAIN_FLOAT_MODE;
}

static inline void mc_float_mode_write(mc_float_mode mode) {
  (void)mode;
}

#endif

/* Sets the mode and returns the one before. MC_PLAIN_FLOAT_MODE rounds to nearest, keeps subnormals
 * and traps nothing. */
static inline mc_float_mode mc_float_mode_swap(mc_float_mode mode) {
  const mc_float_mode before = mc_float_mode_now();
  if (before != mode) mc_float_mode_write(mode);
  return before;
}

#endif
