/* Checking a strided copy: its layout once, and its addresses each time. */
#pragma once

#include <stdalign.h>

#include <megcore_strided.h>

#include "hal/host/layout.h"
#include "megcore/queue/command.h"

/* One side's bytes, as distances from the address that the user gives. */
typedef struct {
  ptrdiff_t lowest;
  ptrdiff_t first_run;
  size_t extent;
} mc_plan_side;

typedef struct {
  alignas(16) mc_layout layout; /* a command's payload */
  mc_plan_side dst;
  mc_plan_side src;
  size_t bytes; /* if 0, nothing else is set */
  megcoreMemcpyKind_t kind;
} mc_plan;

megcoreStatus_t mc_plan_make(const megcoreStridedCopy_t* copy, mc_plan* plan);

/* Makes a flat or a strided command, which points into the plan. Its size is 0 if there is nothing
 * to do. */
megcoreStatus_t mc_plan_bind(const mc_plan* plan, struct mc_device* device, void* dst,
                             const void* src, mc_command* command);
