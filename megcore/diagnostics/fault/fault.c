#include "megcore/diagnostics/fault/fault.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <megcore_faults.h>

#include "megcore/base/shortcut.h"
#include "megcore/diagnostics/fault/rules.h"
#include "megcore/queue/queue.h"

_Atomic bool mc_has_fault_rules;

static mc_mutex lock;
static mc_fault_rules in_force;
static _Atomic uint64_t hits;
static _Atomic bool is_set; /* by the variable or a call; the variable is not read again */

/* With the lock held. */
static void install(const mc_fault_rules* rules) {
  if (rules->count > 0) mc_shortcut_suspend();
  if (in_force.count > 0) mc_shortcut_resume();
  in_force = *rules;
  hits = 0;
  for (mc_device* device = mc_devices(); device != NULL; device = device->next) {
    device->is_lost = false;
  }
  mc_has_fault_rules = rules->count > 0;
  is_set = true;
}

megcoreStatus_t mc_fault_read_setting(void) {
  const char* setting = is_set ? NULL : getenv("MEGCORE_FAULT");
  if (setting == NULL) return megcoreSuccess;
  mc_fault_rules rules;
  const megcoreStatus_t status = mc_fault_rules_parse(setting, &rules);
  if (status != megcoreSuccess) {
    return mc_fail(status, "MEGCORE_FAULT is \"%.200s\": %s", setting, mc_message());
  }
  mc_lock(&lock);
  if (!is_set) install(&rules);
  mc_unlock(&lock);
  return megcoreSuccess;
}

megcoreStatus_t megcoreSetFaults(const char* rules) {
  mc_fault_rules parsed;
  const megcoreStatus_t status = mc_fault_rules_parse(rules != NULL ? rules : "", &parsed);
  if (status != megcoreSuccess) return mc_report(__func__, NULL, status);
  mc_process_start();
  mc_lock(&lock);
  install(&parsed);
  mc_unlock(&lock);
  return megcoreSuccess;
}

uint64_t megcoreGetFaultCount(void) {
  return hits;
}

void mc_faults_at_fork(mc_fork_phase phase) {
  mc_fork_lock(&lock, phase);
}

static bool covers(const mc_fault_rule* rule, mc_fault_kind kind, const mc_device* device) {
  if (rule->kind != kind && rule->kind != MC_FAULT_ANY) return false;
  if (rule->is_async && !mc_fault_is_queued(kind)) return false;
  if (rule->ordinal >= 0 && rule->ordinal != device->ordinal) return false;
  return *rule->backend == '\0' || strcmp(rule->backend, device->backend->table.name) == 0;
}

/* Counts the call in each rule that covers it. Gives the first that it sets off. */
static bool count_call(mc_fault_kind kind, mc_device* device, mc_fault_rule* hit) {
  bool is_hit = false;
  mc_lock(&lock);
  for (mc_fault_rule* rule = in_force.rules; rule < in_force.rules + in_force.count; ++rule) {
    if (!covers(rule, kind, device) || ++rule->calls < rule->nth) continue;
    if (rule->calls > rule->nth && !rule->persists) continue;
    if (rule->loses_device) device->is_lost = true;
    if (!is_hit) *hit = *rule;
    is_hit = true;
  }
  hits += is_hit;
  mc_unlock(&lock);
  return is_hit;
}

static megcoreStatus_t status_of(const mc_fault_rule* rule, mc_fault_kind kind) {
  if (rule->loses_device) return megcoreErrorDeviceLost;
  if (rule->status != megcoreSuccess) return rule->status;
  if (kind == MC_FAULT_OPEN) return megcoreErrorNoDevice;
  if (kind == MC_FAULT_MALLOC) return megcoreErrorMemoryAllocation;
  return kind == MC_FAULT_HANDLE ? megcoreErrorResourceLimit : megcoreErrorBackend;
}

typedef struct {
  megcoreStatus_t status; /* megcoreSuccess for no fault */
  bool refuses;           /* otherwise the call goes on, and its handle fails */
} verdict;

/* Whatever else is lost, these go on, so that clean-up runs and nobody hangs. */
static bool outlives_device(mc_fault_kind kind) {
  return kind >= MC_FAULT_DISPATCH;
}

megcoreStatus_t mc_fail_lost(void) {
  return mc_fail(megcoreErrorDeviceLost, "injected fault: the device is lost");
}

/* Sets the thread's text for a refusal. */
static verdict judge(mc_fault_kind kind, mc_device* device) {
  if (device->is_lost) {
    if (outlives_device(kind)) return (verdict){megcoreErrorDeviceLost, false};
    return (verdict){mc_fail_lost(), true};
  }
  mc_fault_rule rule = {0};
  if (!count_call(kind, device, &rule)) return (verdict){megcoreSuccess, false};
  const megcoreStatus_t status = status_of(&rule, kind);
  /* Callers take an error from megcoreSynchronize to mean that the work is over. */
  if (rule.is_async || kind == MC_FAULT_SYNCHRONIZE ||
      (rule.loses_device && outlives_device(kind))) {
    return (verdict){status, false};
  }
  return (verdict){mc_fail(status, "injected fault %s:%" PRIu64 "%s", mc_fault_kind_name(rule.kind),
                           rule.calls, rule.loses_device ? ": the device is lost" : ""),
                   true};
}

static megcoreStatus_t give_error(void* status, megcoreStatus_t so_far) {
  (void)so_far;
  return mc_fail((uintptr_t)status, "injected fault");
}

/* Through the queue, so that the work and the events before this point stay good. */
static void fail_in_turn(mc_queue* queue, megcoreStatus_t status) {
  if (status == megcoreSuccess || mc_failure_any(&queue->failure)) return;
  const mc_command command = {.op = MC_OP_CALL, .call = {give_error, (void*)(uintptr_t)status}};
  if (queue->ops->submit(queue, &command) != megcoreSuccess) {
    mc_failure_set(queue, queue->completed + 1, mc_fail(status, "injected fault"));
  }
}

megcoreStatus_t mc_fault_at_open(mc_device* device) {
  if (device->references == 0) device->is_lost = false;
  return judge(MC_FAULT_OPEN, device).status;
}

/* MC_FAULT_ANY for a call that is not counted, or is counted by its commands. */
static mc_fault_kind kind_of_call(const char* call) {
  static const struct {
    const char* name;
    mc_fault_kind kind;
  } calls[] = {
      {"megcoreMalloc", MC_FAULT_MALLOC},
      {"megcoreMallocHost", MC_FAULT_MALLOC},
      {"megcoreMallocAsync", MC_FAULT_MALLOC},
      {"megcoreMallocFromPool", MC_FAULT_MALLOC},
      {"megcoreMallocWithOptions", MC_FAULT_MALLOC},
      {"megcoreCreateBuffer", MC_FAULT_MALLOC},
      {"megcoreCreatePhysicalMemory", MC_FAULT_MALLOC},
      {"megcoreGetWorkspace", MC_FAULT_MALLOC},
      {"megcorePackArena", MC_FAULT_MALLOC},
      {"megcoreCreateComputingHandle", MC_FAULT_HANDLE},
      {"megcoreCreateAsyncComputingHandle", MC_FAULT_HANDLE},
      {"megcoreCreateComputingHandleWithDispatcher", MC_FAULT_HANDLE},
      {"megcoreCreateComputingHandleWithNativeQueue", MC_FAULT_HANDLE},
      {"megcoreAcquireComputingHandle", MC_FAULT_HANDLE},
      {"megcoreAcquireComputingHandleAsync", MC_FAULT_HANDLE},
      {"megcoreRecordEvent", MC_FAULT_RECORD},
      {"megcoreWaitEvent", MC_FAULT_WAIT},
      {"megcoreSynchronize", MC_FAULT_SYNCHRONIZE},
  };
  for (size_t i = 0; i < sizeof calls / sizeof *calls; ++i) {
    if (strcmp(call, calls[i].name) == 0) return calls[i].kind;
  }
  return MC_FAULT_ANY;
}

megcoreStatus_t mc_fault_at_call(const char* call, mc_device* device, mc_queue* queue) {
  const mc_fault_kind kind = kind_of_call(call);
  if (kind == MC_FAULT_ANY) return megcoreSuccess;
  if (mc_fault_is_queued(kind) && queue->kind == megcoreComputingRecorder) return megcoreSuccess;
  const verdict found = judge(kind, device);
  if (found.refuses) return found.status;
  fail_in_turn(queue, found.status);
  return megcoreSuccess;
}

/* Anything that is no copy, fill or host function counts as a kernel. */
static mc_fault_kind kind_of_command(const mc_command* command) {
  if (mc_command_is_copy(command)) return MC_FAULT_COPY;
  if (command->op == MC_OP_FILL) return MC_FAULT_FILL;
  if (command->op == MC_OP_CALL) return MC_FAULT_DISPATCH;
  return mc_command_always_runs(command) ? MC_FAULT_ANY : MC_FAULT_KERNEL;
}

megcoreStatus_t mc_fault_submit(mc_queue* queue, const mc_command* command) {
  const mc_fault_kind kind = kind_of_command(command);
  if (kind == MC_FAULT_ANY || queue->kind == megcoreComputingRecorder) {
    return mc_queue_accept(queue, command);
  }
  const bool was_lost = queue->device->is_lost;
  const verdict found = judge(kind, queue->device);
  if (found.refuses) return found.status;
  /* A host function is told of a loss that came before it. */
  if (was_lost) fail_in_turn(queue, found.status);
  const megcoreStatus_t status = mc_queue_accept(queue, command);
  if (status == megcoreSuccess && !was_lost) fail_in_turn(queue, found.status);
  return status;
}
