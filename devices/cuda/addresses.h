/* The addresses at which the GPU finds memory. Single copies take the host's address of registered
 * memory, but batches, value operations and kernels need the device's, which may be another. */
#ifndef MEGCORE_DEVICES_CUDA_ADDRESSES_H_
#define MEGCORE_DEVICES_CUDA_ADDRESSES_H_

#include "devices/cuda/runtime.h"

/* From now on, mc_cuda_alias asks the driver. */
void mc_cuda_expect_aliases(void);

/* These need a current context. */

/* The device's address of a range of host memory, or 0 if its ends do not lie in one piece. */
CUdeviceptr mc_cuda_alias(CUdeviceptr host, size_t size);
bool mc_cuda_is_managed(CUdeviceptr address);

#endif
