/* Finishes a job with the axes that its blocks count through, in as many launches as they need. */
#ifndef MEGCORE_HAL_LAYOUT_LAUNCHES_H_
#define MEGCORE_HAL_LAYOUT_LAUNCHES_H_

#include "hal/layout/shape.h"

typedef struct {
  mc_move_kernel kernel;
  mc_move_job job;
  uint32_t used; /* of the job's axes */
  uint32_t rank;
  mc_move_extent outer[MEGCORE_MAX_TENSOR_RANK + 4]; /* of rows or tiles, the fastest first */
} mc_move_draft;

/* `value` is from 1 to 2^31. */
mc_move_divisor mc_move_divisor_of(uint64_t value);

/* Lists are built one at a time. */
void mc_move_append(mc_move_draft* draft, mc_move_list* list, mc_move_extent axis);

megcoreStatus_t mc_move_launch(mc_move_draft* draft, const mc_move_device* device);

#endif
