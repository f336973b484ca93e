/* The calls of virtual memory. */
#include <megcore_virtual_memory.h>

#include "hal/host/text.h"
#include "megcore/api/call.h"
#include "megcore/memory/mapping.h"
#include "megcore/memory/options.h"

typedef struct {
  mc_slot slot;
  mc_physical* physical;
} physical_handle;

static void finalize(void* object) {
  mc_physical_leave(((physical_handle*)object)->physical, NULL);
}

static mc_table_storage storage;
static mc_table handles = {"physical memory handle",
                           megcoreErrorInvalidArgument,
                           0x7f000000,
                           1 << 22,
                           sizeof(physical_handle),
                           finalize,
                           &storage};

MC_INLINE bool begin_virtual(mc_call* call, const char* name, megcoreDeviceHandle_t device,
                             mc_call_kind kind) {
  if (!mc_begin_device(call, name, device, kind)) return false;
  if (call->device->slots.map == NULL) call->status = mc_fail_absent(megcoreFeatureVirtualMemory);
  return call->status == megcoreSuccess;
}

MC_INLINE mc_physical* begin_physical(mc_call* call, const char* name,
                                      megcorePhysicalMemory_t handle, mc_call_kind kind) {
  if (!mc_begin(call, name, &handles, handle)) return NULL;
  mc_physical* physical = ((physical_handle*)call->object)->physical;
  call->device = physical->record.device;
  return mc_permit(call, kind) ? physical : NULL;
}

static megcoreStatus_t read_options(const mc_device* device, const megcoreMemoryOptions_t* theirs,
                                    megcoreMemoryOptions_t* options) {
  const megcoreStatus_t status = mc_options_read(device, theirs, options);
  if (status != megcoreSuccess || (options->flags & megcoreMemoryManaged) == 0) return status;
  return mc_invalid("physical memory cannot be megcoreMemoryManaged");
}

static megcoreStatus_t check_size(size_t size, size_t unit) {
  if (size != 0 && size % unit == 0) return megcoreSuccess;
  return mc_invalid("`sizeInBytes` is %zu, and must be a positive multiple of the granularity, %s",
                    size, mc_format_size(unit).text);
}

megcoreStatus_t megcoreGetMemoryGranularity(megcoreDeviceHandle_t device,
                                            const megcoreMemoryOptions_t* options,
                                            size_t* granularity) {
  mc_call call;
  if (begin_virtual(&call, __func__, device, MC_READS) &&
      mc_require(&call, granularity, "granularity")) {
    megcoreMemoryOptions_t ours;
    call.status = read_options(call.device, options, &ours);
    if (call.status == megcoreSuccess) *granularity = mc_options_granularity(call.device, &ours);
  }
  return mc_end(&call);
}

static megcoreStatus_t reserve(mc_device* device, size_t size, void** address) {
  if (size == 0) {
    *address = NULL;
    return megcoreSuccess;
  }
  const megcoreStatus_t status = check_size(size, device->limits.pageSize);
  return status == megcoreSuccess ? mc_mapping_reserve(device, size, address) : status;
}

megcoreStatus_t megcoreReserveAddresses(megcoreDeviceHandle_t device, void** address,
                                        size_t sizeInBytes) {
  mc_call call;
  if (begin_virtual(&call, __func__, device, MC_ACTS) && mc_require(&call, address, "address")) {
    call.status = reserve(call.device, sizeInBytes, address);
  }
  return mc_end(&call);
}

/* Takes over the caller's place among the memory's users. */
static megcoreStatus_t hand_out(mc_physical* physical, megcorePhysicalMemory_t* handle) {
  megcoreStatus_t status = megcoreSuccess;
  physical_handle* object = mc_table_create(&handles, &status);
  if (object == NULL) {
    mc_physical_leave(physical, NULL);
    return status;
  }
  object->physical = physical;
  *handle = mc_table_publish(object);
  return megcoreSuccess;
}

static megcoreStatus_t create(mc_device* device, size_t size, const megcoreMemoryOptions_t* theirs,
                              megcorePhysicalMemory_t* handle) {
  megcoreMemoryOptions_t options;
  mc_physical* physical = NULL;
  megcoreStatus_t status = read_options(device, theirs, &options);
  if (status == megcoreSuccess) status = check_size(size, mc_options_granularity(device, &options));
  if (status == megcoreSuccess)
    status = mc_physical_create(device, size, size, &options, &physical);
  return status == megcoreSuccess ? hand_out(physical, handle) : status;
}

megcoreStatus_t megcoreCreatePhysicalMemory(megcorePhysicalMemory_t* physical,
                                            megcoreDeviceHandle_t device, size_t sizeInBytes,
                                            const megcoreMemoryOptions_t* options) {
  mc_call call;
  if (begin_virtual(&call, __func__, device, MC_ALLOCATES) &&
      mc_require(&call, physical, "physical")) {
    call.status = create(call.device, sizeInBytes, options, physical);
  }
  return mc_end(&call);
}

static megcoreStatus_t open_at(mc_device* device, const void* address,
                               megcorePhysicalMemory_t* handle, size_t* size) {
  mc_physical* physical = NULL;
  void* start = NULL;
  megcoreStatus_t status = mc_mapping_join(device, address, &physical, &start);
  if (status != megcoreSuccess) return status;
  const size_t whole = physical->record.size;
  status = hand_out(physical, handle);
  if (status == megcoreSuccess && size != NULL) *size = whole;
  return status;
}

megcoreStatus_t megcoreOpenPhysicalMemory(megcorePhysicalMemory_t* physical,
                                          megcoreDeviceHandle_t device, const void* address,
                                          size_t* sizeInBytes) {
  mc_call call;
  if (begin_virtual(&call, __func__, device, MC_ACTS) && mc_require(&call, physical, "physical")) {
    call.status = open_at(call.device, address, physical, sizeInBytes);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreDestroyPhysicalMemory(megcorePhysicalMemory_t physical) {
  return mc_destroy(__func__, &handles, physical);
}

megcoreStatus_t megcoreMapMemory(megcorePhysicalMemory_t physical, void* address) {
  mc_call call;
  mc_physical* ours = begin_physical(&call, __func__, physical, MC_ACTS);
  if (ours != NULL) call.status = mc_mapping_add(ours, address);
  return mc_end(&call);
}

megcoreStatus_t megcoreSetMemoryAccess(megcoreDeviceHandle_t device, void* address,
                                       megcoreAccess_t access) {
  mc_call call;
  if (!begin_virtual(&call, __func__, device, MC_ACTS)) return mc_end(&call);
  if (access == megcoreAccessRead || access == megcoreAccessReadWrite) {
    call.status = mc_mapping_protect(call.device, address, access == megcoreAccessReadWrite);
  } else {
    call.status =
        mc_invalid("`access` is %d; use megcoreAccessRead or megcoreAccessReadWrite", (int)access);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreUnmapMemory(megcoreDeviceHandle_t device, void* address) {
  mc_call call;
  if (begin_virtual(&call, __func__, device, MC_READS)) {
    call.status = mc_mapping_end(call.device, address);
  }
  return mc_end(&call);
}
