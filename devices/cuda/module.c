/* Loading and unloading a user's code. It becomes a module of the context and not a library, since
 * the driver may put off compiling a library, and with that its errors and its log. */
#include "devices/cuda/module.h"

#include <string.h>

#include "devices/cuda/image.h"
#include "hal/host/alloc.h"

/* The driver counts a log's bytes in an unsigned. */
enum { MAX_LOG_BYTES = 1 << 30 };

bool mc_cuda_has_modules(void) {
  return mc_cu.cuModuleLoadDataEx != NULL && mc_cu.cuModuleUnload != NULL &&
         mc_cu.cuModuleGetFunction != NULL && mc_cu.cuFuncGetAttribute != NULL &&
         mc_cu.cuFuncSetAttribute != NULL;
}

/* Each of the two logs gets half of the room, and the errors then come first. */
static CUresult load_with_logs(const megcoreBackendCode_t* code, CUmodule* module) {
  const size_t half = (code->logBytes < MAX_LOG_BYTES ? code->logBytes : MAX_LOG_BYTES) / 2;
  char* errors = code->log;
  char* notes = errors + half;
  *notes = '\0';
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                            CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
                            CU_JIT_LOG_VERBOSE};
  void* values[] = {errors, mc_cuda_pointer(half), notes, mc_cuda_pointer(half),
                    mc_cuda_pointer(1)};
  const CUresult result = mc_cu.cuModuleLoadDataEx(
      module, code->data, sizeof options / sizeof *options, options, values);
  errors[half - 1] = notes[half - 1] = '\0';
  char* end = errors + strlen(errors);
  if (end > errors && end[-1] != '\n' && *notes != '\0') *end++ = '\n';
  memmove(end, notes, strlen(notes) + 1);
  return result;
}

/* Null unless the driver's code means that other hardware or software could load the image. Code
 * for a newer chip or driver is often just called invalid, so the image has a say. */
static const char* find_mismatch(CUresult code, const mc_cuda_image* image, int chip, int driver) {
  static const char other_chip[] = "it is for another GPU";
  static const char newer_driver[] = "it needs a newer driver";
  switch (code) {
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      return other_chip;
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return newer_driver;
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
      return "the driver's PTX compiler is not installed";
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
      return "the driver's PTX compiler is switched off, as by CUDA_DISABLE_PTX_JIT";
    case CUDA_ERROR_UNSUPPORTED_DEVSIDE_SYNC:
    case CUDA_ERROR_NOT_SUPPORTED:
      return "it uses a feature that is missing here";
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_SOURCE:
      if (chip < image->oldest_chip || chip > image->newest_chip) return other_chip;
      return driver < image->oldest_driver ? newer_driver : NULL;
    default:
      return NULL;
  }
}

static bool is_faulty_code(CUresult code) {
  return code == CUDA_ERROR_INVALID_PTX || code == CUDA_ERROR_INVALID_IMAGE ||
         code == CUDA_ERROR_INVALID_SOURCE || code == CUDA_ERROR_INVALID_VALUE ||
         code == CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND;
}

static megcoreStatus_t explain_refusal(const mc_cuda_device* device, const char* format,
                                       const mc_cuda_image* image, CUresult code) {
  int driver = 0;
  mc_cu.cuDriverGetVersion(&driver);
  const char* mismatch = find_mismatch(code, image, device->chip, driver);
  if (mismatch == NULL && !is_faulty_code(code)) return mc_cuda_fail(code, "cuModuleLoadDataEx");
  return mc_cuda_services->fail(
      mismatch != NULL ? megcoreErrorUnsupported : megcoreErrorInvalidArgument,
      "the %s%s%s does not load on this sm_%d with a driver for CUDA %d.%d: %s (%s)", format,
      *image->target != '\0' ? " for " : "", image->target, device->chip, driver / 1000,
      driver % 1000 / 10, mismatch != NULL ? mismatch : "it is faulty",
      mc_cuda_describe(code, "cuModuleLoadDataEx").text);
}

static megcoreStatus_t load_module(void* opened, const megcoreBackendCode_t* code, void** loaded) {
  const mc_cuda_device* device = opened;
  if (*code->options != '\0') {
    return mc_cuda_services->fail(megcoreErrorInvalidArgument,
                                  "the driver takes no options; give them to nvcc");
  }
  mc_cuda_image image;
  const megcoreStatus_t status = mc_cuda_read_image(code, &image);
  if (status != megcoreSuccess) return status;
  mc_cuda_module* module = mc_alloc(sizeof *module);
  if (module == NULL) return mc_cuda_no_host_memory();
  CUresult result;
  MC_CUDA_IN(result, mc_cuda_bind_device(device), load_with_logs(code, &module->native));
  if (result != CUDA_SUCCESS) {
    mc_free(module);
    return explain_refusal(device, code->format, &image, result);
  }
  *loaded = module;
  return megcoreSuccess;
}

static void unload_module(void* opened, void* loaded) {
  const mc_cuda_device* device = opened;
  mc_cuda_module* module = loaded;
  CUresult code;
  MC_CUDA_IN(code, mc_cuda_bind(device->context, false), mc_cu.cuModuleUnload(module->native));
  mc_cuda_check_release(code, "cuModuleUnload");
  for (mc_cuda_function *each = module->functions, *next; each != NULL; each = next) {
    next = each->next;
    mc_free(each);
  }
  mc_free(module);
}

void mc_cuda_add_module_slots(megcoreBackend_t* table) {
  table->loadModule = load_module;
  table->unloadModule = unload_module;
}
