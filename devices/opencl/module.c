/* The slots of the modules group. */
#include <string.h>

#include "devices/opencl/program.h"

static megcoreStatus_t load_module(void* device, const megcoreBackendCode_t* code, void** module) {
  mc_cl_program* program = NULL;
  const megcoreStatus_t status = mc_cl_program_build(device, code, &program);
  *module = program;
  return status;
}

static void unload_module(void* device, void* module) {
  (void)device;
  mc_cl_program_free(module);
}

static megcoreStatus_t get_function(void* device, void* module, const char* name,
                                    megcoreBackendFunction_t* found) {
  mc_cl_function* function = NULL;
  const megcoreStatus_t status = mc_cl_program_find(device, module, name, &function);
  if (status != megcoreSuccess) return status;
  found->function = function;
  if (function->info.argumentCount > 0) found->parameters = function->signature.arguments;
  /* Only the part that both sides know. */
  const size_t theirs = found->info->structSize;
  memcpy(found->info, &function->info,
         theirs < sizeof function->info ? theirs : sizeof function->info);
  found->info->structSize = theirs;
  return megcoreSuccess;
}

void mc_cl_add_module_slots(megcoreBackend_t* table) {
  table->loadModule = load_module;
  table->unloadModule = unload_module;
  table->getFunction = get_function;
  table->launch = mc_cl_launch;
}
