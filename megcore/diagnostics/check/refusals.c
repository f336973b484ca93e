#include "megcore/diagnostics/check/refusals.h"

#include "megcore/diagnostics/check/freed_addresses.h"

static megcoreStatus_t explain_refusal(mc_finding* finding, mc_device* device,
                                       const void* address) {
  if (mc_finding_is_outdated(finding, device, address)) return megcoreErrorInvalidArgument;
  finding->is_refused = true;
  return mc_report_hazard(finding);
}

megcoreStatus_t mc_check_explain_place(mc_device* device, const void* address, size_t size,
                                       const char* argument) {
  const uintptr_t from = (uintptr_t)address;
  mc_finding finding;
  mc_lock(&mc_observers_lock);
  const mc_ledger_block* block = mc_ledger_find(from);
  mc_hazard hazard = MC_HAZARD_MISPLACED;
  if (block != NULL && size > block->to - from) hazard = MC_HAZARD_BOUNDS;
  if (block != NULL && block->state != MC_LEDGER_LIVE) hazard = MC_HAZARD_FREED;
  mc_finding_start(&finding, hazard, NULL, block);
  mc_unlock(&mc_observers_lock);
  finding.action = "is given";
  finding.argument = argument;
  finding.from = from;
  finding.to = from + size;
  return explain_refusal(&finding, device, address);
}

megcoreStatus_t mc_check_explain_free(mc_device* device, mc_timeline* timeline,
                                      const void* address) {
  mc_finding finding;
  mc_lock(&mc_observers_lock);
  const mc_ledger_block* block = mc_ledger_find((uintptr_t)address);
  const bool is_double =
      block != NULL && block->state != MC_LEDGER_LIVE && block->from == (uintptr_t)address;
  mc_finding_start(&finding, is_double ? MC_HAZARD_DOUBLE_FREE : MC_HAZARD_BAD_FREE, timeline,
                   block);
  mc_unlock(&mc_observers_lock);
  return explain_refusal(&finding, device, address);
}
