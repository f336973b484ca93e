#include "examples/network/code.h"

#include <string.h>

#include "examples/network/kernels.h"

/* ---- The host: a function runs one block, so it loops over the block's threads ---- */

static int row(const megcoreBlock_t* b) {
  return (int)b->index[1];
}

static int column(const megcoreBlock_t* b, uint32_t thread) {
  return (int)(b->index[0] * b->block[0] + thread);
}

static void* at(const megcoreBlock_t* b, size_t argument) {
  return b->arguments[argument].address;
}

static megcoreStatus_t embed(const megcoreBlock_t* b) {
  for (uint32_t i = 0; i < b->block[0]; ++i)
    embed_thread(row(b), column(b, i), at(b, 0), at(b, 1), at(b, 2), at(b, 3), at(b, 4));
  return megcoreSuccess;
}

static megcoreStatus_t rms_norm(const megcoreBlock_t* b) {
  for (uint32_t i = 0; i < b->block[0]; ++i)
    rms_norm_thread(row(b), column(b, i), at(b, 0), at(b, 1), at(b, 2));
  return megcoreSuccess;
}

static megcoreStatus_t matmul(const megcoreBlock_t* b) {
  const matmul_shape* shape = at(b, 3);
  for (uint32_t i = 0; i < b->block[0]; ++i)
    matmul_thread(row(b), column(b, i), at(b, 0), at(b, 1), at(b, 2), *shape);
  return megcoreSuccess;
}

static megcoreStatus_t store_kv(const megcoreBlock_t* b) {
  for (uint32_t i = 0; i < b->block[0]; ++i)
    store_kv_thread(row(b), column(b, i), at(b, 0), at(b, 1), at(b, 2), at(b, 3));
  return megcoreSuccess;
}

static megcoreStatus_t attend(const megcoreBlock_t* b) {
  for (uint32_t i = 0; i < b->block[0]; ++i)
    attend_thread(row(b), column(b, i), at(b, 0), at(b, 1), at(b, 2), at(b, 3), at(b, 4));
  return megcoreSuccess;
}

static megcoreStatus_t advance(const megcoreBlock_t* b) {
  for (uint32_t i = 0; i < b->block[0]; ++i)
    advance_thread(row(b), column(b, i), at(b, 0), at(b, 1), at(b, 2));
  return megcoreSuccess;
}

static const megcoreHostKernel_t host[] = {
    {"embed", embed, 5, NULL},
    {"rms_norm", rms_norm, 3, NULL},
    {"matmul", matmul, 4, (const size_t[]){0, 0, 0, sizeof(matmul_shape)}},
    {"store_kv", store_kv, 4, NULL},
    {"attend", attend, 5, NULL},
    {"advance", advance, 3, NULL},
};

/* ---- OpenCL C and PTX are text. The assembler joins three files into one string ---- */

#include "examples/network/kernels.cl" /* empty in C, but the build must see that it is used */

extern const char network_opencl_c[];
__asm__(
    ".pushsection .rodata\n"
    ".globl network_opencl_c\n"
    "network_opencl_c:\n"
    ".incbin \"examples/network/sizes.h\"\n"
    ".incbin \"examples/network/kernels.h\"\n"
    ".incbin \"examples/network/kernels.cl\"\n"
    ".byte 0\n"
    ".popsection");

static const char ptx[] =
#include "examples/network/kernels_ptx.inc"
    ;

/* ---- SPIR-V is words ---- */

static const uint32_t spirv[] = {
#include "examples/network/kernels_spirv.inc"
};

megcoreStatus_t load_kernels(megcoreModule_t* module, megcoreDeviceHandle_t device) {
  const megcoreCode_t carried[] = {
      {sizeof *carried, "host", .data = host, .sizeInBytes = sizeof host},
      {sizeof *carried, "ptx", .data = ptx, .sizeInBytes = sizeof ptx},
      {sizeof *carried, "spirv", .data = spirv, .sizeInBytes = sizeof spirv},
      {sizeof *carried, "opencl-c", .data = network_opencl_c,
       .sizeInBytes = strlen(network_opencl_c)}};
  const char* const* formats = NULL;
  const megcoreStatus_t status = megcoreGetCodeFormats(device, &formats);
  if (status != megcoreSuccess) return status;
  for (; *formats != NULL; ++formats) {
    for (size_t i = 0; i < sizeof carried / sizeof *carried; ++i) {
      if (strcmp(*formats, carried[i].format) == 0)
        return megcoreLoadModule(module, device, &carried[i]);
    }
  }
  return megcoreSetLastError(megcoreErrorUnsupported,
                             "the device takes none of the formats host, ptx, spirv and opencl-c");
}
