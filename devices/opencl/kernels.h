/* Building the strided kernels, and lending them out. A kernel object holds its arguments until it
 * is queued, so each thread needs one to itself. */
#ifndef MEGCORE_DEVICES_OPENCL_KERNELS_H_
#define MEGCORE_DEVICES_OPENCL_KERNELS_H_

#include "devices/opencl/device.h"

enum { MC_CL_TILE = 32 };

typedef enum { MC_CL_GATHER, MC_CL_TRANSPOSE, MC_CL_KERNEL_KINDS } mc_cl_kernel_kind;

typedef struct {
  mc_cl_kernel_kind kind;
  cl_kernel native;
  size_t group_size;
} mc_cl_kernel;

/* False if the device cannot make it. Both may wait, so neither belongs in a submission. */
bool mc_cl_kernel_borrow(mc_cl_device* device, mc_cl_kernel_kind kind, mc_cl_kernel* kernel);
void mc_cl_kernel_return(mc_cl_device* device, const mc_cl_kernel* kernel);

/* Takes null. */
void mc_cl_kernels_free(mc_cl_kernels* kernels);

#endif
