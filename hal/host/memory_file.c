#include "hal/host/memory_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hal/host/descriptor.h"

#if !__GLIBC_PREREQ(2, 27)
#include <linux/memfd.h>
#include <sys/syscall.h>

#define memfd_create(name, flags) ((int)syscall(SYS_memfd_create, name, flags))
#endif

/* The kernel's numbers, whose own header clashes with the C library's. */
#ifndef F_ADD_SEALS
enum { F_ADD_SEALS = 1033, F_GET_SEALS = 1034 };
enum { F_SEAL_SEAL = 1, F_SEAL_SHRINK = 2, F_SEAL_GROW = 4 };
#endif

enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

int mc_memory_file_create(size_t size) {
  /* Going past this limit would raise a signal that ends the process. */
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    errno = EFBIG;
    return -1;
  }
  const int descriptor =
      MC_NEW_DESCRIPTOR(memfd_create("megcore", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (descriptor < 0) return -1;
  if (ftruncate(descriptor, (off_t)size) == 0 && fcntl(descriptor, F_ADD_SEALS, SEALS) == 0) {
    return descriptor;
  }
  const int code = errno;
  close(descriptor);
  errno = code;
  return -1;
}

size_t mc_memory_file_size(int descriptor) {
  const int seals = fcntl(descriptor, F_GET_SEALS);
  struct stat facts;
  if (seals < 0 || (seals & SEALS) != SEALS || fstat(descriptor, &facts) != 0) return 0;
  return (size_t)facts.st_size;
}

int mc_memory_file_duplicate(int descriptor) {
  return MC_NEW_DESCRIPTOR(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
}
