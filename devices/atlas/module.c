/* Loading binaries, and looking up their kernels. */
#include "devices/atlas/module.h"

#include <string.h>

#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"

typedef struct {
  aclrtBinHandle handle;
  mc_atlas_function* _Atomic functions;
  /* ACL makes a copy too, but keeps the caller's pointer if it has no memory for that. */
  _Alignas(16) char image[];
} module;

static bool is_word(const char* text, size_t length, const char* word) {
  return strlen(word) == length && memcmp(text, word, length) == 0;
}

/* ACL would run a binary on any chip, and how a binary names its own is not documented. */
static megcoreStatus_t check_soc(const char* name, size_t length) {
  const char* soc = mc_atlas_soc_name();
  if (is_word(name, length, soc)) return megcoreSuccess;
  return mc_atlas_services->fail(megcoreErrorUnsupported,
                                 "the code is for \"%.*s\", and this chip is \"%s\"", (int)length,
                                 name, soc);
}

static megcoreStatus_t read_option(const char* text, size_t length, uint32_t* magic) {
  static const struct {
    const char* name;
    uint32_t magic;
  } cores[] = {{"aicore", ACL_RT_BINARY_MAGIC_ELF_AICORE},
               {"cube", ACL_RT_BINARY_MAGIC_ELF_CUBE_CORE},
               {"vector", ACL_RT_BINARY_MAGIC_ELF_VECTOR_CORE}};
  if (length > 4 && memcmp(text, "soc=", 4) == 0) return check_soc(text + 4, length - 4);
  for (size_t i = 0; i < sizeof cores / sizeof *cores && *magic == 0; ++i) {
    if (!is_word(text, length, cores[i].name)) continue;
    *magic = cores[i].magic;
    return megcoreSuccess;
  }
  return mc_atlas_services->fail(
      megcoreErrorInvalidArgument,
      "bad option \"%.*s\"; an Ascend binary takes soc=NAME, and one of aicore, cube and vector",
      (int)length, text);
}

static megcoreStatus_t read_options(const char* text, uint32_t* magic) {
  megcoreStatus_t status = megcoreSuccess;
  for (size_t length = 0; status == megcoreSuccess; text += length) {
    text += strspn(text, " ");
    length = strcspn(text, " ");
    if (length == 0) break;
    status = read_option(text, length, magic);
  }
  return status;
}

static megcoreStatus_t register_image(module* loaded, const megcoreBackendCode_t* code,
                                      uint32_t magic) {
  aclrtOption option = {ACL_RT_BINARY_LOAD_OPT_MAGIC, {magic}};
  const aclrtOptions options = {&option, 1};
  const aclError result = mc_acl.aclrtBinaryLoadFromData(
      loaded->image, code->size, magic != 0 ? &options : NULL, &loaded->handle);
  return mc_acl_check_with_log("aclrtBinaryLoadFromData", result, code->log, code->logBytes);
}

static megcoreStatus_t load_module(void* device, const megcoreBackendCode_t* code, void** made) {
  uint32_t magic = 0;
  megcoreStatus_t status = read_options(code->options, &magic);
  if (status == megcoreSuccess) status = mc_atlas_check_binary(code->data, code->size);
  if (status != megcoreSuccess) return status;
  module* loaded = mc_alloc(sizeof *loaded + code->size);
  if (loaded == NULL)
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation, "no host memory for a module");
  memcpy(loaded->image, code->data, code->size);
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) scope.status = register_image(loaded, code, magic);
  if (scope.status == megcoreSuccess) {
    *made = loaded;
  } else {
    mc_free(loaded);
  }
  return mc_atlas_unbind(&scope);
}

/* ACL frees the code at once, and waits for nothing. */
static void unload_module(void* device, void* opened) {
  module* loaded = opened;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclrtBinaryUnLoad, loaded->handle);
  mc_atlas_unbind(&scope);
  for (mc_atlas_function *each = loaded->functions, *next; each != NULL; each = next) {
    next = each->next;
    mc_free(each);
  }
  mc_free(loaded);
}

/* The first look-up copies the code to the current context's device. */
static megcoreStatus_t get_function(void* device, void* opened, const char* name,
                                    megcoreBackendFunction_t* found) {
  module* loaded = opened;
  aclrtFuncHandle handle = NULL;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess)
    scope.status = MC_ACL_INPUT(aclrtBinaryGetFunction, loaded->handle, name, &handle);
  if (scope.status == megcoreSuccess) scope.status = mc_atlas_describe_function(handle, found);
  if (scope.status == megcoreSuccess) {
    mc_atlas_function* function = found->function;
    function->next = atomic_exchange(&loaded->functions, function);
  }
  return mc_atlas_unbind(&scope);
}

void mc_atlas_probe_modules(megcoreBackendLimits_t* limits) {
  static const char* const formats[] = {"ascend", NULL};
  if (mc_atlas_has_modules()) limits->codeFormats = formats;
}

bool mc_atlas_has_modules(void) {
  return mc_acl.aclrtBinaryLoadFromData != NULL && mc_acl.aclrtBinaryUnLoad != NULL &&
         mc_acl.aclrtBinaryGetFunction != NULL && mc_acl.aclrtLaunchKernelWithHostArgs != NULL &&
         mc_acl.aclrtKernelArgsGetHandleMemSize != NULL &&
         mc_acl.aclrtKernelArgsGetMemSize != NULL && mc_acl.aclrtKernelArgsInitByUserMem != NULL &&
         mc_acl.aclrtKernelArgsFinalize != NULL;
}

void mc_atlas_add_module_slots(megcoreBackend_t* table) {
  table->loadModule = load_module;
  table->unloadModule = unload_module;
  table->getFunction = get_function;
  table->launch = mc_atlas_launch;
}
