/* Host code from a shared library, and the call of a library in docs/operators.md. */
#include <string.h>

#include "tests/docs/sample.h"

enum { ROWS = 4, COLUMNS = 25 };

static void triple(megcoreDeviceHandle_t device, megcoreComputingHandle_t computing, float* x,
                   size_t count, const char* path) {
  const megcoreCode_t code = {.structSize = sizeof code, .format = "host", .path = path};
  megcoreModule_t module;
  megcoreLoadModule(&module, device, &code);

  const float factor = 3;
  const megcoreArgument_t arguments[] = {
      {x, count * sizeof *x, .access = megcoreAccessReadWrite},
      {&factor, sizeof factor, .access = megcoreAccessValue},
  };
  megcoreLaunch_t launch = {.structSize = sizeof launch,
                            .grid = {(count + 63) / 64},
                            .block = {64},
                            .arguments = arguments,
                            .argumentCount = 2};
  megcoreGetFunction(module, "scale", &launch.function);
  megcoreLaunch(computing, &launch);
  megcoreDestroyModule(module); /* the queued launch keeps the code */
}

static megcoreStatus_t call_library(const megcoreKernelContext_t* context) {
  if (!context->onHost) return megcoreSetLastError(megcoreErrorUnsupported, "it is for the host");
  const size_t width = *(const size_t*)context->arguments;
  float* first = context->ranges[0].address;
  for (size_t row = 0; row < ROWS; ++row) memset(first + row * COLUMNS, 0, width * sizeof(float));
  return megcoreSuccess;
}

static void clear_columns(megcoreComputingHandle_t computing, float* first, size_t width) {
  const megcoreRange_t range = {first, width * sizeof(float), megcoreAccessWrite};
  const megcoreRows_t rows = {.count = ROWS, .pitch = COLUMNS * sizeof(float)};
  const megcoreKernel_t kernel = {.structSize = sizeof kernel,
                                  .function = call_library,
                                  .arguments = &width,
                                  .argumentBytes = sizeof width,
                                  .ranges = &range,
                                  .rangeCount = 1,
                                  .rows = &rows,
                                  .name = "clear_columns"};
  megcoreLaunchKernel(computing, &kernel);
}

int main(void) {
  megcoreDeviceHandle_t device = open_device("sim,opaque");
  megcoreComputingHandle_t computing = new_queue(device);
  const float two = 2;
  float result[ROWS * COLUMNS];
  float* x = device_memory(device, sizeof result);
  megcoreFill(computing, x, &two, sizeof two, sizeof result);
  triple(device, computing, x, ROWS * COLUMNS, "tests/docs/libhost_kernels.so");
  clear_columns(computing, x + 20, 5);
  megcoreMemcpy(computing, result, x, sizeof result, megcoreMemcpyDeviceToHost);
  for (int i = 0; i < ROWS * COLUMNS; ++i)
    require(result[i] == (i % COLUMNS < 20 ? 6 : 0), "an element is wrong");
  megcoreDestroyComputingHandle(computing);
  megcoreFree(device, x);
  megcoreDestroyDeviceHandle(device);
  return 0;
}
