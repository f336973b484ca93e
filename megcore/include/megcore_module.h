/* Device code: loading it and launching its functions, with no call to the vendor's API. megcore
 * compiles nothing itself. A bad module or function gives megcoreErrorInvalidArgument. */
#ifndef MEGCORE_MODULE_H_
#define MEGCORE_MODULE_H_

#include "megcore_kernel.h"
#include "megcore_module_types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct megcoreModule* megcoreModule_t;
typedef struct megcoreFunction* megcoreFunction_t;

/* The formats that the device takes, such as "host", "ptx" or "opencl-c". The list ends with null,
 * has the best first, is empty if the device runs no device code, and is valid for ever. */
MEGCORE_API megcoreStatus_t megcoreGetCodeFormats(megcoreDeviceHandle_t device,
                                                  const char* const** formats);

/* Give either `data` and its size, or `path`. Text needs no zero at its end. */
typedef struct {
  size_t structSize;
  const char* format;
  const void* data;
  size_t sizeInBytes;
  const char* path;
  const char* options; /* for the vendor's compiler, where it takes any; may be null */
  /* If not null, it receives as much of the vendor's log as fits, also when the load fails. The
   * error's text has only the log's beginning. */
  char* log;
  size_t logBytes;
} megcoreCode_t;

/* May compile, and may wait for the device's work, so load before it matters. The module keeps its
 * device open. Code that is faulty gives megcoreErrorInvalidArgument. A format that the device does
 * not take, or code for another chip or a newer driver, gives megcoreErrorUnsupported: a library
 * can then try the next that it carries. */
MEGCORE_API megcoreStatus_t megcoreLoadModule(megcoreModule_t* module, megcoreDeviceHandle_t device,
                                              const megcoreCode_t* code);

/* Destroys the module's handle and those of its functions, and never waits. The code is unloaded
 * after the launches that are queued, and after the lists and graphs that hold one. Null is
 * fine. */
MEGCORE_API megcoreStatus_t megcoreDestroyModule(megcoreModule_t module);

/* The handle belongs to the module, and one name always gives the same one. The first look-up of a
 * name may wait as a load does. */
MEGCORE_API megcoreStatus_t megcoreGetFunction(megcoreModule_t module, const char* name,
                                               megcoreFunction_t* function);

MEGCORE_API megcoreStatus_t megcoreGetFunctionInfo(megcoreFunction_t function,
                                                   megcoreFunctionInfo_t* info);

/* With megcoreAccessValue, bytes that are copied at the launch. Otherwise a range of memory, as in
 * megcoreRange_t, which the function receives as a pointer. On a device whose allocations are
 * handles and not addresses, the range must be device memory. An OpenCL function has two parameters
 * for a range: a buffer, and a ulong offset in bytes. */
typedef struct {
  const void* address;
  size_t sizeInBytes;
  megcoreAccess_t access;
  megcoreRows_t rows;
} megcoreArgument_t;

typedef struct {
  size_t structSize;
  megcoreFunction_t function;
  size_t dimensions; /* 1 to 3, and 0 means 1. Further axes are left at 0 or 1 */
  size_t grid[3];    /* in blocks. With none along one of the dimensions, nothing is launched */
  size_t block[3];   /* in threads; 0 means 1 */
  size_t sharedBytes;
  const megcoreArgument_t* arguments; /* values have MEGCORE_MAX_KERNEL_ARGUMENT_BYTES in all */
  size_t argumentCount;
} megcoreLaunch_t;

/* Queues the function, which must be of the handle's device. A launch beyond the function's limits
 * is refused, and so are arguments that are known not to fit its parameters. A failure while it
 * runs fails the handle, and comes from a later call.
 *
 * Several threads may launch one function at once. An empty range arrives as null. */
MEGCORE_API megcoreStatus_t megcoreLaunch(megcoreComputingHandle_t computing,
                                          const megcoreLaunch_t* launch);

/* ---- The format "host", of the CPU and sim ---- */

/* One block of a launch. Valid only during the call of its function. */
typedef struct {
  size_t structSize;
  uint32_t index[3]; /* of this block in the grid */
  uint32_t grid[3];
  uint32_t block[3]; /* the function itself loops over the block's threads */
  void* shared;      /* the block's own, aligned to 64 bytes and not initialised */
  size_t sharedBytes;
  /* `address` is the memory, or a copy of the value that is aligned to 16 bytes. */
  const megcoreResolvedRange_t* arguments;
  size_t argumentCount;
} megcoreBlock_t;

/* The code of a host module is an array of these, which a null name may end early. As a file, it is
 * a shared library that exports such an array, with the null name, as megcoreHostKernels. */
typedef struct {
  const char* name;
  /* Called once for each block, on any of the handle's threads and in any order, under the rules of
   * a host function. An error fails the handle, and blocks that have not begun are skipped. */
  megcoreStatus_t (*function)(const megcoreBlock_t* block);
  size_t argumentCount;
  const size_t* valueBytes; /* of each argument, with 0 for memory; null checks only the count */
} megcoreHostKernel_t;

MEGCORE_API extern const megcoreHostKernel_t megcoreHostKernels[];

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_MODULE_H_ */
