#include "hal/layout/launches.h"

static uint32_t shift_of(uint64_t value) {
  return value == 1 ? 0 : 64 - (uint32_t)__builtin_clzll(value - 1);
}

mc_move_divisor mc_move_divisor_of(uint64_t value) {
  return (mc_move_divisor){(uint32_t)value,
                           (uint32_t)mc_move_parts((uint64_t)1 << (31 + shift_of(value)), value)};
}

void mc_move_append(mc_move_draft* draft, mc_move_list* list, mc_move_extent axis) {
  if (list->first == list->end) list->first = (uint16_t)draft->used;
  draft->job.axes[draft->used++] = (mc_move_axis){mc_move_divisor_of(axis.count), axis.stride};
  list->end = (uint16_t)draft->used;
}

static void single_out_fastest(const mc_move_job* job, mc_move_rows* rows) {
  rows->others = rows->axes;
  rows->fastest = rows->axes.first < rows->axes.end ? job->axes[rows->others.first++]
                                                    : (mc_move_axis){mc_move_divisor_of(1), {0, 0}};
  rows->shifts[0] = shift_of(rows->across.value);
  rows->shifts[1] = shift_of(rows->fastest.size.value);
}

/* How many rows or tiles a launch can take. */
static uint64_t capacity(const mc_move_draft* draft, const mc_move_device* device) {
  const uint64_t blocks = device->max_blocks != 0 ? device->max_blocks : INT32_MAX;
  if (draft->kernel != MC_MOVE_ROWS) return mc_move_least(blocks, INT32_MAX);
  return mc_move_least(blocks * MC_MOVE_BLOCK_WORDS, INT32_MAX) / draft->job.out.across.value;
}

/* The launch that takes `counts` of the outer axes, from `indices` on. */
static megcoreStatus_t launch_part(mc_move_draft* draft, const mc_move_device* device,
                                   const uint64_t* indices, const uint64_t* counts) {
  mc_move_job job = draft->job;
  const bool is_tiled = draft->kernel != MC_MOVE_ROWS;
  mc_move_list list = {(uint16_t)draft->used, (uint16_t)draft->used};
  uint64_t total = 1;
  for (uint32_t i = 0; i < draft->rank; ++i) {
    const mc_move_extent* axis = &draft->outer[i];
    const uint64_t count = mc_move_least(counts[i], axis->count - indices[i]);
    const bool may_overlap = is_tiled && i < 2;
    job.start.to += (int64_t)indices[i] * axis->stride.to;
    job.start.from += (int64_t)indices[i] * axis->stride.from;
    if (may_overlap && indices[i] + count < axis->count) job.overlap[i] = (mc_move_place){0, 0};
    if (may_overlap || count > 1)
      job.axes[list.end++] = (mc_move_axis){mc_move_divisor_of(count), axis->stride};
    total *= count;
  }
  if (is_tiled) {
    job.tiles = list;
    job.blocks = (uint32_t)total;
    single_out_fastest(&job, &job.in);
  } else {
    job.out.axes = list;
    job.out.items = (uint32_t)total * job.out.across.value;
    job.blocks = (uint32_t)mc_move_parts(job.out.items, MC_MOVE_BLOCK_WORDS);
  }
  single_out_fastest(&job, &job.out);
  return device->launch(device->user, draft->kernel, &job);
}

megcoreStatus_t mc_move_launch(mc_move_draft* draft, const mc_move_device* device) {
  uint64_t indices[MEGCORE_MAX_TENSOR_RANK + 4];
  uint64_t counts[MEGCORE_MAX_TENSOR_RANK + 4];
  uint64_t room = capacity(draft, device);
  for (uint32_t i = 0; i < draft->rank; ++i) {
    indices[i] = 0;
    counts[i] = draft->used + i < MC_MOVE_JOB_AXES ? mc_move_least(draft->outer[i].count, room) : 1;
    if (counts[i] > 1) room /= counts[i];
  }
  for (;;) {
    const megcoreStatus_t status = launch_part(draft, device, indices, counts);
    uint32_t i = 0;
    for (; i < draft->rank && (indices[i] += counts[i]) >= draft->outer[i].count; ++i)
      indices[i] = 0;
    if (status != megcoreSuccess || i == draft->rank) return status;
  }
}
