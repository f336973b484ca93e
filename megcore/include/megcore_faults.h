/* Making calls fail on purpose, on any device, to test a program's handling of errors. */
#ifndef MEGCORE_FAULTS_H_
#define MEGCORE_FAULTS_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Replaces the rules of the whole process, those of MEGCORE_FAULT too, and counts calls from 1
 * again. Null or "" removes them. Lost devices come back, but failed handles stay failed.
 *
 * Up to 16 rules are separated by semicolons. Each is "kind[:N[+]][,option]...": the Nth call of
 * that kind fails, and with + so does every later one. With no N, all do.
 *
 * The kinds count these calls, and give megcoreErrorBackend unless another error is named:
 *   open         opening or joining a device; megcoreErrorNoDevice
 *   malloc       megcoreMalloc and its variants, new buffers and physical memory, and requests to
 *                an arena; megcoreErrorMemoryAllocation, without calling the out-of-memory hook
 *   handle       creating or acquiring a computing handle; megcoreErrorResourceLimit
 *   copy         copies and uploads of any shape; a batch is one copy
 *   fill         megcoreMemset and megcoreFill
 *   kernel       launches, parallel jobs and the other operations that a handle runs
 *   dispatch     host functions
 *   record       megcoreRecordEvent
 *   wait         megcoreWaitEvent
 *   synchronize  megcoreSynchronize, which still waits; the handle fails
 *   any          all of these, each with its own error
 * An empty copy or fill does not count. A list's commands count at each run, and refusing one of
 * them refuses the whole run.
 *
 * The options are:
 *   async    the call succeeds, and its handle fails right behind it. Not for open, malloc and
 *            handle, which `any` then skips
 *   lose     the device is lost from this call on. Queued work finishes, but a value wait that is
 *            not yet met fails its handle. Host functions, events and waits are still taken
 *   device=  counts only the calls on a backend ("cuda") or a device ("cuda:1")
 *   name=    counts only the kernels of this name, in any case; a * at its end stands for the rest
 *   status=  the error to give, such as megcoreErrorUnsupported or just Unsupported
 *
 * A bad MEGCORE_FAULT makes opening a device fail. */
MEGCORE_API megcoreStatus_t megcoreSetFaults(const char* rules);

/* How many calls the present rules have hit. */
MEGCORE_API uint64_t megcoreGetFaultCount(void);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_FAULTS_H_ */
