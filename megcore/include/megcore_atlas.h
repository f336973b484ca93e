/* Huawei Ascend: sharing streams with code that calls AscendCL itself. Valid as C11 and C++14, with
 * or without CANN's headers, and adds nothing to link.
 *
 * Modules of the format "ascend"
 *
 * The code's options are separated by spaces. soc=NAME refuses any other chip; NAME is the device's
 * `architecture`. One of vector, cube and aicore gives the kind of core, which is the `magic` in
 * the compiler's JSON file. Without it, CANN 8.5 refuses a binary that has no metadata, and the
 * newest runtime assumes a cube core. megcore checks the file's header and the bounds of its
 * sections, but not their contents. The first megcoreGetFunction copies the code to the card, and
 * ACL reports a failure of that copy as it does an unknown name.
 *
 * sharedBytes is the dynamic part of the unified buffer. It must be 0, except for SIMT kernels on
 * a 950 from CANN 9.1. A 310P refuses kernels that use both its AI Cores and its vector cores.
 *
 * Where a function's argumentCount is -1, its arguments are aligned by their size: to 8 bytes for
 * memory and for sizes that are multiples of 8, and otherwise to 4. If a value of over 8 bytes
 * would need padding, the launch is refused, since its type might be aligned to 4. If the type is
 * aligned to 8, pass 4 bytes of padding before it. If it is aligned to 4, pass its first 4 bytes
 * as a value of their own, and do that for a struct of 8 bytes too.
 *
 * megcore passes the compiler's hidden parameters, the FFTS address and the overflow address. But
 * if the binary describes the overflow address as a parameter, argumentCount includes it, and you
 * pass 8 bytes of device memory last. */
#ifndef MEGCORE_ATLAS_H_
#define MEGCORE_ATLAS_H_

#include "megcore.h"
#include "megcore_atlas_table.h"
#include "megcore_detail.h"

/* MegEngine's sources get the vendor's header through this one. */
#ifdef __has_include
#if __has_include(<acl/acl.h>)
#include <acl/acl.h>
#endif
#endif

/* The same types as the vendor's, so its header may come before or after. */
typedef int aclError;
typedef void* aclrtStream;

MEGCORE_DETAIL_INLINE const megcoreAtlasTable_t* megcoreDetailAtlasTable(void) {
  megcoreExtension_t extension = {NULL, NULL, NULL};
  megcoreGetExtension("atlas.runtime", NULL, NULL, &extension);
  return (const megcoreAtlasTable_t*)extension.table;
}

/* Such as "ACL_ERROR_RT_CONTEXT_NULL", or "unknown error". Valid for ever. */
MEGCORE_DETAIL_INLINE const char* megcoreGetACLErrorName(aclError error) {
  const megcoreAtlasTable_t* runtime = megcoreDetailAtlasTable();
  return runtime != NULL ? runtime->getErrorName(error) : "unknown error";
}

/* megcoreCreateDeviceHandle for Atlas. A non-zero `initialized` says that the program has called
 * aclInit, and megcore then never does. */
MEGCORE_DETAIL_INLINE megcoreStatus_t megcoreCreateAtlasDeviceHandle(megcoreDeviceHandle_t* device,
                                                                     int deviceID, unsigned flags,
                                                                     int initialized) {
  const megcoreAtlasTable_t* runtime = initialized ? megcoreDetailAtlasTable() : NULL;
  if (runtime != NULL) runtime->assumeInitialized();
  return megcoreCreateDeviceHandle(device, megcorePlatformAtlas, deviceID, flags);
}

/* Borrows `stream`, which belongs to the thread's current context or to the device's default one.
 * Null asks for a new stream that the handle owns. To name another context, or to borrow a default
 * stream, use megcoreCreateComputingHandleWithNativeQueue.
 *
 * The stream must outlive the handle. It must not be persistent, CPU-scheduled or device-only,
 * since ACL cannot wait for those; from CANN 8.5 they are refused. If you subscribe a thread to the
 * stream, do so before this call. Host functions then run on that thread, and not in graphs. */
MEGCORE_DETAIL_INLINE megcoreStatus_t megcoreCreateComputingHandleWithACLStream(
    megcoreComputingHandle_t* computing, megcoreDeviceHandle_t device, unsigned flags,
    aclrtStream stream) {
  return megcoreDetailWrapStream(computing, device, flags, stream, megcorePlatformAtlas,
                                 "megcoreCreateComputingHandleWithACLStream: not an Atlas device");
}

/* Borrowed. ACL takes work for the stream only while its context is current: see megcoreActivate
 * and megcoreGetNativeQueue. */
MEGCORE_DETAIL_INLINE megcoreStatus_t megcoreGetACLStream(megcoreComputingHandle_t computing,
                                                          aclrtStream* stream) {
  if (stream == NULL) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreGetACLStream: `stream` is null");
  }
  megcoreNativeQueue_t native = {NULL, NULL};
  const megcoreStatus_t status =
      megcoreDetailGetQueue(computing, &native, megcorePlatformAtlas,
                            "megcoreGetACLStream: not a handle of an Atlas device");
  if (status == megcoreSuccess) *stream = native.stream;
  return status;
}

/* Where the device keeps a variable of a program built with Huawei's mixed compiler; `symbol` is
 * its address in host code. Either output may be null. The memory works in copies, fills and
 * kernels, which do not check its bounds, and is not to be freed. Needs CANN 9.1. */
MEGCORE_DETAIL_INLINE megcoreStatus_t megcoreGetAtlasVariable(megcoreDeviceHandle_t device,
                                                              const void* symbol, void** address,
                                                              size_t* sizeInBytes) {
  megcoreDeviceInfo_t info = {sizeof info, "", 0, "", "", 0, 0, 0, 0, 0, 0, ""};
  megcoreExtension_t extension = {NULL, NULL, NULL};
  void* found = NULL;
  size_t size = 0;
  /* This refuses a bad handle, and a host function, from which ACL must not be called. */
  megcoreStatus_t status = megcoreGetDeviceInfo(device, &info);
  if (status == megcoreSuccess) {
    status = megcoreGetExtension("atlas.runtime", device, NULL, &extension);
  }
  if (status != megcoreSuccess) return status;
  if (symbol == NULL) {
    return megcoreSetLastError(megcoreErrorInvalidArgument,
                               "megcoreGetAtlasVariable: `symbol` is null");
  }
  status = ((const megcoreAtlasTable_t*)extension.table)
               ->getVariable(extension.device, symbol, &found, &size);
  if (status != megcoreSuccess) return megcoreSetLastError(status, megcoreGetLastError());
  if (address != NULL) *address = found;
  if (sizeInBytes != NULL) *sizeInBytes = size;
  return megcoreSuccess;
}

#ifdef __cplusplus
namespace megcore {

// Where a client's operators get temporary memory. megcore only carries the pointer.
struct AtlasMemoryManager {
  virtual void* alloc(size_t size) = 0;
  virtual void free(void* address) = 0;
  virtual ~AtlasMemoryManager() = default;
};
using AtlasMemoryManager_t = AtlasMemoryManager*;

struct AtlasContext {
  aclrtStream stream = nullptr;
  AtlasMemoryManager_t mem_mgr = nullptr;

  AtlasContext() = default;
  // Implicit, because clients pass a bare stream or {stream, manager}.
  AtlasContext(aclrtStream s, AtlasMemoryManager_t manager = nullptr)
      : stream(s), mem_mgr(manager) {}
};

namespace detail {
constexpr const char* atlasMemoryManagerKey() {
  return "megcore.atlas.memory_manager.1";
}
}  // namespace detail

inline megcoreStatus_t createAtlasDeviceHandleWithGlobalInitStatus(megcoreDeviceHandle_t* device,
                                                                   int deviceID, unsigned flags,
                                                                   bool global_initialized) {
  return megcoreCreateAtlasDeviceHandle(device, deviceID, flags, global_initialized ? 1 : 0);
}

inline megcoreStatus_t createComputingHandleWithAtlasContext(megcoreComputingHandle_t* computing,
                                                             megcoreDeviceHandle_t device,
                                                             unsigned flags,
                                                             const AtlasContext& context) {
  if (computing == nullptr || context.mem_mgr == nullptr) {
    return megcoreCreateComputingHandleWithACLStream(computing, device, flags, context.stream);
  }
  megcoreComputingHandle_t made = nullptr;
  const megcoreStatus_t status =
      megcoreCreateComputingHandleWithACLStream(&made, device, flags, context.stream);
  if (status != megcoreSuccess) return status;
  return detail::finishWith(computing, made, detail::atlasMemoryManagerKey(), context.mem_mgr);
}

// The stream is filled in also where the handle made its own.
inline megcoreStatus_t getAtlasContext(megcoreComputingHandle_t computing, AtlasContext* context) {
  if (context == nullptr) {
    return megcoreSetLastError(megcoreErrorInvalidArgument, "getAtlasContext: `context` is null");
  }
  aclrtStream stream = nullptr;
  void* manager = nullptr;
  megcoreStatus_t status = megcoreGetACLStream(computing, &stream);
  if (status != megcoreSuccess) return status;
  status = megcoreGetAttachment(computing, detail::atlasMemoryManagerKey(), &manager);
  if (status == megcoreSuccess) *context = {stream, static_cast<AtlasMemoryManager_t>(manager)};
  return status;
}

namespace atlas {

inline const char* get_error_str(aclError error) {
  return megcoreGetACLErrorName(error);
}

}  // namespace atlas
}  // namespace megcore

inline megcoreStatus_t megcoreCreateComputingHandleWithACLStream(
    megcoreComputingHandle_t* computing, megcoreDeviceHandle_t device, unsigned flags,
    aclrtStream stream, megcore::AtlasMemoryManager* manager) {
  return megcore::createComputingHandleWithAtlasContext(computing, device, flags,
                                                        {stream, manager});
}
#endif

#endif /* MEGCORE_ATLAS_H_ */
