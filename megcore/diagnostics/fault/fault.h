/* Fault injection. It sits above the backends, pools and fallbacks, so that a rule hits the same
 * call of a program on every device. */
#ifndef MEGCORE_DIAGNOSTICS_FAULT_FAULT_H_
#define MEGCORE_DIAGNOSTICS_FAULT_FAULT_H_

#include "megcore/device/device.h"
#include "megcore/queue/command.h"

extern __attribute__((visibility("hidden"))) _Atomic bool mc_has_fault_rules;

static inline bool mc_faults_armed(void) {
  return __builtin_expect(atomic_load_explicit(&mc_has_fault_rules, memory_order_relaxed), 0);
}

/* Takes the rules of MEGCORE_FAULT, the first time that it is valid. */
megcoreStatus_t mc_fault_read_setting(void);

/* The rest are for when rules are armed. An error refuses the call. */

megcoreStatus_t mc_fault_at_open(mc_device* device);
/* `call` is the public function's name, and `queue` may be null. */
megcoreStatus_t mc_fault_at_call(const char* call, mc_device* device, struct mc_queue* queue);
/* Stands in for mc_queue_accept. */
megcoreStatus_t mc_fault_submit(struct mc_queue* queue, const mc_command* command);

/* The error of a device that a rule has lost. */
megcoreStatus_t mc_fail_lost(void);

#endif
