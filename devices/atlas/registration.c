/* Registered host memory. Unless the driver is recent, ACL keeps one table for all devices, and
 * finds a range there only by its first address. */
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "devices/atlas/slots.h"
#include "hal/host/alloc.h"
#include "hal/host/protection.h"

/* A range that ACL has from us, and the token for it. */
typedef struct registration {
  struct registration* next;
  char* start; /* of its first page */
  size_t size;
} registration;

static registration* registrations;
static pthread_mutex_t registrations_lock = PTHREAD_MUTEX_INITIALIZER;

static void remember(registration* made) {
  pthread_mutex_lock(&registrations_lock);
  made->next = registrations;
  registrations = made;
  pthread_mutex_unlock(&registrations_lock);
}

static void forget(const registration* gone) {
  pthread_mutex_lock(&registrations_lock);
  registration** link = &registrations;
  while (*link != gone) link = &(*link)->next;
  *link = gone->next;
  pthread_mutex_unlock(&registrations_lock);
}

/* The core lets only another device register a page again. */
static bool is_another_devices(const char* start) {
  pthread_mutex_lock(&registrations_lock);
  const registration* each = registrations;
  while (each != NULL && each->start != start) each = each->next;
  pthread_mutex_unlock(&registrations_lock);
  return each != NULL;
}

static bool is_pinned(const mc_atlas_device* device, const char* address) {
  megcoreBackendPointer_t found = {0};
  return mc_atlas_locate(device, address, &found) && found.kind == megcorePointerPinned;
}

/* The driver pins pageable memory only on kernels after 5.10, and does not check. */
static bool kernel_can_pin(void) {
  struct utsname system;
  if (uname(&system) != 0) return true;
  char* rest = NULL;
  const long major = strtol(system.release, &rest, 10);
  return major > 5 || (major == 5 && *rest == '.' && strtol(rest + 1, NULL, 10) > 10);
}

static megcoreStatus_t pin(const registration* range, unsigned flags) {
  const bool is_io = (flags & megcoreRegisterIoMemory) != 0;
  if (!is_io && !kernel_can_pin()) {
    return mc_atlas_services->fail(megcoreErrorUnsupported,
                                   "pinning pageable memory needs a Linux later than 5.10");
  }
  /* Most drivers refuse the flag, so it is kept for pages that need it. The core refuses to write
   * to the range either way. */
  const bool read_only = (flags & megcoreRegisterReadOnly) != 0 &&
                         mc_protection_of(range->start, range->size) != MC_PROTECTION_READ_WRITE;
  const uint32_t wanted = ACL_HOST_REG_MAPPED |
                          (is_io ? ACL_HOST_REG_IOMEMORY : ACL_HOST_REG_PINNED) |
                          (read_only ? ACL_HOST_REG_READONLY : 0);
  const aclError code = mc_acl.aclrtHostRegisterV2(range->start, range->size, wanted);
  /* Before CANN 9.1 either flag is a bad argument. */
  if (!(is_io || read_only) ||
      (code != ACL_ERROR_RT_PARAM_INVALID && !mc_acl_is_unsupported(code))) {
    return mc_acl_check("aclrtHostRegisterV2", code);
  }
  mc_acl_worked(code);
  return mc_atlas_services->fail(
      megcoreErrorUnsupported, "this CANN or driver cannot register %s",
      is_io ? "megcoreRegisterIoMemory"
            : "read-only memory; make it writable, or copy from it unregistered");
}

/* Copies need nothing more of pinned memory. Kernels need a mapping, which starts at a page. */
static bool map_pinned(const registration* range, char* address, void** device_address) {
  /* ACL might answer with the other device's address. */
  if (!is_another_devices(range->start)) {
    *device_address = mc_atlas_alias_of(address);
    if (*device_address != NULL || address != range->start) return false;
  }
  return MC_ACL_TRY(aclrtHostRegisterV2, range->start, range->size, ACL_HOST_REG_MAPPED);
}

/* Sets *token to `range` if ACL has taken it. */
static megcoreStatus_t register_bound(const mc_atlas_device* device, registration* range,
                                      char* address, unsigned flags, void** device_address,
                                      void** token) {
  const bool pinned = is_pinned(device, address);
  if (pinned != is_pinned(device, range->start + range->size - 1)) {
    return mc_atlas_services->fail(megcoreErrorInvalidArgument,
                                   "someone else has pinned a part of the range, but not all");
  }
  if (pinned && !map_pinned(range, address, device_address)) return megcoreSuccess;
  const megcoreStatus_t status = pinned ? megcoreSuccess : pin(range, flags);
  if (status != megcoreSuccess) return status;
  char* alias = mc_atlas_alias_of(range->start);
  *device_address = alias != NULL ? alias + (address - range->start) : NULL;
  remember(range);
  *token = range;
  return megcoreSuccess;
}

static megcoreStatus_t register_host(void* device, void* address, size_t size, unsigned flags,
                                     void** device_address, void** token) {
  registration* range = mc_alloc(sizeof *range);
  if (range == NULL) {
    return mc_atlas_services->fail(megcoreErrorMemoryAllocation,
                                   "no host memory for a registration");
  }
  /* The manuals say 4 KiB, but the driver wants the kernel's page. */
  const size_t head = (uintptr_t)address % (size_t)getpagesize();
  *range = (registration){.start = (char*)address - head, .size = head + size};
  *token = NULL;
  mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) {
    scope.status = register_bound(device, range, address, flags, device_address, token);
  }
  if (*token == NULL) mc_free(range);
  return mc_atlas_unbind(&scope);
}

static void unregister_host(void* device, void* address, size_t size, void* token) {
  (void)address;
  (void)size;
  registration* range = token;
  if (range == NULL) return;
  const mc_atlas_scope scope = mc_atlas_bind(device, NULL);
  if (scope.status == megcoreSuccess) MC_ACL_WARN(aclrtHostUnregister, range->start);
  mc_atlas_unbind(&scope);
  forget(range);
  mc_free(range);
}

/* By the chip's name, since a trial would pin memory. Where all memory looks pinned, none would
 * get pinned. */
void mc_atlas_probe_registration(const mc_atlas_device* device, const char* soc,
                                 megcoreBackendLimits_t* limits) {
  if (!mc_atlas_is_a2_or_later(soc) || !device->tells_pageable ||
      mc_acl.aclrtHostRegisterV2 == NULL || mc_acl.aclrtHostUnregister == NULL) {
    limits->missingGroups |= megcoreGroupRegistration;
  }
}

void mc_atlas_add_registration_slots(megcoreBackend_t* table) {
  table->registerHost = register_host;
  table->unregisterHost = unregister_host;
}
