#include "devices/cpu/special_memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/cpu/memory.h"
#include "hal/host/alloc.h"
#include "hal/host/memory_file.h"
#include "hal/host/pages.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4 /* Linux 5.7 */
#endif

/* Shareable memory is a file. Other memory must stay private, so that a forked child gets its own
 * copy: its pages move between their mapping and a place where they are parked. */
typedef struct {
  int descriptor; /* -1 if it is private */
  void* parking;
  size_t page_size;
} physical_memory;

static const megcoreBackendServices_t* core;
static const megcoreBackend_t* slots;

static char* address_of(megcoreNativeMemory_t memory) {
  return (char*)memory.allocation + memory.offset;
}

static megcoreStatus_t fail_system(const char* call) {
  const int code = errno;
  char buffer[128];
  const char* text = strerror_r(code, buffer, sizeof buffer);
  if (code == EMFILE || code == ENFILE) {
    return core->fail(megcoreErrorResourceLimit,
                      "%s: %s; each piece of shareable memory holds one, so raise ulimit -n", call,
                      text);
  }
  if (code == ENOMEM || code == EFBIG || code == EAGAIN) {
    return core->fail(megcoreErrorMemoryAllocation, "%s: %s; see ulimit -a and vm.max_map_count",
                      call, text);
  }
  return core->fail(megcoreErrorUnsupported, "the system does not allow %s: %s", call, text);
}

/* All host memory is cached, visible to every core, and at one address for host and device. */
static megcoreStatus_t allocate_with(void* device, size_t size,
                                     const megcoreMemoryOptions_t* options, void** allocation) {
  return mc_cpu_allocate(device, size, options->pageSize, allocation);
}

/* The only place to prefetch from is swap. */
static void advise(void* device, const megcoreNativeQueue_t* native, megcoreNativeMemory_t memory,
                   size_t size, megcoreAdvice_t advice) {
  (void)device;
  (void)native;
  if (advice != megcoreAdvicePrefetchToDevice && advice != megcoreAdvicePrefetchToHost) return;
  const size_t head = (uintptr_t)address_of(memory) % (size_t)getpagesize();
  madvise(address_of(memory) - head, head + size, MADV_WILLNEED);
}

/* No DMA engine reads it, so there is nothing to lock. */
static megcoreStatus_t register_host(void* device, void* address, size_t size, unsigned flags,
                                     void** device_address, void** token) {
  (void)device;
  (void)size;
  (void)flags;
  *device_address = address;
  *token = NULL;
  return megcoreSuccess;
}

static void unregister_host(void* device, void* address, size_t size, void* token) {
  (void)device;
  (void)address;
  (void)size;
  (void)token;
}

static void destroy_physical(void* device, void* physical, size_t size) {
  physical_memory* memory = physical;
  if (memory->descriptor >= 0) close(memory->descriptor);
  if (memory->parking != NULL) slots->free(device, memory->parking, size);
  mc_free(memory);
}

static megcoreStatus_t keep(void* device, physical_memory made, size_t size, void** physical) {
  physical_memory* kept = mc_alloc(sizeof *kept);
  if (kept == NULL) {
    if (made.descriptor >= 0) close(made.descriptor);
    if (made.parking != NULL) slots->free(device, made.parking, size);
    return core->fail(megcoreErrorMemoryAllocation, "out of host memory");
  }
  *kept = made;
  *physical = kept;
  return megcoreSuccess;
}

static megcoreStatus_t create_physical(void* device, size_t size,
                                       const megcoreMemoryOptions_t* options, void** physical) {
  physical_memory made = {.descriptor = -1, .page_size = options->pageSize};
  if (options->flags & megcoreMemoryShareable) {
    made.descriptor = mc_memory_file_create(size);
    if (made.descriptor < 0) return fail_system("memfd_create");
  } else {
    const megcoreStatus_t status = allocate_with(device, size, options, &made.parking);
    if (status != megcoreSuccess) return status;
  }
  return keep(device, made, size, physical);
}

static void warn_still_mapped(void* address) {
  core->log(megcoreLogWarning, "cannot unmap %p (errno %d); see vm.max_map_count", address, errno);
}

/* Both ranges stay mapped throughout, or another thread's mmap could land in the gap. Where the
 * kernel cannot do that, the bytes are copied. Locked pages are unlocked for the move, since the
 * kernel would count them twice for good. */
static bool move_pages(void* to, void* from, size_t size) {
  if (mprotect(from, size, PROT_READ | PROT_WRITE) != 0) return false;
  munlock(from, size);
  if (mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to) != to) {
    if (mprotect(to, size, PROT_READ | PROT_WRITE) != 0) return false;
    memcpy(to, from, size);
  }
  if (!mc_pages_seal(from, size)) warn_still_mapped(from);
  /* The bytes have moved, so it is too late to fail for want of a lock. */
  return mc_pages_commit(to, size) || mprotect(to, size, PROT_READ | PROT_WRITE) == 0;
}

static megcoreStatus_t map(void* device, megcoreNativeMemory_t pages, size_t size, void* physical) {
  (void)device;
  const physical_memory* memory = physical;
  char* address = address_of(pages);
  if (memory->descriptor < 0) {
    if (!move_pages(address, memory->parking, size)) return fail_system("mprotect");
  } else if (mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory->descriptor,
                  0) == MAP_FAILED) {
    return fail_system("mmap");
  }
  mc_cpu_choose_pages(address, size, memory->page_size);
  return megcoreSuccess;
}

static megcoreStatus_t protect(void* device, megcoreNativeMemory_t pages, size_t size,
                               int writable) {
  (void)device;
  const int access = writable ? PROT_READ | PROT_WRITE : PROT_READ;
  return mprotect(address_of(pages), size, access) == 0 ? megcoreSuccess : fail_system("mprotect");
}

static void unmap(void* device, megcoreNativeMemory_t pages, size_t size, void* physical) {
  (void)device;
  const physical_memory* memory = physical;
  char* address = address_of(pages);
  const bool is_done = memory->descriptor < 0 ? move_pages(memory->parking, address, size)
                                              : mc_pages_seal(address, size);
  if (!is_done) warn_still_mapped(address);
}

static megcoreStatus_t export_physical(void* device, void* physical, uint64_t importer,
                                       megcoreBackendShare_t* share) {
  (void)device;
  (void)importer;
  share->descriptor = mc_memory_file_duplicate(((const physical_memory*)physical)->descriptor);
  return share->descriptor >= 0 ? megcoreSuccess : fail_system("dup");
}

static megcoreStatus_t import_physical(void* device, const megcoreBackendShare_t* share,
                                       size_t size, void** physical) {
  if (mc_memory_file_size(share->descriptor) != size) {
    return core->fail(megcoreErrorBackend, "the exporter sent no sealed memory of %zu bytes", size);
  }
  const physical_memory made = {.descriptor = mc_memory_file_duplicate(share->descriptor)};
  return made.descriptor >= 0 ? keep(device, made, size, physical) : fail_system("dup");
}

void mc_cpu_report_special_memory(megcoreBackendLimits_t* limits) {
  limits->memoryFlags = megcoreMemoryCached | megcoreMemoryPeerVisible | megcoreMemoryManaged;
  limits->memoryPageSizes = (size_t)getpagesize() | MC_CPU_PAGE;
}

void mc_cpu_add_special_memory_slots(megcoreBackend_t* table,
                                     const megcoreBackendServices_t* services) {
  core = services;
  slots = table;
  table->advise = advise;
  table->allocateWith = allocate_with;
  table->registerHost = register_host;
  table->unregisterHost = unregister_host;
  table->createPhysical = create_physical;
  table->destroyPhysical = destroy_physical;
  table->map = map;
  table->protect = protect;
  table->unmap = unmap;
  table->exportPhysical = export_physical;
  table->importPhysical = import_physical;
}
