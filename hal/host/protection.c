#include "hal/host/protection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hal/host/descriptor.h"
#include "hal/host/sysfile.h"

typedef struct {
  uintptr_t next; /* the first byte that no line has covered */
  uintptr_t end;
  bool has_lines;
  bool is_writable;
} walk;

/* Lines are in address order, and start like "7f00-7f10 rw-p". */
static bool visit_mapping(char* line, void* user) {
  walk* state = user;
  const uintptr_t begin = strtoull(line, &line, 16);
  if (*line != '-') return false;
  const uintptr_t end = strtoull(line + 1, &line, 16);
  state->has_lines = true;
  if (end <= state->next) return false;
  if (begin > state->next || line[0] != ' ' || line[1] != 'r') return true;
  state->is_writable &= line[2] == 'w';
  state->next = end;
  return state->next >= state->end;
}

mc_protection mc_protection_of(const void* address, size_t size) {
  walk state = {(uintptr_t)address, (uintptr_t)address + size, false, true};
  mc_sysfile_scan("/proc/self", "maps", visit_mapping, &state);
  if (!state.has_lines) return MC_PROTECTION_UNKNOWN;
  if (state.next < state.end) return MC_PROTECTION_NONE;
  return state.is_writable ? MC_PROTECTION_READ_WRITE : MC_PROTECTION_READ;
}

/* The kernel reads for us, so nothing faults. Sanitizers do not watch the bare system call. */
mc_protection mc_probe_byte(const void* address) {
  int ends[2];
  mc_streams_plug();
  const bool has_pipe = pipe2(ends, O_CLOEXEC) == 0;
  mc_streams_unplug();
  if (!has_pipe) return MC_PROTECTION_UNKNOWN;
  const bool faults = syscall(SYS_write, ends[1], address, (size_t)1) < 0 && errno == EFAULT;
  close(ends[0]);
  close(ends[1]);
  return faults ? MC_PROTECTION_NONE : MC_PROTECTION_READ;
}
