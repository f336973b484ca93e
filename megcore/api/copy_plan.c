#include "megcore/api/copy_plan.h"

#include "megcore/api/arguments.h"
#include "megcore/queue/copy/overlap.h"

_Static_assert(MEGCORE_MAX_TENSOR_RANK == MC_MAX_RANK, "the host's kernels take every valid copy");

/* A program that fills in the arrays may never have set the field. */
static bool uses_axes(const megcoreStridedCopy_t* copy) {
  for (size_t i = 0; copy->rank <= MEGCORE_MAX_COPY_RANK && i < copy->rank; ++i) {
    if (copy->shape[i] != 0 || copy->dstStrides[i] != 0 || copy->srcStrides[i] != 0) return false;
  }
  return copy->rank > 0 && copy->axes != NULL;
}

/* Reversed, since callers mostly list the outermost axis first and the sort likes order. */
static megcoreStatus_t read_axes(const megcoreStridedCopy_t* copy, mc_layout* layout) {
  if (copy->rank > MEGCORE_MAX_TENSOR_RANK)
    return mc_fail_above("rank", copy->rank, MEGCORE_MAX_TENSOR_RANK);
  if (copy->rank > MEGCORE_MAX_COPY_RANK && copy->axes == NULL) {
    return mc_invalid("`rank` is %zu, but `shape` holds %d; give the dimensions in `axes`",
                      copy->rank, MEGCORE_MAX_COPY_RANK);
  }
  layout->run = copy->elementSize;
  layout->rank = copy->rank;
  layout->dst_offset = layout->src_offset = 0;
  const bool from_axes = uses_axes(copy);
  for (size_t i = 0; i < copy->rank; ++i) {
    layout->axes[copy->rank - 1 - i] =
        from_axes ? (mc_axis){copy->axes[i].size, copy->axes[i].dstStride, copy->axes[i].srcStride}
                  : (mc_axis){copy->shape[i], copy->dstStrides[i], copy->srcStrides[i]};
  }
  return copy->elementSize > 0 ? megcoreSuccess : mc_invalid("`elementSize` is 0");
}

/* This and the next take the layout as it was read. */
static megcoreStatus_t measure_side(const mc_layout* layout, bool is_dst, mc_plan_side* side) {
  ptrdiff_t extent = (ptrdiff_t)layout->run;
  side->lowest = 0;
  for (size_t i = 0; i < layout->rank; ++i) {
    const mc_axis* axis = &layout->axes[layout->rank - 1 - i];
    const ptrdiff_t stride = is_dst ? axis->dst_stride : axis->src_stride;
    ptrdiff_t reach = 0;
    if (__builtin_mul_overflow(stride, (ptrdiff_t)axis->count - 1, &reach) ||
        (reach < 0 ? __builtin_sub_overflow(extent, reach, &extent)
                   : __builtin_add_overflow(extent, reach, &extent))) {
      return mc_invalid(
          "the extent of `%s` overflows at dimension %zu: %zu elements, %td bytes apart",
          is_dst ? "dst" : "src", i, axis->count, stride);
    }
    if (reach < 0) side->lowest += reach;
  }
  side->extent = (size_t)extent;
  return megcoreSuccess;
}

static megcoreStatus_t count_bytes(const mc_layout* layout, size_t* bytes) {
  bool overflows = false;
  *bytes = layout->run;
  for (size_t i = 0; i < layout->rank; ++i) {
    overflows |= __builtin_mul_overflow(*bytes, layout->axes[i].count, bytes);
    if (layout->axes[i].count == 0) return megcoreSuccess;
  }
  if (!overflows && *bytes <= PTRDIFF_MAX) return megcoreSuccess;
  return mc_invalid("`elementSize` times the product of `shape` overflows");
}

static megcoreStatus_t refuse_overlap(mc_overlap found, const char* other) {
  if (found == MC_OVERLAP_NO) return megcoreSuccess;
  if (found == MC_OVERLAP_YES) return mc_invalid("the destination overlaps %s", other);
  return mc_invalid(
      "the destination may overlap %s: the strides interleave so irregularly that %d "
      "steps did not rule it out; copy in smaller parts, or through another buffer",
      other, MC_OVERLAP_STEPS);
}

megcoreStatus_t mc_plan_make(const megcoreStridedCopy_t* copy, mc_plan* plan) {
  mc_layout* layout = &plan->layout;
  plan->kind = copy->kind;
  megcoreStatus_t status = read_axes(copy, layout);
  if (status == megcoreSuccess) status = mc_check_kind(copy->kind);
  if (status == megcoreSuccess) status = count_bytes(layout, &plan->bytes);
  if (status != megcoreSuccess || plan->bytes == 0) return status;
  status = measure_side(layout, true, &plan->dst);
  if (status == megcoreSuccess) status = measure_side(layout, false, &plan->src);
  if (status != megcoreSuccess) return status;
  mc_layout_normalize(layout);
  plan->dst.first_run = layout->dst_offset;
  plan->src.first_run = layout->src_offset;
  layout->dst_offset = 0;
  layout->src_offset = 0;
  return refuse_overlap(mc_overlap_within_dst(layout), "itself");
}

static megcoreStatus_t find_lowest(const mc_plan_side* side, const void* address, const char* name,
                                   const char** lowest) {
  if (address == NULL) return mc_fail_null(name);
  if ((uintptr_t)address <= (uintptr_t)-side->lowest) {
    return mc_invalid("the negative strides of `%s` (%p) overflow the address space", name,
                      address);
  }
  *lowest = (const char*)address + side->lowest;
  if (side->lowest == 0 || mc_regions_find(*lowest) != NULL || mc_regions_find(address) == NULL)
    return megcoreSuccess;
  return mc_invalid("the negative strides of `%s` (%p) run past the start of its allocation", name,
                    address);
}

static bool has_equal_strides(const mc_layout* layout) {
  for (size_t i = 0; i < layout->rank; ++i) {
    if (layout->axes[i].dst_stride != layout->axes[i].src_stride) return false;
  }
  return true;
}

/* Takes the lowest address of each side. */
static megcoreStatus_t check_sides_apart(const mc_plan* plan, uintptr_t dst, uintptr_t src) {
  if (mc_alias_count > 0 &&
      mc_mappings_overlap((char*)dst, plan->dst.extent, (char*)src, plan->src.extent,
                          has_equal_strides(&plan->layout))) {
    return mc_invalid(
        "the extents of `dst` and `src` overlap, through two mappings of the same memory");
  }
  const uintptr_t src_last = src + plan->src.extent - 1;
  if (src_last < dst || dst + plan->dst.extent <= src) return megcoreSuccess;
  return refuse_overlap(mc_overlap_between_sides(&plan->layout, src_last - dst), "the source");
}

megcoreStatus_t mc_plan_bind(const mc_plan* plan, struct mc_device* device, void* dst,
                             const void* src, mc_command* command) {
  *command = (mc_command){.operation = &mc_copy_operation};
  if (plan->bytes == 0) return megcoreSuccess;
  const char* dst_lowest = NULL;
  const char* src_lowest = NULL;
  megcoreStatus_t status = find_lowest(&plan->dst, dst, "dst", &dst_lowest);
  if (status == megcoreSuccess) status = find_lowest(&plan->src, src, "src", &src_lowest);
  if (status == megcoreSuccess) {
    status = mc_check_sides(device, dst_lowest, plan->dst.extent, src_lowest, plan->src.extent,
                            plan->kind, MC_WITH_GAPS, command);
  }
  if (status != megcoreSuccess || (dst == src && has_equal_strides(&plan->layout))) return status;
  status = check_sides_apart(plan, (uintptr_t)dst_lowest, (uintptr_t)src_lowest);
  if (status != megcoreSuccess) return status;
  command->dst.address += plan->dst.first_run - plan->dst.lowest;
  command->src.address += plan->src.first_run - plan->src.lowest;
  command->size = plan->bytes;
  if (plan->layout.rank > 0) {
    command->operation = &mc_strided_copy_operation;
    command->payload = &plan->layout;
    command->payload_size = (uint32_t)mc_layout_size(&plan->layout);
  }
  return megcoreSuccess;
}
