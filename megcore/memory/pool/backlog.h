/* Freed memory that queued work still holds, as an allocation that has failed sees it. */
#pragma once

#include "megcore/memory/pool/reclaim.h"

/* Adds the work to wait for, unless that is null, and returns the most bytes that waiting can make
 * available: 0 if there is nothing to wait for. */
size_t mc_backlog_survey(const mc_demand* demand, mc_stamps* work);

/* A number that changes whenever the demand may have become easier to meet. */
uint64_t mc_backlog_progress(const mc_demand* demand, const mc_stamps* work);

/* Takes in what has become safe, as a step of a wait for `work` that began at `since`. False once
 * all of it has finished and the memory is back. */
bool mc_backlog_poll(const mc_demand* demand, const mc_stamps* work, int64_t since);
