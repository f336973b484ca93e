/* The order that writing a value and waiting for it gives. Under the observers' lock. */
#pragma once

#include "megcore/diagnostics/records/order.h"
#include "megcore/diagnostics/records/shape.h"
#include "megcore/queue/command.h"

void mc_values_write(mc_timeline* timeline, const mc_command* command);
void mc_values_wait(mc_strand* strand, const mc_command* command);
/* The write that would end this wait now, or null. */
const mc_point* mc_values_source(const mc_command* command);

/* Other work writes these bytes, so what was written to a word among them no longer holds. */
void mc_values_overwrite(const mc_shape* shape);
