/* Switching the observers on, by a call or a setting, and labels. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hal/host/text.h"
#include "megcore/api/call.h"
#include "megcore/diagnostics/check/check.h"
#include "megcore/diagnostics/check/freed_addresses.h"
#include "megcore/diagnostics/check/report.h"
#include "megcore/diagnostics/hooks.h"
#include "megcore/diagnostics/trace/trace.h"

static megcoreStatus_t read_check_mode(megcoreCheckMode_t* mode) {
  const char* setting = getenv("MEGCORE_CHECK");
  char copy[32];
  const char* word = mc_fold(copy, sizeof copy, setting);
  uint64_t refuses = strcmp(word, "refuse") == 0;
  const bool warns = strcmp(word, "warn") == 0 || strcmp(word, "warning") == 0;
  if (*word != '\0' && !refuses && !warns && mc_parse_switch(word, &refuses) != NULL) {
    return mc_invalid("MEGCORE_CHECK is \"%.64s\"; use 1, warn or 0", setting);
  }
  *mode = warns ? megcoreCheckWarn : refuses ? megcoreCheckRefuse : megcoreCheckOff;
  return megcoreSuccess;
}

static void trace_if_set(megcoreTraceKind_t kind, const char* variable) {
  const char* path = getenv(variable);
  if (path != NULL && *path != '\0' && mc_trace_switch(kind, path, true) != megcoreSuccess) {
    mc_log(megcoreLogError, "%s: %s", variable, mc_message());
  }
}

static void apply_settings(void) {
  megcoreCheckMode_t mode = megcoreCheckOff;
  read_check_mode(&mode);
  mc_process_start();
  mc_check_set_mode(mode);
  trace_if_set(megcoreTraceTimeline, "MEGCORE_TRACE");
  trace_if_set(megcoreTraceAllocations, "MEGCORE_TRACE_ALLOCATIONS");
}

megcoreStatus_t mc_read_settings(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  megcoreCheckMode_t mode;
  const megcoreStatus_t status = read_check_mode(&mode);
  if (status == megcoreSuccess) pthread_once(&once, apply_settings);
  return status;
}

megcoreStatus_t megcoreSetCheckMode(megcoreCheckMode_t mode, megcoreCheckMode_t* previous) {
  const megcoreStatus_t status = (unsigned)mode <= megcoreCheckRefuse
                                     ? mc_read_settings()
                                     : mc_fail_enum("mode", mode, "megcoreCheckMode_t");
  if (status != megcoreSuccess) return mc_report(__func__, NULL, status);
  const megcoreCheckMode_t replaced = mc_check_set_mode(mode);
  if (mode == megcoreCheckOff) mc_check_stop_holding();
  if (previous != NULL) *previous = replaced;
  return megcoreSuccess;
}

uint64_t megcoreGetHazardCount(void) {
  return mc_hazard_count;
}

static megcoreStatus_t assume_wait(mc_timeline* waiter, megcoreEvent_t handle) {
  if (handle == NULL) return megcoreSuccess;
  mc_event* event = mc_table_acquire(&mc_event_table, handle);
  if (event == NULL) return megcoreErrorInvalidEvent;
  mc_check_wait(waiter, event->stamp.timeline, event);
  mc_table_release(event);
  return megcoreSuccess;
}

megcoreStatus_t megcoreAssumeWait(megcoreComputingHandle_t computing, megcoreEvent_t event) {
  mc_call call = {.name = __func__};
  if (computing != NULL && mc_begin_computing(&call, __func__, computing, MC_READS)) {
    call.status = mc_queue_require_no_recorder(call.queue, "an assumed wait");
  }
  if (call.status == megcoreSuccess) call.status = assume_wait((mc_timeline*)call.queue, event);
  return mc_end(&call);
}

megcoreStatus_t megcoreSetTraceFile(megcoreTraceKind_t kind, const char* path) {
  megcoreStatus_t status = (unsigned)kind <= megcoreTraceAllocations
                               ? mc_read_settings()
                               : mc_fail_enum("kind", kind, "megcoreTraceKind_t");
  if (status == megcoreSuccess) status = mc_trace_switch(kind, path, false);
  return mc_report(__func__, NULL, status);
}

static bool require_short(mc_call* call, const char* label) {
  if (label == NULL || strnlen(label, MC_LABEL_SIZE) < MC_LABEL_SIZE) return true;
  call->status = mc_invalid("`label` is longer than %d bytes", MEGCORE_MAX_LABEL_BYTES);
  return false;
}

megcoreStatus_t megcoreSetComputingLabel(megcoreComputingHandle_t computing, const char* label) {
  mc_call call;
  if (mc_begin_computing(&call, __func__, computing, MC_READS) && require_short(&call, label)) {
    mc_observed_timeline* timeline = call.queue->timeline.observed;
    mc_lock(&mc_observers_lock);
    snprintf(timeline->label, sizeof timeline->label, "%s", label != NULL ? label : "");
    if (timeline->track.named != 0) mc_trace_name_track(&call.queue->timeline);
    mc_unlock(&mc_observers_lock);
  }
  return mc_end(&call);
}

static megcoreStatus_t label_memory(const mc_device* device, const void* address,
                                    const char* label) {
  const bool removes = label == NULL || *label == '\0';
  char* spare = removes ? NULL : mc_strdup(label);
  if (!removes && spare == NULL) return mc_fail_host_memory();
  mc_lock(&mc_observers_lock);
  mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  if (block != NULL && block->state == MC_LEDGER_LIVE && block->device == device) {
    char* replaced = block->label;
    block->label = spare;
    spare = replaced;
  }
  mc_unlock(&mc_observers_lock);
  mc_free(spare);
  return megcoreSuccess;
}

megcoreStatus_t megcoreSetMemoryLabel(megcoreDeviceHandle_t device, const void* address,
                                      const char* label) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS) && require_short(&call, label) &&
      mc_is_on(MC_OBSERVERS)) {
    call.status = label_memory(call.device, address, label);
  }
  return mc_end(&call);
}
