/* Buffers as DLPack tensors, and back. */
#include <limits.h>
#include <string.h>

#include <megcore_dlpack.h>

#include "megcore/api/compose/buffer.h"
#include "megcore/api/compose/dlpack_abi.h"

#define FIRST_LAYOUT_SIZE MC_SIZE_THROUGH(megcoreTensorLayout_t, flags)

typedef struct {
  mc_dl_tensor tensor;
  mc_view view;         /* what the elements span */
  int64_t dimensions[]; /* the shape, then the strides */
} exported;

/* The bytes that the elements span. Both are 0 if there are none. */
typedef struct {
  size_t before; /* how many lie in front of the element whose indices are all 0 */
  size_t size;
} mc_extent;

static megcoreStatus_t check(const megcoreTensorLayout_t* layout) {
  if (layout->rank < 0 || layout->rank > MEGCORE_MAX_TENSOR_RANK) {
    return mc_invalid("the rank is %d; use 0 to %d", layout->rank, MEGCORE_MAX_TENSOR_RANK);
  }
  if (layout->typeBits == 0) return mc_invalid("the type has 0 bits");
  if (layout->rank > 0 && layout->shape == NULL) return mc_fail_null("shape");
  for (int i = 0; i < layout->rank; ++i) {
    if (layout->shape[i] < 0) {
      return mc_invalid("shape[%d] is negative (%lld)", i, (long long)layout->shape[i]);
    }
  }
  return megcoreSuccess;
}

/* False on overflow, here and below. */
static bool fill_strides(const megcoreTensorLayout_t* layout, int64_t* strides) {
  int64_t compact = 1;
  for (int i = layout->rank; i-- > 0;) {
    strides[i] = layout->strides != NULL ? layout->strides[i] : compact;
    if (__builtin_mul_overflow(compact, layout->shape[i], &compact) && layout->strides == NULL) {
      return false;
    }
  }
  return true;
}

static size_t whole_bytes(size_t bits) {
  return (bits + CHAR_BIT - 1) / CHAR_BIT;
}

/* In bits, since an element may be narrower than a byte. */
static bool span(const megcoreTensorLayout_t* layout, const int64_t* strides, mc_extent* extent) {
  size_t element = layout->typeBits * mc_max(layout->typeLanes, 1);
  if (layout->flags & MC_DL_PADDED) element = whole_bytes(element) * CHAR_BIT;
  int64_t ends[2] = {(int64_t)element, 0}; /* the highest and the lowest */
  for (int i = 0; i < layout->rank; ++i) {
    int64_t* end = &ends[strides[i] < 0];
    int64_t reach = 0;
    if (__builtin_mul_overflow(strides[i], layout->shape[i] - 1, &reach) ||
        __builtin_mul_overflow(reach, element, &reach) ||
        __builtin_add_overflow(*end, reach, end)) {
      return false;
    }
  }
  extent->before = whole_bytes(-(size_t)ends[1]);
  extent->size = extent->before + whole_bytes((size_t)ends[0]);
  return true;
}

/* Checks the layout, apart from its byteOffset. Fills in `strides`, whether it has any or not. */
static megcoreStatus_t measure(const megcoreTensorLayout_t* layout, int64_t* strides,
                               mc_extent* extent) {
  const megcoreStatus_t status = check(layout);
  if (status != megcoreSuccess) return status;
  bool empty = false;
  for (int i = 0; i < layout->rank; ++i) empty |= layout->shape[i] == 0;
  *extent = (mc_extent){0};
  if (fill_strides(layout, strides) && (empty || span(layout, strides, extent))) {
    return megcoreSuccess;
  }
  return mc_invalid("the shape and strides overflow the address space");
}

static int32_t type_of_device(const mc_device* device) {
  if (device->is_host) return MC_DL_CPU;
  if (device->slots.platform == megcorePlatformCUDA) return MC_DL_CUDA;
  if (device->slots.platform == megcorePlatformROCM) return MC_DL_ROCM;
  return strcmp(device->slots.name, "opencl") == 0 ? MC_DL_OPENCL : MC_DL_EXTENSION;
}

static bool is_pinned(const mc_region* region) {
  return region != NULL && region->kind == MC_REGION_PINNED;
}

/* Many consumers ignore byte_offset, so only OpenCL, which has no addresses, gets one. */
static void locate(mc_dl_tensor* tensor, mc_view view, size_t first) {
  view.storage->device->has_native_writers = true;
  const mc_device* device = view.storage->device;
  mc_region* region = mc_regions_find(view.storage->address);
  tensor->device_type =
      view.storage->pinned || is_pinned(region) ? MC_DL_CPU : type_of_device(device);
  tensor->device_id = tensor->device_type == MC_DL_CPU ? 0 : device->ordinal;
  if (view.size == 0) return;
  tensor->data = mc_view_address(view) + first;
  if (tensor->device_type == MC_DL_OPENCL) {
    const megcoreNativeMemory_t memory = mc_place_memory((mc_place){tensor->data, region});
    tensor->data = memory.allocation;
    tensor->byte_offset = memory.offset;
  }
}

static void delete_exported(struct DLManagedTensorVersioned* tensor) {
  if (tensor == NULL) return;
  mc_storage_release(((exported*)tensor)->view.storage);
  mc_free(tensor);
}

/* Narrows the view to the extent. */
static megcoreStatus_t fit(mc_view* view, size_t first, mc_extent extent) {
  if (first < extent.before || first > view->size ||
      extent.size - extent.before > view->size - first) {
    return mc_invalid(
        "the tensor runs past the buffer of %zu bytes: its elements reach %zu bytes "
        "before offset %zu and %zu from there on",
        view->size, extent.before, first, extent.size - extent.before);
  }
  view->offset += first - extent.before;
  view->size = extent.size;
  return megcoreSuccess;
}

static megcoreStatus_t export_view(mc_view view, const megcoreTensorLayout_t* theirs,
                                   struct DLManagedTensorVersioned** tensor) {
  megcoreTensorLayout_t layout;
  int64_t strides[MEGCORE_MAX_TENSOR_RANK];
  mc_extent extent;
  megcoreStatus_t status =
      mc_struct_read(&layout, sizeof layout, FIRST_LAYOUT_SIZE, theirs, "layout");
  if (status == megcoreSuccess) status = measure(&layout, strides, &extent);
  if (status == megcoreSuccess) status = fit(&view, layout.byteOffset, extent);
  const mc_place place = {mc_view_address(view), mc_regions_find(mc_view_address(view))};
  if (status == megcoreSuccess && view.size > 0 && place.region != NULL)
    status = mc_place_check(place, view.size, false, "buffer");
  if (status != megcoreSuccess) return status;
  if (view.size > 0 && place.region != NULL &&
      mc_place_check(place, view.size, true, "buffer") != megcoreSuccess)
    view.read_only = true;
  exported* made = mc_alloc(sizeof *made + 2 * (size_t)layout.rank * sizeof *strides);
  if (made == NULL) return mc_fail_host_memory();
  made->view = view;
  made->tensor = (mc_dl_tensor){.major = MC_DL_MAJOR,
                                .minor = MC_DL_MINOR,
                                .manager = made,
                                .deleter = delete_exported,
                                .flags = layout.flags | (view.read_only ? MC_DL_READ_ONLY : 0),
                                .rank = layout.rank,
                                .type_code = layout.typeCode,
                                .type_bits = layout.typeBits,
                                .type_lanes = (uint16_t)mc_max(layout.typeLanes, 1),
                                .shape = made->dimensions,
                                .strides = made->dimensions + layout.rank};
  for (int i = 0; i < layout.rank; ++i) {
    made->tensor.shape[i] = layout.shape[i];
    made->tensor.strides[i] = strides[i];
  }
  locate(&made->tensor, view, extent.before);
  mc_storage_retain(view.storage);
  *tensor = (struct DLManagedTensorVersioned*)made;
  return megcoreSuccess;
}

megcoreStatus_t megcoreExportDLPack(struct DLManagedTensorVersioned** tensor,
                                    megcoreBuffer_t buffer, const megcoreTensorLayout_t* layout) {
  mc_call call;
  if (mc_begin_buffer(&call, __func__, buffer) && mc_require(&call, tensor, "tensor")) {
    call.status = export_view(((mc_buffer*)call.object)->view, layout, tensor);
  }
  return mc_end(&call);
}

static bool is_on(const mc_dl_tensor* tensor, const mc_device* device, const void* address) {
  const int32_t type = tensor->device_type;
  if (type == MC_DL_CPU || type == MC_DL_CUDA_HOST || type == MC_DL_ROCM_HOST) {
    const mc_region* region = mc_regions_find(address);
    return device->is_host || (is_pinned(region) && region->device == device);
  }
  if (type == MC_DL_CUDA_MANAGED) return type_of_device(device) == MC_DL_CUDA;
  return type == type_of_device(device) && tensor->device_id == device->ordinal;
}

static void call_deleter(void* user) {
  const mc_dl_tensor* tensor = user;
  if (tensor->deleter != NULL) tensor->deleter(user);
}

static megcoreStatus_t adopt(mc_device* device, mc_dl_tensor* tensor, mc_extent extent,
                             megcoreBuffer_t* buffer) {
  const bool read_only = tensor->flags & MC_DL_READ_ONLY;
  exported* ours = tensor->deleter == delete_exported ? (exported*)tensor : NULL;
  if (ours != NULL && ours->view.storage->device != device && tensor->device_type != MC_DL_CPU) {
    return mc_invalid("the tensor is on %s", ours->view.storage->device->name);
  }
  uintptr_t first = (uintptr_t)tensor->data;
  if (extent.size > 0 &&
      (first == 0 || __builtin_add_overflow(first, tensor->byte_offset, &first) ||
       first <= extent.before)) {
    return mc_invalid(
        "the tensor has elements, but `data` is null or they overflow the address space");
  }
  void* address = extent.size > 0 ? (void*)(first - extent.before) : NULL;
  if (!(ours != NULL && ours->view.storage->device == device) && !is_on(tensor, device, address)) {
    return mc_invalid("the tensor is on DLPack device (%d, %d), and this one is (%d, %d)",
                      tensor->device_type, tensor->device_id, type_of_device(device),
                      device->ordinal);
  }
  if (ours != NULL) {
    mc_view view = ours->view;
    view.read_only = read_only;
    const megcoreStatus_t status = mc_buffer_create(view, ours, buffer);
    if (status == megcoreSuccess) mc_storage_release(view.storage);
    return status;
  }
  if (tensor->device_type == MC_DL_OPENCL) {
    return mc_fail(megcoreErrorUnsupported,
                   "another library's cl_mem cannot be adopted; copy it into a buffer");
  }
  return mc_buffer_adopt(
      device, &(mc_adoption){address, extent.size, read_only, call_deleter, tensor}, buffer);
}

static megcoreStatus_t import(mc_device* device, mc_dl_tensor* tensor, megcoreBuffer_t* buffer,
                              megcoreTensorLayout_t* theirs) {
  if (tensor->major != MC_DL_MAJOR) {
    return mc_fail(megcoreErrorUnsupported, "the tensor is of DLPack %u.%u, not %d.x",
                   tensor->major, tensor->minor, MC_DL_MAJOR);
  }
  megcoreTensorLayout_t layout = {.typeCode = tensor->type_code,
                                  .typeBits = tensor->type_bits,
                                  .typeLanes = tensor->type_lanes,
                                  .rank = tensor->rank,
                                  .shape = tensor->shape,
                                  .strides = tensor->strides,
                                  .flags = tensor->flags};
  int64_t strides[MEGCORE_MAX_TENSOR_RANK];
  mc_extent extent;
  megcoreStatus_t status = measure(&layout, strides, &extent);
  if (status != megcoreSuccess) return status;
  layout.byteOffset = extent.before;
  /* A struct that is too short is refused now, while the tensor is still the caller's. */
  if (theirs != NULL && theirs->structSize < FIRST_LAYOUT_SIZE) {
    return mc_struct_write(&layout, sizeof layout, FIRST_LAYOUT_SIZE, theirs, "layout");
  }
  status = adopt(device, tensor, extent, buffer);
  if (status != megcoreSuccess || theirs == NULL) return status;
  return mc_struct_write(&layout, sizeof layout, FIRST_LAYOUT_SIZE, theirs, "layout");
}

megcoreStatus_t megcoreImportDLPack(megcoreBuffer_t* buffer, megcoreDeviceHandle_t device,
                                    struct DLManagedTensorVersioned* tensor,
                                    megcoreTensorLayout_t* layout) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS) && mc_require(&call, buffer, "buffer") &&
      mc_require(&call, tensor, "tensor")) {
    call.status = import(call.device, (mc_dl_tensor*)tensor, buffer, layout);
  }
  return mc_end(&call);
}
