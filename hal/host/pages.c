#include "hal/host/pages.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "hal/host/numbers.h"
#include "hal/host/sysfile.h"

#if !__GLIBC_PREREQ(2, 27)
#include <sys/syscall.h>

#define MLOCK_ONFAULT 1U

static int mlock2(const void* address, size_t size, unsigned flags) {
  return flags == 0 ? mlock(address, size) : (int)syscall(SYS_mlock2, address, size, flags);
}
#endif

enum { USABLE = PROT_READ | PROT_WRITE, SPARSE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

typedef enum { NOT_LOCKED, LOCKED_ON_FAULT, LOCKED } locking;

static size_t page_size(void) {
  return (size_t)getpagesize();
}

/* What mlockall does to new mappings. The kernel does not tell, so a page is tried. */
static locking future_locking(void) {
  void* page = mmap(NULL, page_size(), USABLE, SPARSE, -1, 0);
  if (page == MAP_FAILED) return errno == EAGAIN ? LOCKED : NOT_LOCKED;
  const bool is_locked = madvise(page, page_size(), MADV_DONTNEED) != 0 && errno == EINVAL;
  unsigned char resident = 0;
  if (is_locked) mincore(page, page_size(), &resident);
  munmap(page, page_size());
  if (!is_locked) return NOT_LOCKED;
  return resident & 1 ? LOCKED : LOCKED_ON_FAULT;
}

static void* undo(void* address, size_t size) {
  const int code = errno;
  munmap(address, size);
  errno = code;
  return NULL;
}

/* mlockall counts even addresses that cannot be touched. An unlocked page stays so as it grows. */
static void* reserve_past_lock_limit(size_t size) {
  void* page = mmap(NULL, page_size(), PROT_NONE, SPARSE, -1, 0);
  if (page == MAP_FAILED) return NULL;
  munlock(page, page_size());
  void* grown = mremap(page, page_size(), size, MREMAP_MAYMOVE);
  return grown != MAP_FAILED ? grown : undo(page, page_size());
}

void* mc_pages_reserve(size_t size) {
  void* address = mmap(NULL, size, PROT_NONE, SPARSE, -1, 0);
  if (address == MAP_FAILED) return errno == EAGAIN ? reserve_past_lock_limit(size) : NULL;
  munlock(address, size);
  return address;
}

bool mc_pages_commit(void* address, size_t size) {
  if (mprotect(address, size, USABLE) != 0) return false;
  const locking mode = future_locking();
  if (mode == NOT_LOCKED) return true;
  if (mlock2(address, size, mode == LOCKED_ON_FAULT ? MLOCK_ONFAULT : 0) == 0) return true;
  mprotect(address, size, PROT_NONE);
  errno = EAGAIN;
  return false;
}

/* Only a new mapping gives back the charge of strict overcommit. */
bool mc_pages_seal(void* address, size_t size) {
  munlock(address, size); /* mlockall counts the new one before the old one goes */
  if (mmap(address, size, PROT_NONE, SPARSE | MAP_FIXED, -1, 0) != MAP_FAILED) {
    munlock(address, size);
    return true;
  }
  void* spare = errno == EAGAIN ? reserve_past_lock_limit(size) : NULL;
  if (spare == NULL) return false;
  if (mremap(spare, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) == address) return true;
  undo(spare, size);
  return false;
}

void* mc_pages_map_sparse(size_t size) {
  void* address = mc_pages_reserve(size);
  return address == NULL || mprotect(address, size, USABLE) == 0 ? address : undo(address, size);
}

static size_t limit_on(int resource) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : SIZE_MAX;
}

/* It binds only a process that locks new memory, and has no privilege to exceed it. */
static size_t limit_on_locking(void) {
  const size_t limit = limit_on(RLIMIT_MEMLOCK);
  if (limit > PTRDIFF_MAX || future_locking() == NOT_LOCKED) return SIZE_MAX;
  void* too_much = mmap(NULL, limit + page_size(), PROT_NONE, SPARSE, -1, 0);
  if (too_much == MAP_FAILED) return errno == EAGAIN ? limit : SIZE_MAX;
  munmap(too_much, limit + page_size());
  return SIZE_MAX;
}

static bool overcommit_is_strict(void) {
  enum { UNREAD = -1, STRICT = 2 };
  static atomic_int mode = UNREAD;
  if (mode == UNREAD) {
    uint64_t value = 0;
    mc_sysfile_number("/proc/sys/vm", "overcommit_memory", "", &value);
    mode = (int)value;
  }
  return mode == STRICT;
}

bool mc_pages_are_charged(void) {
  return limit_on(RLIMIT_DATA) != SIZE_MAX || overcommit_is_strict();
}

size_t mc_pages_limit(void) {
  return mc_min(mc_min(limit_on(RLIMIT_AS), limit_on(RLIMIT_DATA)), limit_on_locking());
}

/* `key` names what counts against the limit. */
static size_t left_of(size_t limit, const char* key) {
  uint64_t used = 0;
  if (limit != SIZE_MAX) mc_sysfile_number("/proc/self", "status", key, &used);
  return limit - mc_min(limit, used);
}

size_t mc_pages_left(void) {
  const size_t addresses = left_of(limit_on(RLIMIT_AS), "VmSize");
  const size_t data = left_of(limit_on(RLIMIT_DATA), "VmData");
  return mc_min(mc_min(addresses, data), left_of(limit_on_locking(), "VmLck"));
}
