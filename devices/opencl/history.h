/* The commands of one queue that are not yet known to have ended, numbered from 1.
 *
 * Neither clFinish nor a marker need report that an earlier command failed, and once one has, later
 * ones may end before those in front of them. Only the commands' own events tell the truth, so each
 * is kept until it has been looked at. */
#ifndef MEGCORE_DEVICES_OPENCL_HISTORY_H_
#define MEGCORE_DEVICES_OPENCL_HISTORY_H_

#include <stdbool.h>

#include "devices/opencl/runtime.h"

typedef struct mc_cl_history mc_cl_history;

/* Null without memory. Counted, because events outlive their queue. */
mc_cl_history* mc_cl_history_create(void);
void mc_cl_history_retain(mc_cl_history* history);
void mc_cl_history_release(mc_cl_history* history);

/* Starts a submission of at most MC_CL_SUBMISSION_EVENTS events. If this succeeds, other
 * submissions stay out until mc_cl_history_end, so the numbers follow the order of the queue. Until
 * then, make no call that may wait: no flush, release or build. */
enum { MC_CL_SUBMISSION_EVENTS = 3 };
megcoreStatus_t mc_cl_history_begin(mc_cl_history* history);
/* Takes over one reference to the event, which another thread may release at once. Returns its
 * number. */
uint64_t mc_cl_history_add(mc_cl_history* history, cl_event event);
void mc_cl_history_end(mc_cl_history* history);

/* Fails everything that is added from now on. */
void mc_cl_history_fail(mc_cl_history* history, cl_int code);

/* The number of the newest command. */
uint64_t mc_cl_history_last(mc_cl_history* history);

/* Whether all commands up to `number` have ended. If so, *failure is the first one's among them, or
 * CL_SUCCESS. */
bool mc_cl_history_poll(mc_cl_history* history, uint64_t number, cl_int* failure);
/* Waits until they have, and returns the same. */
cl_int mc_cl_history_wait(mc_cl_history* history, uint64_t number);

/* Success, or the error for a failure from one of the two above. */
megcoreStatus_t mc_cl_history_check(cl_int failure);

#endif
