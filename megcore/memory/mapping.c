#include "megcore/memory/mapping.h"

#include <sys/mman.h>

#include "hal/host/alloc.h"
#include "hal/host/text.h"
#include "megcore/base/error.h"
#include "megcore/diagnostics/observe.h"
#include "megcore/memory/lock.h"
#include "megcore/memory/options.h"
#include "megcore/memory/place.h"

typedef struct mapping mapping;

typedef struct {
  mc_region region;
  size_t size;               /* whole pages; an allocation's region is shorter */
  _Atomic size_t references; /* the region's, and one for each mapping until it is gone */

  /* Under the special lock. */
  bool is_freed;
  size_t mappings;
  bool has_imports; /* of those mappings, all or none */
  mapping* pages[];
} reservation;

typedef enum {
  STARTING, /* with the backend; it holds its pages, and is not yet visible */
  LIVE,
  CHANGING, /* usable, while its access is being set */
  ENDING,   /* waits for queued work */
} mapping_state;

struct mapping {
  mc_region record; /* in no index: it takes the mapping through a release like any free's */
  reservation* range;
  mc_physical* physical;
  size_t offset;
  mapping_state state;
  bool is_read_only;
};

static const mc_region_ops reservation_ops;

static size_t size_of(const mapping* each) {
  return each->physical->record.size;
}

static megcoreNativeMemory_t pages_of(const mapping* each) {
  return (megcoreNativeMemory_t){each->range->region.allocation, each->offset};
}

/* What its user may touch. */
static mc_allocation extent_of(const mapping* each) {
  const mc_region* region = &each->range->region;
  return (mc_allocation){.address = region->base + each->offset,
                         .size = mc_min(size_of(each), region->size - each->offset),
                         .is_mapping = true};
}

static size_t page_at(const reservation* range, size_t offset) {
  return offset / range->region.device->limits.pageSize;
}

static size_t offset_in(const reservation* range, const void* address) {
  return (size_t)((const char*)address - range->region.base);
}

/* Needs the lock, like the next two. */
static mapping* usable_at(const reservation* range, size_t offset) {
  mapping* found = range->pages[page_at(range, offset)];
  return found != NULL && (found->state == LIVE || found->state == CHANGING) ? found : NULL;
}

static void set_pages(const mapping* each, mapping* to) {
  const size_t end = page_at(each->range, each->offset + size_of(each));
  for (size_t page = page_at(each->range, each->offset); page < end; ++page) {
    each->range->pages[page] = to;
  }
}

static void mark_ending(mapping* each) {
  each->state = ENDING;
  ++each->physical->ending_mappings;
}

static void release_reservation(reservation* range) {
  if (--range->references > 0) return;
  mc_device* device = range->region.device;
  ++device->account.backend_calls;
  device->slots.unreserve(device->native, range->region.allocation, range->size);
  mc_free(range);
}

/* For a mapping that the backend does not have. */
static void discard(mapping* each) {
  mc_special_lock();
  set_pages(each, NULL);
  --each->range->mappings;
  --each->physical->mappings;
  each->physical->ending_mappings -= each->state == ENDING;
  mc_special_unlock();
  mc_physical_release(each->physical);
  release_reservation(each->range);
  mc_free(each);
}

static void destroy_mapping(mc_region* record) {
  mapping* each = (mapping*)record;
  mc_device* device = record->device;
  ++device->account.backend_calls;
  device->slots.unmap(device->native, pages_of(each), size_of(each),
                      each->physical->record.allocation);
  discard(each);
}

/* For a mapping that the caller has marked as ending. */
static void retire(mapping* each) {
  mc_physical* physical = each->physical;
  mc_note_free(&each->record.device->account, extent_of(each));
  each->record.used_elsewhere = each->range->region.used_elsewhere;
  mc_release(&each->record);
  mc_physical_leave(physical);
}

/* Ends a backend call that was made without the lock, during which the reservation may have gone.
 */
static void settle(mapping* each, bool is_read_only) {
  mc_special_lock();
  each->state = LIVE;
  each->is_read_only = is_read_only;
  const bool is_orphan = each->range->is_freed;
  if (is_orphan) mark_ending(each);
  mc_special_unlock();
  if (is_orphan) retire(each);
}

static void forget_reservation(mc_region* region) {
  reservation* range = (reservation*)region;
  mc_region* ended = NULL;
  mc_special_lock();
  range->is_freed = true;
  for (size_t page = 0, left = range->mappings; left > 0; ++page) {
    mapping* each = range->pages[page];
    if (each == NULL || page != page_at(range, each->offset)) continue;
    --left;
    if (each->state != LIVE) continue;
    mark_ending(each);
    each->record.next = ended;
    ended = &each->record;
  }
  mc_special_unlock();
  while (ended != NULL) {
    mapping* each = (mapping*)ended;
    ended = ended->next;
    retire(each);
  }
}

static void destroy_reservation(mc_region* region) {
  release_reservation((reservation*)region);
}

static megcoreStatus_t check_use(const mc_region* region, const char* address, size_t size,
                                 bool writes, const char* argument) {
  const reservation* range = (const reservation*)region;
  const char* problem = NULL;
  size_t at = offset_in(range, address);
  mc_special_lock();
  for (const size_t end = at + size; at < end && problem == NULL;) {
    const mapping* each = usable_at(range, at);
    if (each == NULL) {
      problem = "not mapped";
    } else if (writes && each->is_read_only) {
      problem = "read-only";
    } else {
      at = each->offset + size_of(each);
    }
  }
  mc_special_unlock();
  if (problem == NULL) return megcoreSuccess;
  return mc_fail(megcoreErrorInvalidArgument, "`%s` covers %p, which is %s", argument,
                 (void*)(region->base + at), problem);
}

static const mc_region_ops reservation_ops = {
    .check = check_use, .forget = forget_reservation, .destroy = destroy_reservation};

/* Not in the index yet. The addresses come first, so that the backend bounds the page table. */
static megcoreStatus_t create_reservation(mc_device* device, size_t size, reservation** created) {
  if (size > PTRDIFF_MAX) {
    return mc_fail(megcoreErrorMemoryAllocation, "%zu bytes are more than the address space", size);
  }
  void* base = NULL;
  ++device->account.backend_calls;
  const megcoreStatus_t status = device->slots.reserve(device->native, size, &base);
  if (status != megcoreSuccess) return status;
  reservation* range = mc_alloc(sizeof *range + size / device->limits.pageSize * sizeof(mapping*));
  if (range == NULL) {
    device->slots.unreserve(device->native, base, size);
    return mc_fail_host_memory();
  }
  /* The CPU checks no address, so at least let a stray one fault. */
  if (mc_device_is_host(device)) mprotect(base, size, PROT_NONE);
  range->region.ops = &reservation_ops;
  range->region.device = device;
  range->region.base = range->region.allocation = base;
  range->region.size = range->size = size;
  range->references = 1;
  *created = range;
  return megcoreSuccess;
}

static void* publish(reservation* range) {
  void* base = range->region.base;
  mc_device_retain(range->region.device);
  mc_regions_insert(&range->region);
  return base;
}

megcoreStatus_t mc_mapping_reserve(mc_device* device, size_t size, void** address) {
  reservation* range = NULL;
  const megcoreStatus_t status = create_reservation(device, size, &range);
  if (status != megcoreSuccess) return status;
  range->region.is_reservation = true;
  *address = publish(range);
  return megcoreSuccess;
}

/* Needs the lock. Gives null if the mapping can be made now. */
static const char* find_obstacle(const mapping* wanted, bool* will_pass) {
  const reservation* range = wanted->range;
  const mc_physical* physical = wanted->physical;
  *will_pass = false;
  if (range->is_freed) return "the reservation has been freed";
  const bool is_exclusive = (physical->options.flags & megcoreMemoryShareable) == 0;
  if (is_exclusive && physical->mappings > physical->ending_mappings) {
    return "the memory is mapped already, and only megcoreMemoryShareable allows several mappings";
  }
  bool waits = is_exclusive && physical->mappings > 0;
  /* Ascend's driver cannot mix them, and a program should find that out on any device. */
  const bool mixes = range->mappings > 0 && range->has_imports != physical->is_imported;
  const size_t end = page_at(range, mixes ? range->size : wanted->offset + size_of(wanted));
  for (size_t page = mixes ? 0 : page_at(range, wanted->offset); page < end; ++page) {
    if (range->pages[page] == NULL) continue;
    if (range->pages[page]->state != ENDING) {
      return mixes ? "one reservation cannot hold both imported memory and this process's own"
                   : "some of these addresses are mapped already";
    }
    waits = true;
  }
  *will_pass = waits;
  return waits ? "an earlier unmapping has not finished" : NULL;
}

static megcoreStatus_t claim_pages(mapping* wanted) {
  mc_device* device = wanted->record.device;
  for (bool has_moved = true;;) {
    const uint64_t seen = device->releases.finished;
    bool will_pass = false;
    mc_special_lock();
    const char* obstacle = find_obstacle(wanted, &will_pass);
    if (obstacle == NULL) {
      set_pages(wanted, wanted);
      wanted->range->has_imports = wanted->physical->is_imported;
      ++wanted->range->mappings;
      ++wanted->range->references;
      ++wanted->physical->mappings;
      ++wanted->physical->references;
    }
    mc_special_unlock();
    if (obstacle == NULL) return megcoreSuccess;
    if (!will_pass || !has_moved) return mc_fail(megcoreErrorInvalidArgument, "%s", obstacle);
    has_moved = mc_releases_await(device, seen);
  }
}

static megcoreStatus_t map(reservation* range, size_t offset, mc_physical* physical) {
  static const mc_region_ops ops = {.destroy = destroy_mapping};
  mc_device* device = range->region.device;
  mapping* each = mc_alloc(sizeof *each);
  if (each == NULL) return mc_fail_host_memory();
  each->record.ops = &ops;
  each->record.device = device;
  each->range = range;
  each->physical = physical;
  each->offset = offset;
  megcoreStatus_t status = claim_pages(each);
  if (status != megcoreSuccess) {
    mc_free(each);
    return status;
  }
  ++device->account.backend_calls;
  status =
      device->slots.map(device->native, pages_of(each), size_of(each), physical->record.allocation);
  if (status != megcoreSuccess) {
    discard(each);
    return status;
  }
  mc_device_retain(device);
  mc_special_lock();
  ++physical->users;
  mc_special_unlock();
  mc_note_allocation(&device->account, extent_of(each));
  settle(each, false);
  return megcoreSuccess;
}

static megcoreStatus_t find_reservation(const mc_device* device, const void* address,
                                        bool allocation_will_do, reservation** range) {
  mc_region* region = mc_regions_find(address);
  if (region == NULL || region->ops != &reservation_ops ||
      (!region->is_reservation && !allocation_will_do)) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "%p is not in addresses from megcoreReserveAddresses%s", address,
                   allocation_will_do ? ", nor in an allocation with megcoreMemoryShareable" : "");
  }
  if (region->device != device) {
    return mc_fail(megcoreErrorInvalidArgument, "%p belongs to %s", address, region->device->name);
  }
  *range = (reservation*)region;
  return megcoreSuccess;
}

megcoreStatus_t mc_mapping_add(mc_physical* physical, void* address) {
  const mc_device* device = physical->record.device;
  reservation* range = NULL;
  megcoreStatus_t status = find_reservation(device, address, false, &range);
  if (status != megcoreSuccess) return status;
  const size_t offset = offset_in(range, address);
  const size_t unit = mc_options_granularity(device, &physical->options);
  if (offset % unit != 0) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "`address` is %zu bytes into its reservation, and the granularity is %s", offset,
                   mc_format_size(unit).text);
  }
  if (physical->record.size > range->size - offset) {
    return mc_fail(megcoreErrorInvalidArgument,
                   "the memory runs past the reservation: %zu bytes at offset %zu of %zu",
                   physical->record.size, offset, range->size);
  }
  ++range->references;
  status = map(range, offset, physical);
  release_reservation(range);
  return status;
}

megcoreStatus_t mc_mapping_add_whole(mc_physical* physical, void** address) {
  reservation* range = NULL;
  megcoreStatus_t status =
      create_reservation(physical->record.device, physical->record.size, &range);
  if (status != megcoreSuccess) return status;
  range->region.size = physical->requested;
  status = map(range, 0, physical);
  if (status == megcoreSuccess) {
    *address = publish(range);
  } else {
    release_reservation(range);
  }
  return status;
}

megcoreStatus_t mc_mapping_allocate(mc_device* device, size_t size,
                                    const megcoreMemoryOptions_t* options, void** address) {
  const size_t padded = size > PTRDIFF_MAX ? size : size + device->limits.tailPadding;
  mc_physical* physical = NULL;
  megcoreStatus_t status = mc_physical_create(device, size, padded, options, &physical);
  if (status != megcoreSuccess) return status;
  status = mc_mapping_add_whole(physical, address);
  mc_physical_leave(physical);
  return status;
}

/* Takes the live mapping that starts at `address` to CHANGING or ENDING. */
static megcoreStatus_t seize(const mc_device* device, const void* address, mapping_state state,
                             mapping** seized) {
  reservation* range = NULL;
  const megcoreStatus_t status = find_reservation(device, address, state == CHANGING, &range);
  if (status != megcoreSuccess) return status;
  const size_t offset = offset_in(range, address);
  const char* problem = NULL;
  mc_special_lock();
  mapping* each = usable_at(range, offset);
  if (each == NULL || each->offset != offset) {
    problem = "no mapping starts at";
  } else if (each->state == CHANGING) {
    problem = "another thread is setting the access of";
  } else if (state == ENDING) {
    mark_ending(each);
  } else {
    each->state = state;
  }
  mc_special_unlock();
  if (problem != NULL) return mc_fail(megcoreErrorInvalidArgument, "%s %p", problem, address);
  *seized = each;
  return megcoreSuccess;
}

megcoreStatus_t mc_mapping_protect(mc_device* device, void* address, bool writable) {
  mapping* each = NULL;
  megcoreStatus_t status = seize(device, address, CHANGING, &each);
  if (status != megcoreSuccess) return status;
  bool is_read_only = each->is_read_only;
  if (is_read_only == writable) {
    if (!writable) mc_releases_wait_for_work(device, each->range->region.used_elsewhere);
    ++device->account.backend_calls;
    status = device->slots.protect(device->native, pages_of(each), size_of(each), writable);
    if (status == megcoreSuccess) is_read_only = !writable;
    if (status == megcoreSuccess && !writable) MC_OBSERVE(device_wait());
  }
  settle(each, is_read_only);
  return status;
}

megcoreStatus_t mc_mapping_end(mc_device* device, void* address) {
  mapping* each = NULL;
  const megcoreStatus_t status = seize(device, address, ENDING, &each);
  if (status == megcoreSuccess) retire(each);
  return status;
}

megcoreStatus_t mc_mapping_join(mc_device* device, const void* address, mc_physical** physical,
                                void** start) {
  reservation* range = NULL;
  const megcoreStatus_t status = find_reservation(device, address, true, &range);
  if (status != megcoreSuccess) return status;
  mc_special_lock();
  const mapping* each = usable_at(range, offset_in(range, address));
  if (each != NULL) {
    ++each->physical->users;
    *physical = each->physical;
    *start = extent_of(each).address;
  }
  mc_special_unlock();
  return each ? megcoreSuccess : mc_fail(megcoreErrorInvalidArgument, "%p is not mapped", address);
}

bool mc_mapping_covers(const void* address) {
  const mc_region* region = mc_regions_find(address);
  return region != NULL && region->ops == &reservation_ops;
}

megcoreStatus_t mc_mapping_check(const void* address, size_t size, bool writes,
                                 const char* argument) {
  const mc_place place = {(char*)address, mc_regions_find(address)};
  if (place.region == NULL || place.region->ops != &reservation_ops) return megcoreSuccess;
  const megcoreStatus_t status = mc_place_check(place, size, argument);
  return status == megcoreSuccess && writes ? mc_place_check_writable(place, size, argument)
                                            : status;
}

bool mc_mapping_describe(mc_region* region, const void* address, megcorePointerInfo_t* info) {
  if (region->ops != &reservation_ops) return false;
  const reservation* range = (reservation*)region;
  mc_special_lock();
  const mapping* each = usable_at(range, offset_in(range, address));
  if (each != NULL) {
    info->base = extent_of(each).address;
    info->sizeInBytes = extent_of(each).size;
    info->flags = each->physical->options.flags;
    info->pageSize = each->physical->options.pageSize;
    if (each->is_read_only) info->access = megcoreAccessRead;
  } else {
    info->kind = megcorePointerUnmapped;
  }
  mc_special_unlock();
  return true;
}
