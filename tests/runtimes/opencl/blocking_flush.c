#include "tests/runtimes/opencl/blocking_flush.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

static _Atomic bool is_on = true;
static _Atomic int blocked;

void mc_set_flush_blocks(bool blocks) {
  is_on = blocks;
}

int mc_blocked_flushes(void) {
  return blocked;
}

__attribute__((visibility("default"))) cl_int clFlush(cl_command_queue command_queue) {
  if (!is_on) return ((cl_int(*)(cl_command_queue))dlsym(RTLD_NEXT, "clFlush"))(command_queue);
  ++blocked;
  const cl_int code = clFinish(command_queue);
  --blocked;
  return code;
}
