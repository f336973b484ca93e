/* The plugin's table, and opening and describing devices. */
#include <megcore_opencl_table.h>
#include <stdlib.h>
#include <string.h>

#include "devices/opencl/flush_probe.h"
#include "devices/opencl/kernels.h"
#include "hal/layout/job.h"

/* A client's context, for the device that this thread is about to open. */
static _Thread_local struct {
  cl_context context;
  cl_device_id id;
} offered;

static megcoreStatus_t count_devices(int* count) {
  mc_cl_device_list list;
  const megcoreStatus_t status = mc_cl_list_devices(&list);
  *count = list.count;
  return status;
}

static megcoreStatus_t get_context(cl_device_id id, cl_context* context) {
  if (offered.context != NULL && offered.id == id) {
    const cl_int code = clRetainContext(offered.context);
    if (code == CL_SUCCESS) *context = offered.context;
    return mc_cl_check(code, "clRetainContext");
  }
  cl_platform_id platform = NULL;
  cl_int code = clGetDeviceInfo(id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
  if (code != CL_SUCCESS) return mc_cl_check(code, "clGetDeviceInfo");
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform,
                                              0};
  *context = clCreateContext(properties, 1, &id, NULL, NULL, &code);
  return mc_cl_check(code, "clCreateContext");
}

static void close_device(void* opened) {
  mc_cl_device* device = opened;
  mc_cl_free_own_kernels(device);
  if (device->service != NULL) clReleaseCommandQueue(device->service);
  if (device->context != NULL) clReleaseContext(device->context);
  free(device);
}

static void report_limits(const mc_cl_device* device, megcoreBackendLimits_t* limits) {
  limits->flags = megcoreLimitOpaque | megcoreLimitConcurrent | megcoreLimitAnyRank;
  /* In bits. A sub-buffer can start at any multiple of it. */
  limits->alignment = mc_cl_device_uint(device->id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
  limits->maxAllocation =
      mc_cl_device_ulong(device->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE) / MC_MOVE_WORD * MC_MOVE_WORD;
  /* Within one buffer, clEnqueueCopyBufferRect refuses pitches that differ. */
  limits->missing2DWays = megcoreWayDeviceCopy | megcoreWayQueuedDeviceCopy;
  limits->fillPatterns = 1 | 2 | 4 | 8 | 16;
  /* The caller would wait for its own host function. The core's emulation does too, but says so. */
  if (!device->can_hold_queues) limits->missingGroups = megcoreGroupHostFunctions;
  /* An older core's struct ends before the formats, and an embedded device may have no compiler. */
  static const char* const formats[] = {"opencl-c", NULL};
  if (limits->structSize > offsetof(megcoreBackendLimits_t, codeFormats) &&
      mc_cl_device_uint(device->id, CL_DEVICE_COMPILER_AVAILABLE)) {
    limits->codeFormats = formats;
  }
}

static megcoreStatus_t open_device(int ordinal, const uint64_t* options, void** opened,
                                   megcoreBackendLimits_t* limits) {
  (void)options;
  mc_cl_device_list list;
  megcoreStatus_t status = mc_cl_list_devices(&list);
  if (status != megcoreSuccess) return status;
  if (ordinal >= list.count) return mc_cl_services->fail(megcoreErrorNoDevice, "it has gone");

  mc_cl_device* device = calloc(1, sizeof *device);
  if (device == NULL) return mc_cl_no_host_memory();
  device->id = list.ids[ordinal];
  status = get_context(device->id, &device->context);
  if (status == megcoreSuccess) {
    cl_int code = CL_SUCCESS;
    device->service = clCreateCommandQueue(device->context, device->id, 0, &code);
    status = mc_cl_check(code, "clCreateCommandQueue");
  }
  if (status != megcoreSuccess) {
    close_device(device);
    return status;
  }

  device->can_hold_queues = !mc_cl_flush_waits(device);
  device->serial_tile = mc_cl_choose_serial_tile(device->id);
  device->arithmetic = mc_cl_device_ulong(device->id, CL_DEVICE_SINGLE_FP_CONFIG);
  report_limits(device, limits);
  *opened = device;
  return megcoreSuccess;
}

static megcoreStatus_t describe(void* opened, megcoreBackendProperties_t* properties) {
  const mc_cl_device* device = opened;
  mc_cl_device_text(device->id, CL_DEVICE_NAME, properties->name, sizeof properties->name);
  properties->cores = mc_cl_device_uint(device->id, CL_DEVICE_MAX_COMPUTE_UNITS);
  properties->cacheBytes = mc_cl_device_ulong(device->id, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
  properties->totalBytes = mc_cl_device_ulong(device->id, CL_DEVICE_GLOBAL_MEM_SIZE);
  return megcoreSuccess;
}

static int offer_context(void* context, void* id) {
  offered.context = context;
  offered.id = id;
  mc_cl_device_list list;
  if (context == NULL || mc_cl_list_devices(&list) != megcoreSuccess) return -1;
  for (int ordinal = 0; ordinal < list.count; ++ordinal) {
    if (list.ids[ordinal] == id) return ordinal;
  }
  return -1;
}

static void* context_of(void* device) {
  return ((const mc_cl_device*)device)->context;
}

static void* id_of(void* device) {
  return ((const mc_cl_device*)device)->id;
}

static const void* find_extension(const char* name) {
  static const megcoreOpenCLTable_t interop = {sizeof interop, offer_context, context_of, id_of};
  return strcmp(name, "interop") == 0 ? &interop : NULL;
}

const megcoreBackend_t* megcorePluginEntry(const megcoreBackendServices_t* services) {
  static megcoreBackend_t table = {
      .structSize = sizeof table,
      .abi = MEGCORE_BACKEND_ABI,
      .name = "opencl",
      .count = count_devices,
      .open = open_device,
      .close = close_device,
      .describe = describe,
      .extension = find_extension,
  };
  if (mc_cl_services != NULL) return &table;
  mc_cl_services = services;
  mc_cl_add_memory_slots(&table);
  mc_cl_add_fill_slots(&table);
  mc_cl_add_queue_slots(&table);
  mc_cl_add_strided_slots(&table);
  mc_cl_add_reduce_slots(&table);
  mc_cl_add_module_slots(&table);
  mc_cl_add_event_slots(&table);
  mc_cl_add_callback_slots(&table);
  return &table;
}
