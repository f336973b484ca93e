#include "devices/opencl/kernels.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/opencl/strided_source.h"

enum { GROUP_SIZE = 256 };

static const char* const names[MC_CL_KERNEL_KINDS] = {"gather", "transpose"};

struct mc_cl_kernels {
  cl_int result; /* of the build */
  cl_program program;
  size_t group_sizes[MC_CL_KERNEL_KINDS];
  _Atomic(cl_kernel) idle[MC_CL_KERNEL_KINDS]; /* null while on loan */
};

static cl_int make_first(const mc_cl_device* device, mc_cl_kernels* kernels, int kind) {
  cl_int code = CL_SUCCESS;
  cl_kernel kernel = clCreateKernel(kernels->program, names[kind], &code);
  if (code != CL_SUCCESS) return code;
  kernels->idle[kind] = kernel;
  size_t most = 0;
  code = clGetKernelWorkGroupInfo(kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most,
                                  NULL);
  kernels->group_sizes[kind] = most < GROUP_SIZE ? most : GROUP_SIZE;
  return code;
}

static cl_int build(const mc_cl_device* device, mc_cl_kernels* kernels) {
  const char* source = mc_cl_strided_source;
  char options[64];
  snprintf(options, sizeof options, "-DAXES=%d -DTILE=%d", MEGCORE_BACKEND_MAX_AXES, MC_CL_TILE);
  cl_int code = CL_SUCCESS;
  kernels->program = clCreateProgramWithSource(device->context, 1, &source, NULL, &code);
  if (code != CL_SUCCESS) return code;
  code = clBuildProgram(kernels->program, 1, &device->id, options, NULL, NULL);
  for (int kind = 0; kind < MC_CL_KERNEL_KINDS && code == CL_SUCCESS; ++kind) {
    code = make_first(device, kernels, kind);
  }
  return code;
}

/* Compiling can take a second, so it waits until a copy needs it. Threads that come meanwhile do
 * not wait for that build: each makes its own, and the first to finish is kept. Null without
 * memory. */
static mc_cl_kernels* kernels_of(mc_cl_device* device) {
  mc_cl_kernels* kept = device->kernels;
  if (kept != NULL) return kept;
  mc_cl_kernels* built = calloc(1, sizeof *built);
  if (built == NULL) return NULL;
  built->result = build(device, built);
  if (!atomic_compare_exchange_strong(&device->kernels, &kept, built)) {
    mc_cl_kernels_free(built);
    return kept;
  }
  if (built->result != CL_SUCCESS) {
    mc_cl_services->log(megcoreLogWarning,
                        "OpenCL cannot build the strided kernels (%d); such copies will be slower",
                        built->result);
  }
  return built;
}

bool mc_cl_kernel_borrow(mc_cl_device* device, mc_cl_kernel_kind kind, mc_cl_kernel* kernel) {
  mc_cl_kernels* kernels = kernels_of(device);
  if (kernels == NULL || kernels->result != CL_SUCCESS) return false;
  cl_kernel native = atomic_exchange(&kernels->idle[kind], NULL);
  if (native == NULL) native = clCreateKernel(kernels->program, names[kind], NULL);
  *kernel = (mc_cl_kernel){kind, native, kernels->group_sizes[kind]};
  return native != NULL;
}

void mc_cl_kernel_return(mc_cl_device* device, const mc_cl_kernel* kernel) {
  mc_cl_kernels* kernels = device->kernels;
  cl_kernel surplus = atomic_exchange(&kernels->idle[kernel->kind], kernel->native);
  if (surplus != NULL) clReleaseKernel(surplus);
}

void mc_cl_kernels_free(mc_cl_kernels* kernels) {
  if (kernels == NULL) return;
  for (int kind = 0; kind < MC_CL_KERNEL_KINDS; ++kind) {
    if (kernels->idle[kind] != NULL) clReleaseKernel(kernels->idle[kind]);
  }
  if (kernels->program != NULL) clReleaseProgram(kernels->program);
  free(kernels);
}
