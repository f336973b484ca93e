/* The kernels that the Python package's tests launch. */
#include <string.h>

#include <megcore.h>

static megcoreStatus_t scale(const megcoreBlock_t* block) {
  float* x = block->arguments[0].address;
  const float factor = *(const float*)block->arguments[1].address;
  const size_t count = block->arguments[0].sizeInBytes / sizeof *x;
  const size_t first = (size_t)block->index[0] * block->block[0];
  for (size_t i = first; i < first + block->block[0] && i < count; ++i) x[i] *= factor;
  return megcoreSuccess;
}

/* Writes the grid, the block and the shared bytes, and then the bytes of its value. */
static megcoreStatus_t echo(const megcoreBlock_t* block) {
  if (block->index[0] + block->index[1] + block->index[2] > 0) return megcoreSuccess;
  uint32_t* out = block->arguments[0].address;
  memcpy(out, block->grid, sizeof block->grid);
  memcpy(out + 3, block->block, sizeof block->block);
  out[6] = (uint32_t)block->sharedBytes;
  memcpy(out + 7, block->arguments[1].address, block->arguments[1].sizeInBytes);
  return megcoreSuccess;
}

static megcoreStatus_t idle(const megcoreBlock_t* block) {
  (void)block;
  return megcoreSuccess;
}

static megcoreStatus_t fail(const megcoreBlock_t* block) {
  (void)block;
  return megcoreSetLastError(megcoreErrorBackend, "the kernel gave up");
}

const megcoreHostKernel_t megcoreHostKernels[] = {
    {"scale", scale, 2, (const size_t[]){0, sizeof(float)}},
    {"echo", echo, 2, NULL},
    {"idle", idle, 1, NULL},
    {"fail", fail, 1, NULL},
    {NULL, NULL, 0, NULL},
};
