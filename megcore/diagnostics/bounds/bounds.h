/* Holds a kernel that runs on the host to the ranges that it declared.
 *
 * Beside what docs/kernel-checks.md lists, it misses:
 * - a read that starts inside a range and ends behind it on the same page, and nearby reads by
 *   libc's string functions;
 * - without stepping, or after the kernel's first system call, a read that shares a page with
 *   the range, and a write there that changes nothing;
 * - an index that lands in an interleaved range, and a read of a range that is declared as
 *   written;
 * - what the kernel's own threads do with device addresses;
 * - an access beyond the margins, which may crash.
 *
 * A range of over 256 MiB is loaded as it is touched, so a system call on an untouched piece of
 * it fails with EFAULT. Without memory or descriptors for the copies, the kernel runs unchecked,
 * with a warning. */
#pragma once

#include "megcore/queue/kernels/host_run.h"

/* Runs the blocks in order on this thread, on guarded copies of the device memory. */
megcoreStatus_t mc_bounds_run(const mc_device* device, const mc_kernel_run* kernel);

/* Remembers the word of a value write or wait, since a kernel may signal or poll with it. */
void mc_bounds_note_command(const mc_command* command);

void mc_bounds_after_fork(void);
