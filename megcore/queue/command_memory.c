/* The memory that a command touches. */
#include "hal/host/layout.h"
#include "megcore/base/error.h"
#include "megcore/queue/command.h"
#include "megcore/queue/copy/batch.h"

typedef struct {
  mc_memory_visitor visit;
  void* context;
  megcoreStatus_t status;
} walk;

megcoreStatus_t mc_check_access(megcoreAccess_t access) {
  if (access >= megcoreAccessRead && access <= megcoreAccessReadWrite) return megcoreSuccess;
  return mc_fail(megcoreErrorInvalidArgument, "`access` is %d, which is no megcoreAccess_t",
                 (int)access);
}

static void touch(walk* on, const void* address, size_t size, megcoreAccess_t access,
                  mc_side side) {
  if (on->status != megcoreSuccess || size == 0) return;
  on->status = on->visit(on->context, &(megcoreRange_t){address, size, access}, side);
}

/* Each side from its lowest to its highest byte. */
static void touch_strided(walk* on, const mc_command* command) {
  const mc_layout* layout = command->payload;
  const char* src = command->copy.src.address;
  size_t src_size = layout->run;
  size_t dst_size = layout->run;
  for (const mc_axis* axis = layout->axes; axis < layout->axes + layout->rank; ++axis) {
    const ptrdiff_t reach = (ptrdiff_t)(axis->count - 1) * axis->src_stride;
    if (reach < 0) src += reach;
    src_size += (size_t)(reach < 0 ? -reach : reach);
    dst_size += (axis->count - 1) * (size_t)axis->dst_stride;
  }
  touch(on, src, src_size, megcoreAccessRead, command->src_side);
  touch(on, command->copy.dst.address, dst_size, megcoreAccessWrite, command->dst_side);
}

static void touch_batch(walk* on, const mc_command* command) {
  const mc_batch_entry* entries = command->payload;
  for (const mc_batch_entry* entry = entries; entry < entries + mc_batch_count(command); ++entry) {
    touch(on, entry->src.address, entry->size, megcoreAccessRead, entry->src_side);
    touch(on, entry->dst.address, entry->size, megcoreAccessWrite, entry->dst_side);
  }
}

megcoreStatus_t mc_command_visit_memory(const mc_command* command, mc_memory_visitor visit,
                                        void* context) {
  walk on = {visit, context, megcoreSuccess};
  switch (command->op) {
    case MC_OP_COPY:
      touch(&on, command->copy.src.address, command->copy.size, megcoreAccessRead,
            command->src_side);
      touch(&on, command->copy.dst.address, command->copy.size, megcoreAccessWrite,
            command->dst_side);
      break;
    case MC_OP_COPY_STRIDED:
      touch_strided(&on, command);
      break;
    case MC_OP_COPY_BATCH:
      touch_batch(&on, command);
      break;
    case MC_OP_FILL:
      touch(&on, command->fill.dst.address, command->fill.size, megcoreAccessWrite,
            command->dst_side);
      break;
    case MC_OP_KERNEL:
      for (size_t i = 0; i < command->kernel.range_count; ++i) {
        const megcoreRange_t* range = &command->kernel.declared[i];
        touch(&on, range->address, range->sizeInBytes, range->access, MC_SIDE_LOCAL);
      }
      break;
    case MC_OP_WRITE_VALUE:
    case MC_OP_WAIT_VALUE:
      touch(&on, command->value.word.address, sizeof command->value.value,
            command->op == MC_OP_WRITE_VALUE ? megcoreAccessWrite : megcoreAccessRead,
            command->dst_side);
      break;
    case MC_OP_REDUCE:
      touch(&on, command->reduce.src.address, command->reduce.size, megcoreAccessRead,
            command->src_side);
      touch(&on, command->reduce.dst.address, command->reduce.size, megcoreAccessReadWrite,
            command->dst_side);
      break;
    case MC_OP_CONTROL_CACHE:
      touch(&on, command->cache.range.address, command->cache.size, megcoreAccessRead,
            command->dst_side);
      break;
    case MC_OP_EVICT_CACHE:
    case MC_OP_PARALLEL:
    case MC_OP_CALL:
    case MC_OP_WAIT:
    case MC_OP_TIMESTAMP:
    case MC_OP_NOTHING:
      break;
  }
  return on.status;
}
