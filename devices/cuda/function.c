/* Looking up a module's function, which leaves nothing to prepare, and launching it. */
#include "devices/cuda/kernels.h"
#include "devices/cuda/module.h"
#include "devices/cuda/queue.h"
#include "hal/host/alloc.h"

/* No kernel has more bytes of parameters, and so none has more parameters. */
enum { MAX_PARAMETER_BYTES = 32 << 10 };

/* Shared memory beyond 48 KiB must be asked for. Asking once for all of it leaves no state for
 * launches to race over, and each of them still takes only what it names. */
static CUresult allow_all_shared_memory(const mc_cuda_device* device, CUfunction function,
                                        int* most) {
  int own = 0;
  CUresult code = mc_cu.cuFuncGetAttribute(&own, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  if (code != CUDA_SUCCESS) return code;
  const int all =
      (int)mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  /* After a refusal the usual limit holds. */
  if (all > own) mc_cu.cuFuncSetAttribute(function, limit, all - own);
  return mc_cu.cuFuncGetAttribute(most, limit, function);
}

static CUresult find_limits(const mc_cuda_device* device, CUfunction function,
                            megcoreFunctionInfo_t* info) {
  int threads = 0;
  int shared = 0;
  CUresult code =
      mc_cu.cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
  if (code == CUDA_SUCCESS) code = allow_all_shared_memory(device, function, &shared);
  info->maxThreads = (uint32_t)threads;
  info->maxSharedBytes = (size_t)shared;
  info->threadQuantum = (uint32_t)mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  for (unsigned i = 0; i < 3; ++i) {
    const size_t block = mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + i);
    info->maxBlock[i] = block < info->maxThreads ? (uint32_t)block : info->maxThreads;
    info->maxGrid[i] =
        (uint32_t)mc_cuda_attribute(device->id, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + i);
  }
  return code;
}

static CUresult parameter_size(CUfunction function, size_t index, size_t* size) {
  size_t offset = 0;
  return mc_cu.cuFuncGetParamInfo(function, index, &offset, size);
}

/* -1 if the driver does not tell. It has no call for the count, but refuses an index beyond it. */
static int count_parameters(CUfunction function) {
  if (mc_cu.cuFuncGetParamInfo == NULL) return -1;
  for (int count = 0; count < MAX_PARAMETER_BYTES; ++count) {
    size_t size = 0;
    const CUresult code = parameter_size(function, (size_t)count, &size);
    if (code != CUDA_SUCCESS) return code == CUDA_ERROR_INVALID_VALUE ? count : -1;
  }
  return -1;
}

static megcoreStatus_t describe(mc_cuda_module* module, CUfunction native,
                                megcoreBackendFunction_t* found) {
  const int told = count_parameters(native);
  const size_t count = told > 0 ? (size_t)told : 0;
  mc_cuda_function* function = mc_alloc(sizeof *function + count * sizeof *function->parameters);
  if (function == NULL) return mc_cuda_no_host_memory();
  for (size_t i = 0; i < count; ++i) {
    size_t size = 0;
    const CUresult code = parameter_size(native, i, &size);
    if (code != CUDA_SUCCESS) {
      mc_free(function);
      return mc_cuda_fail(code, "cuFuncGetParamInfo");
    }
    function->parameters[i] = (megcoreBackendParameter_t){size, size == sizeof(CUdeviceptr)};
  }
  function->native = native;
  function->has_parameters = told >= 0;
  function->next = atomic_exchange(&module->functions, function);
  found->function = function;
  found->parameters = function->parameters;
  found->info->argumentCount = told;
  return megcoreSuccess;
}

static megcoreStatus_t look_up(const mc_cuda_device* device, mc_cuda_module* module,
                               const char* name, megcoreBackendFunction_t* found) {
  CUfunction native = NULL;
  CUresult code = mc_cu.cuModuleGetFunction(&native, module->native, name);
  if (code == CUDA_ERROR_NOT_FOUND) {
    return mc_cuda_services->fail(
        megcoreErrorInvalidArgument,
        "the module has no such kernel; one that is not extern \"C\" has a mangled name");
  }
  if (code == CUDA_SUCCESS) code = mc_cuda_finish_loading(native);
  if (code != CUDA_SUCCESS) return mc_cuda_fail(code, "loading the kernel");
  code = find_limits(device, native, found->info);
  if (code != CUDA_SUCCESS) return mc_cuda_fail(code, "cuFuncGetAttribute");
  return describe(module, native, found);
}

static megcoreStatus_t get_function(void* device, void* module, const char* name,
                                    megcoreBackendFunction_t* found) {
  const mc_cuda_binding binding = mc_cuda_bind_device(device);
  if (binding.code != CUDA_SUCCESS) return mc_cuda_fail(binding.code, "cuCtxPushCurrent");
  const megcoreStatus_t status = look_up(device, module, name, found);
  mc_cuda_unbind(binding);
  return status;
}

/* The driver reads as many pointers as the kernel has parameters, whatever it was given. */
static void pad_with_zeros(const void** pointers, size_t given) {
  static char zeros[MAX_PARAMETER_BYTES]; /* not const, which would take room in the file */
  for (size_t i = given; i < MEGCORE_MAX_LAUNCH_ARGUMENTS; ++i) pointers[i] = zeros;
}

static CUresult start(const megcoreBackendLaunch_t* launch, CUstream stream) {
  const mc_cuda_function* function = launch->function;
  const void* pointers[MEGCORE_MAX_LAUNCH_ARGUMENTS];
  for (size_t i = 0; i < launch->argumentCount; ++i) {
    const megcoreBackendArgument_t* argument = &launch->arguments[i];
    pointers[i] = argument->value != NULL ? argument->value : &argument->memory.allocation;
  }
  if (!function->has_parameters) pad_with_zeros(pointers, launch->argumentCount);
  return mc_cu.cuLaunchKernel(function->native, launch->grid[0], launch->grid[1], launch->grid[2],
                              launch->block[0], launch->block[1], launch->block[2],
                              (unsigned)launch->sharedBytes, stream, (void**)pointers, NULL);
}

__attribute__((cold, noinline)) static megcoreStatus_t fail_launch(CUresult code) {
  if (code != CUDA_ERROR_INVALID_VALUE && code != CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES &&
      code != CUDA_ERROR_INVALID_CLUSTER_SIZE) {
    return mc_cuda_check_feature(code, "cuLaunchKernel");
  }
  return mc_cuda_services->fail(
      megcoreErrorInvalidArgument,
      "the driver refuses the launch; the kernel may require another block or grid (%s)",
      mc_cuda_describe(code, "cuLaunchKernel").text);
}

static megcoreStatus_t launch_function(void* opened, void* target,
                                       const megcoreBackendLaunch_t* launch) {
  mc_cuda_device* device = opened;
  const mc_cuda_queue* queue = target;
  if (queue != NULL && queue->context != device->context) {
    return mc_cuda_services->fail(
        megcoreErrorUnsupported,
        "modules are loaded into the primary context, and the stream is another context's");
  }
  const mc_cuda_submission call = mc_cuda_begin(device, queue);
  CUresult code = call.binding.code;
  if (code == CUDA_SUCCESS) code = start(launch, call.stream);
  code = mc_cuda_end(&call, code);
  return code == CUDA_SUCCESS ? megcoreSuccess : fail_launch(code);
}

void mc_cuda_add_function_slots(megcoreBackend_t* table) {
  table->getFunction = get_function;
  table->launch = launch_function;
}
