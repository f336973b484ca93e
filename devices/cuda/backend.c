/* The table, and opening and describing devices. */
#include "devices/cuda/backend.h"

#include <stdio.h>

#include "devices/cuda/access.h"
#include "devices/cuda/addresses.h"
#include "devices/cuda/capture.h"
#include "devices/cuda/image.h"
#include "devices/cuda/kernels.h"
#include "devices/cuda/module.h"
#include "hal/host/alloc.h"

/* cuda.h names no limit, but driver 580 is reported to crash at about 50,000 entries. */
enum { MAX_BATCH = 4096 };

enum { OPTION_KERNELS };

static const megcoreBackendOption_t known_options[] = {
    [OPTION_KERNELS] = {"kernels", megcoreOptionSwitch, 1}, {0}};

static megcoreStatus_t count_devices(int* count) {
  const megcoreStatus_t status = mc_cuda_start();
  if (status != megcoreSuccess) return status;
  return mc_cuda_check(mc_cu.cuDeviceGetCount(count), "cuDeviceGetCount");
}

static void report_special_memory(const mc_cuda_device* device, megcoreBackendLimits_t* limits) {
  limits->memoryFlags = megcoreMemoryPeerVisible;
  limits->memoryPageSizes = device->page_size;
  if (mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) != 0) {
    limits->memoryFlags |= megcoreMemoryManaged;
  }
  if (mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED) == 0) {
    limits->missingGroups |= megcoreGroupRegistration;
  }
  if (mc_cuda_attribute(device->id,
                        CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) == 0) {
    limits->missingGroups |= megcoreGroupSharing;
  }
}

/* At full speed, that is. Other GPUs get it from the driver through buffers, on one thread. */
static bool reads_pageable_memory(CUdevice id) {
  return mc_cuda_attribute(id, CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0 ||
         mc_cuda_attribute(id, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) !=
             0;
}

static void report_limits(const mc_cuda_device* device, megcoreBackendLimits_t* limits) {
  /* As in MegEngine, whose operators bind textures to their buffers. */
  const size_t texture = mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
  const size_t pitch = mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT);
  limits->alignment = texture > pitch ? texture : pitch;
  limits->flags = megcoreLimitConcurrent | megcoreLimitBlockingFree | megcoreLimitWholeCommits |
                  megcoreLimitPeerWaits | megcoreLimitAnyRank;
  if (!reads_pageable_memory(device->id)) limits->flags |= megcoreLimitSlowPageable;
  limits->fillPatterns = 1 | 2 | 4;
  limits->maxPitch = mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_MAX_PITCH);
  /* Within a device, the driver may refuse pitches that are not from cuMemAllocPitch. */
  limits->missing2DWays = megcoreWayDeviceCopy | megcoreWayQueuedDeviceCopy;
  limits->maxBatch = MAX_BATCH;
  if (mc_cu.cuMemcpyBatchAsync_v2 == NULL && !device->has_kernels) {
    limits->missingGroups |= megcoreGroupBatch;
  }
  if (mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS) == 0) {
    limits->missingGroups |= megcoreGroupValues;
  }
  if (!device->has_kernels) limits->missingGroups |= megcoreGroupStrided | megcoreGroupReduce;
  limits->pageSize = device->page_size;
  if (device->page_size == 0) limits->missingGroups |= megcoreGroupPages;
  limits->codeFormats = mc_cuda_code_formats;
}

/* The driver destroys the primary context with its last reference, so a client that uses the
 * runtime API keeps it, and is free to reset it. */
static void close_device(void* opened) {
  mc_cuda_device* device = opened;
  mc_cuda_callbacks_destroy(&device->callbacks);
  mc_cuda_forget_peers(device);
  if (device->service != NULL) {
    CUresult code;
    MC_CUDA_IN(code, mc_cuda_bind(device->context, false),
               mc_cu.cuStreamDestroy_v2(device->service));
    mc_cuda_check_release(code, "cuStreamDestroy");
    MC_CUDA_IN(code, mc_cuda_bind(device->context, false), mc_cuda_destroy_lanes(device->lanes));
    mc_cuda_check_release(code, "releasing the streams of blocking calls");
  }
  const CUstreamCaptureMode mode = mc_cuda_relax();
  mc_cuda_check_release(mc_cu.cuDevicePrimaryCtxRelease_v2(device->id),
                        "cuDevicePrimaryCtxRelease");
  mc_cuda_restore_mode(mode);
  pthread_cond_destroy(&device->grant_done);
  pthread_mutex_destroy(&device->pages_lock);
  mc_free(device);
}

/* One visible device that cannot use the host's addresses gives registered memory aliases on all.
 */
static void look_for_aliases(void) {
  int count = 0;
  if (mc_cu.cuDeviceGetCount(&count) != CUDA_SUCCESS) mc_cuda_expect_aliases();
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice id = 0;
    if (mc_cu.cuDeviceGet(&id, ordinal) != CUDA_SUCCESS ||
        mc_cuda_attribute(id, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) == 0) {
      mc_cuda_expect_aliases();
    }
  }
}

static void survey(mc_cuda_device* device) {
  CUresult code;
  MC_CUDA_IN(
      code, mc_cuda_bind(device->context, false),
      mc_cu.cuCtxGetStreamPriorityRange(&device->least_priority, &device->greatest_priority));
  if (code != CUDA_SUCCESS) device->least_priority = device->greatest_priority = 0;
  device->registers_read_only =
      mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED) != 0;
  device->chip =
      (int)(10 * mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
            mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  look_for_aliases();
  if (mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0) {
    device->has_rdma_pages =
        mc_cuda_attribute(device->id,
                          CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0;
    device->page_size = mc_cuda_page_size(device);
  }
}

static void load_kernels(mc_cuda_device* device) {
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind(device->context, false), mc_cuda_load_kernels(device));
  if (code == CUDA_SUCCESS) return;
  mc_cuda_services->log(megcoreLogWarning,
                        "the driver cannot load megcore's kernels (%u); strided copies, "
                        "batches and reductions will be slower",
                        code);
}

static megcoreStatus_t open_device(int ordinal, const uint64_t* options, void** opened,
                                   megcoreBackendLimits_t* limits) {
  megcoreStatus_t status = mc_cuda_start();
  CUdevice id = 0;
  if (status == megcoreSuccess) {
    status = mc_cuda_check(mc_cu.cuDeviceGet(&id, ordinal), "cuDeviceGet");
  }
  if (status != megcoreSuccess) return status;
  if (mc_cuda_attribute(id, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING) == 0) {
    return mc_cuda_services->fail(megcoreErrorUnsupported, "the device lacks unified addressing");
  }

  mc_cuda_device* device = mc_alloc(sizeof *device);
  if (device == NULL) return mc_cuda_no_host_memory();
  const CUstreamCaptureMode mode = mc_cuda_relax();
  CUresult code = mc_cu.cuDevicePrimaryCtxRetain(&device->context, id);
  mc_cuda_restore_mode(mode);
  if (code != CUDA_SUCCESS) {
    mc_free(device);
    return mc_cuda_fail(code, "cuDevicePrimaryCtxRetain");
  }
  device->id = id;
  mc_cuda_callbacks_init(&device->callbacks);
  pthread_mutex_init(&device->pages_lock, NULL);
  pthread_cond_init(&device->grant_done, NULL);
  /* Opening a device does not make it the thread's current one. */
  CUstream service = NULL;
  MC_CUDA_IN(code, mc_cuda_bind(device->context, false),
             mc_cu.cuStreamCreate(&service, CU_STREAM_NON_BLOCKING));
  if (code != CUDA_SUCCESS) {
    close_device(device);
    return mc_cuda_check_creation(code, "cuStreamCreate");
  }
  device->service = service;
  survey(device);
  if (options[OPTION_KERNELS] != 0) load_kernels(device);
  report_limits(device, limits);
  report_special_memory(device, limits);
  *opened = device;
  return megcoreSuccess;
}

static int lacks(void* opened, size_t slot) {
  const mc_cuda_device* device = opened;
  if (slot == offsetof(megcoreBackend_t, loadModule)) return !mc_cuda_has_modules();
  if (slot == offsetof(megcoreBackend_t, launchGraph)) return !mc_cuda_has_graphs();
  return slot == offsetof(megcoreBackend_t, createQueueWithPriority) &&
         device->least_priority == device->greatest_priority;
}

static megcoreStatus_t describe(void* opened, megcoreBackendProperties_t* properties) {
  const mc_cuda_device* device = opened;
  if (mc_cu.cuDeviceGetName(properties->name, sizeof properties->name, device->id)) {
    properties->name[0] = '\0';
  }
  if (mc_cu.cuDeviceGetPCIBusId(properties->busId, sizeof properties->busId, device->id)) {
    properties->busId[0] = '\0';
  }
  snprintf(properties->architecture, sizeof properties->architecture, "sm_%d", device->chip);
  properties->cores = mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  properties->cacheBytes = mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind(device->context, false),
             mc_cu.cuMemGetInfo_v2(&properties->freeBytes, &properties->totalBytes));
  return mc_cuda_check(code, "cuMemGetInfo");
}

static megcoreStatus_t activate(void* opened) {
  const mc_cuda_device* device = opened;
  return mc_cuda_check(mc_cu.cuCtxSetCurrent(device->context), "cuCtxSetCurrent");
}

static int current_ordinal(void) {
  CUdevice current = 0;
  int count = 0;
  if (mc_cu.cuCtxGetDevice == NULL || mc_cu.cuCtxGetDevice(&current) != CUDA_SUCCESS ||
      mc_cu.cuDeviceGetCount(&count) != CUDA_SUCCESS) {
    return 0;
  }
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice id = 0;
    if (mc_cu.cuDeviceGet(&id, ordinal) == CUDA_SUCCESS && id == current) return ordinal;
  }
  return 0;
}

const megcoreBackend_t* mc_cuda_backend(const megcoreBackendServices_t* services) {
  static megcoreBackend_t table = {
      .structSize = sizeof table,
      .abi = MEGCORE_BACKEND_ABI,
      .name = "cuda",
      .platform = megcorePlatformCUDA,
      .options = known_options,
      .count = count_devices,
      .open = open_device,
      .close = close_device,
      .describe = describe,
      .activate = activate,
      .current = current_ordinal,
      .lacks = lacks,
  };
  mc_cuda_services = services;
  mc_cuda_add_memory_slots(&table);
  mc_cuda_add_queue_slots(&table);
  mc_cuda_add_callback_slots(&table);
  mc_cuda_add_event_slots(&table);
  mc_cuda_add_page_slots(&table);
  mc_cuda_add_mapping_slots(&table);
  mc_cuda_add_special_memory_slots(&table);
  mc_cuda_add_peer_slots(&table);
  mc_cuda_add_batch_slots(&table);
  mc_cuda_add_strided_slots(&table);
  mc_cuda_add_stream_operation_slots(&table);
  mc_cuda_add_module_slots(&table);
  mc_cuda_add_function_slots(&table);
  mc_cuda_add_capture_slots(&table);
  mc_cuda_add_graph_slots(&table);
  return &table;
}
