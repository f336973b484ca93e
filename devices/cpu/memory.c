#include "devices/cpu/memory.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hal/host/alloc.h"
#include "hal/host/huge_pages.h"
#include "hal/host/numbers.h"
#include "hal/host/pages.h"
#include "hal/host/poison.h"
#include "hal/host/text.h"
#include "hal/host/topology.h"

static const megcoreBackendServices_t* core;

/* Under a memory tool, a mapping keeps the page in front of it as the red zone of its first block.
 */
static size_t guard_size(void) {
  return mc_poison_is_wanted() ? (size_t)getpagesize() : 0;
}

/* Addresses that start on a huge page, or null. A tail shorter than one gets small pages. */
static void* reserve_aligned(size_t size) {
  if (size > PTRDIFF_MAX) return NULL;
  const size_t kept = mc_round_up(size, (size_t)getpagesize());
  const size_t guard = guard_size();
  char* raw = mc_pages_reserve(guard + kept + MC_CPU_PAGE);
  if (raw == NULL) return NULL;
  const size_t head = -(uintptr_t)(raw + guard) % MC_CPU_PAGE;
  if (head > 0) munmap(raw, head);
  munmap(raw + head + guard + kept, MC_CPU_PAGE - head);
  /* Usable, so that the tool reports a touch and no fault ends the program. */
  if (guard > 0 && mc_pages_commit(raw + head, guard)) mc_poison(raw + head, guard);
  return raw + head + guard;
}

void mc_cpu_choose_pages(void* address, size_t size, size_t page_size) {
  if (page_size == 0) {
    mc_prefer_huge_pages(address, size);
  } else {
    madvise(address, size, page_size < MC_CPU_PAGE ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
  }
}

static void unmap(void* device, void* address, size_t size) {
  (void)device;
  const size_t guard = guard_size();
  char* start = (char*)address - guard;
  if (guard > 0) mc_unpoison(start, guard);
  if (munmap(start, guard + size) == 0) return;
  /* Cutting a hole fails when the process is at its limit of mappings. The memory can still go. */
  core->log(megcoreLogWarning, "cannot unmap %s (errno %d); see vm.max_map_count",
            mc_format_size(size).text, errno);
  madvise(address, size, MADV_DONTNEED);
}

static megcoreStatus_t out_of_memory(size_t size) {
  const mc_memory memory = mc_memory_sizes(MC_THIS_MACHINE);
  return core->fail(megcoreErrorMemoryAllocation, "cannot get %s of host memory; %s of %s is free",
                    mc_format_size(size).text, mc_format_size(memory.available).text,
                    mc_format_size(memory.total).text);
}

/* The kernel supplies each page when it is first touched, on that thread's memory node. Locked
 * pages come at once, so their size is chosen first. */
static megcoreStatus_t commit_pages(void* address, size_t size, size_t page_size) {
  mc_cpu_choose_pages(address, size, page_size);
  if (mc_pages_commit(address, size)) return megcoreSuccess;
  if (errno != EAGAIN) return out_of_memory(size);
  return core->fail(megcoreErrorMemoryAllocation,
                    "the process locks its memory, and cannot lock %s more; see ulimit -l",
                    mc_format_size(size).text);
}

megcoreStatus_t mc_cpu_allocate(void* device, size_t size, size_t page_size, void** allocation) {
  if (size > ((const mc_cpu_device*)device)->capacity) return out_of_memory(size);
  const bool is_mapped = size >= MC_CPU_PAGE;
  void* address = is_mapped ? reserve_aligned(size) : mc_alloc_aligned(MC_CPU_ALIGNMENT, size);
  if (address == NULL) return out_of_memory(size);
  const megcoreStatus_t status =
      is_mapped ? commit_pages(address, size, page_size) : megcoreSuccess;
  if (status == megcoreSuccess) {
    *allocation = address;
  } else {
    unmap(device, address, size);
  }
  return status;
}

static megcoreStatus_t allocate(void* device, size_t size, void** allocation) {
  return mc_cpu_allocate(device, size, 0, allocation);
}

static void release(void* device, void* allocation, size_t size) {
  if (size < MC_CPU_PAGE) {
    mc_free(allocation);
  } else {
    unmap(device, allocation, size);
  }
}

/* No DMA engine reads it, so pinned memory need not be locked. */
static megcoreStatus_t allocate_host(void* device, size_t size, void** address, void** token) {
  *token = NULL;
  return allocate(device, size, address);
}

static void release_host(void* device, void* address, size_t size, void* token) {
  (void)token;
  release(device, address, size);
}

static megcoreStatus_t reserve(void* device, size_t size, void** reservation) {
  (void)device;
  void* address = reserve_aligned(size);
  if (address == NULL) {
    return core->fail(megcoreErrorMemoryAllocation,
                      "the system refused %s of address space; see ulimit -v",
                      mc_format_size(size).text);
  }
  *reservation = address;
  return megcoreSuccess;
}

static megcoreStatus_t commit(void* device, megcoreNativeMemory_t pages, size_t size) {
  if (size > ((const mc_cpu_device*)device)->capacity) return out_of_memory(size);
  return commit_pages((char*)pages.allocation + pages.offset, size, 0);
}

/* Sealing splits the mapping, and a process may have only some 65,000. So pages that cost nothing
 * stay usable. Locked ones show when the kernel refuses to drop them. */
static void decommit(void* device, megcoreNativeMemory_t pages, size_t size) {
  (void)device;
  char* address = (char*)pages.allocation + pages.offset;
  if (!mc_pages_are_charged() && madvise(address, size, MADV_DONTNEED) == 0) return;
  if (mc_pages_seal(address, size) || madvise(address, size, MADV_DONTNEED) == 0) return;
  core->log(megcoreLogInfo, "cannot give %s back to the system (errno %d); see vm.max_map_count",
            mc_format_size(size).text, errno);
}

void mc_cpu_add_memory_slots(megcoreBackend_t* table, const megcoreBackendServices_t* services) {
  core = services;
  table->allocate = allocate;
  table->free = release;
  table->allocateHost = allocate_host;
  table->freeHost = release_host;
  table->reserve = reserve;
  table->unreserve = unmap;
  table->commit = commit;
  table->decommit = decommit;
}
