/* Linked into a program, this replaces clFlush with one that returns only when the queue is done.
 */
#ifndef TESTS_RUNTIMES_OPENCL_BLOCKING_FLUSH_H_
#define TESTS_RUNTIMES_OPENCL_BLOCKING_FLUSH_H_

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* On at the start. */
void mc_set_flush_blocks(bool blocks);
/* How many threads are in a blocking flush now. */
int mc_blocked_flushes(void);

#ifdef __cplusplus
}
#endif

#endif
