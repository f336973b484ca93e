/* Launching a function that does its work on the host, or calls a vendor's library. Device code of
 * your own is simpler to launch through megcore_module.h. */
#ifndef MEGCORE_KERNEL_H_
#define MEGCORE_KERNEL_H_

#include "megcore_cdefs.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MEGCORE_MAX_KERNEL_ARGUMENT_BYTES 32768
#define MEGCORE_MAX_KERNEL_RANGES 512
#define MEGCORE_MAX_KERNEL_NAME_BYTES 8192 /* of a module's function too */

typedef enum {
  megcoreAccessRead = 1,
  megcoreAccessWrite = 2,
  megcoreAccessReadWrite = 3,
  /* The rest are only for kernels. These three touch some of a range's bytes, and the caller cannot
   * say which, as in a gather whose table is on the device. */
  megcoreAccessReadSome = 5,
  megcoreAccessWriteSome = 6,
  megcoreAccessReadWriteSome = 7,
  megcoreAccessValue = 8, /* see megcoreArgument_t */
  megcoreAccessForce32Bit = 0x7fffffff
} megcoreAccess_t;

/* Memory of the handle's device, or pinned for it, that a kernel uses. An empty range may be null.
 */
typedef struct {
  const void* address;
  size_t sizeInBytes;
  megcoreAccess_t access;
} megcoreRange_t;

/* Makes a range strided, such as some columns of a matrix: its bytes are the first of `count` rows,
 * which start `pitch` bytes apart in one allocation. Zeroed, it is one row. A pitch with no rows is
 * an empty range. */
typedef struct {
  size_t count;
  size_t pitch;
} megcoreRows_t;

typedef struct {
  void* address;      /* for the kernel to use; null if the range is empty or has only a handle */
  size_t sizeInBytes; /* to the end of its last row */
  megcoreNativeMemory_t native;
} megcoreResolvedRange_t;

/* Valid only during the call of the kernel's function. So are the addresses of one that is
 * `onHost`. */
typedef struct {
  size_t structSize;
  const char* backend; /* "cpu", "cuda", ... */
  int ordinal;
  int onHost;                  /* there is no native stream: the function does the work itself */
  megcoreNativeQueue_t native; /* otherwise it submits the work here */
  const void* arguments;       /* aligned to 16 bytes */
  size_t argumentBytes;
  const megcoreResolvedRange_t* ranges; /* in the order given */
  size_t rangeCount;
} megcoreKernelContext_t;

typedef struct {
  size_t structSize;
  megcoreStatus_t (*function)(const megcoreKernelContext_t* context);
  const void* arguments;
  size_t argumentBytes;
  const megcoreRange_t* ranges;
  size_t rangeCount;
  const megcoreRows_t* rows; /* one for each range; may be null */
  const char* name;          /* for errors, reports, traces and fault rules; may be null */
} megcoreKernel_t;

/* With a native stream, the function is called before this returns, with the stream's context
 * current. Elsewhere it runs in queue order, unless the handle has failed by then. Either way it is
 * under the rules of a host function, and an error from it fails the handle and comes from a later
 * call. The arguments are copied. In a command list, the function is called again at each run. */
MEGCORE_API megcoreStatus_t megcoreLaunchKernel(megcoreComputingHandle_t computing,
                                                const megcoreKernel_t* kernel);

#ifdef __cplusplus
}
#endif

#endif /* MEGCORE_KERNEL_H_ */
