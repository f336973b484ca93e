#include <megcore.h>
#include <stdio.h>

/* The kernel. The CPU and sim call it once for each block of threads. */
static megcoreStatus_t scale_kernel(const megcoreBlock_t* block) {
  float* x = block->arguments[0].address;
  const size_t count = block->arguments[0].sizeInBytes / sizeof *x;
  const float factor = *(const float*)block->arguments[1].address;
  const size_t first = (size_t)block->index[0] * block->block[0];
  for (size_t i = first; i < first + block->block[0] && i < count; ++i) x[i] *= factor;
  return megcoreSuccess;
}

/* The operator. It is the same for every device. */
static megcoreStatus_t scale(megcoreComputingHandle_t computing, megcoreModule_t module, float* x,
                             size_t count, float factor) {
  const megcoreArgument_t arguments[] = {
      {x, count * sizeof *x, .access = megcoreAccessReadWrite},
      {&factor, sizeof factor, .access = megcoreAccessValue},
  };
  megcoreLaunch_t launch = {sizeof launch, .grid = {(count + 63) / 64}, .block = {64},
                            .arguments = arguments, .argumentCount = 2};
  const megcoreStatus_t status = megcoreGetFunction(module, "scale", &launch.function);
  return status == megcoreSuccess ? megcoreLaunch(computing, &launch) : status;
}

int main(void) {
  const megcoreHostKernel_t kernels[] = {{"scale", scale_kernel, .argumentCount = 2}};
  const megcoreCode_t code = {sizeof code, "host", .data = kernels, .sizeInBytes = sizeof kernels};
  megcoreDeviceHandle_t device;
  megcoreModule_t module;
  megcoreComputingHandle_t computing;
  float host[4] = {1, 2, 3, 4};
  float* x;
  /* Success is 0, and megcore logs the cause of any failure. */
  if (megcoreOpenDevice(&device, NULL) || megcoreLoadModule(&module, device, &code) ||
      megcoreCreateComputingHandle(&computing, device, 0) ||
      megcoreMalloc(device, (void**)&x, sizeof host) ||
      megcoreMemcpy(computing, x, host, sizeof host, megcoreMemcpyHostToDevice) ||
      scale(computing, module, x, 4, 3) ||
      megcoreMemcpy(computing, host, x, sizeof host, megcoreMemcpyDeviceToHost))
    return 1;
  printf("%g %g %g %g\n", host[0], host[1], host[2], host[3]);
  megcoreFree(device, x);
  megcoreDestroyComputingHandle(computing);
  megcoreDestroyModule(module);
  return megcoreDestroyDeviceHandle(device);
}
