/* The two traces: starting and finishing them, and the records of Chrome's format. There a device
 * is a process and a queue is a thread. */
#ifndef MEGCORE_DIAGNOSTICS_TRACE_TRACE_H_
#define MEGCORE_DIAGNOSTICS_TRACE_TRACE_H_

#include "megcore/diagnostics/records/ledger.h"
#include "megcore/diagnostics/records/state.h"

/* megcoreSetTraceFile's work, or a variable's if the path `is_inherited`. Takes the observers'
 * lock. */
megcoreStatus_t mc_trace_switch(megcoreTraceKind_t kind, const char* path, bool is_inherited);

/* The rest are under that lock, and do nothing for a trace that is off. */

/* In the child of a fork. */
void mc_trace_abandon(void);

/* Counts the timelines, from 1. */
uint64_t mc_trace_number(void);

/* After a change in the device's memory. `block`, which may be null, has just been made or freed.
 */
void mc_trace_memory(struct mc_device* device, mc_region_kind kind, const mc_ledger_block* block);

typedef struct {
  int process;
  int thread;
} mc_trace_row;

void mc_trace_name_track(struct mc_queue* queue);
/* Each names the row, the first time. */
mc_trace_row mc_trace_queue_row(struct mc_queue* queue);
mc_trace_row mc_trace_host_row(void);

/* What a slice says. Empty texts and a size of 0 are left out. */
typedef struct {
  const char* call;
  mc_code_name caller;
  mc_code_name function;
  size_t bytes;
  char labels[2][MC_LABEL_SIZE]; /* of the first allocation that is read, and written */
} mc_trace_details;

/* Times are mc_now's. */
void mc_trace_slice(mc_trace_row row, const mc_trace_details* details, int64_t from, int64_t to);
/* Between the slices that end at these times. */
void mc_trace_arrow(mc_trace_row source, int64_t source_end, mc_trace_row target,
                    int64_t target_end);

#endif
