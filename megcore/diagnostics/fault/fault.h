/* Fault injection. It sits above the backends, pools and fallbacks, so that a rule hits the same
 * call of a program on every device. */
#pragma once

#include "megcore/queue/queue.h"

/* Takes the rules of MEGCORE_FAULT, the first time that it is valid. */
megcoreStatus_t mc_fault_read_setting(void);
extern mc_mutex mc_faults_lock;

/* As the hooks of these names. Commands that are admitted have not been counted yet. */
megcoreStatus_t mc_fault_admit_call(mc_call_kind kind, mc_device* device, mc_queue* queue);
megcoreStatus_t mc_fault_admit_commands(mc_queue* queue, const mc_command* commands, size_t count);
megcoreStatus_t mc_fault_submit(mc_queue* queue, const mc_command* command,
                                megcoreStatus_t (*submit)(mc_queue*, const mc_command*));
