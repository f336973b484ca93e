/* The order that writing a value and waiting for it gives. Under the observers' lock. */
#ifndef MEGCORE_DIAGNOSTICS_CHECK_VALUES_H_
#define MEGCORE_DIAGNOSTICS_CHECK_VALUES_H_

#include "megcore/diagnostics/records/shape.h"
#include "megcore/queue/command.h"

void mc_values_write(struct mc_queue* queue, const mc_command* command);
void mc_values_wait(struct mc_queue* queue, const mc_command* command);

/* Other work writes these bytes, so what was written to a word among them no longer holds. */
void mc_values_overwrite(const mc_shape* shape);

#endif
