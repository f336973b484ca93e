/* The checks that flat, strided and batched copies share. */
#ifndef MEGCORE_QUEUE_COPY_ARGUMENTS_H_
#define MEGCORE_QUEUE_COPY_ARGUMENTS_H_

#include "megcore/base/error.h"
#include "megcore/queue/command.h"

static inline bool mc_ranges_overlap(const void* dst, const void* src, size_t size) {
  /* One comparison for both directions. True for size 0. */
  return (uintptr_t)dst + size - 1 - (uintptr_t)src < 2 * size - 1;
}

static inline megcoreStatus_t mc_check_kind(megcoreMemcpyKind_t kind) {
  if ((unsigned)kind <= megcoreMemcpyHostToHost) return megcoreSuccess;
  return mc_fail(megcoreErrorInvalidArgument, "`kind` is %d, which is no megcoreMemcpyKind_t",
                 (int)kind);
}

/* Sets the command's places and sides. `kind` is valid, and neither size is 0. */
static inline megcoreStatus_t mc_check_sides(struct mc_device* device, const void* dst,
                                             size_t dst_size, const void* src, size_t src_size,
                                             megcoreMemcpyKind_t kind, mc_command* command) {
  static const mc_expectation sides[][2] = {
      [megcoreMemcpyDefault] = {MC_EXPECT_ANY, MC_EXPECT_ANY},
      [megcoreMemcpyHostToDevice] = {MC_EXPECT_DEVICE, MC_EXPECT_HOST},
      [megcoreMemcpyDeviceToHost] = {MC_EXPECT_HOST, MC_EXPECT_DEVICE},
      [megcoreMemcpyDeviceToDevice] = {MC_EXPECT_DEVICE, MC_EXPECT_DEVICE},
      [megcoreMemcpyHostToHost] = {MC_EXPECT_HOST, MC_EXPECT_HOST}};
  megcoreStatus_t status = mc_place_find(device, dst, dst_size, sides[kind][0], "dst",
                                         &command->copy.dst, &command->dst_side);
  if (status == megcoreSuccess)
    status = mc_place_check_writable(command->copy.dst, dst_size, "dst");
  if (status != megcoreSuccess) return status;
  return mc_place_find(device, src, src_size, sides[kind][1], "src", &command->copy.src,
                       &command->src_side);
}

/* Makes the command for a flat copy. Its size is 0 if there is nothing to do. */
static inline megcoreStatus_t mc_check_copy(struct mc_device* device, void* dst, const void* src,
                                            size_t size, megcoreMemcpyKind_t kind,
                                            mc_command* command) {
  *command = (mc_command){.op = MC_OP_COPY};
  if (size == 0) return megcoreSuccess;
  const megcoreStatus_t status = mc_check_sides(device, dst, size, src, size, kind, command);
  if (status != megcoreSuccess || dst == src) return status;
  if (mc_ranges_overlap(dst, src, size)) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "the %zu bytes at `dst` (%p) and `src` (%p) overlap", size, dst, src);
  }
  command->copy.size = size;
  return megcoreSuccess;
}

#endif
