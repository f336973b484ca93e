#include "megcore/memory/registration.h"

#include <unistd.h>

#include <megcore_special_memory.h>

#include "hal/host/alloc.h"
#include "hal/host/protection.h"
#include "megcore/api/call.h"
#include "megcore/memory/lock.h"
#include "megcore/memory/options.h"

/* A runtime pins a range once for the process. The first registration of a range holds that pin,
 * and so outlasts those that other devices have made on top of it. */
typedef struct registration {
  mc_region region; /* `token` is the backend's */
  char* device_address;
  unsigned flags;
  struct registration* lender;
  size_t references; /* its user's, and one for each borrower; under turn_lock */
  bool is_hidden;    /* unregistered, as far as its user can tell */
  struct registration* next;
} registration;

/* Held around the backend's calls. The list changes under this and the special lock together. */
static mc_mutex turn_lock;
static registration* registrations;
static uint64_t last_identity = UINT64_C(1) << 63;
_Atomic size_t mc_registration_count;

void mc_registrations_restart(void) {
  turn_lock = (mc_mutex){0};
}

/* Needs the special lock. */
static registration* search(const mc_device* device, const void* address) {
  for (registration* each = registrations; each != NULL; each = each->next) {
    if ((uintptr_t)address - (uintptr_t)each->region.base < each->region.size && !each->is_hidden &&
        (device == NULL || each->region.device == device)) {
      return each;
    }
  }
  return NULL;
}

mc_region* mc_registration_search(const mc_device* device, const void* address) {
  mc_special_lock();
  registration* found = search(device, address);
  mc_special_unlock();
  return (mc_region*)found;
}

uint64_t mc_registration_identity(const mc_device* device, const void* address) {
  if (mc_registration_count == 0) return 0;
  mc_special_lock();
  const registration* found = search(device, address);
  const uint64_t identity = found != NULL ? found->region.identity : 0;
  mc_special_unlock();
  return identity;
}

bool mc_registration_is_read_only(const mc_region* region) {
  return (((const registration*)region)->flags & megcoreRegisterReadOnly) != 0;
}

void* mc_registration_device_address(const mc_region* region, const void* address) {
  char* base = ((const registration*)region)->device_address;
  return base != NULL ? base + ((const char*)address - region->base) : NULL;
}

static megcoreStatus_t check_use(const mc_region* region, const char* address, size_t size,
                                 bool writes, const char* argument) {
  (void)size;
  if (!writes || !mc_registration_is_read_only(region)) return megcoreSuccess;
  return mc_fail(megcoreErrorInvalidArgument, "`%s` (%p) is registered read-only", argument,
                 (const void*)address);
}

/* Adds megcoreRegisterReadOnly where the process cannot write. */
static megcoreStatus_t check_range(const void* address, size_t size, unsigned* flags) {
  if (address == NULL) return mc_fail_null("address");
  if (size > PTRDIFF_MAX || (uintptr_t)address > UINTPTR_MAX - size) {
    return mc_fail(megcoreErrorInvalidArgument, "%zu bytes at %p overflow the address space", size,
                   address);
  }
  const mc_place place = {(char*)address, mc_regions_find(address)};
  if (place.region != NULL) {
    if (place.region->kind == MC_REGION_DEVICE && !mc_device_is_host(place.region->device)) {
      return mc_fail(megcoreErrorInvalidArgument, "%p is memory of %s, not the host's", address,
                     place.region->device->name);
    }
    const megcoreStatus_t status = mc_place_check(place, size, "address");
    if (status != megcoreSuccess) return status;
  }
  const mc_protection protection = mc_protection_of(address, size);
  if (protection == MC_PROTECTION_NONE) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "the process cannot read all of the %zu bytes at %p", size, address);
  }
  if (protection == MC_PROTECTION_READ) *flags |= megcoreRegisterReadOnly;
  return megcoreSuccess;
}

static bool share_a_page(const mc_region* a, const mc_region* b) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  return (uintptr_t)a->base / page <= ((uintptr_t)b->base + b->size - 1) / page &&
         (uintptr_t)b->base / page <= ((uintptr_t)a->base + a->size - 1) / page;
}

/* Needs both locks. Sets the lender, or gives the registration that is in the way. */
static const registration* find_rival(registration* wanted) {
  const mc_region* ours = &wanted->region;
  for (registration* each = registrations; each != NULL; each = each->next) {
    const mc_region* theirs = &each->region;
    if (theirs->device->backend != ours->device->backend || mc_device_is_barred(theirs->device) ||
        !share_a_page(ours, theirs)) {
      continue;
    }
    if (theirs->base != ours->base || theirs->size != ours->size || each->flags != wanted->flags ||
        (theirs->device == ours->device && !each->is_hidden)) {
      return each;
    }
    wanted->lender = each->lender != NULL ? each->lender : each;
  }
  return NULL;
}

static megcoreStatus_t add_in_turn(registration* wanted) {
  mc_region* region = &wanted->region;
  mc_device* device = region->device;
  mc_special_lock();
  const registration* rival = find_rival(wanted);
  mc_special_unlock();
  if (rival != NULL) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "the range shares a page with the %zu bytes at %p that are registered for %s; "
                   "only another device may register that very range, with the same flags",
                   rival->region.size, (void*)rival->region.base, rival->region.device->name);
  }
  void* device_address = NULL;
  const megcoreStatus_t status = device->slots.registerHost(
      device->native, region->base, region->size, wanted->flags, &device_address, &region->token);
  if (status != megcoreSuccess) return status;
  wanted->device_address = device_address;
  if (wanted->lender != NULL) ++wanted->lender->references;
  mc_device_retain(device);
  mc_special_lock();
  region->identity = ++last_identity;
  wanted->next = registrations;
  registrations = wanted;
  ++mc_registration_count;
  mc_special_unlock();
  return megcoreSuccess;
}

static megcoreStatus_t add(mc_device* device, const void* address, size_t size, unsigned flags) {
  static const mc_region_ops ops = {.check = check_use};
  if (device->slots.registerHost == NULL) return mc_fail_absent(megcoreFeatureHostRegistration);
  if (flags & ~(unsigned)(megcoreRegisterReadOnly | megcoreRegisterIoMemory)) {
    return mc_fail(megcoreErrorInvalidArgument, "`flags` has unknown bits: 0x%x", flags);
  }
  if (size == 0) return megcoreSuccess;
  megcoreStatus_t status = check_range(address, size, &flags);
  if (status != megcoreSuccess) return status;
  registration* wanted = mc_alloc(sizeof *wanted);
  if (wanted == NULL) return mc_fail_host_memory();
  wanted->region.ops = &ops;
  wanted->region.device = device;
  wanted->region.kind = MC_REGION_PINNED;
  wanted->region.base = wanted->region.allocation = (void*)address;
  wanted->region.size = size;
  wanted->flags = flags;
  wanted->references = 1;
  mc_lock(&turn_lock);
  status = add_in_turn(wanted);
  mc_unlock(&turn_lock);
  if (status != megcoreSuccess) mc_free(wanted);
  return status;
}

/* Drops a reference, and then any that this one held. Needs turn_lock. */
static void release(registration* each) {
  while (each != NULL && !mc_device_is_barred(each->region.device) && --each->references == 0) {
    mc_device* device = each->region.device;
    device->slots.unregisterHost(device->native, each->region.base, each->region.size,
                                 each->region.token);
    mc_special_lock();
    registration** link = &registrations;
    while (*link != each) link = &(*link)->next;
    *link = each->next;
    --mc_registration_count;
    mc_special_unlock();
    registration* lender = each->lender;
    mc_free(each);
    mc_device_release(device);
    each = lender;
  }
}

static megcoreStatus_t remove_at(mc_device* device, const void* address) {
  if (mc_thread.in_host_function != 0) return mc_fail_in_host_function();
  if (address == NULL) return megcoreSuccess;
  mc_special_lock();
  registration* found = search(device, address);
  const bool is_start = found != NULL && found->region.base == address;
  if (is_start) found->is_hidden = true;
  mc_special_unlock();
  if (!is_start) {
    return mc_fail(megcoreErrorInvalidArgument, "no registration of this device starts at %p",
                   address);
  }
  if (mc_device_is_barred(device)) return megcoreSuccess;
  mc_releases_wait_for_work(device, false);
  mc_lock(&turn_lock);
  release(found);
  mc_unlock(&turn_lock);
  return megcoreSuccess;
}

megcoreStatus_t megcoreRegisterHostMemory(megcoreDeviceHandle_t device, const void* address,
                                          size_t sizeInBytes, unsigned flags) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_ACTS)) {
    call.status = add(call.device, address, sizeInBytes, flags);
  }
  return mc_end(&call);
}

megcoreStatus_t megcoreUnregisterHostMemory(megcoreDeviceHandle_t device, const void* address) {
  mc_call call;
  if (mc_begin_device(&call, __func__, device, MC_READS)) {
    call.status = remove_at(call.device, address);
  }
  if (call.status == megcoreSuccess && address != NULL) MC_OBSERVE(device_wait());
  return mc_end(&call);
}
